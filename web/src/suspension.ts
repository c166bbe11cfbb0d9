// Suspends the module until it is woken. The module imports all of this.

interface PromiseIntegration {
  Suspending?: new (wait: () => Promise<void>) => unknown;
  promising?: (run: () => void) => () => Promise<void>;
}

const { Suspending, promising } = WebAssembly as PromiseIntegration;
/** A wait polls by messages, which come at once, this many times, and then by a timer. */
const QUICK_PAUSES = 200;

let resume: (() => void) | undefined;
let isWoken = false;

function sleep(): Promise<void> {
  if (!isWoken) return new Promise((resolve) => (resume = resolve));
  isWoken = false;
  return Promise.resolve();
}

/** The module calls it only if it `canSuspend`. */
export const suspend: unknown = Suspending ? new Suspending(sleep) : sleep;

export const canSuspend = (): boolean => Suspending !== undefined;

export function wake(): void {
  isWoken = resume === undefined;
  resume?.();
  resume = undefined;
}

export function wakeSoon(pauses: number): void {
  isWoken = false;
  if (pauses >= QUICK_PAUSES) return void setTimeout(wake);
  const { port1, port2 } = new MessageChannel();
  port1.onmessage = () => {
    port1.close();
    wake();
  };
  port2.postMessage(null);
}

/** An export of the module, as a function that may be suspended. */
export const suspendable = (run: () => void): (() => void | Promise<void>) => (promising ? promising(run) : run);
