"""ONNX's back end interface, for `onnx.backend.test` and for packages that take a back end. It needs `onnx`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx.backend.base import Backend, BackendRep, namedtupledict

import placewise.onnxruntime as ort

__all__ = ["PlacewiseBackend", "is_compatible", "prepare", "run", "supports_device"]

_PROVIDERS = {"CPU": "CPUExecutionProvider", "CUDA": "CUDAExecutionProvider"}


class PlacewiseBackendRep(BackendRep):
    """A prepared model."""

    def __init__(self, session: ort.InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a list of them in the model's order, or a dict."""
        if not isinstance(inputs, Mapping):
            values = [inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs)
            ports = self._session.get_inputs() + self._session.get_overridable_initializers()
            if len(values) > len(ports):
                raise ValueError(f"the model has {len(ports)} inputs, and {len(values)} are given")
            inputs = {port.name: value for port, value in zip(ports, values, strict=False)}
        names = [port.name for port in self._session.get_outputs()]
        outputs: tuple[Any, ...] = namedtupledict("Outputs", names)(*self._session.run(None, inputs))
        return outputs


class PlacewiseBackend(Backend):
    """Runs models on placewise."""

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> PlacewiseBackendRep:
        """Loads a `ModelProto`, a path or bytes, for `CPU`, `CUDA` or `CUDA:1`."""
        kind, _, ordinal = device.partition(":")
        if not cls.supports_device(device):
            raise ValueError(f"the device {device} is not available")
        provider = (_PROVIDERS[kind], {"device_id": ordinal} if kind == "CUDA" and ordinal else {})
        return PlacewiseBackendRep(ort.InferenceSession(model, providers=[provider]))

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether `CPU` or `CUDA` is present."""
        return _PROVIDERS.get(device.partition(":")[0]) in ort.get_available_providers()


is_compatible = PlacewiseBackend.is_compatible
prepare = PlacewiseBackend.prepare
run = PlacewiseBackend.run_model
supports_device = PlacewiseBackend.supports_device
