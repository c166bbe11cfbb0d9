// Times the package beside onnxruntime-web on one wasm thread: race.js [--devices] MINILM.onnx MOBILENET.onnx
//
// With --devices it compares `auto` with each named device instead, and a list of all three, which must learn from
// feedback what `auto` knows of an emulated GPU.

import { resolve } from "node:path";
import { parseArgs } from "node:util";
import { DEVICES, start } from "../tests/browser.js";

const { values, positionals } = parseArgs({ options: { devices: { type: "boolean" } }, allowPositionals: true });
if (positionals.length !== 2) throw new Error("give the files of MiniLM and MobileNetV2");
const browser = await start({ files: { "/minilm.onnx": resolve(positionals[0]), "/image.onnx": resolve(positionals[1]) } });
const CASES = [
  { name: "MiniLM, 16 tokens", url: "/minilm.onnx", tokens: 16 },
  { name: "MiniLM, 128 tokens", url: "/minilm.onnx", tokens: 128 },
  { name: "MobileNetV2", url: "/image.onnx" },
];

/** In a new page: for each runner, the time from the model's bytes to its first result, and the times of its later calls. */
async function race({ floats, sentence, difference, load, loadPeer }, { url, tokens, runners, seconds }) {
  const bytes = new Uint8Array(await (await fetch(url)).arrayBuffer());
  const inputs = tokens ? sentence(tokens) : { x: floats([1, 3, 224, 224]) };
  const entries = {};
  for (const runner of runners) {
    const start = performance.now();
    const model = await (runner === "peer" ? loadPeer(bytes) : load(bytes, { device: runner === "auto" ? runner : runner.split(",") }));
    entries[runner] = { model, outputs: await model.run(inputs), first: performance.now() - start, calls: [] };
  }
  if (entries.peer && !(difference(entries.auto.outputs, entries.peer.outputs) < 1e-4)) throw new Error("the results differ");
  // The runners take turns, so that a busy moment slows them all. Each turn is long enough to warm the caches.
  for (const end = performance.now() + 1000 * seconds; performance.now() < end; ) {
    for (const { model, calls } of Object.values(entries)) {
      for (const turnEnd = performance.now() + 300; performance.now() < turnEnd; ) {
        const start = performance.now();
        await model.run(inputs);
        calls.push(performance.now() - start);
      }
    }
  }
  return Object.fromEntries(Object.entries(entries).map(([runner, { first, calls }]) => [runner, { first, calls }]));
}

const median = (times) => times.toSorted((a, b) => a - b)[times.length >> 1];
const compared = (ours, theirs) => `${ours.toFixed(1)} / ${theirs.toFixed(1)} ms = ${(ours / theirs).toFixed(2)}`;

for (const { name, ...model } of CASES) {
  if (values.devices) {
    const named = await browser.evaluate(race, { ...model, runners: DEVICES, seconds: 0.1 });
    const [best] = DEVICES.toSorted((a, b) => median(named[a].calls) - median(named[b].calls));
    console.log(`${name}: ${DEVICES.map((device) => `${device} ${median(named[device].calls).toFixed(1)} ms`).join(", ")}`);
    for (const runner of ["auto", DEVICES.join()]) {
      const entries = await browser.evaluate(race, { ...model, runners: [runner, best], seconds: runner === "auto" ? 6 : 25 });
      const { calls } = entries[runner];
      const slow = calls.filter((ms) => ms > 3 * median(calls));
      console.log(`  ${runner} / ${best}: ${compared(median(calls), median(entries[best].calls))}; slow calls, in ms: ${slow.map(Math.round)}`);
    }
  } else {
    const pages = [];
    for (let page = 0; page < 4; page++) {
      pages.push(await browser.evaluate(race, { ...model, runners: page % 2 ? ["peer", "auto"] : ["auto", "peer"], seconds: 2.5 }));
    }
    const both = (times) => compared(...["auto", "peer"].map((runner) => median(pages.flatMap((page) => times(page[runner])))));
    console.log(`${name}: a call ${both(({ calls }) => calls)}; load to first result ${both(({ first }) => first)}`);
  }
}
await browser.close();
