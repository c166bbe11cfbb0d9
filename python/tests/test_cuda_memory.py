"""How tensors pass between engines and libraries, on a stand-in driver whose memory is the host's. No kernel runs."""

import shutil
import subprocess

import pytest
from support import FIXTURES, python

PRELUDE = """
    import ctypes, os
    os.environ["PLACEWISE_CUDA_LIBRARIES"] = sys.argv[1]
    import numpy as np, placewise, placewise.onnxruntime as ort
    from numpy.testing import assert_array_equal
    from support import X, text_model
    negate = text_model("(float[n, m] x) => (float[n, m] y)", "y = Neg(x)")
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    if not shutil.which("rustc"):
        pytest.skip("needs rustc")
    folder, source = tmp_path_factory.mktemp("driver"), FIXTURES.parent / "tests/stand_in/nvidia.rs"
    subprocess.run(
        ["rustc", "--edition=2024", "--crate-type=cdylib", "-o", folder / "libcuda.so.1", source], check=True
    )
    return folder


def test_a_producer_is_given_our_stream_and_gets_its_own_kind_of_tensor_back(driver):
    script = """
    class Foreign:
        streams = []
        def __init__(self, tensor): self.tensor = tensor
        def __dlpack_device__(self): return self.tensor.__dlpack_device__()
        def __array_namespace__(self): return Foreign
        def __dlpack__(self, **request):
            self.streams.append(request.get("stream"))
            return self.tensor.__dlpack__(**request)
        @staticmethod
        def from_dlpack(tensor): return Foreign(tensor)

    model = placewise.load(negate, device="cuda:2,cpu", pins={"*": "cpu"})
    y = model(Foreign(placewise.Tensor(X, "cuda:2")))[0]
    assert_array_equal(y.tensor.numpy(), -X)
    print(type(y).__name__, y.tensor.device, y.__dlpack_device__(), Foreign.streams[0] is not None)
    """
    assert python(PRELUDE + script, driver) == "Foreign cuda:2 (2, 2) True"


def test_a_write_through_a_values_address_is_seen(driver):
    script = """
    value = ort.OrtValue.ortvalue_from_numpy(X, "cuda")
    for providers in (["CPUExecutionProvider"], ["CUDAExecutionProvider"], None):
        session = ort.InferenceSession(negate, providers=providers)
        value.update_inplace(X)
        assert_array_equal(session.run(None, {"x": value})[0], -X)
        ctypes.memset(value.data_ptr(), 0, X.nbytes)
        assert not session.run(None, {"x": value})[0].any() and not value.numpy().any()
    print(ort.get_available_providers(), session.get_provider_options()["CUDAExecutionProvider"])
    """
    expected = "['CUDAExecutionProvider', 'CPUExecutionProvider'] {'device_id': '0'}"
    assert python(PRELUDE + script, driver) == expected


def test_binding_to_addresses_that_are_not_aligned(driver):
    script = """
    session = ort.InferenceSession(negate, providers=[("CUDAExecutionProvider", {"user_compute_stream": 77})])
    memory, binding = np.arange(13, dtype=np.float32), session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, (2, 3), memory[1:].ctypes.data)
    binding.bind_output("y", "cuda", 0, np.float32, (2, 3), memory[7:].ctypes.data)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    print(*memory.astype(int), binding.get_outputs()[0].device_name())
    """
    assert python(PRELUDE + script, driver) == "0 1 2 3 4 5 6 -1 -2 -3 -4 -5 -6 cuda"


def test_a_forked_child_is_refused_its_parents_device_memory(driver):
    script = """
    tensor = placewise.Tensor(X, "cuda")
    if os.fork() == 0:
        try:
            placewise.load(negate)(tensor)
        except placewise.ValueLostError as error:
            print(error)
    else:
        sys.exit(os.wait()[1])
    """
    assert python(PRELUDE + script, driver).startswith("input `x`: it belongs to the process that this one was forked")
