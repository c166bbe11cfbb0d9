"""NumPy arrays, resident tensors and DLPack on the host."""

import gc
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import X, identity, text_model

import placewise

TYPES = {"bool": bool, "float": "f4", "double": "f8", "float16": "f2", "bfloat16": ml_dtypes.bfloat16}
TYPES |= {f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def layouts(array):
    """The same sort of array as people really have it."""
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["flag"], records["value"] = 200, array
    frozen = array.copy()
    frozen.flags.writeable = False
    yield from (array, array.T, array[::-1, ::2], array[1:, 1:], array[:0], array[1, 2, ...], array[:, None])
    yield from (np.broadcast_to(array[0], (5, 4)), np.asfortranarray(array), records["value"], frozen)
    if array.dtype.kind != "V":
        yield array.astype(array.dtype.newbyteorder())


@pytest.mark.parametrize("element", TYPES)
def test_every_type_in_every_layout(element):
    model = placewise.load(identity(element))
    for array in layouts((np.arange(12).reshape(3, 4) % 5).astype(TYPES[element])):
        (result,) = model(array)
        assert result.dtype == TYPES[element] and result.shape == array.shape and result.flags.c_contiguous
        assert result.tolist() == array.tolist()
        assert result.flags.writeable and not np.shares_memory(result, array)


def test_a_bool_that_is_neither_true_nor_false_is_refused():
    with pytest.raises(placewise.InputError, match=r"`x`.*bool"):
        placewise.load(identity("bool"))(np.array([0, 2], np.uint8).view(bool))


def test_arrays_go_in_and_come_out_without_a_copy():
    model = placewise.load(text_model("(float[] x) => (float[] y)", "y = Neg(x)"), memory_limit={"cpu": "5MB"})
    x = np.ones((1000, 1000), np.float32)
    tracemalloc.start()
    for array in (x, x.T, x[::-1]):
        assert model(array)[0][0, 0] == -1
    _, numpys_peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    # The limit leaves the engine room for the result alone.
    assert numpys_peak < x.nbytes / 10


def test_a_later_call_leaves_earlier_outputs_alone():
    model = placewise.load(identity())
    results = [model(np.full(100_000, n, np.float32))[0] for n in range(20)]
    assert [set(result) for result in results] == [{n} for n in range(20)]


def test_a_kept_output_feeds_another_call(affine):
    model = placewise.load(affine)
    y, total = model.run({"x": X, "scale": 1}, keep="y")
    assert isinstance(total, np.ndarray)
    assert repr(y) == "placewise.Tensor(shape=(2, 3), dtype=float32, device='cpu')"
    assert_array_equal(model(y, 2)["y"], 2 * X + 3)
    assert all(isinstance(output, placewise.Tensor) for output in model.run({"x": X, "scale": 1}, keep=True))
    with pytest.raises(placewise.InputError, match="z"):
        model.run({"x": X, "scale": 1}, keep=["z"])


def test_a_tensor_is_a_copy_that_numpy_cannot_change():
    source = X.copy()
    tensor = placewise.Tensor(source)
    source[:] = 0
    assert not tensor.numpy().flags.writeable and np.array(tensor).flags.writeable
    for view in (tensor.numpy(), np.asarray(tensor), pickle.loads(pickle.dumps(tensor)).numpy()):
        assert_array_equal(view, X, strict=True)


def test_a_tensor_on_another_device(affine):
    if not any(device.name == "wgpu:0" for device in placewise.devices()):
        pytest.skip("needs a Vulkan driver")
    model = placewise.load(affine, device="wgpu")
    y = model.run({"x": placewise.Tensor(X, "wgpu"), "scale": 1}, keep={"y": "wgpu"})["y"]
    before = model.counters()
    z = model.run({"x": y, "scale": 1}, keep=True)["y"]
    assert z.device == "wgpu:0" and model.counters().downloaded_bytes == before.downloaded_bytes
    assert_array_equal(np.from_dlpack(z), X + 2)
    assert_array_equal(placewise.load(affine, device="cpu")(y, 1)["y"], X + 2)


class Producer:
    """A library that has DLPack and nothing else."""

    def __init__(self, array, device=(1, 0)):
        self.array, self.device = array, device

    def __dlpack__(self, **request):
        return self.array.__dlpack__(**request)

    def __dlpack_device__(self):
        return self.device


def test_dlpack_comes_in_with_its_strides():
    model = placewise.load(identity())
    for array in (X, X.T, X[::-1, 1:], X[:0], X[0, 0, ...]):
        assert_array_equal(model(Producer(array))[0], array, strict=True)
    with pytest.raises(placewise.InputError, match=r"`x`.*type 10"):
        model(Producer(X, device=(10, 0)))
    with pytest.raises(placewise.InputError, match=r"`x`.*64 bits"):
        model(Producer(X.astype(np.complex64)))


def test_dlpack_goes_out_sharing_memory_and_keeping_it_alive():
    model, tensor = placewise.load(identity()), placewise.Tensor(X)
    shared, copied = np.from_dlpack(tensor), np.from_dlpack(tensor, copy=True)
    shared[0, 0], copied[0, 1] = 9, 8
    assert model(tensor)[0][0].tolist() == [9, 1, 2]
    assert "dltensor" in repr(tensor.__dlpack__())
    with pytest.raises(BufferError):
        tensor.__dlpack__(dl_device=(2, 0), copy=False)
    del tensor
    gc.collect()
    assert shared.tolist() == [[9, 1, 2], [3, 4, 5]]


def test_pytorchs_tensors_give_pytorchs_tensors():
    torch = pytest.importorskip("torch")
    for dtype, element in [(torch.float32, "float"), (torch.bfloat16, "bfloat16"), (torch.bool, "bool")]:
        x = torch.from_numpy(X).to(dtype).T
        assert torch.equal(placewise.load(identity(element))(x)[0], x)
    weight = torch.nn.Parameter(torch.ones(3))
    for x in (weight, weight.detach()._neg_view()):
        assert torch.equal(placewise.load(identity())(x)[0], x)
    with pytest.raises(placewise.InputError, match="dense"):
        placewise.load(identity())(torch.eye(2).to_sparse())
