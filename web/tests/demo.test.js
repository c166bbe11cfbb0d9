// The demo page. With SCREENSHOT set to a file's name, it saves a picture there.

import assert from "node:assert/strict";
import { mkdtempSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { start } from "./browser.js";
import { root } from "./server.js";

const [browser, folder] = [await start(), mkdtempSync(join(tmpdir(), "placewise-"))];
after(() => browser.close().then(() => rmSync(folder, { recursive: true })));

function fileOf(name, bytes) {
  writeFileSync(join(folder, name), "<b>no model</b>");
  truncateSync(join(folder, name), bytes);
  return join(folder, name);
}

test("bad files get a message, and the page goes on to run a model and to train", () =>
  browser.onPage("/demo/", async (page) => {
    const choose = async (file, message) => {
      await page.setInputFiles("#file", file);
      await page.locator("#run-status", { hasText: message }).waitFor();
    };
    await choose(fileOf("<i>.onnx", 15), /^<i>.onnx: .*ONNX/);
    await choose(fileOf("huge.onnx", 3e9), /^huge.onnx: the file has 3.00 GB, and wasm's memory/);
    await page.selectOption("#run-device", "webgpu");
    await choose(join(root, "../fixtures/saved_plans/cnn.onnx"), /^cnn.onnx ran on webgpu/);
    assert.match(await page.textContent("#outputs"), /head\/dense.outf32\[1, 10\]/);
    await page.frameLocator("#plan").getByText("stem/conv").first().waitFor();

    await page.click("#train");
    await page.locator("#train-status", { hasText: /^Step 300: loss 0\..* on cpu/ }).waitFor();
    assert.equal((await page.getAttribute("#loss", "points")).split(" ").length, 300);
    if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT });
  }));
