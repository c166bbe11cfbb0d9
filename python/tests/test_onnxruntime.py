"""`placewise.onnxruntime`. Most tests run on ONNX Runtime too, which shows that they ask for what it does."""

import json
import queue
import threading
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from support import X, counting, python, text_model

import placewise
import placewise.onnxruntime as ours

CPU = ["CPUExecutionProvider"]
FEED = {"x": X, "scale": np.array(2, np.float32)}


@pytest.fixture(params=["placewise.onnxruntime", "onnxruntime"])
def ort(request):
    return pytest.importorskip(request.param)


@pytest.fixture
def errors(ort):
    return import_module(f"{ort.__name__}.capi.onnxruntime_pybind11_state")


@pytest.fixture
def session(ort, affine):
    return ort.InferenceSession(affine, providers=CPU)


def test_run(ort, session):
    y, total = session.run(None, FEED)
    assert_array_equal(y, 2 * X + 1, strict=True)
    assert [each.shape for each in session.run(["total", "y"], FEED)] == [(2,), (2, 3)]
    assert [each.shape for each in session.run(["y", "y"], FEED)] == [(2, 3), (2, 3)]
    assert len(session.run([], FEED)) == 2
    for x in (X.tolist(), ort.OrtValue.ortvalue_from_numpy(X), np.asfortranarray(X)):
        assert_array_equal(session.run(["total"], FEED | {"x": x})[0], total)


def test_errors(ort, errors, session, tmp_path):
    for outputs, feed in [(["z"], FEED), (None, FEED | {"z": X}), (None, FEED | {"x": X.T})]:
        with pytest.raises(errors.InvalidArgument):
            session.run(outputs, feed)
    with pytest.raises(errors.InvalidArgument):
        session.run(None, FEED | {"x": X.astype("f8")})
    with pytest.raises(ValueError, match="scale"):
        session.run(None, {"x": X})
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "absent.onnx", providers=CPU)
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(b"not a model", providers=CPU)


def test_ports_and_metadata(ort, affine):
    model = onnx.load(affine)
    model.producer_name, model.producer_version, model.domain, model.model_version = "a tool", "2", "org.example", 7
    model.doc_string, model.graph.doc_string = "about the model", "about the graph"
    onnx.helper.set_model_props(model, {"description": "the model's own", "names": "{0: 'cat'}"})
    session = ort.InferenceSession(model.SerializeToString(), providers=CPU)
    described = [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()[:1]]
    assert described == [
        ("x", "tensor(float)", ["n", 3]),
        ("scale", "tensor(float)", []),
        ("y", "tensor(float)", ["n", 3]),
    ]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.version, meta.graph_name) == ("a tool", "org.example", 7, "main")
    assert (meta.description, meta.graph_description) == ("about the model", "about the graph")
    assert meta.custom_metadata_map == {"description": "the model's own", "names": "{0: 'cat'}"}


def test_providers(ort, affine):
    with pytest.warns(Warning, match="CoreMLExecutionProvider"):
        session = ort.InferenceSession(affine, providers=["CoreMLExecutionProvider", ("CPUExecutionProvider", {})])
    assert session.get_providers() == CPU and session.get_provider_options() == {CPU[0]: {}}
    session.set_providers(CPU, [{}])
    assert_array_equal(session.run(["y"], FEED)[0], 2 * X + 1)
    assert ort.get_available_providers()[-1] == CPU[0] and session._model_path == str(affine)


def test_initializers_are_replaced_by_an_option_or_an_input(ort):
    model = text_model(
        "(float[1] x, float[1] b) => (float[1] y) <float[1] b = {10}, float[1] w = {3}>", "m = Mul(x, w) y = Add(m, b)"
    )
    one, options = np.ones(1, np.float32), ort.SessionOptions()
    weight = ort.OrtValue.ortvalue_from_numpy(5 * one)
    options.add_initializer("w", weight)
    session = ort.InferenceSession(model.SerializeToString(), options, providers=CPU)
    assert [port.name for port in session.get_overridable_initializers()] == ["b"]
    assert (session.run(None, {"x": one})[0], session.run(None, {"x": one, "b": one})[0]) == (15, 6)


def test_a_free_dimension_is_fixed(ort, errors, affine):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    session = ort.InferenceSession(affine, options, providers=CPU)
    assert session.get_inputs()[0].shape == [2, 3] and len(session.run(None, FEED)) == 2
    with pytest.raises(errors.InvalidArgument):
        session.run(None, FEED | {"x": X[:1]})


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"])
def test_options_that_keep_results(ort, affine, level):
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = 1, 2, 3
    options.enable_mem_pattern, options.use_deterministic_compute = False, True
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    session = ort.InferenceSession(affine, sess_options=options, providers=CPU)
    assert_array_equal(session.run(["y"], FEED, run_options)[0], 2 * X + 1)
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


