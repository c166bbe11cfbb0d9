// The graph: a lane for each device and a row for each node, in the order that they run.
// Only the rows in view exist as elements, so its size costs nothing.

const ROW = 34;
const BOX = 23;
const HEADING = 28;
const GUTTER = 34;
const TIME_COLUMN = 140;
const CHARACTER = 6.8;

class Graph {
  constructor(stage) {
    this.stage = stage;
    this.selected = null;
    this.matches = null;
    this.longest = largest(stage.nodes.map((node) => node.ns));
    // Lanes share the width by the length of their longest names.
    this.needs = stage.lanes.map((_, lane) => {
      const regions = stage.nodes.filter((node) => node.kind === "region" && node.lane === lane);
      return Math.min(60, largest([24, ...regions.map((node) => node.label.length + 8)]));
    });
    byId("extent").style.height = `${HEADING + stage.nodes.length * ROW + 8}px`;
    byId("graph").scrollTop = 0;
  }

  /** Scrolls a row into view, unless it is there already. */
  reveal(index) {
    const view = byId("graph");
    const offset = index * ROW - view.scrollTop;
    if (offset < 0 || offset > view.clientHeight - HEADING - ROW) view.scrollTop = index * ROW - view.clientHeight / 3;
  }

  draw() {
    const { lanes, nodes, edges } = this.stage;
    const { clientWidth, clientHeight: height, scrollTop } = byId("graph");
    const scale = Math.max(CHARACTER / 2, (clientWidth - TIME_COLUMN) / this.needs.reduce((a, b) => a + b));
    this.borders = this.needs.reduce((borders, need) => [...borders, borders.at(-1) + Math.floor(need * scale)], [0]);
    this.scrollTop = scrollTop;
    const width = this.borders.at(-1) + TIME_COLUMN;
    const first = Math.max(0, Math.floor(scrollTop / ROW) - 1);
    const last = Math.min(nodes.length, first + Math.ceil(height / ROW) + 2);
    const inView = (index) => index >= first && index < last;

    const bands = lanes.map((_, lane) => {
      const [x, end] = this.borders.slice(lane);
      return svg("rect", { class: `band ${laneClass(lane)}`, x, width: end - x - 4, height });
    });
    const lines = edges.filter((ends) => ends.some(inView)).map(([from, to]) => this.edge(from, to));
    const rows = nodes.slice(first, last).map((_, offset) => this.row(first + offset));
    byId("rows").replaceChildren();
    fill(byId("rows"), { width, height: Math.min(height, byId("extent").clientHeight) },
      [bands, lines, rows, this.heading(width)]);
    this.drawOverview(first, last);
  }

  heading(width) {
    const names = this.stage.lanes.map((name, lane) => svg("text",
      { class: laneClass(lane), x: this.borders[lane] + GUTTER, y: 17 }, `${laneMark(lane)} ${clip(name, 24)}`));
    return svg("g", { class: "heading" }, svg("rect", { width, height: HEADING - 3 }), names,
      svg("text", { x: width - TIME_COLUMN + 6, y: 17 }, "Predicted time"));
  }

  /** A copy sits between the lanes that it joins. */
  box(index) {
    const { lane, from_lane } = this.stage.nodes[index];
    const between = (side) => (this.borders[lane + side] + this.borders[from_lane + side]) / 2;
    const left = between(0) + GUTTER;
    const top = HEADING + index * ROW + (ROW - BOX) / 2 - this.scrollTop;
    const width = between(1) - left - 14;
    return { left, top, width, centre: left + width / 2, middle: top + BOX / 2 };
  }

  row(index) {
    const { kind, label, suffix, lane, from_lane, ns, figure } = this.stage.nodes[index];
    const { left, top, width, middle } = this.box(index);
    const marks = { region: laneMark(lane), transfer: from_lane > lane ? "←" : "→", input: "▷", output: "◁" };
    const room = Math.floor((width - 36) / CHARACTER) - suffix.length;
    const timeLeft = this.borders.at(-1) + 6;
    const classes = ["row", kind, laneClass(lane)];
    if (index === this.selected) classes.push("selected");
    if (this.matches) classes.push(this.matches.has(index) ? "match" : "unmatched");
    return svg("g", { class: classes.join(" "), "data-index": index },
      svg("title", {}, label),
      svg("rect", { class: "box", x: left, y: top, width, height: BOX, rx: kind === "region" ? 3 : BOX / 2 }),
      svg("text", { class: "label", x: left + 9, y: middle + 4 }, `${marks[kind]} ${clip(label, Math.max(room, 6))}`),
      svg("text", { class: "muted", x: left + width - 9, y: middle + 4, "text-anchor": "end" }, suffix),
      svg("text", { x: timeLeft + 58, y: middle + 4, "text-anchor": "end" }, figure),
      svg("rect", { class: "bar", x: timeLeft + 64, y: middle - 5, height: 10, width: (64 * ns) / this.longest }));
  }

  edge(from, to) {
    const [start, end] = [this.box(from), this.box(to)];
    let d;
    if (to > from + 1) {
      // Around the boxes between them, further out the longer it is.
      const out = Math.min(start.left, end.left) - Math.min(GUTTER - 4, 3 + 5 * Math.log2(to - from));
      d = `M${start.left} ${start.middle}Q${out} ${start.middle} ${out} ${start.middle + 14}` +
        `V${end.middle - 14}Q${out} ${end.middle} ${end.left} ${end.middle}`;
    } else {
      const bottom = start.top + BOX;
      d = `M${start.centre} ${bottom}C${start.centre} ${bottom + 9} ${end.centre} ${end.top - 9} ${end.centre} ${end.top}`;
    }
    const classes = ["edge"];
    if ([from, to].some((index) => this.stage.nodes[index].kind === "transfer")) classes.push("copy");
    if ([from, to].includes(this.selected)) classes.push("selected");
    return svg("path", { class: classes.join(" "), d });
  }

  /** Every row's time as a bar, with the rows in view shaded and the matches ticked. */
  drawOverview(first, last) {
    const canvas = byId("overview");
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => size * devicePixelRatio);
    Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    const pitch = width / this.stage.nodes.length;
    const colours = [...document.querySelectorAll(".band")].map((band) => getComputedStyle(band).fill);
    const ink = getComputedStyle(canvas).color;
    context.fillStyle = "#8882";
    context.fillRect(first * pitch, 0, Math.max(2, (last - first) * pitch), height);
    this.stage.nodes.forEach(({ kind, lane, ns }, index) => {
      const bar = ns && Math.max(1, ((height - 6) * ns) / this.longest);
      context.fillStyle = kind === "transfer" ? ink : colours[lane];
      context.fillRect(index * pitch, height - bar, Math.max(1, pitch - 1), bar);
    });
    context.fillStyle = ink;
    for (const index of this.matches ?? []) context.fillRect(index * pitch, 0, Math.max(2, pitch - 1), 3);
  }
}
