"""Loading, calling, and the errors of both."""

import gc
import threading

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import FIXTURES, X, counting, foreign, identity, layers, save, text_model

import placewise


def test_inputs_and_outputs_go_by_name_or_position(affine):
    model = placewise.load(affine)
    for outputs in (model(X, 2), model(x=X, scale=2.0), model(X, scale=np.float32(2)), model(X.tolist(), 2)):
        y, total = outputs
        assert_array_equal(y, 2 * X + 1, strict=True)
        assert_array_equal(total, [9, 27])
        assert outputs["y"] is outputs[0] is y and outputs[-1] is total
        assert list(dict(outputs)) == ["y", "total"] and "y" in outputs and len(outputs) == 2
        assert outputs.devices == ["cpu"]
    with pytest.raises(KeyError, match="the outputs are y, total"):
        outputs["z"]


def test_a_model_is_a_path_bytes_or_a_proto(affine):
    for source in (affine, str(affine), affine.read_bytes(), bytearray(affine.read_bytes()), onnx.load(affine)):
        assert_array_equal(placewise.load(source)(X, 1)["y"], X + 1)


def test_ports_and_metadata(affine):
    model = placewise.load(affine)
    assert model.inputs == [placewise.Port("x", np.float32, ("n", 3)), placewise.Port("scale", np.float32, ())]
    assert [port.name for port in model.outputs] == ["y", "total"]
    assert model.metadata == {"graph": "main", "opset": "21"}
    assert repr(model) == "<placewise.Model affine.onnx: (x, scale) -> (y, total)>"


def test_any_name_can_be_an_input():
    model = identity()
    for name in ("self", "inputs", "past.0/key", "größe"):
        model.graph.input[0].name = model.graph.node[0].input[0] = name
        assert_array_equal(placewise.load(model)(**{name: X})[0], X)


def test_an_intermediate_value_can_be_an_output(affine):
    assert_array_equal(placewise.load(affine, outputs="scaled")(X, 3)["scaled"], 3 * X)


def test_an_input_with_a_default_may_be_given():
    model = placewise.load(
        text_model("(float[n] x, float bias) => (float[n] y) <float bias = {10}>", "y = Add(x, bias)")
    )
    assert [port.name for port in model.optional_inputs] == ["bias"]
    assert [model(x=[1])[0][0], model(x=[1], bias=5)[0][0], model(x=[1])[0][0]] == [11, 6, 11]


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"x": X}, ["scale"]),
        ({"x": X, "scale": 1, "sacle": 1}, ["sacle"]),
        ({"x": X.astype(np.float64), "scale": 1}, ["`x`", "f64", "f32"]),
        ({"x": X.T, "scale": 1}, ["`x`", "[3, 2]"]),
        ({"x": X.astype(np.complex64), "scale": 1}, ["`x`", "complex64"]),
        ({"x": np.array(["a"]), "scale": 1}, ["`x`", "<U1"]),
        ({"x": None, "scale": 1}, ["`x`", "object"]),
        ({"x": [[1, 2, 3], [4]], "scale": 1}, ["`x`", "not an array"]),
        ({"x": X, "scale": 1e39}, ["`scale`", "1e+39"]),
        ({"x": X, 1: 1}, ["name is a str"]),
    ],
)
def test_a_bad_input_is_named(affine, inputs, words):
    with pytest.raises(placewise.InputError) as caught:
        placewise.load(affine).run(inputs)
    assert all(word in str(caught.value) for word in words), caught.value


def test_positions_that_do_not_fit_are_refused(affine):
    with pytest.raises(placewise.InputError, match="3 are given by position"):
        placewise.load(affine)(X, 1, 2)
    with pytest.raises(placewise.InputError, match="`x` is given both"):
        placewise.load(affine)(X, x=X)


@pytest.mark.parametrize("number", [1.5, 2**31, -(2**31) - 1, 2**70, float("nan")])
def test_a_number_is_never_changed_to_fit_an_integer(number):
    model = placewise.load(identity("int32"))
    assert model([7.0, True])[0].tolist() == [7, 1]
    with pytest.raises(placewise.InputError, match="`x`: the model takes int32"):
        model([number])


def test_a_bad_model_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx") as caught:
        placewise.load(tmp_path / "absent.onnx")
    assert isinstance(caught.value, placewise.ProgramError)
    (tmp_path / "page.onnx").write_text("<html>")
    with pytest.raises(placewise.ProgramError, match=r"page\.onnx.*web page"):
        placewise.load(tmp_path / "page.onnx")
    for nothing in (b"", None, tmp_path):
        with pytest.raises(placewise.ProgramError):
            placewise.load(nothing)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "tpu"}, "no device named"),
        ({"threads": 0}, "threads"),
        ({"threads": 1.5}, "threads"),
        ({"memory_limit": "4GB"}, "is a dict"),
        ({"memory_limit": {"cpu": "lots"}}, "'lots'"),
        ({"memory_limit": {"cpu": -1}}, "-1"),
        ({"pins": {"nothing*": "cpu"}}, "matches no node"),
        ({"outputs": ["z"]}, "z"),
    ],
)
def test_a_bad_option_is_refused_when_loading(affine, options, words):
    with pytest.raises(placewise.OptionsError, match=words):
        placewise.load(affine, **options)


