// The training half of the page: its button, and the plot of the loss.

import { chosenDevice, element, nextTask, say } from "./page.js";
import { Trainer } from "./trainer.js";

const STEPS = 300;
/** The plot's area within the page's SVG, and the loss at its top. */
const PLOT = { left: 40, width: 350, bottom: 190, height: 180, topLoss: 2 };

let isTraining = false;

function plot(losses: readonly number[]): void {
  const point = (loss: number, step: number): string =>
    `${PLOT.left + (PLOT.width * step) / STEPS},${PLOT.bottom - PLOT.height * Math.min(loss / PLOT.topLoss, 1)}`;
  element("loss").setAttribute("points", losses.map(point).join(" "));
}

async function train(): Promise<void> {
  const [losses, warnings]: [number[], string[]] = [[], []];
  say("train-status", "Loading…");
  const trainer = await Trainer.load({ device: chosenDevice("train-device"), onWarning: (warning) => warnings.push(`Warning: ${warning}`) });
  try {
    while (isTraining && losses.length < STEPS) {
      const start = performance.now();
      losses.push(await trainer.step());
      const [ms, where] = [(performance.now() - start).toFixed(1), trainer.model.lastDevices.join(" and ")];
      say("train-status", [`Step ${losses.length}: loss ${losses.at(-1)!.toFixed(3)}, in ${ms} ms on ${where}.`, ...warnings].join("\n"));
      element<HTMLCanvasElement>("batch").getContext("2d")!.drawImage(trainer.sheet, 0, 0);
      plot(losses);
      await nextTask();
    }
  } finally {
    await trainer.model.dispose();
  }
}

const button = element<HTMLButtonElement>("train");
element("last-step").textContent = String(STEPS);
button.addEventListener("click", async () => {
  isTraining = !isTraining;
  // The loop ends after the step that it is in.
  button.disabled = !isTraining;
  if (!isTraining) return;
  button.textContent = "Stop";
  await train().catch((error: Error) => say("train-status", error));
  [isTraining, button.disabled, button.textContent] = [false, false, "Train"];
});
