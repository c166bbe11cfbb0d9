"""Session options and run options.

Those that tune ONNX Runtime's own arenas, logs and spinning cannot change a result, and are accepted with no effect.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .. import _native
from ._values import OrtValue
from .capi.onnxruntime_pybind11_state import unsupported


class GraphOptimizationLevel(IntEnum):
    """The first two turn off fusion and captured graphs."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Whether independent regions on the host may run at once."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """The planner chooses the order, whichever is asked for."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


NO_CPU_FALLBACK = "session.disable_cpu_ep_fallback"
SHRINK_ARENAS = "memory.enable_memory_arena_shrinkage"

_ACCEPTED_SESSION_ENTRIES = {
    NO_CPU_FALLBACK,
    "session.disable_aot_function_inlining",
    "session.disable_prepacking",
    "session.dynamic_block_base",
    "session.force_spinning_stop",
    "session.inter_op.allow_spinning",
    "session.intra_op.allow_spinning",
    "session.use_device_allocator_for_initializers",
    "session.use_env_allocators",
    # It asks for integer matmuls that do not saturate, and ours never do.
    "session.x64quantprecision",
}
_ACCEPTED_RUN_ENTRIES = {SHRINK_ARENAS, "disable_synchronize_execution_providers", "gpu_graph_id"}
# Entries that would change results, at the values at which they do not.
_DEFAULT_SESSION_ENTRIES = {
    "mlas.enable_gemm_fastmath_arm64_bfloat16": "0",
    "optimization.enable_gelu_approximation": "0",
    "session.disable_quant_qdq": "0",
    "session.load_model_format": "ONNX",
    "session.set_denormal_as_zero": "0",
}


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key}")
    return entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions:
    """The options of an `InferenceSession`."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    use_deterministic_compute: bool = False
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    """A session refuses it, since placewise writes no models."""

    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _initializers: dict[str, NDArray[Any]] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Refuses an entry that might change results."""
        if key not in _ACCEPTED_SESSION_ENTRIES and _DEFAULT_SESSION_ENTRIES.get(key) != value:
            raise unsupported(f"the session entry {key}={value}", "it might change results")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """An entry that was added."""
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes the size of the axes with this name."""
        self._sizes[name] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Replaces one of the model's weights."""
        self._initializers[name] = np.array(value.numpy())

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> NoReturn:
        """Refused."""
        raise unsupported("overrides by denotation", "use add_free_dimension_override_by_name")

    def add_external_initializers(self, names: list[str], values: list[OrtValue]) -> NoReturn:
        """Refused."""
        raise unsupported("add_external_initializers", "keep the weights in files beside the model")

    def register_custom_ops_library(self, path: str) -> NoReturn:
        """Refused."""
        raise unsupported("libraries of custom operators", f"{path} is built for ONNX Runtime")


@dataclass(slots=True, eq=False)
class RunOptions:
    """The options of some calls."""

    only_execute_path_to_fetches: bool = False
    """Work that the outputs do not need is always left out."""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _cancellation: _native.Cancellation = field(default_factory=_native.Cancellation, init=False, repr=False)

    @property
    def terminate(self) -> bool:
        """While it is set, calls with these options end with `Fail`, those that are running included."""
        return self._cancellation.is_cancelled

    @terminate.setter
    def terminate(self, is_set: bool) -> None:
        if is_set:
            self._cancellation.cancel()
        elif self._cancellation.is_cancelled:
            self._cancellation = _native.Cancellation()

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Refuses an entry that might change results."""
        if key not in _ACCEPTED_RUN_ENTRIES:
            raise unsupported(f"the run entry {key}={value}", "it might change results")
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """An entry that was added."""
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> NoReturn:
        """Refused."""
        raise unsupported("LoRA adapters", "give their weights as inputs")
