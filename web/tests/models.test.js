// Results on each device, against onnxruntime-web's.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { DEVICES, start } from "./browser.js";
import { root } from "./server.js";

const minilm = process.env.PLACEWISE_TEST_MINILM;
const files = { "/minilm.onnx": `${minilm}/onnx/model.onnx`, "/wide_counts.onnx": `${root}/../tests/programs/wide_counts.onnx` };
const browser = await start({ files });
after(browser.close);

function assertMatches({ error, ran }, device) {
  assert.ok(error < 1e-4, `the relative error is ${error}`);
  assert.ok(ran.includes(device), `it ran on ${ran}`);
}

test("counts of over 32 bits do not wrap", async () => {
  const [shapes, ...failures] = await browser.evaluate(async ({ load, failure }) => {
    const [model, wraps] = [await load("/wide_counts.onnx"), 2n ** 32n];
    const scalar = (value) => ({ shape: [], data: BigInt64Array.of(value) });
    const run = (limit, pad) => model.run({ most: scalar(2n ** 63n - 1n), limit: scalar(limit), pads: { shape: [2], data: BigInt64Array.of(0n, pad) } });
    const { kept, padded } = await run(4n, 1n);
    return [[kept.shape, padded.shape], await failure(run(wraps + 4n, 1n)), await failure(run(4n, wraps + 1n)), await failure(run(4n, -wraps - 1n))];
  });
  assert.deepEqual(shapes, [[2, 3], [4]]);
  failures.forEach((message, at) => assert.match(message, at === 0 ? /Range/ : /Pad/));
});

for (const device of DEVICES) {
  test(`a CNN matches on ${device}, at each batch size, and so does each of its regions`, async () => {
    const results = await browser.evaluate(async ({ load, loadPeer, floats, difference }, device) => {
      const [model, peer, results] = [await load("/cnn.onnx", { device }), await loadPeer("/cnn.onnx"), []];
      for (const [batch, verify] of [[1, false], [5, false], [5, false], [3, true]]) {
        const inputs = { image: floats([batch, 3, 16, 16], results.length + 1) };
        results.push({ error: difference(await model.run(inputs, { verify }), await peer.run(inputs)), ran: model.lastDevices });
      }
      return results;
    }, device);
    for (const result of results) assertMatches(result, device);
  });

  const skip = !minilm && "PLACEWISE_TEST_MINILM names no copy of Xenova/all-MiniLM-L6-v2";
  test(`MiniLM matches on ${device}`, { skip }, async () => {
    const result = await browser.evaluate(async ({ load, loadPeer, sentence, difference }, device) => {
      const [model, peer, inputs] = [await load("/minilm.onnx", { device }), await loadPeer("/minilm.onnx"), sentence(7)];
      return { error: difference(await model.run(inputs), await peer.run(inputs)), ran: model.lastDevices };
    }, device);
    assertMatches(result, device);
  });

  test(`a CNN matches in a worker on ${device}`, async () => {
    const result = await browser.evaluate(async ({ loadPeer, floats, difference }, device) => {
      const worker = new Worker("worker.js", { type: "module" });
      worker.postMessage(device);
      const { data } = await new Promise((resolve, reject) => Object.assign(worker, { onmessage: resolve, onerror: reject }));
      if (data.error) throw new Error(data.error);
      const peer = await loadPeer("/cnn.onnx");
      return { error: difference(data.outputs, await peer.run({ image: floats([2, 3, 16, 16]) })), ran: data.ran };
    }, device);
    assertMatches(result, device);
  });

  test(`a CNN's loss falls on ${device}, as it does on the CPU`, async () => {
    const [own, cpu] = await browser.evaluate(async ({ seeded }, device) => {
      const { Trainer } = await import("/demo/dist/trainer.js");
      const train = async (device) => {
        const [trainer, losses] = [await Trainer.load({ device }, seeded(5)), []];
        while (losses.length < 50) losses.push(await trainer.step());
        return { losses, ran: trainer.model.lastDevices };
      };
      return [await train(device), await train("cpu")];
    }, device);
    const mean = (losses) => losses.reduce((sum, loss) => sum + loss) / losses.length;
    const [first, last] = [mean(own.losses.slice(0, 10)), mean(own.losses.slice(-10))];
    assert.ok(last < 0.8 * first, `the loss went from ${first} to ${last}`);
    assertMatches({ error: Math.abs(own.losses[3] / cpu.losses[3] - 1), ran: own.ran }, device);
  });

  test(`a replaced parameter takes effect on ${device}`, async () => {
    const shifts = await browser.evaluate(async ({ load, floats }, device) => {
      const [model, inputs] = [await load("/cnn.onnx", { device }), { image: floats([1, 3, 16, 16]) }];
      const withBias = async (value) => {
        await model.setParameter("head/dense.weight2", { shape: [10], data: new Float32Array(10).fill(value) });
        return (await model.run(inputs))["head/dense.out"].data;
      };
      await model.run(inputs);
      const [zero, five] = [await withBias(0), await withBias(5)];
      return [...five].map((value, at) => Math.round(1000 * (value - zero[at])));
    }, device);
    assert.deepEqual(shifts, Array(10).fill(5000));
  });
}
