// Building elements. Names from the model only ever become text nodes.

const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(byId("rows").namespaceURI, tag), attributes, children);

const MARKS = ["●", "■", "▲", "◆"];
const laneClass = (lane) => `lane-${lane % MARKS.length}`;
const laneMark = (lane) => MARKS[lane % MARKS.length];

const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 1);

/** Keeps both ends of a long name, since paths differ at their ends. */
function clip(name, length) {
  const characters = [...name];
  if (characters.length <= length) return name;
  const head = Math.floor(length / 3);
  return [...characters.slice(0, head), "…", ...characters.slice(head - length + 1)].join("");
}
