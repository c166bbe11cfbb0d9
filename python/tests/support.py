"""Small models, and a way to run code in a process of its own."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import placewise.onnxruntime

FIXTURES = Path(__file__).parents[2] / "fixtures"
X = np.arange(6, dtype=np.float32).reshape(2, 3)

needs_cuda = pytest.mark.skipif(placewise.onnxruntime.get_device() != "GPU", reason="needs an NVIDIA GPU")


def text_model(signature, *nodes):
    header = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>'
    return onnx.parser.parse_model(f"{header} main {signature} {{ {' '.join(nodes)} }}")


def save(model, path, **options):
    onnx.save(model, path, **options)
    return path


def identity(element="float"):
    return text_model(f"({element}[] x) => ({element}[] y)", "y = Identity(x)")


def layers(count, width, seed=0):
    """A chain of matmuls and tanhs, and a function that gives its result."""
    weights = np.random.default_rng(seed).normal(0, width**-0.5, (count, width, width)).astype(np.float32)
    nodes = [f"m{i} = MatMul(x{i}, w{i}) x{i + 1} = Tanh(m{i})" for i in range(count)]
    model = text_model(f"(float[n, {width}] x0) => (float[n, {width}] x{count})", *nodes)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(weights))

    def reference(x):
        for weight in weights:
            x = np.tanh(x.astype(np.float64) @ weight)
        return x

    return model, reference


def counting():
    """A model that adds 1 to `x` as often as `trips` says."""
    body = (
        "step (int64 i, bool go, float v) => (bool on, float w) <float one = {1}> { on = Identity(go) w = Add(v, one) }"
    )
    return text_model(
        "(int64 trips, float x) => (float y) <bool yes = {1}>", f"y = Loop <body = {body}> (trips, yes, x)"
    )


def foreign():
    """A model with an operator that only ONNX Runtime has. It gives 1 where `x` is below -1, and otherwise 0."""
    return text_model("(float[n] x) => (float[n] y)", "a = Neg(x)", "y = ai.onnx.ml.Binarizer <threshold = 1.0> (a)")


def assert_as_onnxruntime(model, feeds, **options):
    """Runs each of `feeds` on one session of each runtime. The options go to placewise's."""
    onnxruntime = pytest.importorskip("onnxruntime")
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    theirs = onnxruntime.InferenceSession(model.SerializeToString(), plain)
    ours = placewise.onnxruntime.InferenceSession(model.SerializeToString(), **options)
    for feed in feeds:
        for actual, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            message = onnx.printer.to_text(model)
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, err_msg=message, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, err_msg=message, strict=True)


def python(code, *arguments, timeout=120, prefix=()):
    """What a script prints. It can import this module."""
    script = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n{textwrap.dedent(code)}"
    command = [*prefix, sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.strip()
