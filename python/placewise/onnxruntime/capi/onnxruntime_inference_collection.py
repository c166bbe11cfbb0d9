"""The classes, where ONNX Runtime defines them."""

from .._binding import IOBinding
from .._session import InferenceSession
from .._values import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
