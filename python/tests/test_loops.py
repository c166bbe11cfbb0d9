"""Loops and recurrent layers of many steps, against ONNX Runtime."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import assert_as_onnxruntime, save, text_model

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def with_weights(model, **weights):
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("kind", GATES)
def test_a_recurrent_layer_of_any_length(kind, direction):
    random, directions, width = np.random.default_rng(0), 1 + (direction == "bidirectional"), 5 * GATES[kind]
    shapes = {"w": (directions, width, 3), "r": (directions, width, 5), "b": (directions, 2 * width)}
    model = with_weights(
        text_model(
            "(float[t, 2, 3] x, int32[2] lengths) => (float[] all, float[] last)",
            f'all, last = {kind} <hidden_size = 5, direction = "{direction}"> (x, w, r, b, lengths)',
        ),
        **{name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()},
    )
    feeds = [
        {"x": random.normal(size=(steps, 2, 3)).astype(np.float32), "lengths": np.int32([steps, shorter])}
        for steps, shorter in [(1, 1), (64, 64), (65, 3), (128, 127), (331, 130)]
    ]
    assert_as_onnxruntime(model, feeds)


@pytest.mark.parametrize("stride", [1, 3, -2])
def test_a_slice_that_moves_with_the_trip_is_clamped_at_the_ends(stride):
    body = """step (int64 i, bool go, float[2] v) => (bool on, float[2] w, float[2] row) {
        on = Identity(go) u = Unsqueeze(i, zero) s = Mul(u, stride) e = Add(s, two) part = Slice(table, s, e, zero)
        row = ReduceSum <keepdims = 0> (part, zero) w = Add(v, row) }"""
    model = with_weights(
        text_model(
            "(int64 trips, float[2] x, float[n, 2] table) => (float[2] y, float[] rows) <bool yes = {1}>",
            f"y, rows = Loop <body = {body}> (trips, yes, x)",
        ),
        zero=np.int64([0]),
        two=np.int64([2]),
        stride=np.int64([stride]),
    )
    table = np.arange(100, dtype=np.float32).reshape(50, 2)
    feeds = [{"trips": np.array(trips), "x": np.float32([1, 2]), "table": table} for trips in (1, 7, 70, 3)]
    assert_as_onnxruntime(model, feeds)


@pytest.mark.parametrize(("parts", "plans"), [("v, x", range(4, 8)), ("x, v", range(4, 40))])
def test_a_recorded_loop_whose_value_grows_keeps_few_plans(tmp_path, parts, plans):
    body = f"""step (int64 i, bool go, float[?] v) => (bool on, float[?] w) {{
        on = Identity(go) w = Concat <axis = 0> ({parts}) }}"""
    model = text_model(
        "(float[1] x) => (float[] y) <int64 trips = {300}, bool yes = {1}>", f"y = Loop <body = {body}> (trips, yes, x)"
    )
    command = ["run", save(model, tmp_path / "growing.onnx"), "--device", "cpu", "--plan", tmp_path / "plan.json"]
    subprocess.run([sys.executable, "-m", "placewise", *command], check=True)
    assert len(json.loads((tmp_path / "plan.json").read_text())["other_stages"]) in plans
