// Tensors as typed arrays.

import { PlacewiseError } from "./errors.js";

const ARRAYS = {
  f32: Float32Array, f64: Float64Array, u8: Uint8Array, u16: Uint16Array, u32: Uint32Array, u64: BigUint64Array,
  i8: Int8Array, i16: Int16Array, i32: Int32Array, i64: BigInt64Array, bool: Uint8Array, f16: Uint16Array, bf16: Uint16Array,
} as const;

/** An element type. A `bool` is a byte that holds 0 or 1, and `f16` and `bf16` are their bits in a `Uint16Array`. */
export type DType = keyof typeof ARRAYS;

export type TypedArray =
  | Float32Array | Float64Array | Uint8Array | Uint16Array | Uint32Array | BigUint64Array
  | Int8Array | Int16Array | Int32Array | BigInt64Array;

/** Elements in row-major order. */
export interface TensorInput {
  data: TypedArray;
  shape: readonly number[];
  /** By default the model's type for the input, if the array can hold it, and otherwise the array's own. */
  dtype?: DType;
}

export interface Tensor extends TensorInput {
  dtype: DType;
}

/** @internal */
export interface NamedTensor {
  name: string;
  dtype: DType;
  shape: Uint32Array;
  bytes: Uint8Array;
}

/** @internal */
export type RawTensor = [name: string, dtype: DType, shape: number[], bytes: Uint8Array<ArrayBuffer>];

/** A new array of zeros for a type. */
export const typedArray = (dtype: DType, length: number): TypedArray => new ARRAYS[dtype](length);

/** @internal Checks a tensor from the caller. `expected` is the model's type for it. */
export function toNamed(name: string, tensor: TensorInput, expected?: DType | null): NamedTensor {
  const refuse = (cause: string): PlacewiseError => new PlacewiseError("Input", `${JSON.stringify(name)}: ${cause}`);
  const { data, shape } = tensor ?? {};
  if (!ArrayBuffer.isView(data) || !Array.isArray(shape)) throw refuse("expected { data: a typed array, shape: an array }");
  // The tag is the same in every realm, as `instanceof` is not.
  const tag = data[Symbol.toStringTag];
  const candidates = tensor.dtype ? [tensor.dtype] : [expected, ...(Object.keys(ARRAYS) as DType[])];
  const dtype = candidates.find((dtype) => dtype && ARRAYS[dtype]?.name === tag);
  if (!dtype) throw refuse(`a ${tag} does not hold ${tensor.dtype ?? "any of placewise's types"}`);
  if (!shape.every((size) => Number.isInteger(size) && size >= 0 && size < 2 ** 32)) {
    throw refuse(`the shape [${shape.join(", ")}] has a size that is no whole number from 0 to 2^32`);
  }
  const length = shape.reduce((product, size) => product * size, 1);
  if (length !== data.length) throw refuse(`the shape [${shape.join(", ")}] has ${length} elements, and the array ${data.length}`);
  return { name, dtype, shape: Uint32Array.from(shape), bytes: new Uint8Array(data.buffer, data.byteOffset, data.byteLength) };
}

/** @internal */
export const fromRaw = ([, dtype, shape, bytes]: RawTensor): Tensor => ({ dtype, shape, data: new ARRAYS[dtype](bytes.buffer) });
