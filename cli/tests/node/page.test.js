// The page of `explain --html`, in headless Chromium: the one that CHROMIUM names, or the one on PATH.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";

import { chromium } from "playwright-core";

import { SPLIT, chain, inRepository, inScratch, placewise, saved } from "./support.js";

const executablePath =
  process.env.CHROMIUM ?? process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
const browser = await chromium.launch({ executablePath });
after(() => browser.close());

/** Opens a plan's page offline. The test fails on any console message, script error, dialog or request. */
async function open(context, plan) {
  placewise("explain", plan, "--html", inScratch("page.html"));
  const page = await browser.newPage({ offline: true, viewport: { width: 1400, height: 950 } });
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
  assert.deepEqual((await page.locator(".heading text").allTextContents()).slice(0, 2), ["● cpu", "■ cuda:0"]);
  assert.equal(await page.locator("#memory svg").count(), 2);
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
  await page.press("#graph", "ArrowDown");
  assert.match(await textOf(page, "#detail h2"), /^\/block\.4321\//);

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
