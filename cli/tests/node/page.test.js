// The page of `explain --html`, in headless Chromium: the one that CHROMIUM names, or the one on PATH.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";

import { chromium } from "playwright-core";

import { SPLIT, limitedEncoder, chain, inRepository, inScratch, placewise, saved } from "./support.js";

const executablePath =
  process.env.CHROMIUM ?? process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
const browser = await chromium.launch({ executablePath });
after(() => browser.close());

/** Opens a plan's page offline. The test fails on any console message, script error, dialog or request. */
async function open(context, plan, options = {}) {
  placewise("explain", plan, "--html", inScratch("page.html"));
  const page = await browser.newPage({ offline: true, viewport: { width: 1400, height: 950 }, ...options });
  const complaints = [];
  page.on("console", (message) => complaints.push(message.text()));
  page.on("pageerror", (error) => complaints.push(error.message));
  page.on("dialog", (dialog) => complaints.push(dialog.message()) && dialog.dismiss());
  page.on("request", (request) => request.isNavigationRequest() || complaints.push(request.url()));
  context.after(async () => {
    await page.close();
    assert.deepEqual(complaints, []);
  });
  await page.goto(pathToFileURL(inScratch("page.html")).href);
  return page;
}

const planned = (...args) => saved("plan.json", placewise("plan", ...args));
const textOf = (page, selector) => page.locator(selector).textContent();

