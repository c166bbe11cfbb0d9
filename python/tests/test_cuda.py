"""CUDA tensors, by DLPack and by I/O binding."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import X, identity, layers, needs_cuda, python, text_model

import placewise
import placewise.onnxruntime as ort

pytestmark = needs_cuda
CUDA = ["CUDAExecutionProvider"]
# About 10 ms of a GPU's time, so that work which is not ordered after it sees old values.
DELAY_CYCLES = 20_000_000


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def moved(model):
    counters = model.counters()
    return counters.uploaded_bytes, counters.downloaded_bytes


def test_no_byte_crosses_the_link_under_another_stream_while_a_thread_synchronises(torch):
    proto, reference = layers(4, 256)
    model, stop = placewise.load(proto, device="cuda"), threading.Event()

    def synchronize():
        while not stop.is_set():
            try:
                torch.cuda.synchronize()
            except RuntimeError as error:
                failures.append(error)

    failures, sources = [], torch.randn(40, 64, 256, device="cuda")
    model(sources[0])
    before, thread = moved(model), threading.Thread(target=synchronize)
    thread.start()
    try:
        with torch.cuda.stream(torch.cuda.Stream()):
            results = []
            for source in sources:
                x = torch.zeros_like(source)
                torch.cuda._sleep(DELAY_CYCLES)
                x.copy_(source)
                results.append(model(x)[0] * 1)
    finally:
        stop.set()
        thread.join()
    torch.cuda.synchronize()
    assert moved(model) == before and not failures
    assert_allclose(torch.stack(results).cpu(), reference(sources.cpu().numpy()), atol=1e-4)


def test_an_output_is_not_reused_while_its_consumer_still_reads_it(torch):
    model = placewise.load(text_model("(float[n] x) => (float[n] y)", "y = Neg(x)"), device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        copies = []
        for number in range(10):
            y = torch.from_dlpack(model.run({"x": np.full(100_000, number, np.float32)}, keep=True)[0])
            torch.cuda._sleep(DELAY_CYCLES)
            copies.append(y.clone())
            del y
    torch.cuda.synchronize()
    assert [copy.unique().tolist() for copy in copies] == [[-number] for number in range(10)]


@pytest.mark.parametrize("device", ["cuda", "cpu", "auto"])
def test_slices_and_empty_tensors_go_to_any_engine(torch, device):
    model, whole = placewise.load(identity(), device=device), torch.randn(40, 33, device="cuda")
    for x in (whole, whole[1:], whole.T, whole[:, ::2], whole[:0], whole[3, 5]):
        (y,) = model(x)
        assert y.device == x.device and torch.equal(y, x)


def test_a_write_by_another_library_is_seen(torch):
    tensor, model = placewise.Tensor(X, "cuda"), placewise.load(identity(), device="cpu")
    assert tensor.__dlpack_device__() == (2, 0)
    torch.from_dlpack(tensor).add_(1)
    torch.cuda.synchronize()
    for seen in (tensor.numpy(), model(tensor)[0], np.from_dlpack(tensor, device="cpu")):
        assert_array_equal(seen, X + 1)


def test_a_tensor_passes_between_engines_on_the_device():
    first, second = (placewise.load(identity(), device="cuda", threads=threads) for threads in (1, 2))
    result = second.run({"x": first.run({"x": X}, keep={"y": "cuda"})[0]}, keep={"y": "cuda"})[0]
    assert moved(first)[1] == 0 and moved(second) == (0, 0)
    assert_array_equal(result.numpy(), X)


def test_binding_to_pytorchs_memory(torch, affine):
    session = ort.InferenceSession(affine, providers=CUDA)
    assert session.get_providers() == [*CUDA, "CPUExecutionProvider"]
    x, y, binding = torch.zeros(2, 3, device="cuda"), torch.zeros(7, device="cuda")[1:], session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_cpu_input("scale", np.array(2, np.float32))
    binding.bind_output("y", "cuda", 0, np.float32, x.shape, y.data_ptr())
    binding.bind_output("total", "cuda")
    for number in (1, 2):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(DELAY_CYCLES)
            x.fill_(number)
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        total = binding.get_outputs()[1]
        assert y.tolist() == [2 * number + 1] * 6
        assert total.device_name() == "cuda" and total.numpy().tolist() == [6 * number + 3] * 2


def test_a_value_is_updated_in_place(affine):
    session, value = ort.InferenceSession(affine, providers=CUDA), ort.OrtValue.ortvalue_from_numpy(X, "cuda")
    for number in range(3):
        assert_array_equal(session.run(["y"], {"x": value, "scale": 1})[0], X + number + 1)
        value.update_inplace(X + number + 1)


def test_a_forked_child_uses_the_host_or_says_why_not():
    printed = python("""
        import os, placewise
        from support import X, identity
        on_any, on_gpu = placewise.load(identity()), placewise.load(identity(), device="cuda")
        tensor = on_gpu.run({"x": X}, keep={"y": "cuda"})[0]
        if os.fork() == 0:
            print(on_any(X)[0].sum())
            for attempt in (tensor.numpy, lambda: on_gpu(X)):
                try:
                    attempt()
                except placewise.Error as error:
                    print(type(error).__name__)
        else:
            sys.exit(os.wait()[1])
        """)
    assert printed.split() == ["15.0", "ValueLostError", "DeviceMissingError"]
