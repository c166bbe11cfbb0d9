// Runs ONNX models where they are cheapest, on wasm, WebGPU or WebGL, and says why.

import type { Device } from "./model.js";
import { enqueue } from "./runtime.js";

export { type ErrorKind, PlacewiseError } from "./errors.js";
export { type Device, type Explanation, type Inputs, type LoadOptions, type Model, type ModelSource, type Plan, type Port, load } from "./model.js";
export { type WasmSource, setWasmSource } from "./runtime.js";
export { type DType, type Tensor, type TensorInput, type TypedArray, typedArray } from "./tensor.js";

export interface DeviceStatus {
  name: Device;
  available: boolean;
  hardware: string | null;
  /** Whether it is emulated, so that `auto` does not use it. */
  software: boolean;
  /** Why it is not available. */
  cause: string | null;
}

/** Starts each device, and says what it is or why it is missing. */
export async function devices(): Promise<DeviceStatus[]> {
  return JSON.parse(await enqueue<string>((wasm) => wasm.list_devices()));
}
