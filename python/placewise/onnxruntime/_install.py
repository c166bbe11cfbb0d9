"""Puts this package in ONNX Runtime's place."""

import importlib
import sys

from .._errors import warn
from .._installation import package_folders

_PACKAGE = __name__.rpartition(".")[0]
_MODULES = ["", ".capi", ".capi.onnxruntime_pybind11_state", ".capi.onnxruntime_inference_collection"]


def install() -> None:
    """Makes `import onnxruntime` give this module. Call it before importing a package that uses ONNX Runtime.

    ONNX Runtime's tools that are written in Python, such as `onnxruntime.quantization`, still come from its own
    package if that is installed, and run their sessions on placewise.
    """
    package = sys.modules[_PACKAGE]
    if sys.modules.get("onnxruntime") is package:
        return
    if "onnxruntime" in sys.modules:
        warn("onnxruntime was imported before install(), so the modules that imported it go on using it")
        for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
            del sys.modules[name]
    for suffix in _MODULES:
        sys.modules["onnxruntime" + suffix] = importlib.import_module(_PACKAGE + suffix)
    for folder in package_folders("onnxruntime"):
        package.__path__.append(folder)
        sys.modules["onnxruntime.capi"].__path__.append(f"{folder}/capi")
