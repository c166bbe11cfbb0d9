// Headless Chromium: the one that CHROMIUM names, or the one on PATH.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { root, serve } from "./server.js";

const executablePath =
  process.env.CHROMIUM ?? process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
const SOFTWARE_GPUS = ["--enable-unsafe-webgpu", "--enable-unsafe-swiftshader", "--use-webgpu-adapter=swiftshader"];

export const DEVICES = ["cpu", "webgpu", "webgl"];

/** A browser and a server. `/cnn.onnx` and `files` are served beside the package's folder. */
export async function start({ args = SOFTWARE_GPUS, files = {} } = {}) {
  const server = await serve({ "/cnn.onnx": join(root, "../fixtures/saved_plans/cnn.onnx"), ...files });
  const browser = await chromium.launch({ executablePath, args });

  /** Acts on a new page, which must throw nothing of its own. `before` runs ahead of the page's scripts. */
  async function onPage(path, act, before) {
    const [page, errors] = [await browser.newPage({ viewport: { width: 1400, height: 1100 } }), []];
    page.on("pageerror", (error) => errors.push(error.message));
    try {
      if (before) await page.addInitScript(before);
      await page.goto(new URL(path, server.url).href);
      const result = await act(page);
      assert.deepEqual(errors, []);
      return result;
    } finally {
      await page.close();
    }
  }

  return {
    onPage,
    /** Calls a function in a new page, with the exports of page.js and an argument. */
    evaluate: (act, argument = null, before) =>
      onPage("/tests/page.html", (page) => page.evaluate(`import("./page.js").then((page) => (${act})(page, ${JSON.stringify(argument)}))`), before),
    close: () => Promise.all([browser.close(), server.close()]),
  };
}
