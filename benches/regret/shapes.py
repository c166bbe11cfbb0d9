#!/usr/bin/env python3
"""Writes one-layer models of random sizes for the regret benchmark: matmuls, convolutions and attention.

Needs: numpy onnx.

  shapes.py FOLDER --scale 4
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

rng = np.random.default_rng(0)


@dataclass
class Layer:
    nodes: list[onnx.NodeProto]
    inputs: dict[str, list[int]]
    weights: dict[str, list[int]]


def size(low: int, high: int, multiple: int = 1) -> int:
    """Uniform on a logarithmic scale."""
    return max(1, round(float(np.exp(rng.uniform(np.log(low), np.log(high)))) / multiple)) * multiple


def matmul(scale: int) -> Layer:
    multiple = int(rng.choice([1, 8, 64]))
    m, k, n = size(1, 512 * scale), size(64, 1024 * scale, multiple), size(64, 1024 * scale, multiple)
    nodes = [helper.make_node("MatMul", ["x", "w"], ["sums"]), helper.make_node("Add", ["sums", "b"], ["y"])]
    return Layer(nodes, {"x": [m, k]}, {"w": [k, n], "b": [n]})


def convolution(scale: int) -> Layer:
    batch, side, window = size(1, 2 * scale), size(7, 56), int(rng.choice([1, 3, 3, 5]))
    channels, filters, stride = size(16, 256, 8), size(16, 256, 8), int(rng.choice([1, 1, 2]))
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["sums"], pads=[window // 2] * 4, strides=[stride] * 2),
        helper.make_node("Relu", ["sums"], ["y"]),
    ]
    weights = {"w": [filters, channels, window, window], "b": [filters]}
    return Layer(nodes, {"x": [batch, channels, side, side]}, weights)


def attention(scale: int) -> Layer:
    heads, width = size(4, 8 * scale), int(rng.choice([32, 64, 80, 128]))
    queries, keys = size(1, 256 * scale), size(32, 256 * scale)
    nodes = [
        helper.make_node("Transpose", ["k"], ["columns"], perm=[0, 2, 1]),
        helper.make_node("MatMul", ["q", "columns"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["weights"]),
        helper.make_node("MatMul", ["weights", "v"], ["y"]),
    ]
    return Layer(nodes, {"q": [heads, queries, width], "k": [heads, keys, width], "v": [heads, keys, width]}, {})


def save(layer: Layer, dtype: str, path: Path) -> None:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = [helper.make_tensor_value_info(name, element, shape) for name, shape in layer.inputs.items()]
    weights = [
        numpy_helper.from_array((0.05 * rng.standard_normal(shape, np.float32)).astype(dtype), name)
        for name, shape in layer.weights.items()
    ]
    output = helper.make_tensor_value_info("y", element, None)
    graph = helper.make_graph(layer.nodes, path.stem, inputs, [output], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the largest sizes")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    kinds: list[Callable[[int], Layer]] = [matmul, matmul, convolution, convolution, attention]
    for number in range(options.count):
        kind, dtype = kinds[number % len(kinds)], ["float32", "float16"][number % 2]
        save(kind(options.scale), dtype, options.folder / f"{number:03}_{kind.__name__}_{dtype}.onnx")


if __name__ == "__main__":
    main()
