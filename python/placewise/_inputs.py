"""Turns what people pass into what the engine reads, and outputs into the callers' own kind of tensor."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import InputError

Value = NDArray[Any] | _native.Tensor


def convert(value: Any, dtype: np.dtype[Any] | None, engine: _native.Engine | None = None) -> Value:
    """Arrays and tensors keep their type and their memory. Python's numbers and lists are given `dtype`."""
    if isinstance(value, np.ndarray | _native.Tensor):
        return value
    if hasattr(value, "__dlpack__"):
        return _import(value, engine)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"it is not an array: {error}") from error
    if dtype is None or not isinstance(value, bool | int | float | list | tuple | range):
        return array
    return cast(array, dtype)


def on_host(value: Any) -> NDArray[Any]:
    return np.asarray(convert(value, None))


def _import(value: Any, engine: _native.Engine | None) -> Value:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        if value.layout != torch.strided or value.is_meta:
            raise InputError("a PyTorch tensor must be dense, and have elements")
        # DLPack has no place for a gradient or a pending negation, and our CUDA tensors have no strides.
        value = value.detach().resolve_neg()
        if value.is_cuda:
            value = value.contiguous()
    return _native.import_dlpack(value, engine)


def cast(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Numbers may be rounded to a float, but not overflow. Every other conversion must be exact."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"the model takes {dtype}, and these are not numbers that it can hold")
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        is_lost = result != array if dtype.kind in "biu" else np.isfinite(result) != np.isfinite(array)
    if is_lost.any():
        raise InputError(f"the model takes {dtype}, which cannot hold {array[is_lost].flat[0]}")
    return result


def importer_of(value: Any) -> Callable[[Any], Any] | None:
    """The `from_dlpack` of the library that a tensor comes from, unless that is NumPy or placewise."""
    if isinstance(value, np.ndarray | np.generic | _native.Tensor) or not hasattr(value, "__dlpack__"):
        return None
    if hasattr(value, "__array_namespace__"):
        libraries = [value.__array_namespace__()]
    else:
        libraries = [sys.modules.get(kind.__module__.partition(".")[0]) for kind in type(value).__mro__]
    return next((library.from_dlpack for library in libraries if library and hasattr(library, "from_dlpack")), None)
