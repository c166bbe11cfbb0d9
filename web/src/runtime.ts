// Starts the wasm module, and gives it one job at a time.

import { PlacewiseError, errorOfTrap } from "./errors.js";
import initialise, * as wasm from "./placewise.js";
import { suspendable } from "./suspension.js";

export type WasmSource = string | URL | Response | BufferSource | WebAssembly.Module;

let runJob: (() => void | Promise<void>) | undefined;
let lastJob: Promise<unknown> = Promise.resolve();
let source: WasmSource | undefined;

/** Says where `placewise_bg.wasm` is, if it is not beside the package's scripts. Call it before anything else. */
export function setWasmSource(wasmSource: WasmSource): void {
  source = wasmSource;
}

async function start(): Promise<() => void | Promise<void>> {
  try {
    await initialise(source === undefined ? undefined : { module_or_path: source });
  } catch (cause) {
    throw new PlacewiseError("Internal", `placewise's wasm module could not be loaded: ${cause}`, { cause });
  }
  return suspendable(wasm.raw_exports().run_job);
}

/** @internal Runs the job that `schedule` gives the module, after those before it. */
export function enqueue<T>(schedule: (module: typeof wasm) => void): Promise<T> {
  const job = lastJob.then(async () => {
    runJob ??= await start();
    try {
      schedule(wasm);
      await runJob();
    } catch (trap) {
      // A trap leaves the module's memory in any state, so it starts afresh.
      wasm.__wbg_reset_state();
      runJob = undefined;
      throw errorOfTrap(trap);
    }
    return wasm.take_outcome() as T;
  });
  lastJob = job.catch(() => undefined);
  return job;
}
