// Devices that are chosen, lent, missing and lost.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { start } from "./browser.js";

const browser = await start();
after(browser.close);

test("auto stays off emulated GPUs", async () => {
  const { statuses, ran } = await browser.evaluate(async ({ load, devices, floats }) => {
    const [model, ran] = [await load("/cnn.onnx", { expectedCalls: 1e6 }), new Set()];
    for (let call = 0; call < 30; call++) {
      await model.run({ image: floats([64, 3, 16, 16]) });
      model.lastDevices.forEach((device) => ran.add(device));
    }
    return { statuses: await devices(), ran: [...ran] };
  });
  const seen = statuses.map(({ name, available, software }) => [name, available, software]);
  assert.deepEqual(seen.sort(), [["cpu", true, false], ["webgl", true, true], ["webgpu", true, true]]);
  assert.deepEqual(ran, ["cpu"]);
});

/** Runs the CNN before and after its device is lost. */
async function loseDevice({ load, loadPeer, floats, difference }, { device, during }) {
  const gpuDevice = device === "webgpu" ? await (await navigator.gpu.requestAdapter()).requestDevice() : undefined;
  const lose = () => (gpuDevice ? gpuDevice.destroy() : globalThis.lastContext.getExtension("WEBGL_lose_context").loseContext());
  const [warnings, calls, peer] = [[], [], await loadPeer("/cnn.onnx")];
  const model = await load("/cnn.onnx", { device, gpuDevice, onWarning: (warning) => warnings.push(warning) });
  for (let call = 0; call < 3; call++) {
    const inputs = { image: floats([64, 3, 16, 16], call + 1) };
    if (call === 1) void (during ? setTimeout(lose) : lose());
    calls.push({ error: difference(await model.run(inputs), await peer.run(inputs)), ran: model.lastDevices });
  }
  return { calls, warnings };
}

function keepContext() {
  const { getContext } = OffscreenCanvas.prototype;
  OffscreenCanvas.prototype.getContext = function (...given) {
    return (globalThis.lastContext = getContext.apply(this, given));
  };
}

for (const device of ["webgpu", "webgl"]) {
  for (const during of [false, true]) {
    test(`${device} lost ${during ? "during a call" : "between calls"} falls back, with a warning`, async () => {
      const { calls, warnings } = await browser.evaluate(loseDevice, { device, during }, keepContext);
      for (const { error } of calls) assert.ok(error < 1e-4, `the relative error is ${error}`);
      assert.ok(calls[0].ran.includes(device));
      assert.deepEqual(calls[2].ran, ["cpu"]);
      assert.match(warnings.join("\n"), /lost/);
    });
  }

  test(`a call on ${device} lets the event loop run`, async () => {
    const didRun = await browser.evaluate(async ({ load, floats }, device) => {
      const [model, inputs] = [await load("/cnn.onnx", { device }), { image: floats([64, 3, 16, 16]) }];
      await model.run(inputs);
      let didRun = false;
      setTimeout(() => (didRun = true));
      await model.run(inputs);
      return didRun;
    }, device);
    assert.ok(didRun);
  });
}

test("state that was only on a lost device is an error, until it is given again", async () => {
  const [lost, loss] = await browser.evaluate(async ({ failure, seeded }) => {
    const { Trainer } = await import("/demo/dist/trainer.js");
    const gpuDevice = await (await navigator.gpu.requestAdapter()).requestDevice();
    const trainer = await Trainer.load({ device: "webgpu", gpuDevice, onWarning() {} }, seeded(5));
    const { initial } = trainer;
    await trainer.step();
    gpuDevice.destroy();
    const lost = await failure(trainer.step());
    trainer.initial = initial;
    return [lost, await trainer.step()];
  });
  assert.match(lost, /^ValueLost: /);
  assert.ok(loss > 0 && loss < 5);
});

async function withoutWebgpu({ load, loadPeer, floats, difference, failure }) {
  const [inputs, peer, errors] = [{ image: floats([2, 3, 16, 16]) }, await loadPeer("/cnn.onnx"), []];
  const named = await failure(load("/cnn.onnx", { device: "webgpu" }));
  for (const device of ["auto", "webgl"]) {
    errors.push(difference(await (await load("/cnn.onnx", { device })).run(inputs), await peer.run(inputs)));
  }
  return { named, errors };
}

const lacks = {
  "has no WebGPU": () => delete Navigator.prototype.gpu,
  "has WebGPU, but no adapter": () => (navigator.gpu.requestAdapter = async () => null),
  "lacks WebAssembly's JavaScript Promise Integration": () => delete WebAssembly.Suspending && delete WebAssembly.promising,
};
for (const [cause, before] of Object.entries(lacks)) {
  test(`a browser that ${cause} gives right results, and says why webgpu is missing`, async () => {
    const { named, errors } = await browser.evaluate(withoutWebgpu, null, before);
    assert.match(named, new RegExp(`^DeviceMissing: .*${cause}`));
    for (const error of errors) assert.ok(error < 1e-4, `the relative error is ${error}`);
  });
}
