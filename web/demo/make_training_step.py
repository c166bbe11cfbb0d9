"""Writes training_step.onnx: one step of SGD for a CNN that tells four shapes apart. Its weights are inputs."""

from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

WEIGHTS = {
    "conv1": [8, 1, 3, 3],
    "bias1": [8],
    "conv2": [16, 8, 3, 3],
    "bias2": [16],
    "dense": [4, 16 * 4 * 4],
    "bias3": [4],
}
TRAINING = "ai.onnx.preview.training"


def node(operator: str, inputs: list[str], output: str, **attributes: Any) -> Any:
    return helper.make_node(operator, inputs, [output], output, **attributes)


def floats(name: str, shape: Any) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def main() -> None:
    nodes, x = [], "images"
    for layer in (1, 2):
        nodes += [
            node("Conv", [x, f"conv{layer}", f"bias{layer}"], f"layer{layer}/conv", pads=[1] * 4),
            node("Relu", [f"layer{layer}/conv"], f"layer{layer}/relu"),
            node("MaxPool", [f"layer{layer}/relu"], f"layer{layer}/pool", kernel_shape=[2, 2], strides=[2, 2]),
        ]
        x = f"layer{layer}/pool"
    data = ["images", "labels"]
    gradients = [f"{name}/gradient" for name in WEIGHTS]
    nodes += [
        node("Flatten", [x], "features"),
        node("Gemm", ["features", "dense", "bias3"], "scores", transB=1),
        node("SoftmaxCrossEntropyLoss", ["scores", "labels"], "loss"),
        helper.make_node("Gradient", [*WEIGHTS, *data], gradients, domain=TRAINING, xs=[*WEIGHTS], zs=data, y="loss"),
    ]
    for name in WEIGHTS:
        nodes.append(node("Mul", ["rate", f"{name}/gradient"], f"{name}/step"))
        nodes.append(node("Sub", [name, f"{name}/step"], f"{name}/next"))
    inputs = [
        floats("images", ["batch", 1, 16, 16]),
        helper.make_tensor_value_info("labels", TensorProto.INT64, ["batch"]),
        floats("rate", []),
        *(floats(name, shape) for name, shape in WEIGHTS.items()),
    ]
    outputs = [floats("loss", []), *(floats(f"{name}/next", shape) for name, shape in WEIGHTS.items())]
    graph = helper.make_graph(nodes, "training_step", inputs, outputs)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(TRAINING, 1)]
    onnx.save(
        helper.make_model(graph, opset_imports=opsets, ir_version=8), Path(__file__).parent / "training_step.onnx"
    )


if __name__ == "__main__":
    main()
