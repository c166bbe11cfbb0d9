// Building elements. Names from the model only ever become text nodes.

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {E}
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children) {
    if (Array.isArray(child)) fill(element, {}, child);
    else element.append(child);
  }
  return element;
}

/** @type {(tag: string, attributes: Attributes, ...children: Child[]) => HTMLElement} */
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes: Attributes, ...children: Child[]) => Element} */
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(byId("edges").namespaceURI, tag), attributes, children);

/** @type {(id: string, ...children: Child[]) => void} */
function replace(id, ...children) {
  byId(id).replaceChildren();
  fill(byId(id), {}, children);
}

const MARKS = ["●", "■", "▲", "◆"];
/** @param {number} lane */
const laneClass = (lane) => `lane-${lane % MARKS.length}`;
/** @param {number} lane */
const laneMark = (lane) => MARKS[lane % MARKS.length];

/** @param {number[]} numbers */
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 1);

/** @param {Fact[]} facts */
const factList = (facts) => html("dl", {}, facts.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));

/**
 * The first column is text and the rest are figures. A column whose cells are all empty is left out.
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
function table(headings, rows) {
  const columns = [...headings.keys()].filter((column) => rows.some((row) => row[column] !== ""));
  return html("table", {},
    html("thead", {}, html("tr", {}, columns.map((column) => html("th", { scope: "col" }, headings[column])))),
    html("tbody", {}, rows.map((row) => html("tr", {}, columns.map((column) => html("td", {}, row[column]))))));
}

/**
 * A name on one line. Where room is short it keeps its first number, which tells layers apart, and its end.
 * @param {string} name
 */
function oneLine(name) {
  const [, before, number, after] = /^(\D*?)([a-z_]{0,8}\.?\d+)(.*)$/is.exec(name) ?? ["", "", "", name];
  return html("span", { class: "label" },
    html("span", { class: "before" }, before),
    html("span", { class: "number" }, number),
    html("span", { class: "after" }, html("bdi", {}, after)));
}

/**
 * @param {string} text
 * @param {() => void} act
 */
function link(text, act) {
  const button = html("button", { class: "link" }, text);
  button.addEventListener("click", act);
  return button;
}
