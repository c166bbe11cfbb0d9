// What the commands write, against the schemas in docs/schemas.

import assert from "node:assert/strict";
import { readFileSync, readdirSync } from "node:fs";
import { test } from "node:test";

import Ajv from "ajv/dist/2020.js";

import { SPLIT, inRepository, inScratch, placewise } from "./support.js";

const read = (path) => JSON.parse(readFileSync(path, "utf8"));
const ajv = new Ajv({ validateFormats: false });
const [problem, plan, profile] = ["problem", "plan", "profile"].map((format) =>
  ajv.compile(read(inRepository("docs", "schemas", `${format}.schema.json`))));

const assertValid = (schema, document) => assert.ok(schema(document), ajv.errorsText(schema.errors));

function jsonFixtures(folder) {
  const names = readdirSync(inRepository("fixtures", folder)).filter((name) => name.endsWith(".json"));
  assert.notEqual(names.length, 0);
  return names.map((name) => inRepository("fixtures", folder, name));
}

test("a plan for another machine, and the problem in it", () => {
  const dump = JSON.parse(placewise("plan", ...SPLIT));
  assertValid(plan, dump);
  assertValid(problem, dump.problem);
  assert.equal(plan({ ...dump, steps: [{}] }), false);
});

test("the plans that run and bench write", () => {
  for (const command of [["run"], ["bench", "--seconds", "0"]]) {
    placewise(...command, inRepository("fixtures", "mlp.onnx"), "--dim", "batch=2", "--plan", inScratch("ran.json"));
    assertValid(plan, read(inScratch("ran.json")));
  }
});

test("the stored plans and profiles", () => {
  for (const path of jsonFixtures("plans")) assertValid(plan, read(path));
  for (const path of jsonFixtures("profiles")) assertValid(profile, read(path));
});

test("a fresh profile", () => {
  placewise("calibrate", "--device", "cpu", "--output", inScratch("profile.json"));
  assertValid(profile, read(inScratch("profile.json")));
});
