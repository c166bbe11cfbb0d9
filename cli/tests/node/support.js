// Runs the built binary, which PLACEWISE names, in a scratch folder.

import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

import { unzipSync } from "fflate";

export const inRepository = (...parts) => join(fileURLToPath(new URL("../../..", import.meta.url)), ...parts);

const binary = process.env.PLACEWISE ?? inRepository("target", "release", "placewise");
const scratch = mkdtempSync(join(tmpdir(), "placewise-"));
process.on("exit", () => rmSync(scratch, { recursive: true }));

export const inScratch = (name) => join(scratch, name);

export function placewise(...args) {
  const env = { ...process.env, PLACEWISE_CACHE: inScratch("cache") };
  return execFileSync(binary, args, { env, encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 30 });
}

export function saved(name, text) {
  writeFileSync(inScratch(name), text);
  return inScratch(name);
}

/** The arguments that plan `recommender` for the GPU machine's profile. */
export const SPLIT = [
  inRepository("fixtures", "recommender.onnx"),
  ...["--dim", "rows=2000000", "--dim", "batch=8192", "--profile", inRepository("fixtures", "profiles", "gpu.json")],
];

/** A chain of regions with these names, in which runs of ten favour the host and the GPU in turn. */
export function chain(names) {
  const link = { latency_ns: 5000, bytes_per_second: 1e10 };
  const candidate = (region, device, kind) => ({
    identity: kind, region, kind, device, reads: device, writes: [device],
    cost: { execution_ns: Math.floor(region / 10) % 2 === device ? 10_000 + region : 90_000 },
  });
  return JSON.stringify({
    version: 1,
    memories: [{ name: "host" }, { name: "cuda:0" }],
    devices: [{ name: "cpu", memory: 0 }, { name: "cuda:0", memory: 1 }],
    links: [{ from: 0, to: 1, ...link }, { from: 1, to: 0, ...link }],
    values: [
      { name: "x", bytes: 4096, starts_in: [0] },
      ...names.map((name, at) => ({ name: `${name} out`, bytes: 4096, ends_in: at === names.length - 1 ? [0] : [] })),
    ],
    regions: names.map((name, at) => ({ name, operators: [name], inputs: [at], outputs: [at + 1] })),
    candidates: names.flatMap((_, at) => [candidate(at, 0, "cpu_library"), candidate(at, 1, "provider_fusion")]),
  });
}

/** The saved plan of MiniLM under a memory limit. */
export function limitedEncoder() {
  const [json] = Object.values(unzipSync(readFileSync(inRepository("fixtures", "plans", "minilm_80mb.zip"))));
  return saved("encoder.json", json);
}
