// The three charts above the graph.

function drawPlacements(stage) {
  const longest = largest(stage.placements.map((placement) => placement.ns));
  const rows = stage.placements.map(({ label, ns, figure }) =>
    html("div", { class: "placement" },
      html("p", {}, html("span", {}, label), html("span", {}, figure)),
      ns ? html("div", { style: `width: ${(100 * ns) / longest}%` }) : []));
  byId("placements").replaceChildren(...rows);
}

/** One chart for each memory, since their scales have little to do with each other. */
function drawMemory(stage, select) {
  const width = byId("memory").clientWidth;
  const height = Math.max(48, 140 / stage.memories.length);
  const charts = stage.memories.map(({ label, lane, bytes, capacity }) => {
    const peak = largest(bytes);
    const showsLimit = capacity !== null && capacity < 4 * peak;
    const x = (moment) => (width * moment) / bytes.length;
    const y = (size) => height - 2 - ((height - 25) * size) / (showsLimit ? capacity || 1 : peak);
    const outline = bytes.map((size, moment) => `V${y(size)}H${x(moment + 1)}`).join("");
    const chart = svg("svg", { width, height, class: laneClass(lane), role: "img", "aria-label": label },
      svg("path", { class: "area", d: `M0 ${y(0)}${outline}V${y(0)}Z` }),
      showsLimit ? svg("path", { class: "limit", d: `M0 ${y(capacity)}H${width}` }) : [],
      svg("text", { y: 14 }, `${laneMark(lane)} ${label}`));
    chart.addEventListener("click", ({ offsetX }) =>
      select(stage.region_nodes[Math.floor((offsetX / width) * stage.region_nodes.length)]));
    return chart;
  });
  byId("memory").replaceChildren(...charts, html("p", { class: "muted" }, "From the first region to the last"));
}

/** A point for each step and copy, on logarithmic axes. One on the diagonal was predicted exactly. */
function drawAccuracy(stage, select) {
  if (stage.timings.length === 0) {
    const advice = "This plan has not run. A plan written by run --plan or bench --plan has measured times.";
    return byId("accuracy").replaceChildren(html("p", { class: "muted" }, advice));
  }
  const [width, height, left, bottom] = [byId("accuracy").clientWidth, 168, 52, 20];
  const decade = (ns) => Math.log10(Math.max(ns, 1));
  const decades = stage.timings.flatMap((timing) => [decade(timing.predicted_ns), decade(timing.measured_ns)]);
  const low = Math.floor(decades.reduce((a, b) => Math.min(a, b)));
  const high = Math.max(low + 1, Math.ceil(largest(decades)));
  const x = (power) => left + ((width - left - 24) * (power - low)) / (high - low);
  const y = (power) => height - bottom - ((height - bottom - 8) * (power - low)) / (high - low);

  const ticks = [];
  for (let power = low; power <= high; power += Math.ceil((high - low) / 5)) {
    const unit = Math.min(3, Math.floor(power / 3));
    const label = `${10 ** (power - 3 * unit)} ${["ns", "µs", "ms", "s"][unit]}`;
    ticks.push(
      svg("path", { class: "axis", d: `M${x(low)} ${y(power)}H${x(high)}M${x(power)} ${y(low)}V${y(high)}` }),
      svg("text", { class: "muted", x: left - 6, y: y(power) + 4, "text-anchor": "end" }, label),
      svg("text", { class: "muted", x: x(power), y: height - 4, "text-anchor": "middle" }, label));
  }
  const points = stage.timings.map(({ node, predicted_ns, measured_ns }) => {
    const { kind, lane, label } = stage.nodes[node];
    const at = { x: x(decade(predicted_ns)), y: y(decade(measured_ns)) + 4, "text-anchor": "middle" };
    const point = svg("text", { ...at, class: `point ${laneClass(lane)}` },
      kind === "transfer" ? "×" : laneMark(lane), svg("title", {}, label));
    point.addEventListener("click", () => select(node));
    return point;
  });
  byId("accuracy").replaceChildren(svg("svg", { width, height }, ticks,
    svg("path", { class: "diagonal", d: `M${x(low)} ${y(low)}L${x(high)} ${y(high)}` }),
    svg("text", { class: "muted", x: x(low) + 6, y: y(high) + 14 }, "↑ measured"),
    svg("text", { class: "muted", x: x(high) - 6, y: y(low) - 6, "text-anchor": "end" }, "predicted →"),
    points));
}
