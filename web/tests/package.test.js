// The package as its users get it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, mkdtempSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { build, createServer, preview } from "vite";
import { start } from "./browser.js";
import { root } from "./server.js";

const [browser, project] = [await start(), mkdtempSync(join(tmpdir(), "placewise-"))];
after(() => browser.close().then(() => rmSync(project, { recursive: true })));

const MAIN = `
import { type Tensor, load } from "placewise";
const model = await load("/cnn.onnx", { device: "webgpu" });
const scores: Tensor = (await model.run({ image: { data: new Float32Array(768), shape: [1, 3, 16, 16] } }))["head/dense.out"];
document.body.textContent = scores.shape + " on " + model.lastDevices;
`;

test("the wasm is at most 5 MB", () => assert.ok(statSync(join(root, "dist/placewise_bg.wasm")).size <= 5e6));

test("the packed package runs a model in a new Vite project, in development and built", async () => {
  const run = (command, given, cwd = project) => execFileSync(command, given, { cwd, encoding: "utf8" }).trim();
  const archive = run("npm", ["pack", "--silent", "--ignore-scripts", "--pack-destination", project], root);
  writeFileSync(join(project, "package.json"), '{ "type": "module" }');
  writeFileSync(join(project, "index.html"), '<!doctype html><script type="module" src="main.ts"></script>');
  writeFileSync(join(project, "main.ts"), MAIN);
  mkdirSync(join(project, "public"));
  copyFileSync(join(root, "../fixtures/saved_plans/cnn.onnx"), join(project, "public/cnn.onnx"));
  run("npm", ["install", "--silent", "--offline", `./${archive}`]);
  run(join(root, "node_modules/.bin/tsc"), ["--strict", "--noEmit", "main.ts"]);

  const config = { root: project, logLevel: "error" };
  await build(config);
  for (const serve of [() => preview(config), async () => (await createServer(config)).listen()]) {
    const server = await serve();
    await browser.onPage(server.resolvedUrls.local[0], (page) => page.getByText("1,10 on webgpu").waitFor()).finally(() => server.close());
  }
});
