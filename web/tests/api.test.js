// The package's functions, and what they say to bad input.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { start } from "./browser.js";

const browser = await start();
after(browser.close);

test("a model loads from each kind of source, and calls that are made at once keep their own results", async () => {
  const errors = await browser.evaluate(async ({ load, loadPeer, floats, difference }) => {
    const [blob, peer] = [await (await fetch("/cnn.onnx")).blob(), await loadPeer("/cnn.onnx")];
    const inside = new Uint8Array(await new Blob(["abc", blob]).arrayBuffer(), 3);
    const sources = [new URL("/cnn.onnx", location), blob, await blob.arrayBuffer(), inside];
    const inputs = sources.map((_, at) => ({ image: floats([at + 1, 3, 16, 16]) }));
    const outputs = await Promise.all(sources.map(async (source, at) => (await load(source, { device: "webgpu" })).run(inputs[at])));
    const errors = [];
    for (const [at, ours] of outputs.entries()) errors.push(difference(ours, await peer.run(inputs[at])));
    return errors;
  });
  for (const error of errors) assert.ok(error < 1e-4, `the relative error is ${error}`);
});

test("a model describes its inputs, its plan and its reasons", async () => {
  const { inputs, plan, text, html } = await browser.evaluate(async ({ load, floats }) => {
    const [model, given] = [await load("/cnn.onnx", { device: "webgl" }), { image: floats([1, 3, 16, 16]) }];
    return { inputs: model.inputs, plan: await model.plan(given), ...(await model.explain(given, { measure: true, title: "<b>my title" })) };
  });
  assert.deepEqual(inputs, [{ name: "image", dtype: "f32", shape: ["batch", 3, 16, 16] }]);
  assert.ok(plan.predicted_ns > 0 && plan.steps.some(({ name, device, kind }) => name.includes("stem/conv") && device === "webgl:0" && kind));
  assert.ok(plan.transfers.some(({ name, to_name, bytes }) => name === "image" && to_name === "webgl:0" && bytes === 3072));
  assert.match(text, /webgl:0/);
  assert.ok(html.startsWith("<!doctype html>") && html.includes("my title") && !html.includes("<b>my title"));
});

test("state is held between calls, and can be read", async () => {
  const [before, first, afterOne, afterTwo] = await browser.evaluate(async ({ seeded, failure }) => {
    const { Trainer } = await import("/demo/dist/trainer.js");
    const trainer = await Trainer.load({ device: "webgpu" }, seeded(5));
    const seen = [await failure(trainer.model.readState("bias3")), await failure(trainer.model.run({}))];
    for (let step = 0; step < 2; step++) {
      await trainer.step();
      seen.push([...(await trainer.model.readState("bias3")).data]);
    }
    return seen;
  });
  assert.equal(before, 'Input: the model holds no state "bias3"');
  assert.match(first, /^Input: the first call must give the state "conv1"/);
  assert.notDeepEqual(afterOne, afterTwo);
  // The gradients of a softmax's inputs sum to zero, so a bias that starts at zero keeps that sum.
  assert.ok(Math.abs(afterTwo.reduce((sum, value) => sum + value)) < 1e-6);
});

test("bad input is an error that names its place, and the model goes on working", async () => {
  const { failures, shape } = await browser.evaluate(async ({ load, floats, failure }) => {
    const [model, disposed, image] = [await load("/cnn.onnx"), await load("/cnn.onnx"), floats([1, 3, 16, 16])];
    await disposed.dispose();
    const whole = await (await fetch("/cnn.onnx")).blob();
    const attempts = [
      load("/absent.onnx"), load("/tests/page.html"), load(whole.slice(0, 3000)), load(new Uint8Array()), load(7),
      load(whole, { device: "webgpv" }), load(whole, { state: { image: "scores" } }),
      model.run({}), model.run({ image, picture: image }), model.run({ image: image.data }), model.run({ image: { ...image, shape: [2] } }),
      model.run({ image: { shape: image.shape, data: new Float64Array(image.data) } }), model.run({ image: floats([1, 4, 16, 16]) }),
      model.run(), model.setParameter("head/dense.weight2", floats([9])), disposed.run({ image }),
    ];
    return { failures: await Promise.all(attempts.map(failure)), shape: (await model.run({ image }))["head/dense.out"].shape };
  });
  const expected = [
    /^Program: \/absent.onnx .* 404/, /^Program: .*ONNX/, /^Program: .*truncated/, /^Program: .*empty/, /^Program: a model is given as a URL/,
    /^Options: .*"webgpv".*webgpu/, /^Options: .*"scores"/,
    /^Input: .*`image`/, /^Input: .*picture/, /^Input: "image": expected/, /^Input: "image": .* 2 elements/,
    /^Input: .*`image`.*f64/, /^Input: .*`image`.*4/,
    /^Input: .*`image`/, /^Input: .*head\/dense.weight2/, /^Options: .*disposed/,
  ];
  failures.forEach((message, at) => assert.match(message, expected[at]));
  assert.deepEqual(shape, [1, 10]);
});

test("running out of wasm's memory is an error, and the package goes on working", async () => {
  const { failures, shape } = await browser.evaluate(async ({ load, failure }) => {
    const [model, bytes] = [await load("/cnn.onnx"), await (await fetch("/cnn.onnx")).arrayBuffer()];
    const { memory } = (await import("/dist/placewise.js")).raw_exports();
    const leavePages = (pages) => memory.grow(65536 - pages - memory.buffer.byteLength / 65536);
    const run = (model, batch) => model.run({ image: { shape: [batch, 3, 16, 16], data: new Float32Array(batch * 768) } });
    leavePages(500);
    const failures = [await failure(load(new Uint8Array(1e8))), await failure(run(model, 20_000)), await failure(run(model, 8000))];
    await run(model, 1);
    // In the end a small allocation fails, which traps.
    leavePages(0);
    const fill = async () => {
      for (const held = []; ; ) await run(held[held.push(await load(bytes)) - 1], 1);
    };
    let last;
    do last = await failure(fill());
    while (/^OutOfMemory/.test(last) && !/started again/.test(last));
    failures.push(last, await failure(run(model, 1)));
    return { failures, shape: (await run(await load(bytes), 1))["head/dense.out"].shape };
  });
  const expected = [/^OutOfMemory: the file has 100/, /^OutOfMemory: /, /^OutOfMemory: /, /^OutOfMemory: .*started again/, /start again/];
  failures.forEach((message, at) => assert.match(message, expected[at]));
  assert.deepEqual(shape, [1, 10]);
});