test("a split plan shows its lanes, its copies and a region's candidates", async (context) => {
  const page = await open(context, planned(...SPLIT));
  assert.match(await textOf(page, "h1"), /^Split between cpu/);
  assert.deepEqual(await page.locator("#legend span").allTextContents(), ["● cpu", "■ cuda:0"]);
  const tracks = await page.locator(".track-name").allTextContents();
  assert.deepEqual(tracks.slice(0, 4), ["● cpu", "■ cuda:0", "host → cuda:0", "cuda:0 → host"]);
  assert.equal(await page.locator(".memory svg").count(), 2);
  assert.match(await textOf(page, "#accuracy"), /has not run/);

  await page.locator(".row.region.lane-0 .label").first().click();
  assert.match(await textOf(page, "#detail .why"), /Not on cuda:0: .*upload of "table" \(512 MB/);
  assert.ok((await page.locator(".candidate").count()) > 2);
  await page.locator(".candidate.chosen summary").click();
  assert.ok(await page.locator(".candidate.chosen dt", { hasText: "Source" }).isVisible());

  await page.locator(".row.transfer .label").first().click();
  assert.match(await textOf(page, "#detail"), /is copied .*Needed by/);
});

test("a plan that has run plots measured against predicted times", async (context) => {
  placewise("run", inRepository("fixtures", "mlp.onnx"), "--dim", "batch=4", "--plan", inScratch("ran.json"));
  const page = await open(context, inScratch("ran.json"));
  assert.match(await textOf(page, "h1"), /measured/);
  await page.locator(".point").last().dispatchEvent("click");
  assert.match(await textOf(page, "#detail"), /Measured/);
});

test("5,000 regions can be searched and scrolled, and only a screenful is drawn", async (context) => {
  const names = Array.from({ length: 5000 }, (_, at) => `/block.${at}/Step`);
  const page = await open(context, planned(saved("chain.json", chain(names))));
  await page.fill("#search", "BLOCK.432");
  // Eleven regions, and the copy of the last one's output.
  assert.match(await textOf(page, "#matches"), /^1 of 12$/);
  await page.press("#search", "Enter");
  assert.match(await textOf(page, "#detail h2"), /^\/block\.4320\/Step runs on cpu$/);
  assert.ok(await page.locator(".row.selected.match").isVisible());
  await page.press("#search", "ArrowDown");
  assert.match(await textOf(page, "#detail h2"), /^\/block\.4321\//);
  assert.match(await textOf(page, "#matches"), /^3 of 12$/);

  await page.fill("#search", "nothing like it");
  assert.equal(await textOf(page, "#matches"), "No match");
  await page.locator("#graph").evaluate((graph) => graph.scrollTo(0, graph.scrollHeight));
  await page.locator(".row.output").waitFor();
  assert.ok((await page.locator("*").count()) < 1000);
});

test("names that hold markup, quotes or escapes stay text", async (context) => {
  const names = ["</script><script>alert(1)</script>", '<img src=x onerror="alert(2)">', "<!-- {data} '&amp;", "\x1b[31m"];
  const page = await open(context, planned(saved("names.json", chain(names))));
  for (const [at, name] of names.entries()) {
    await page.locator(".row.region .label").nth(at).click();
    assert.equal(await textOf(page, "#detail h2"), `${name.replace("\x1b", "\\u001b")} runs on cpu`);
  }
  assert.equal(await page.locator("img").count(), 0);
  assert.equal(await page.locator("script").count(), 2);
});

test("a click on the timeline or on a memory finds the region that runs then, in a step of several too", async (context) => {
  const page = await open(context, planned(...SPLIT));
  await page.fill("#search", "matmul_5");
  const { x, width } = await page.locator(".cursor").boundingBox();
  for (const chart of [".track.lane-1", ".memory.lane-1"]) {
    await page.fill("#search", "gather_0");
    const { y, height } = await page.locator(chart).boundingBox();
    await page.mouse.click(x + width / 2, y + height / 2);
    assert.equal(await textOf(page, "#detail h2"), "matmul_5 runs on cuda:0");
  }
});

test("paper gets every row, and a screen reader a list", async (context) => {
  const page = await open(context, limitedEncoder());
  const row = page.getByRole("option", { selected: true }).last();
  assert.match(await row.getAttribute("aria-label"), /layer\.0.* runs on cuda:0, .* predicted/);
  await page.evaluate(() => dispatchEvent(new Event("beforeprint")));
  assert.equal(await page.locator("#printout tbody tr").count(), Number(await row.getAttribute("aria-setsize")));
});

/** Runs in the page: the pairs of texts whose visible parts overlap. */
function overprinted() {
  const boxes = [];
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let text = texts.nextNode(); text; text = texts.nextNode()) {
    if (!text.data.trim() || !text.parentElement.checkVisibility()) continue;
    const range = document.createRange();
    range.selectNode(text);
    for (let { left, right, top, bottom } of range.getClientRects()) {
      for (let parent = text.parentElement; parent; parent = parent.parentElement) {
        if (getComputedStyle(parent).overflowY === "visible") continue;
        const clip = parent.getBoundingClientRect();
        [left, right] = [Math.max(left, clip.left), Math.min(right, clip.right)];
        [top, bottom] = [Math.max(top, clip.top), Math.min(bottom, clip.bottom)];
      }
      boxes.push({ text, left, right, top, bottom });
    }
  }
  const overlap = (a, b) =>
    a.text !== b.text &&
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1 &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
  return boxes.flatMap((a, at) => boxes.slice(at + 1).filter((b) => overlap(a, b)).map((b) => [a.text.data, b.text.data]));
}

for (const width of [1280, 400]) {
  for (const colorScheme of ["light", "dark"]) {
    test(`at ${width} pixels in ${colorScheme}, the page can be read and worked by keyboard`, async (context) => {
      const page = await open(context, limitedEncoder(), { viewport: { width, height: 800 }, colorScheme });
      const assertInView = (box) =>
        assert.ok(box.y >= -1 && box.y + box.height <= 801 && box.x + box.width <= width, JSON.stringify(box));
      assertInView(await page.locator("#summary dd", { hasText: "intermediate/dense/MatMul ×6" }).boundingBox());
      assertInView(await page.locator("#summary dd", { hasText: "Not on cpu" }).boundingBox());
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
      assert.deepEqual(await page.evaluate(overprinted), []);

      await page.keyboard.press("Tab");
      await page.keyboard.type("layer.4/output");
      for (const key of ["Enter", "ArrowDown", "Tab", "End", "Home", "PageDown", "PageDown"]) {
        await page.keyboard.press(key);
        // Rows are drawn anew at each scroll, so the selected one is found and measured in one go.
        assertInView(await page.evaluate(() => document.querySelector(".row.selected").getBoundingClientRect()));
        assert.deepEqual(await page.evaluate(overprinted), []);
      }
      const shownNumbers = await page.evaluate(() => {
        const right = (element) => element.getBoundingClientRect().right;
        const numbers = [...document.querySelectorAll(".row.region .number")];
        return numbers.map((number) => (right(number) <= right(number.parentElement) ? number.textContent : "cut off"));
      });
      assert.ok(shownNumbers.some((number) => /^layer\.\d$/.test(number)) && !shownNumbers.includes("cut off"));
    });
  }
}
