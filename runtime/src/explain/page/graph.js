// The graph: a row for each node in the order that they run, indented by its device.
// Only the rows in view exist as elements, so its size costs nothing.

const ROW = 32;
const BOX = 24;
/** The room on the left for edges that pass other rows. */
const GUTTER = 26;

class Graph {
  /** @param {Stage} stage */
  constructor(stage) {
    this.stage = stage;
    /** @type {number | null} */
    this.selected = null;
    /** @type {number[] | null} */
    this.matches = null;
    const devices = stage.tracks.slice(0, stage.lanes);
    const isMeasured = stage.nodes.some((node) => node.measured);
    byId("graph-card").classList.toggle("unmeasured", !isMeasured);
    replace("legend", devices.map(({ name }, lane) => html("span", { class: laneClass(lane) }, `${laneMark(lane)} ${name}`)));
    byId("rows").style.height = `${stage.nodes.length * ROW}px`;
    byId("graph").scrollTop = 0;
  }

  /**
   * Scrolls a row into the list's view, unless it is there already.
   * @param {number} index
   */
  reveal(index) {
    const view = byId("graph");
    const offset = index * ROW - view.scrollTop;
    if (offset < 0 || offset > view.clientHeight - ROW) view.scrollTop = (index - 2) * ROW;
  }

  draw() {
    const { nodes, edges } = this.stage;
    const view = byId("graph");
    const first = Math.max(0, Math.floor(view.scrollTop / ROW) - 1);
    const last = Math.min(nodes.length, first + Math.ceil(view.clientHeight / ROW) + 2);
    const inView = (/** @type {number} */ index) => index >= first && index < last;
    const shown = [...nodes.keys()].filter((index) => inView(index) || index === this.selected);
    replace("rows", shown.map((index) => this.row(index)));
    replace("edges", edges.filter((ends) => ends.some(inView)).map(([from, to]) => this.edge(from, to)));
    view.setAttribute("aria-activedescendant", `row-${this.selected}`);
  }

  /**
   * A copy sits between the devices that it joins.
   * @param {number} index
   */
  indent(index) {
    const { lane, from_lane } = this.stage.nodes[index];
    const step = byId("graph").clientWidth / 8 / Math.max(1, this.stage.lanes - 1);
    return GUTTER + (step * (lane + from_lane)) / 2;
  }

  /** @param {number} index */
  row(index) {
    const { kind, label, suffix, lane, from_lane, predicted, measured, detail } = this.stage.nodes[index];
    const marks = { region: laneMark(lane), transfer: from_lane > lane ? "←" : "→", input: "▷", output: "◁" };
    const classes = ["row", kind, laneClass(lane)];
    if (index === this.selected) classes.push("selected");
    if (this.matches) classes.push(this.matches.includes(index) ? "match" : "unmatched");
    const times = [predicted && `${predicted} predicted`, measured && `${measured} measured`];
    const attributes = {
      id: `row-${index}`,
      class: classes.join(" "),
      style: `top: ${index * ROW}px; padding-left: ${this.indent(index)}px`,
      title: label,
      role: "option",
      "aria-label": [detail.title, ...times].filter(Boolean).join(", "),
      "aria-selected": String(index === this.selected),
      "aria-posinset": index + 1,
      "aria-setsize": this.stage.nodes.length,
    };
    return html("div", attributes,
      html("div", { class: "box" }, html("span", {}, marks[kind]), oneLine(label), html("span", { class: "suffix muted" }, suffix)),
      html("span", { class: "time" }, predicted),
      html("span", { class: "time measured" }, measured));
  }

  /**
   * @param {number} from
   * @param {number} to
   */
  edge(from, to) {
    const [start, end] = [from, to].map((index) => ({ x: this.indent(index), y: (index + 0.5) * ROW }));
    let d = `M${Math.max(start.x, end.x) + 14} ${start.y + BOX / 2}V${end.y - BOX / 2}`;
    if (to > from + 1) {
      // Around the boxes between them, further out the longer it is.
      const out = Math.min(start.x, end.x) - Math.min(GUTTER - 3, 2 + 4 * Math.log2(to - from));
      d = `M${start.x} ${start.y}Q${out} ${start.y} ${out} ${start.y + 14}V${end.y - 14}Q${out} ${end.y} ${end.x} ${end.y}`;
    }
    const classes = ["edge"];
    if ([from, to].some((index) => this.stage.nodes[index].kind === "transfer")) classes.push("copy");
    if ([from, to].some((index) => index === this.selected)) classes.push("selected");
    return svg("path", { class: classes.join(" "), d });
  }
}
