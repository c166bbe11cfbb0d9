// What both halves of the page share.

import type { Device } from "placewise";

export const element = <T extends Element = HTMLElement>(id: string): T => document.querySelector<T>(`#${id}`)!;

export const chosenDevice = (id: string): Device | "auto" => element<HTMLSelectElement>(id).value as Device | "auto";

export function say(id: string, message: string | Error): void {
  element(id).textContent = message instanceof Error ? message.message : message;
  element(id).classList.toggle("error", message instanceof Error);
}

/** Lets the page paint and take clicks. A call that runs on the CPU settles without giving it the chance. */
export const nextTask = (): Promise<void> => new Promise((resolve) => setTimeout(resolve));