def test_options_that_would_change_results_are_refused(affine):
    writing = ours.SessionOptions()
    writing.optimized_model_filepath = "optimized.onnx"
    for attempt in [
        lambda: ours.SessionOptions().add_session_config_entry("session.set_denormal_as_zero", "1"),
        lambda: ours.SessionOptions().add_session_config_entry("something.new", "1"),
        lambda: ours.SessionOptions().register_custom_ops_library("ops.so"),
        lambda: ours.RunOptions().add_run_config_entry("something.new", "1"),
        lambda: ours.InferenceSession(affine, providers=[("CPUExecutionProvider", {"fast_math": 1})]),
        lambda: ours.InferenceSession(affine, writing),
        lambda: ours.set_seed(1),
    ]:
        with pytest.raises(placewise.OptionsError, match="does not support"):
            attempt()


def test_sessions_share_an_engine(affine):
    first, second = (ours.InferenceSession(affine, providers=CPU) for _ in range(2))
    assert first._functions.engine is second._functions.engine


def test_terminate(ort, errors):
    session, options = ort.InferenceSession(counting().SerializeToString(), providers=CPU), ort.RunOptions()
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(errors.Fail):
        session.run(None, {"trips": np.array(2**60), "x": np.array(0, "f4")}, options)
    options.terminate = False
    assert session.run(None, {"trips": np.array(2), "x": np.array(0, "f4")}, options)[0] == 2


def test_run_async(affine):
    session, done = ours.InferenceSession(affine), queue.Queue()
    session.run_async(["y"], FEED, lambda *results: done.put(results), "mine")
    (y,), data, error = done.get(timeout=10)
    assert np.array_equal(y, 2 * X + 1) and (data, error) == ("mine", "")
    session.run_async(["y"], {}, lambda *results: done.put(results), None)
    assert "scale" in done.get(timeout=10)[2]


def test_profiling(ort, affine, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = ort.InferenceSession(affine, options, providers=CPU)
    session.run(None, FEED)
    assert any(event["cat"] == "Node" for event in json.loads(Path(session.end_profiling()).read_text()))


def test_values(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    assert (value.device_name(), value.data_ptr(), value.tensor_size_in_bytes()) == ("cpu", array.ctypes.data, 24)
    value.update_inplace(X + 1)
    assert_array_equal(array, X + 1)
    assert_array_equal(value.numpy(), X + 1)
    assert ort.OrtValue.ortvalue_from_numpy(np.array(1.0)).shape() == []
    assert ort.OrtValue.ortvalue_from_shape_and_type([4], np.int64).data_type() == "tensor(int64)"
    assert ort.OrtValue.from_dlpack(array).data_ptr() == array.ctypes.data


def test_binding(ort, session):
    binding, x, y = session.io_binding(), X.copy(), np.zeros_like(X)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("scale", FEED["scale"])
    binding.bind_output("total")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert_array_equal(y, 2 * x + 1)
        assert_array_equal(binding.copy_outputs_to_cpu()[0], y.sum(1))
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data


def test_a_bound_output_is_the_next_input(ort, session):
    value = ort.OrtValue.ortvalue_from_numpy(X)
    for _ in range(3):
        binding = ort.IOBinding(session)
        binding.bind_ortvalue_input("x", value)
        binding.bind_cpu_input("scale", np.array(1, np.float32))
        binding.bind_output("y", "cpu")
        session.run_with_iobinding(binding)
        (value,) = binding.get_outputs()
    assert_array_equal(value.numpy(), X + 3)


def test_a_buffer_that_does_not_fit_leaves_all_as_they_were(affine):
    session, y, total = ours.InferenceSession(affine), np.zeros_like(X), np.zeros(3, np.float32)
    binding = session.io_binding()
    for name, value in FEED.items():
        binding.bind_cpu_input(name, value)
    binding.bind_ortvalue_output("y", ours.OrtValue.ortvalue_from_numpy(y))
    binding.bind_ortvalue_output("total", ours.OrtValue.ortvalue_from_numpy(total))
    with pytest.raises(placewise.InputError, match=r"`total` is float32 \[2\], but its buffer is float32 \[3\]"):
        session.run_with_iobinding(binding)
    assert not y.any()


def test_install(affine):
    pytest.importorskip("onnxruntime")
    printed = python(
        """
        import placewise.onnxruntime
        placewise.onnxruntime.install()
        placewise.onnxruntime.install()
        import onnxruntime, onnxruntime.backend, onnxruntime.quantization
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        from support import X, foreign
        try:
            onnxruntime.InferenceSession(sys.argv[1]).run(None, {})
        except InvalidArgument:
            print(onnxruntime is placewise.onnxruntime, onnxruntime.backend.run(foreign(), -X[0])[0])
        """,
        affine,
    )
    assert printed == "True [0. 0. 1.]"


def test_installing_too_late_is_a_warning():
    pytest.importorskip("onnxruntime")
    printed = python("""
        import warnings, onnxruntime, placewise.onnxruntime
        with warnings.catch_warnings(record=True) as caught:
            placewise.onnxruntime.install()
        print(caught[0].message)
        """)
    assert "imported before install()" in printed
