// The timeline: a track for each device and link, and below them what each memory holds.

/** The width of a track, in the units of its drawing. */
const TRACK_WIDTH = 10000;

/**
 * @param {Stage} stage
 * @param {(node: number) => void} select
 */
function drawTimeline(stage, select) {
  const x = (/** @type {number} */ ns) => (TRACK_WIDTH * ns) / Math.max(stage.ns, 1);
  const timed = stage.nodes.flatMap(({ interval }, node) => (interval ? [{ node, ...interval }] : []));

  /** @type {(label: string, classes: string, nodes: typeof timed, shapes: Child) => Child} */
  function row(label, classes, nodes, shapes) {
    const drawing = { viewBox: `0 0 ${TRACK_WIDTH} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label };
    const track = html("div", { class: classes }, svg("svg", drawing, shapes));
    track.addEventListener("click", ({ clientX }) => {
      const { left, width } = track.getBoundingClientRect();
      const moment = (stage.ns * (clientX - left)) / width;
      const distance = (/** @type {Interval} */ { start_ns, ns }) => Math.max(start_ns - moment, moment - start_ns - ns);
      if (nodes.length) select(nodes.reduce((a, b) => (distance(b) < distance(a) ? b : a)).node);
    });
    return [html("div", { class: "track-name" }, label), track];
  }

  const tracks = stage.tracks.map(({ name, lane }, index) => {
    const own = timed.filter(({ track }) => track === index);
    // Neighbours get different shades, so that each can be seen.
    const shades = [0, 1].map((shade) => {
      const bars = own.filter((_, position) => position % 2 === shade);
      const outline = bars.map(({ start_ns, ns }) => `M${x(start_ns)} 0h${Math.max(x(ns), 4)}V100H${x(start_ns)}Z`);
      return svg("path", { class: `shade-${shade}`, d: outline.join("") });
    });
    const [label, colour] = lane === null ? [name, "link-track"] : [`${laneMark(lane)} ${name}`, laneClass(lane)];
    return row(label, `track ${colour}`, own, shades);
  });

  const regions = timed.filter(({ node }) => stage.nodes[node].kind === "region");
  const memories = stage.memories.map(({ name, peak, lane, capacity, steps }) => {
    const most = largest(steps.map(([, bytes]) => bytes));
    const top = capacity !== null && capacity < 4 * most ? capacity : most;
    const outline = steps.map(([start_ns, bytes], step) => `H${step && x(start_ns)}V${100 - (96 * bytes) / top}`);
    return row(`${name} holds ${peak}`, `memory ${laneClass(lane)}`, regions, [
      svg("path", { class: "area", d: `M0 100${outline.join("")}H${TRACK_WIDTH}V100Z` }),
      top === capacity ? svg("path", { class: "limit", d: `M0 4H${TRACK_WIDTH}` }) : [],
    ]);
  });
  const axis = html("div", { class: "axis muted" }, html("span", {}, "0"), html("span", {}, `${stage.time} predicted`));
  replace("tracks", tracks, memories, html("div", {}), axis);
}

/**
 * Outlines the selected region or copy on its track.
 * @param {Stage} stage
 * @param {Interval | null} interval
 */
function markOnTimeline(stage, interval) {
  document.querySelector(".cursor")?.remove();
  if (!interval) return;
  const [left, width] = [interval.start_ns, interval.ns].map((ns) => (100 * ns) / Math.max(stage.ns, 1));
  const cursor = html("div", { class: "cursor", style: `left: ${left}%; width: ${width}%` });
  document.querySelectorAll(".track")[interval.track].append(cursor);
}
