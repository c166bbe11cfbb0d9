"""Works out the expected outputs in cases/*.txt without placewise, and checks that the files hold them.

ONNX Runtime gives the values, and ONNX's reference implementation gives those of the cases that it refuses. With
--write, the `->` lines are rewritten instead of checked. docs/adding-an-operator.md describes the files.
"""

import argparse
import contextlib
import json
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

DEFAULT_OPSET = 23
# ONNX Runtime leaves errors near 1e-6 where the transforms have exact zeros, and its Col2Im is wrong along one axis.
INEXACT_IN_RUNTIME = {"STFT", "DFT", "Col2Im"}
KINDS = {"f": "float", "i": "int", "u": "uint"}


def parse_tensor(line: str) -> NDArray[Any]:
    """Reads `f32[2,2] 1 2 3 4`, or `f32[2,2] 1..4`."""
    head, *words = line.split()
    name, sizes = head.rstrip("]").split("[")
    if len(words) == 1 and ".." in words[0]:
        first, last = map(int, words[0].split(".."))
        words = [str(number) for number in range(first, last + 1)]
    dtype = "bool" if name == "bool" else KINDS[name[0]] + name[1:]
    return np.array([float(word) for word in words]).astype(dtype).reshape(json.loads(f"[{sizes}]"))


def format_tensor(array: NDArray[Any]) -> str:
    name = "bool" if array.dtype.kind == "b" else f"{array.dtype.kind}{8 * array.itemsize}"
    digits = 7 if array.dtype in (np.float16, np.float32) else 15
    words = [f"{float(element):.{digits}g}" for element in array.flat]
    return " ".join([f"{name}[{','.join(map(str, array.shape))}]", *words])


def evaluate(heading: str, inputs: list[str], output_count: int) -> list[NDArray[Any]]:
    qualified, *settings = heading.split()
    domain, _, operator = qualified.rpartition(".")
    attributes = {name: json.loads(value) for name, value in (setting.split("=", 1) for setting in settings)}
    # Outside the standard domain, `opset` is an attribute like any other.
    opset = 1 if domain else attributes.pop("opset", DEFAULT_OPSET)
    names = ["" if line == "_" else f"x{position}" for position, line in enumerate(inputs)]
    feeds = {name: parse_tensor(line) for name, line in zip(names, inputs) if name}
    outputs = [f"y{position}" for position in range(output_count)]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(operator, names, outputs, domain=domain, **attributes)],
        "case",
        [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feeds.items()
        ],
        [onnx.helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    opsets = [onnx.helper.make_opsetid(*entry) for entry in {"": DEFAULT_OPSET, domain: opset}.items()]
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets)
    session = None
    if operator not in INEXACT_IN_RUNTIME:
        # ONNX Runtime's errors share no narrower base.
        with contextlib.suppress(Exception):
            session = onnxruntime.InferenceSession(model.SerializeToString())
    return [np.asarray(output) for output in (session or ReferenceEvaluator(model)).run(None, feeds)]


def is_close(actual: NDArray[Any], stated: NDArray[Any]) -> bool:
    if (actual.dtype, actual.shape) != (stated.dtype, stated.shape):
        return False
    return np.allclose(actual, stated, rtol=1e-5, atol=1e-6, equal_nan=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    write = parser.parse_args().write
    onnxruntime.set_default_logger_severity(4)
    count = 0
    for path in sorted((Path(__file__).parent / "cases").glob("*.txt")):
        blocks = []
        for block in re.split(r"\n\n+", path.read_text().strip()):
            kept = [line for line in block.splitlines() if not line.startswith("->")]
            stated = [line[2:].strip() for line in block.splitlines() if line.startswith("->")]
            heading, *inputs = [line.strip() for line in kept if not line.startswith("#")]
            for position, actual in enumerate(evaluate(heading, inputs, len(stated))):
                if not stated[position] or not is_close(actual, parse_tensor(stated[position])):
                    if not write:
                        sys.exit(f"{path.name}: output {position} of `{heading}` is {format_tensor(actual)}")
                    stated[position] = format_tensor(actual)
            blocks.append("\n".join(kept + [f"-> {line}" for line in stated]))
            count += 1
        if write:
            path.write_text("\n\n".join(blocks) + "\n")
    print(f"{count} cases hold the oracle's values")


if __name__ == "__main__":
    main()
