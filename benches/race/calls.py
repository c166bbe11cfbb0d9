#!/usr/bin/env python3
"""Time a warm call on 8 elements from Python, through both of placewise's interfaces and through ONNX Runtime.

The contenders take turns, and each time is the median of its turns. Needs: onnx onnxruntime placewise.
"""

import statistics
import timeit
from typing import Any

import numpy as np
import onnx.parser
import onnxruntime

import placewise
import placewise.onnxruntime

MODEL = """<ir_version: 10, opset_import: ["" : 21]>
    main (float[n] x) => (float[n] y) <float two = {2}> { doubled = Mul(x, two) y = Add(doubled, x) }"""
CALLS, TURNS = 20_000, 15


def main() -> None:
    content, x = onnx.parser.parse_model(MODEL).SerializeToString(), np.arange(8, dtype=np.float32)
    theirs = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    ours, model = placewise.onnxruntime.InferenceSession(content), placewise.load(content)
    calls: dict[str, Any] = {
        "onnxruntime": lambda: theirs.run(None, {"x": x}),
        "placewise.onnxruntime": lambda: ours.run(None, {"x": x}),
        "placewise": lambda: model(x=x),
        "placewise, by position": lambda: model(x),
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(TURNS):
        for name, call in calls.items():
            np.testing.assert_array_equal(call()[0], 3 * x)
            times[name].append(timeit.timeit(call, number=CALLS) / CALLS * 1e6)
    medians = {name: statistics.median(turns) for name, turns in times.items()}
    for name, median in medians.items():
        print(f"{name:24} {median:5.2f} µs  {median / medians['onnxruntime']:.2f}")


if __name__ == "__main__":
    main()
