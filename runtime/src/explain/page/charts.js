// The charts and tables below the graph.

/** @param {Curve[]} curves */
function drawCurves(curves) {
  const charts = curves.map(({ memory, points }) => {
    const solved = points.flatMap(({ call_ns, ...point }) => (call_ns === null ? [] : [{ call_ns, ...point }]));
    const [most, longest] = [largest(points.map((point) => point.limit_bytes)), largest(solved.map((point) => point.call_ns))];
    const places = solved.map(({ limit_bytes, call_ns }) => [8 + (284 * limit_bytes) / most, 92 - (84 * call_ns) / longest]);
    const dots = places.map(([cx, cy], index) =>
      svg("circle", { cx, cy, r: 4, class: solved[index].remark === "this plan" ? "own" : "" }));
    return [
      svg("svg", { class: "curve lane-1", viewBox: "0 0 300 100", role: "img", "aria-label": "The table below, as a curve" },
        svg("path", { class: "grid", d: "M8 4V92H296" }), svg("polyline", { points: places.join(" ") }), dots),
      html("p", { class: "muted" }, "A warm call's time, upwards, against the limit. Both start from zero."),
      table([`Limit on ${memory}`, "Warm call", ""], points.map(({ limit, time, remark }) => [limit, time, remark])),
    ];
  });
  const none = "No limit slows this plan, and the timeline has its peaks. Plan with a lower limit to see what that costs.";
  replace("curves", charts.length ? charts : html("p", { class: "muted" }, none));
}

/**
 * A point for each region and copy, on logarithmic axes. One on the diagonal was predicted exactly.
 * @param {Stage} stage
 * @param {(node: number) => void} select
 */
function drawAccuracy(stage, select) {
  if (stage.timings.length === 0) {
    const advice = "This plan has not run. A plan written by run --plan or bench --plan has measured times.";
    replace("accuracy", html("p", { class: "muted" }, advice));
    return;
  }
  const [width, height, left, bottom] = [byId("accuracy").clientWidth, 168, 52, 24];
  const decade = (/** @type {number} */ ns) => Math.log10(Math.max(ns, 1));
  const decades = stage.timings.flatMap((timing) => [decade(timing.predicted_ns), decade(timing.measured_ns)]);
  const low = Math.floor(decades.reduce((a, b) => Math.min(a, b)));
  const high = Math.max(low + 1, Math.ceil(largest(decades)));
  const x = (/** @type {number} */ power) => left + ((width - left - 24) * (power - low)) / (high - low);
  const y = (/** @type {number} */ power) => height - bottom - ((height - bottom - 8) * (power - low)) / (high - low);

  const ticks = [];
  for (let power = low; power <= high; power += Math.ceil((high - low) / 4)) {
    const unit = Math.min(3, Math.floor(power / 3));
    const label = `${10 ** (power - 3 * unit)} ${["ns", "µs", "ms", "s"][unit]}`;
    ticks.push(
      svg("path", { class: "grid", d: `M${x(low)} ${y(power)}H${x(high)}M${x(power)} ${y(low)}V${y(high)}` }),
      svg("text", { x: left - 6, y: y(power) + 4, "text-anchor": "end" }, label),
      svg("text", { x: x(power), y: height - 4, "text-anchor": "middle" }, label));
  }
  const points = stage.timings.map(({ node, predicted_ns, measured_ns }) => {
    const { kind, lane, label } = stage.nodes[node];
    const colour = kind === "transfer" ? "link-track" : laneClass(lane);
    const at = { cx: x(decade(predicted_ns)), cy: y(decade(measured_ns)), r: 4 };
    const point = svg("circle", { ...at, class: `point ${colour}` }, svg("title", {}, label));
    point.addEventListener("click", () => select(node));
    return point;
  });
  replace("accuracy",
    svg("svg", { width, height, role: "img", "aria-label": "Measured against predicted times, which the graph lists" },
      ticks, svg("path", { class: "limit", d: `M${x(low)} ${y(low)}L${x(high)} ${y(high)}` }), points),
    html("p", { class: "muted" }, "Measured, upwards, against predicted. A point on the diagonal was predicted exactly."));
}
