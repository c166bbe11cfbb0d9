// Selection, search and the panel of details.

/** @type {PageData} */
const page = JSON.parse(byId("data").textContent);
const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
const stagePicker = /** @type {HTMLSelectElement} */ (byId("stage"));
/** @type {Graph} */
let graph;

/** @param {PlanNode} node */
function showDetail({ kind, lane, detail: { title, reasons, facts, choices } }) {
  const candidates = choices.map(({ chosen, device, kind, identity, time, outcome, facts }) =>
    html("details", { class: chosen ? "candidate chosen" : "candidate" },
      html("summary", {}, html("span", { class: "cost" }, time), `${device} · ${identity || kind}`,
        html("span", { class: "outcome" }, `${kind}: ${outcome}`)),
      factList(facts)));
  const isUnsolved = kind === "region" && reasons.length === 0 && graph.stage.lanes > 1;
  replace("detail", html("div", { class: laneClass(lane) },
    html("h2", {}, title),
    reasons.map((reason) => html("p", { class: "why" }, reason)),
    isUnsolved ? html("p", { class: "muted" }, "placewise explain --region says why it is on no other device.") : [],
    candidates.length ? [html("h3", {}, "Candidates"), candidates, html("h3", {}, "The region")] : [],
    factList(facts)));
  byId("detail").scrollTop = 0;
}

/**
 * Selects a node without moving the window.
 * @param {number | null} index
 */
function setSelection(index) {
  const node = index === null ? undefined : graph.stage.nodes[index];
  if (index !== null && node) {
    graph.selected = index;
    showDetail(node);
    markOnTimeline(graph.stage, node.interval);
    graph.reveal(index);
  }
  graph.draw();
  showMatches();
}

/** @param {number | null} index */
function select(index) {
  setSelection(index);
  document.querySelector(".row.selected")?.scrollIntoView({ block: "nearest" });
}

function showMatches() {
  const { matches, selected } = graph;
  const position = matches && selected !== null ? matches.indexOf(selected) : -1;
  let count = "";
  if (matches) count = position < 0 ? `${matches.length || "No"} match${matches.length > 1 ? "es" : ""}` : `${position + 1} of ${matches.length}`;
  byId("matches").textContent = count;
}

function findMatches() {
  const wanted = searchBox.value.trim().toLowerCase();
  const holds = (/** @type {string} */ name) => name.toLowerCase().includes(wanted);
  const found = graph.stage.nodes.flatMap((node, index) => (holds(node.label) || node.operators.some(holds) ? [index] : []));
  graph.matches = wanted ? found : null;
}

/** @param {boolean} isBackwards */
function goToNextMatch(isBackwards) {
  const [matches, selected] = [graph.matches ?? [], graph.selected ?? -1];
  const next = isBackwards
    ? matches.findLast((index) => index < selected) ?? matches.at(-1)
    : matches.find((index) => index > selected) ?? matches[0];
  select(next ?? null);
}

/** @param {KeyboardEvent} event */
function moveSelection(event) {
  const pageRows = Math.floor(byId("graph").clientHeight / ROW);
  /** @type {Record<string, number>} */
  const offsets = { ArrowDown: 1, ArrowUp: -1, PageDown: pageRows, PageUp: -pageRows };
  // In the search box these two move the caret.
  if (event.target !== searchBox) Object.assign(offsets, { Home: -Infinity, End: Infinity });
  if (!(event.key in offsets)) return;
  event.preventDefault();
  select(Math.min(Math.max((graph.selected ?? 0) + offsets[event.key], 0), graph.stage.nodes.length - 1));
}

/** @param {number} position */
function showStage(position) {
  const stage = page.stages[position];
  stagePicker.selectedIndex = position;
  graph = new Graph(stage);
  replace("detail");
  drawTimeline(stage, select);
  drawAccuracy(stage, select);
  findMatches();
  setSelection(stage.foremost);
}

/**
 * @param {number} stage
 * @param {number | null} node
 */
function goTo(stage, node) {
  showStage(stage);
  select(node);
  byId("graph").focus({ preventScroll: true });
}

function showWholeCall() {
  const parts = page.parts.map(({ name, stage, runs, predicted, measured, bytes }) =>
    [stage === null ? name : link(name, () => goTo(stage, null)), String(runs), predicted, measured, bytes]);
  byId("parts-card").hidden = parts.length === 0;
  replace("parts", table(["Part", "Runs", "Predicted", "Measured", "Bytes"], parts));
  const costliest = page.costliest.map(({ name, repeats, place, predicted, measured, stage, node }) =>
    [[link(name, () => goTo(stage, node)), html("div", { class: "muted" }, place)], repeats, predicted, measured]);
  replace("costliest", table(["Region or copy", "", "Predicted", "Measured"], costliest));
  const placements = page.placements.map(({ label, warm, objective, ratio }) => [label, warm, objective, ratio]);
  replace("placements", table(["Placement", "Warm call", "Objective", "Ratio"], placements), html("p", { class: "muted" }, page.objective));
  replace("remarks", page.remarks.map((remark) => html("p", {}, remark)));
  drawCurves(page.curves);
}

/** Paper gets every row of every stage, which the screen never holds at once. */
function fillPrintout() {
  replace("printout", page.stages.map(({ name, nodes }) => [
    html("h2", {}, `What runs where: ${name}`),
    table(["", "Predicted", "Measured"], nodes.map(({ detail, predicted, measured }) => [detail.title, predicted, measured])),
  ]));
}

document.title = `${page.title} · placewise`;
replace("title", `placewise · ${page.title}`);
replace("headline", page.headline);
replace("summary", factList(page.facts));
byId("stage-picker").hidden = page.stages.length < 2;
replace("stage", page.stages.map((stage) => html("option", {}, stage.name)));
showWholeCall();

stagePicker.addEventListener("change", () => showStage(stagePicker.selectedIndex));
searchBox.addEventListener("input", () => {
  findMatches();
  select(graph.matches?.[0] ?? null);
});
searchBox.addEventListener("keydown", (event) => (event.key === "Enter" ? goToNextMatch(event.shiftKey) : moveSelection(event)));
byId("graph").addEventListener("keydown", moveSelection);
byId("graph").addEventListener("focus", () => byId("graph").matches(":focus-visible") && select(graph.selected));
byId("graph").addEventListener("scroll", () => graph.draw());
byId("graph").addEventListener("click", ({ target }) => {
  const row = /** @type {Element} */ (target).closest(".row");
  if (row) select(Number(row.id.slice("row-".length)));
});
addEventListener("resize", () => {
  drawAccuracy(graph.stage, select);
  graph.draw();
});
addEventListener("beforeprint", fillPrintout);
addEventListener("afterprint", () => replace("printout"));

showStage(page.costliest[0]?.stage ?? 0);
setSelection(page.costliest[0]?.node ?? null);
