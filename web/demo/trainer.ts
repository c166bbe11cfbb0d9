// Trains the CNN of training_step.onnx on shapes that are drawn here.

import { type Inputs, type LoadOptions, type Model, type TensorInput, load } from "placewise";

const SIDE = 16;
const BATCH = 16;
const RATE = 0.08;
const WEIGHTS = ["conv1", "bias1", "conv2", "bias2", "dense", "bias3"];

/** The outline of each class, within a radius of 1. */
const OUTLINES = ["M1 0A1 1 0 0 0-1 0A1 1 0 0 0 1 0", "M-1-1H1V1H-1Z", "M0-1L1 1H-1Z", "M-1 0H1M0-1V1"];

export class Trainer {
  /** The last batch, side by side. */
  readonly sheet = new OffscreenCanvas(SIDE * BATCH, SIDE);
  /** The first call gives the weights, which from then on stay on the device. */
  private initial: Inputs;

  private constructor(readonly model: Model, private readonly random: () => number) {
    const weights = model.inputs.filter(({ name }) => WEIGHTS.includes(name));
    this.initial = Object.fromEntries(weights.map(({ name, shape }) => [name, this.initialWeight(shape as number[])]));
  }

  static async load(options: LoadOptions, random: () => number = Math.random): Promise<Trainer> {
    const state = Object.fromEntries(WEIGHTS.map((name) => [name, `${name}/next`]));
    return new Trainer(await load(new URL("../training_step.onnx", import.meta.url), { ...options, state }), random);
  }

  /** Takes one step on a new batch, and gives its loss. */
  async step(): Promise<number> {
    const { loss } = await this.model.run({ ...this.initial, ...this.drawBatch(), rate: { data: Float32Array.of(RATE), shape: [] } });
    this.initial = {};
    return Number(loss.data[0]);
  }

  /** He's uniform initialisation, and zeros for a bias. */
  private initialWeight(shape: number[]): TensorInput {
    const length = shape.reduce((product, size) => product * size);
    const bound = shape.length > 1 ? Math.sqrt((6 * shape[0]) / length) : 0;
    return { data: Float32Array.from({ length }, () => (2 * this.random() - 1) * bound), shape };
  }

  private drawBatch(): Inputs {
    const pen = this.sheet.getContext("2d", { willReadFrequently: true })!;
    const [images, labels] = [new Float32Array(BATCH * SIDE * SIDE), new BigInt64Array(BATCH)];
    pen.resetTransform();
    pen.fillRect(0, 0, SIDE * BATCH, SIDE);
    pen.strokeStyle = "white";
    for (let image = 0; image < BATCH; image++) {
      const [label, radius] = [Math.floor(this.random() * OUTLINES.length), 3.5 + 2 * this.random()];
      const centre = (): number => radius + 1 + this.random() * (SIDE - 2 * radius - 2);
      pen.setTransform(radius, 0, 0, radius, image * SIDE + centre(), centre());
      pen.lineWidth = 1.2 / radius;
      pen.stroke(new Path2D(OUTLINES[label]));
      const red = pen.getImageData(image * SIDE, 0, SIDE, SIDE).data.filter((_, channel) => channel % 4 === 0);
      images.set(Float32Array.from(red, (value) => value / 255), image * SIDE * SIDE);
      labels[image] = BigInt(label);
    }
    return { images: { data: images, shape: [BATCH, 1, SIDE, SIDE] }, labels: { data: labels, shape: [BATCH] } };
  }
}
