/** What sort of failure it is. Later releases may add kinds. */
export type ErrorKind =
  | "Program" | "Input" | "Options" | "NoPlan" | "DeviceMissing" | "DeviceFailed" | "OutOfMemory" | "ValueLost"
  | "Mismatch" | "Internal" | (string & {});

/** Every failure of the package. Its message names the place and the cause. */
export class PlacewiseError extends Error {
  override readonly name = "PlacewiseError";

  constructor(readonly kind: ErrorKind, message: string, options?: ErrorOptions) {
    super(message, options);
  }
}

let panic: string | undefined;

/** @internal The module calls it just before it traps. */
export function notePanic(message: string): void {
  panic = message;
}

/** @internal The error for a trap. Rust says nothing before it traps for lack of memory. */
export function errorOfTrap(cause: unknown): PlacewiseError {
  const [message, after] = [panic, "placewise has started again, so other models must be loaded again"];
  panic = undefined;
  return message === undefined || message.includes("capacity overflow")
    ? new PlacewiseError("OutOfMemory", `this needs more memory than wasm has, which is 4 GB at most; ${after}`, { cause })
    : new PlacewiseError("Internal", `internal error: ${message}; ${after}`, { cause });
}
