"""`OrtValue`, and ONNX's names for element types."""

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _native
from .._inputs import Value, convert
from .capi.onnxruntime_pybind11_state import InvalidArgument

# By their numbers in ONNX's `TensorProto`.
_TYPES: dict[int, tuple[str, DTypeLike]] = {
    1: ("float", np.float32),
    2: ("uint8", np.uint8),
    3: ("int8", np.int8),
    4: ("uint16", np.uint16),
    5: ("int16", np.int16),
    6: ("int32", np.int32),
    7: ("int64", np.int64),
    9: ("bool", np.bool_),
    10: ("float16", np.float16),
    11: ("double", np.float64),
    12: ("uint32", np.uint32),
    13: ("uint64", np.uint64),
    16: ("bfloat16", ml_dtypes.bfloat16),
}
_NUMBERS = {np.dtype(dtype): number for number, (_, dtype) in _TYPES.items()}


def dtype_of(element_type: int | DTypeLike) -> np.dtype[Any]:
    """An element type is ONNX's number for it, or NumPy's type."""
    if isinstance(element_type, int):
        if element_type in _TYPES:
            return np.dtype(_TYPES[element_type][1])
    elif np.dtype(element_type) in _NUMBERS:
        return np.dtype(element_type)
    raise InvalidArgument(f"placewise has no element type for {element_type}")


def type_name(dtype: np.dtype[Any] | None) -> str:
    return f"tensor({'undefined' if dtype is None else _TYPES[_NUMBERS[dtype]][0]})"


@cache
def device_name(device_type: str, device_id: int | None) -> str:
    if device_type == "cpu":
        return "cpu"
    if device_type in ("cuda", "gpu"):
        return f"cuda:{device_id or 0}"
    raise InvalidArgument(f"a value can be on cpu or cuda, not on {device_type}")


def at_address(device: str, address: int, dtype: np.dtype[Any], shape: Sequence[int], engine: _native.Engine) -> Value:
    """Row-major memory of the caller's, with no copy."""
    if any(size < 0 for size in shape):
        raise InvalidArgument(f"{list(shape)} is not a shape")
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise InvalidArgument("the buffer's address is null")
    if device != "cpu":
        return _native.Tensor._at_address(engine, int(device.removeprefix("cuda:")), address, dtype, shape)
    return _array_at(address, dtype, shape, owner=None)


def _array_at(address: int, dtype: np.dtype[Any], shape: Sequence[int], owner: object) -> NDArray[Any]:
    if not (size := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    memory: Any = (ctypes.c_uint8 * size).from_address(address)
    memory.owner = owner
    return np.frombuffer(memory, dtype).reshape(shape)


class OrtValue:
    """A tensor on the host or on a CUDA device."""

    __slots__ = ("_value",)

    def __init__(self, value: Value) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(cls, array: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        """On the host it shares a row-major array's memory. On a GPU it is a copy."""
        device, array = device_name(device_type, device_id), np.asarray(array, order="C")
        dtype_of(array.dtype)
        return cls(array if device == "cpu" else _native.Tensor(array, device))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, array: NDArray[Any], /, onnx_element_type: int) -> "OrtValue":
        """Reads an array's bytes as another type of the same size."""
        dtype = dtype_of(onnx_element_type)
        if dtype.itemsize != array.itemsize:
            raise InvalidArgument(f"an array of {array.dtype} cannot be read as {dtype}")
        return cls.ortvalue_from_numpy(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: int | DTypeLike, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """Zeros."""
        return cls.ortvalue_from_numpy(np.zeros(shape, dtype_of(element_type)), device_type, device_id)

    @classmethod
    def from_dlpack(cls, tensor: Any, /) -> "OrtValue":
        """Shares the memory of another library's tensor, which must be row-major."""
        value = convert(tensor, None)
        if isinstance(value, np.ndarray) and not value.flags.c_contiguous:
            raise InvalidArgument("an OrtValue must be row-major with no gaps; make a contiguous copy")
        return cls(value)

    def numpy(self) -> NDArray[Any]:
        """Its own memory if it is on the host, and otherwise a copy."""
        self._expose()
        return self._value if isinstance(self._value, np.ndarray) else np.array(self._value.numpy())

    def _expose(self) -> None:
        """Turns an output on the host into an array. Until then it is a tensor, so that a cache can grow in place."""
        if isinstance(tensor := self._value, _native.Tensor) and tensor.device == "cpu":
            self._value = _array_at(tensor._address(), tensor.dtype, tensor.shape, owner=tensor)

    def update_inplace(self, values: "NDArray[Any] | OrtValue") -> None:
        """Overwrites its elements with others of the same type and number."""
        given = values._value if isinstance(values, OrtValue) else np.asarray(values)
        if given.dtype != self._value.dtype or math.prod(given.shape) != math.prod(self._value.shape):
            raise InvalidArgument(f"{self!r} cannot be overwritten with {given.dtype} {list(given.shape)}")
        self._expose()
        if isinstance(self._value, np.ndarray):
            self._value[...] = np.asarray(given).reshape(self._value.shape)
            return
        if isinstance(given, np.ndarray) or given.shape != self._value.shape:
            given = _native.Tensor(np.asarray(given).reshape(self._value.shape))
        self._value._assign(given)

    def data_ptr(self) -> int:
        """The address of its first element, on its device."""
        return self._value.ctypes.data if isinstance(self._value, np.ndarray) else self._value._address()

    def device_name(self) -> str:
        """`cpu` or `cuda`."""
        return self._device().partition(":")[0]

    def _device(self) -> str:
        return "cpu" if isinstance(self._value, np.ndarray) else self._value.device

    def shape(self) -> list[int]:
        """Its size along each axis."""
        return list(self._value.shape)

    def data_type(self) -> str:
        """Such as `tensor(float)`."""
        return type_name(self._value.dtype)

    def element_type(self) -> int:
        """ONNX's number for the type of its elements."""
        return _NUMBERS[self._value.dtype]

    def tensor_size_in_bytes(self) -> int:
        """The size of its elements together."""
        return math.prod(self._value.shape) * self._value.dtype.itemsize

    def has_value(self) -> bool:
        """Every value here is a dense tensor."""
        return True

    def is_tensor(self) -> bool:
        """Every value here is a dense tensor."""
        return True

    def is_sparse_tensor(self) -> bool:
        """Every value here is a dense tensor."""
        return False

    def is_tensor_sequence(self) -> bool:
        """Every value here is a dense tensor."""
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **request: Any) -> Any:
        return self._value.__dlpack__(**request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._value.__dlpack_device__()

    def __repr__(self) -> str:
        return f"<OrtValue: {self.data_type()} {self.shape()} on {self._device()}>"
