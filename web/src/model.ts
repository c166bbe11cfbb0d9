// A loaded model.

import { PlacewiseError } from "./errors.js";
import { enqueue } from "./runtime.js";
import { type DType, type NamedTensor, type RawTensor, type Tensor, type TensorInput, fromRaw, toNamed } from "./tensor.js";

const DEVICES = ["cpu", "webgpu", "webgl"] as const;

export type Device = (typeof DEVICES)[number];

export interface LoadOptions {
  /**
   * `auto`, the default, places by cost among the devices that are present and not emulated. One named device runs all
   * that it can, and the CPU the rest. A list is chosen among by cost. A named device that is missing is an error.
   */
  device?: "auto" | Device | readonly Device[];
  /** The page's own device, for `webgpu`. It needs WebGPU's default limits or more. */
  gpuDevice?: GPUDevice;
  /** For each input that is state, the output that replaces it after a call. State stays on its device. */
  state?: Readonly<Record<string, string>>;
  /** The calls that one-off costs are spread over. By default as many are expected again as there have been. */
  expectedCalls?: number;
  /** Told of a fallback, above all. The default is `console.warn`. */
  onWarning?: (message: string) => void;
}

/** One of a model's inputs or outputs. */
export interface Port {
  name: string;
  dtype: DType | null;
  /** Each size is a number, a symbol's name, or null if it is unknown. */
  shape: (number | string | null)[] | null;
}

/** A plan in placewise's JSON format, of which these are the fields most read. */
export interface Plan {
  predicted_ns: number;
  steps: { name: string; device: string; kind: string; predicted_ns: number }[];
  transfers: { name: string; from_name: string; to_name: string; bytes: number; predicted_ns: number }[];
  [field: string]: unknown;
}

export interface Explanation {
  text: string;
  /** A whole page, for an `iframe`'s `srcdoc`. */
  html: string;
}

export type Inputs = Readonly<Record<string, TensorInput>>;
export type ModelSource = string | URL | Blob | ArrayBuffer | Uint8Array;

/** The most that one allocation in wasm's memory can hold. */
const MAX_FILE_BYTES = 2 ** 31 - 1;

const forgotten = new FinalizationRegistry<number>((id) => void enqueue((wasm) => wasm.dispose(id)));
let lastId = 0;

/** Loads an ONNX model that holds all its weights. */
export async function load(source: ModelSource, options: LoadOptions = {}): Promise<Model> {
  const { device = "auto", gpuDevice, state = {}, expectedCalls, onWarning = console.warn } = options;
  const devices = device === "auto" ? [] : [device].flat();
  const unknown = devices.filter((name) => !DEVICES.includes(name));
  if (unknown.length > 0) {
    throw new PlacewiseError("Options", `there is no device named ${JSON.stringify(unknown[0])}; give auto, or some of ${DEVICES.join(", ")}`);
  }
  if (expectedCalls !== undefined && !(expectedCalls >= 1)) throw new PlacewiseError("Options", "expectedCalls must be at least 1");
  // The module is started while the file is on its way.
  const [bytes] = await Promise.all([bytesOf(source), enqueue(() => undefined)]);
  const id = ++lastId;
  const settings = {
    devices,
    gpuDevice: gpuDevice ?? undefined,
    state: Object.entries(state).flat().map(String),
    expectedCalls,
    // The module is in the middle of a job when it warns.
    onWarning: (message: string): void => queueMicrotask(() => onWarning(message)),
  };
  const { inputs, outputs } = JSON.parse(await enqueue<string>((wasm) => wasm.load(id, bytes, settings)));
  return new Model(id, inputs, outputs);
}

async function bytesOf(source: ModelSource): Promise<Uint8Array> {
  const content = typeof source === "string" || source instanceof URL ? await download(source) : source;
  const size = content instanceof Blob ? content.size : content?.byteLength;
  if (size === undefined) throw new PlacewiseError("Program", "a model is given as a URL, a Blob, an ArrayBuffer or a Uint8Array");
  if (size > MAX_FILE_BYTES) {
    throw new PlacewiseError("OutOfMemory", `the file has ${(size / 1e9).toFixed(2)} GB, and wasm's memory takes none over 2.14 GB`);
  }
  if (ArrayBuffer.isView(content)) return new Uint8Array(content.buffer, content.byteOffset, content.byteLength);
  return new Uint8Array(content instanceof Blob ? await content.arrayBuffer() : content);
}

async function download(url: string | URL): Promise<ArrayBuffer> {
  try {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    return await response.arrayBuffer();
  } catch (cause) {
    throw new PlacewiseError("Program", `${url} could not be fetched: ${(cause as Error).message}`, { cause });
  }
}

/** Calls run in the order that they are made. Leave a call's arrays as they are until its promise has settled. */
export class Model {
  /** The devices that ran regions in the last call. */
  lastDevices: readonly Device[] = [];
  readonly #id: number;

  /** @internal */
  constructor(id: number, readonly inputs: readonly Port[], readonly outputs: readonly Port[]) {
    this.#id = id;
    forgotten.register(this, id, this);
  }

  /**
   * Gives the outputs that are not state. The first call gives state its value, as any later one may.
   * With `verify`, each region is compared with the reference evaluator, which is slow.
   */
  async run(inputs: Inputs, { verify = false }: { verify?: boolean } = {}): Promise<Record<string, Tensor>> {
    const named = this.#named(inputs);
    const [outputs, devices] = await enqueue<[RawTensor[], Device[]]>((wasm) => wasm.run(this.#id, named, verify));
    this.lastDevices = devices;
    return Object.fromEntries(outputs.map((raw) => [raw[0], fromRaw(raw)]));
  }

  /** The plan that a call with these inputs follows. It runs nothing. */
  async plan(inputs: Inputs): Promise<Plan> {
    const named = this.#named(inputs);
    return JSON.parse(await enqueue<string>((wasm) => wasm.plan(this.#id, named)));
  }

  /** Where a call's time goes, and why. With `measure` it runs a call, which leaves state as it is, and covers every stage. */
  async explain(inputs: Inputs, { measure = false, title = "model" }: { measure?: boolean; title?: string } = {}): Promise<Explanation> {
    const named = this.#named(inputs);
    const [text, html] = await enqueue<[string, string]>((wasm) => wasm.explain(this.#id, named, measure, String(title)));
    return { text, html };
  }

  /** Replaces a named weight with a copy of a value of its type and shape. */
  async setParameter(name: string, value: TensorInput): Promise<void> {
    const named = toNamed(String(name), value);
    await enqueue((wasm) => wasm.set_parameter(this.#id, named));
  }

  /** A copy of the state that is held for an input. */
  async readState(input: string): Promise<Tensor> {
    return fromRaw(await enqueue<RawTensor>((wasm) => wasm.read_state(this.#id, String(input))));
  }

  /** Frees the model's memory now. Otherwise that waits for the garbage collector. */
  async dispose(): Promise<void> {
    forgotten.unregister(this);
    await enqueue((wasm) => wasm.dispose(this.#id));
  }

  #named(inputs: Inputs): NamedTensor[] {
    const typeOf = (name: string): DType | null | undefined => this.inputs.find((port) => port.name === name)?.dtype;
    return Object.entries(inputs ?? {}).map(([name, tensor]) => toNamed(name, tensor, typeOf(name)));
  }
}
