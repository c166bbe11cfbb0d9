#!/usr/bin/env python3
"""Copy prepared models without their large weights, for a machine that has no network.

compare.py fills each gap with random numbers of the mean and spread that the real weight had.
"""

import argparse
import math
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

LIGHT_MODEL = "light.onnx"
MOST_KEPT_ELEMENTS = 10_000
LARGE_TYPES = onnx.TensorProto.FLOAT, onnx.TensorProto.INT8, onnx.TensorProto.UINT8


def large_weights(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    return (
        weight
        for weight in model.graph.initializer
        if weight.data_type in LARGE_TYPES and math.prod(weight.dims) > MOST_KEPT_ELEMENTS
    )


def lighten(source: Path, target: Path) -> None:
    model = onnx.load(source)
    for weight in large_weights(model):
        values = numpy_helper.to_array(weight)
        weight.doc_string = f"{values.mean()} {values.std()}"
        for field in ("raw_data", "float_data", "int32_data"):
            weight.ClearField(field)
    onnx.save(model, target)


def refill(source: Path, target: Path) -> None:
    model, generator = onnx.load(source), np.random.default_rng(0)
    for weight in large_weights(model):
        mean, spread = map(float, weight.doc_string.split())
        values = generator.standard_normal(tuple(weight.dims), dtype=np.float32) * spread + mean
        dtype = onnx.helper.tensor_dtype_to_np_dtype(weight.data_type)
        if dtype.kind != "f":
            values = values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        weight.raw_data = values.astype(dtype).tobytes()
    onnx.save(model, target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="what prepare.py wrote")
    parser.add_argument("copy", type=Path)
    options = parser.parse_args()
    for model in options.folder.glob("*/model.onnx"):
        target = options.copy / model.parent.name
        shutil.copytree(model.parent, target, ignore=shutil.ignore_patterns("*.onnx"), dirs_exist_ok=True)
        lighten(model, target / LIGHT_MODEL)


if __name__ == "__main__":
    main()
