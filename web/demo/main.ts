import { devices } from "placewise";
import { element } from "./page.js";
import "./run.js";
import "./train.js";

for (const id of ["run-device", "train-device"]) {
  element(id).append(...["auto", "cpu", "webgpu", "webgl"].map((name) => new Option(name)));
}

for (const { name, hardware, software, cause } of await devices()) {
  const item = element("devices").appendChild(document.createElement("li"));
  item.textContent = `${name}: ${hardware ?? `missing, since ${cause}`}${software ? " (emulated, so auto does not use it)" : ""}`;
}
