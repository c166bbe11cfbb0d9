// What the tests and the benchmark use inside the page.

export * from "../dist/index.js";

/** Numbers from 0 to 1, by Park and Miller's generator. */
export const seeded = (seed) => () => (seed = (seed * 48271) % 2147483647) / 2147483647;

export function floats(shape, seed = 1) {
  const random = seeded(seed);
  return { shape, data: Float32Array.from({ length: shape.reduce((a, b) => a * b, 1) }, () => 2 * random() - 1) };
}

/** MiniLM's inputs. */
export function sentence(tokens) {
  const random = seeded(7);
  const row = (value) => ({ shape: [1, tokens], data: BigInt64Array.from({ length: tokens }, () => BigInt(value())) });
  return { input_ids: row(() => 1000 + Math.floor(random() * 20000)), attention_mask: row(() => 1), token_type_ids: row(() => 0) };
}

/** A model in onnxruntime-web, on one wasm thread, with our `run`. */
export async function loadPeer(source) {
  const ort = await import("/node_modules/onnxruntime-web/dist/ort.wasm.min.mjs");
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(source);
  const toPeer = ([name, { data, shape }]) => [name, new ort.Tensor(data, shape)];
  return { run: (inputs) => session.run(Object.fromEntries(Object.entries(inputs).map(toPeer))) };
}

/** The largest difference from the peer's outputs, over their largest magnitude. A NaN or another shape gives NaN. */
export function difference(ours, theirs) {
  let [worst, largest] = [0, 0];
  for (const [name, { data, dims }] of Object.entries(theirs)) {
    if (String(ours[name].shape) !== String(dims)) return NaN;
    data.forEach((value, at) => {
      worst = Math.max(worst, Math.abs(value - ours[name].data[at]));
      largest = Math.max(largest, Math.abs(value));
    });
  }
  return worst / largest;
}

export const failure = (promise) => promise.then(() => "no error", (error) => `${error.kind}: ${error.message}`);
