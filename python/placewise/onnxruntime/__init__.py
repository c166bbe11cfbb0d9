"""ONNX Runtime's Python interface, run by placewise.

    import placewise.onnxruntime as ort
    session = ort.InferenceSession("model.onnx")

After `ort.install()`, `import onnxruntime` gives this module, so that other packages use it unchanged. A list of
providers is the set of devices that the planner may use, with the CPU always, and no list means all. An option that
would change a result is honoured or refused.
"""

from typing import NoReturn

from ._binding import IOBinding
from ._install import install
from ._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from ._providers import get_all_providers, get_available_providers, get_device
from ._session import InferenceSession, ModelMetadata, NodeArg
from ._values import OrtValue
from .capi.onnxruntime_pybind11_state import unsupported

__version__ = "1.32.0"
"""The release of ONNX Runtime whose interface this follows."""

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def get_version_string() -> str:
    """The same as `__version__`."""
    return __version__


def set_seed(seed: int) -> NoReturn:
    """Refused, since it would change results."""
    raise unsupported("set_seed", "random operators take their seeds from the model")


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """There is nothing to do, since NVIDIA's pip wheels are found when they are needed."""


def set_default_logger_severity(level: int) -> None:
    """There is nothing to do, since placewise reports through Python's warnings."""


def set_default_logger_verbosity(level: int) -> None:
    """There is nothing to do, since placewise reports through Python's warnings."""


def enable_telemetry_events() -> None:
    """There is nothing to do, since placewise has no telemetry."""


def disable_telemetry_events() -> None:
    """There is nothing to do, since placewise has no telemetry."""
