"""Execution providers as placewise's devices."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import _engines
from .._errors import warn
from .capi.onnxruntime_pybind11_state import InvalidArgument, unsupported

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
WEBGPU = "WebGpuExecutionProvider"

Provider = str | tuple[str, Mapping[str, Any]]

_DEVICES = {CUDA: "cuda", WEBGPU: "wgpu", CPU: "cpu"}
_HONOURED_OPTIONS = {CUDA: {"device_id", "gpu_mem_limit", "use_tf32", "user_compute_stream"}}
# These only steer ONNX Runtime's allocators and its choice of kernels.
_IGNORED_OPTIONS = {
    CPU: {"arena_extend_strategy", "use_arena"},
    CUDA: {
        "arena_extend_strategy",
        "cudnn_conv1d_pad_to_nc1d",
        "cudnn_conv_algo_search",
        "cudnn_conv_use_max_workspace",
        "do_copy_in_default_stream",
        "enable_cuda_graph",
        "enable_skip_layer_norm_strict_mode",
        "has_user_compute_stream",
        "prefer_nhwc",
        "sdpa_kernel",
        "tunable_op_enable",
        "tunable_op_max_tuning_duration_ms",
        "tunable_op_tuning_enable",
        "use_ep_level_unified_stream",
    },
}


def get_all_providers() -> list[str]:
    """The providers that placewise has a device for, on any machine."""
    return list(_DEVICES)


@functools.cache
def _is_available(provider: str) -> bool:
    return provider in _DEVICES and _engines.for_device("auto").has_hardware(_DEVICES[provider])


def get_available_providers() -> list[str]:
    """The providers whose device is present, best first."""
    return list(filter(_is_available, _DEVICES))


def get_device() -> str:
    """`GPU` if there is an NVIDIA GPU, and otherwise `CPU`."""
    return "GPU" if _is_available(CUDA) else "CPU"


@dataclass
class Providers:
    """A session's providers."""

    chosen: dict[str, dict[str, str]] = field(default_factory=dict)
    """Each one's options, the CPU last. It is empty where the planner may use any."""

    @staticmethod
    def read(providers: Sequence[Provider] | None, options: Sequence[Mapping[str, Any]] | None) -> "Providers":
        """Leaves out those that are not available, with a warning, as ONNX Runtime does."""
        if not providers:
            return Providers()
        if isinstance(providers, str):
            raise InvalidArgument(f"providers is a list of names, not {providers!r}")
        if options is not None and len(options) != len(providers):
            raise InvalidArgument("providers and provider_options must have the same length")
        chosen: dict[str, dict[str, str]] = {}
        for position, provider in enumerate(providers):
            name, given = (provider, options[position] if options else {}) if isinstance(provider, str) else provider
            if _is_available(name):
                chosen.setdefault(name, _checked(name, given or {}))
            else:
                warn(f"{name} is not available, so it is left out; there is {', '.join(get_available_providers())}")
        chosen[CPU] = chosen.pop(CPU, {})
        return Providers(chosen)

    def options(self) -> dict[str, dict[str, str]]:
        chosen = self.chosen or {name: _checked(name, {}) for name in get_available_providers()}
        return {name: dict(options) for name, options in chosen.items()}

    def cuda_option(self, key: str) -> int | None:
        """An option that is a number or a flag."""
        text = self.chosen.get(CUDA, {}).get(key)
        return None if text is None else _number(key, text)

    @property
    def cuda_device(self) -> str:
        return f"cuda:{self.cuda_option('device_id') or 0}"

    def devices(self, allows_cpu: bool) -> str:
        names = [self.cuda_device if name == CUDA else _DEVICES[name] for name in self.chosen]
        if allows_cpu:
            return ",".join(names) or "auto"
        return ",".join(names[:-1]) or "gpu"


def _checked(provider: str, given: Mapping[str, Any]) -> dict[str, str]:
    options = {str(key): str(value) for key, value in given.items()}
    if unknown := options.keys() - _HONOURED_OPTIONS.get(provider, set()) - _IGNORED_OPTIONS.get(provider, set()):
        raise unsupported(f"the option {min(unknown)} of {provider}", "it might change results")
    return {"device_id": "0"} | options if provider == CUDA else options


def _number(key: str, text: str) -> int:
    if text.lower() in ("false", "true"):
        return int(text.lower() == "true")
    if not text.isdecimal():
        raise InvalidArgument(f"the option {key} of {CUDA} is a whole number, not {text!r}")
    return int(text)
