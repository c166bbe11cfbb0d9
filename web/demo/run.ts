// Runs the user's file on made-up inputs, and shows its outputs and its plan.

import { type Inputs, type Port, type Tensor, load, typedArray } from "placewise";
import { chosenDevice, element, nextTask, say } from "./page.js";

/** The size of each dynamic dimension, by its label. */
const sizes = new Map<string, HTMLInputElement>();
let file: File | undefined;
let lastRun = Promise.resolve();

function sizeOf(label: string): number {
  if (!sizes.has(label)) {
    const input = Object.assign(document.createElement("input"), { type: "number", min: "0", value: "1" });
    element("sizes").appendChild(document.createElement("label")).append(`${label} `, input);
    sizes.set(label, input);
  }
  return sizes.get(label)!.valueAsNumber;
}

function madeUp({ name, dtype, shape: declared }: Port): Tensor {
  if (!dtype || !declared) throw new Error(`the model does not give the type and the rank of its input "${name}"`);
  const shape = declared.map((size, axis) => (typeof size === "number" ? size : sizeOf(size ?? `${name}[${axis}]`)));
  if (!shape.every((size) => Number.isInteger(size) && size >= 0)) throw new Error(`the sizes of "${name}" must be whole numbers`);
  const data = typedArray(dtype, shape.reduce((product, size) => product * size, 1));
  if (data instanceof BigInt64Array || data instanceof BigUint64Array) data.fill(1n);
  else if (data instanceof Float32Array || data instanceof Float64Array) data.forEach((_, at) => (data[at] = Math.random()));
  // As bits, these are half-precision floats a little below 1.
  else if (dtype === "f16" || dtype === "bf16") data.forEach((_, at) => (data[at] = (dtype === "f16" ? 0x3b80 : 0x3f00) + Math.random() * 128));
  else data.fill(1);
  return { dtype, shape, data };
}

function showOutputs(outputs: Record<string, Tensor>): void {
  const body = element<HTMLTableElement>("outputs").tBodies[0];
  body.replaceChildren();
  for (const [name, { dtype, shape, data }] of Object.entries(outputs)) {
    const isBits = dtype === "f16" || dtype === "bf16";
    const shown = (value: number | bigint): string =>
      isBits ? `0x${value.toString(16)}` : typeof value === "number" && dtype.startsWith("f") ? value.toPrecision(4) : String(value);
    const first = [...data.subarray(0, 5)].map(shown).join(", ") + (data.length > 5 ? ", …" : "");
    const row = body.insertRow();
    for (const text of [name, `${dtype}[${shape.join(", ")}]`, first]) row.insertCell().textContent = text;
  }
}

async function run(file: File): Promise<void> {
  element("outputs").hidden = element("plan").hidden = true;
  say("run-status", `Running ${file.name}…`);
  await nextTask();
  const warnings: string[] = [];
  const model = await load(file, { device: chosenDevice("run-device"), onWarning: (warning) => warnings.push(`Warning: ${warning}`) });
  try {
    const inputs: Inputs = Object.fromEntries(model.inputs.map((port) => [port.name, madeUp(port)]));
    const times: string[] = [];
    for (let call = 0; call < 2; call++) {
      const start = performance.now();
      showOutputs(await model.run(inputs));
      times.push(`${(performance.now() - start).toFixed(1)} ms`);
    }
    element<HTMLIFrameElement>("plan").srcdoc = (await model.explain(inputs, { measure: true, title: file.name })).html;
    element("outputs").hidden = element("plan").hidden = false;
    const ran = `${file.name} ran on ${model.lastDevices.join(" and ") || "cpu"}: ${times[0]} for the first call, ${times[1]} for the second.`;
    say("run-status", [ran, ...warnings].join("\n"));
  } finally {
    await model.dispose();
  }
}

function runSoon(): void {
  const chosen = file;
  if (!chosen) return;
  lastRun = lastRun.then(() => run(chosen)).catch((error: Error) => say("run-status", new Error(`${chosen.name}: ${error.message}`)));
}

function open(files: FileList | null | undefined): void {
  if (!files?.length) return;
  file = files[0];
  sizes.clear();
  element("sizes").replaceChildren();
  element<HTMLButtonElement>("run").disabled = false;
  runSoon();
}

element("file").addEventListener("change", () => open(element<HTMLInputElement>("file").files));
element("run").addEventListener("click", runSoon);
// A drop beside the target would otherwise make the browser leave the page.
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  open(event.dataTransfer?.files);
});