def test_a_missing_device_is_an_error_alone_and_a_warning_in_a_list(affine):
    with pytest.raises(placewise.DeviceMissingError, match="cuda:9"):
        placewise.load(affine, device="cuda:9")
    with pytest.warns(placewise.PlacewiseWarning, match="cuda:9") as caught:
        assert placewise.load(affine, device=["cuda:9", "cpu"])(X, 1).devices == ["cpu"]
    assert [warning.filename for warning in caught] == [__file__]


def test_a_memory_limit_is_one_models_own():
    model, x = layers(2, 256)[0], np.zeros((1000, 256), np.float32)
    both = [placewise.load(model, device="cpu", memory_limit={"cpu": "4MB"}) for _ in range(4)]
    held = [each(x) for each in both]
    assert len(held) == 4 and all(0 < each.counters().peak_bytes["cpu"] <= 4e6 for each in both)
    with pytest.raises(MemoryError, match="has room for"):
        placewise.load(model, device="cpu", memory_limit={"cpu": 1000})(x)


@pytest.mark.parametrize("map_weights", [False, True])
def test_external_weights(tmp_path, map_weights):
    model, reference = layers(2, 600)
    path, x = save(model, tmp_path / "model.onnx", save_as_external_data=True), np.ones((1, 600), np.float32)
    assert_allclose(placewise.load(path, map_weights=map_weights)(x)[0], reference(x), atol=1e-5)


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_an_installed_onnxruntime_runs_the_operators_that_we_lack_and_no_others(device):
    pytest.importorskip("onnxruntime")
    outputs = placewise.load(foreign(), device=device)([-3, 0, -1])
    assert outputs[0].tolist() == [1, 0, 0] and outputs.devices == ["cpu", "ort:cpu"]
    plan = placewise.load(FIXTURES / "mlp.onnx", device=device).plan(np.zeros((4096, 784), np.float32))
    assert all(step["device"] != "ort:cpu" for step in plan["steps"])


def test_state_is_replaced_only_by_a_call_that_succeeds():
    model = placewise.load(
        text_model("(float[n] sum, int64 at) => (float[n] next)", "part = Gather(sum, at)", "next = Add(sum, part)")
    )
    state = placewise.State({"sum": "next"}, {"sum": [1, 2]})
    first = model.run({"at": 0}, state=state)["next"]
    with pytest.raises(placewise.InputError, match="out of range"):
        model.run({"at": 9}, state=state)
    model.run({"at": 1}, state=state)
    assert first.numpy().tolist() == [2, 3] and state["sum"].numpy().tolist() == [5, 6]
    with pytest.raises(placewise.InputError, match="is state too"):
        model.run({"at": 1, "sum": [0]}, state=state)
    with pytest.raises(placewise.InputError, match="`sum` needs both"):
        placewise.State({"sum": "next"}, {})


def test_a_timeout_or_another_thread_ends_a_call():
    model, endless = placewise.load(counting()), {"trips": 2**60, "x": 0}
    with pytest.raises(TimeoutError):
        model.run(endless, timeout=0.02)
    cancellation = placewise.Cancellation()
    # The timer's thread can only run if the call has released the GIL.
    threading.Timer(0.02, cancellation.cancel).start()
    with pytest.raises(placewise.CancelledError):
        model.run(endless, cancellation=cancellation)
    assert model.run({"trips": 5, "x": 0}, timeout=float("inf"))[0] == 5


def test_outputs_outlive_their_model():
    model, reference = layers(1, 256)
    x = np.ones((512, 256), np.float32)
    result = placewise.load(model, memory_limit={"cpu": "1GB"})(x)[0]
    gc.collect()
    assert_allclose(result, reference(x), atol=1e-5)


def test_prepare_plans_ahead(affine):
    model = placewise.load(affine, memory_limit={"cpu": "1GB"})
    model.prepare(X, 1)
    solved = model.counters().plans_solved
    model(X, 1)
    assert model.counters().plans_solved == solved > 0


def test_the_readmes_example(monkeypatch, capsys):
    monkeypatch.chdir(FIXTURES.parent)
    example = (FIXTURES.parent / "README.md").read_text().split("```python")[1].split("```")[0]
    exec(example, {})  # noqa: S102
    assert capsys.readouterr().out.startswith("(64, 10)")
