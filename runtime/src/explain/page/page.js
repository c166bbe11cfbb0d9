// Selection, search and the panel of details.

const page = JSON.parse(byId("data").textContent);
let graph;

const factList = (facts) =>
  html("dl", {}, facts.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));

function showDetail({ lane, detail: { title, reasons, facts, choices } }) {
  const candidates = choices.map(({ chosen, device, kind, identity, time, outcome, facts }) =>
    html("details", { class: chosen ? "candidate chosen" : "candidate" },
      html("summary", {}, html("span", { class: "cost" }, time), `${device} · ${identity || kind}`,
        html("span", { class: "outcome" }, `${kind}: ${outcome}`)),
      factList(facts)));
  byId("detail").replaceChildren(html("div", { class: laneClass(lane) },
    html("h2", {}, title),
    reasons.map((reason) => html("p", { class: "why" }, reason)),
    candidates.length ? [html("h3", {}, "Candidates"), ...candidates, html("h3", {}, "The region")] : [],
    factList(facts)));
  byId("detail").scrollTop = 0;
}

function select(index, { reveal = true } = {}) {
  if (graph.stage.nodes[index]) {
    graph.selected = index;
    showDetail(graph.stage.nodes[index]);
    if (reveal) graph.reveal(index);
  }
  graph.draw();
}

function search() {
  const wanted = byId("search").value.trim().toLowerCase();
  const holds = (name) => name.toLowerCase().includes(wanted);
  const found = graph.stage.nodes.flatMap((node, index) => (holds(node.label) || node.operators.some(holds) ? [index] : []));
  graph.matches = wanted ? new Set(found) : null;
  goToMatch(0);
}

/** Moves `offset` matches on from the selected one; 0 goes to the first. */
function goToMatch(offset) {
  const found = [...(graph.matches ?? [])];
  const position = offset && (found.indexOf(graph.selected) + offset + found.length) % found.length;
  byId("matches").value = found.length ? `${position + 1} of ${found.length}` : graph.matches ? "No match" : "";
  select(found[position]);
}

function drawCharts() {
  drawPlacements(graph.stage);
  drawMemory(graph.stage, select);
  drawAccuracy(graph.stage, select);
}

function showStage(stage) {
  graph = new Graph(stage);
  byId("detail").replaceChildren();
  drawCharts();
  select(stage.foremost);
  search();
}

document.title = `${page.title} · placewise`;
byId("title").textContent = `placewise · ${page.title}`;
byId("headline").textContent = page.headline;
byId("verdict").textContent = page.verdict.join(" ");
byId("stage-picker").hidden = page.stages.length < 2;
fill(byId("stage"), {}, page.stages.map((stage) => html("option", {}, stage.name)));

byId("stage").addEventListener("change", ({ target }) => showStage(page.stages[target.selectedIndex]));
byId("search").addEventListener("input", search);
byId("search").addEventListener("keydown", ({ key, shiftKey }) => key === "Enter" && goToMatch(shiftKey ? -1 : 1));
byId("graph").addEventListener("scroll", () => graph.draw());
byId("graph").addEventListener("click", ({ target }) => {
  const row = target.closest(".row");
  if (row) select(Number(row.dataset.index), { reveal: false });
});
byId("graph").addEventListener("keydown", (event) => {
  const offset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!offset) return;
  event.preventDefault();
  select(graph.selected + offset);
});
byId("overview").addEventListener("click", ({ offsetX, target }) =>
  select(Math.floor((offsetX / target.clientWidth) * graph.stage.nodes.length)));
addEventListener("resize", () => {
  drawCharts();
  graph.draw();
});

showStage(page.stages[0]);
