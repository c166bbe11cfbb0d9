import { floats, load } from "./page.js";

onmessage = async ({ data: device }) => {
  try {
    const model = await load("/cnn.onnx", { device });
    postMessage({ outputs: await model.run({ image: floats([2, 3, 16, 16]) }), ran: model.lastDevices });
  } catch (error) {
    postMessage({ error: error.message });
  }
};
