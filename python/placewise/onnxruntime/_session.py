"""`InferenceSession`."""

import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._engines import EngineOptions
from .._errors import Error
from .._functions import CallOptions, Functions, ModelOptions
from .._inputs import Value
from .._source import ModelLike, Source
from ._binding import IOBinding
from ._options import (
    NO_CPU_FALLBACK,
    SHRINK_ARENAS,
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ._profiler import Profiler
from ._providers import Provider, Providers
from ._values import OrtValue, type_name
from .capi.onnxruntime_pybind11_state import InvalidArgument, translated, unsupported


@dataclass(frozen=True)
class NodeArg:
    """One of a model's inputs or outputs."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says about it."""

    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A model that placewise runs, from any number of threads."""

    def __init__(
        self,
        path_or_bytes: ModelLike,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        enable_fallback: bool = True,
        disabled_optimizers: Sequence[str] | None = None,
    ) -> None:
        if disabled_optimizers:
            raise unsupported("disabled_optimizers", "it has none of ONNX Runtime's; lower graph_optimization_level")
        self._options = sess_options or SessionOptions()
        if not isinstance(self._options, SessionOptions):
            raise TypeError("sess_options must be a SessionOptions of placewise.onnxruntime")
        if self._options.optimized_model_filepath:
            raise unsupported("optimized_model_filepath", "it writes no models")
        # Packages read these two attributes.
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._providers = Providers.read(providers, provider_options)
        try:
            self._functions = Functions(Source.of(path_or_bytes), self._model_options(self._providers))
        except Error as error:
            raise translated(error) from None
        self._profiler = Profiler(self._options.profile_file_prefix) if self._options.enable_profiling else None
        self._sizes = dict(self._options._sizes)
        self._is_plain = self._needs_no_options()

    def _needs_no_options(self) -> bool:
        return not (self._profiler or self._sizes or self._providers.cuda_option("user_compute_stream"))

    def _model_options(self, providers: Providers) -> ModelOptions:
        options = self._options
        if options.intra_op_num_threads < 0 or options.inter_op_num_threads < 0:
            raise InvalidArgument("a number of threads is 1 or more, or 0 for the default")
        is_parallel = options.execution_mode == ExecutionMode.ORT_PARALLEL
        limit = providers.cuda_option("gpu_mem_limit")
        engine = EngineOptions(
            devices=providers.devices(allows_cpu=options._entries.get(NO_CPU_FALLBACK) != "1"),
            threads=options.intra_op_num_threads or None,
            concurrent_regions=(options.inter_op_num_threads or os.cpu_count() or 1) if is_parallel else 1,
            fuses=options.graph_optimization_level > GraphOptimizationLevel.ORT_ENABLE_BASIC,
            memory_limits=() if limit is None else ((providers.cuda_device, limit),),
            frozen=bool(options.use_deterministic_compute),
            tf32=bool(providers.cuda_option("use_tf32")),
        )
        return ModelOptions(engine, parameters=tuple(options._initializers.items()))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """These outputs as arrays, or all of them. An input is an array, an `OrtValue`, a DLPack tensor or a list.

        `None` leaves an optional input out.
        """
        outputs = tuple(output_names) if output_names else None
        if run_options is not None or not self._is_plain or type(input_feed) is not dict:
            return self._run(outputs, input_feed, run_options, {})
        for value in input_feed.values():
            if type(value) is not np.ndarray:
                return self._run(outputs, input_feed, None, {})
        try:
            return self._functions.get(input_feed, outputs).run(input_feed)[0]
        except Error as error:
            raise translated(error) from None

    def _run(
        self,
        outputs: tuple[str, ...] | None,
        feed: Mapping[str, Any],
        run_options: RunOptions | None,
        keep: dict[str, str | None],
    ) -> list[Any]:
        functions, profiler, began_ns = self._functions, self._profiler, time.time_ns()
        cancellation = run_options._cancellation if run_options else None
        options = CallOptions(keep=keep, cancellation=cancellation, record=profiler is not None)
        try:
            inputs = {
                name: value._value if isinstance(value, OrtValue) else functions.convert(name, value)
                for name, value in feed.items()
                if value is not None
            }
            if self._sizes:
                self._check_sizes(inputs)
            if stream := self._providers.cuda_option("user_compute_stream"):
                functions.engine.wait_for_stream(self._providers.cuda_device, stream)
            results, report = functions.get(inputs, outputs).run(inputs, options)
        except Error as error:
            raise translated(error) from None
        if profiler:
            profiler.add(began_ns, report)
        if run_options and run_options._entries.get(SHRINK_ARENAS):
            functions.engine.trim()
        return results

    def _check_sizes(self, inputs: Mapping[str, Value]) -> None:
        for port in self.get_inputs():
            given = inputs[port.name].shape if port.name in inputs else ()
            if any(isinstance(wanted, int) and wanted != size for wanted, size in zip(port.shape, given, strict=False)):
                raise InvalidArgument(f"input `{port.name}` has shape {list(given)}, and must have {port.shape}")

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, with the outputs as `OrtValue`s on the host."""
        return [OrtValue(result) for result in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, and there calls `callback(outputs, user_data, error)`. On success `error` is empty."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, problem = self.run(output_names, feed, run_options), ""
            except Exception as error:  # noqa: BLE001 (the callback must hear of any failure)
                results, problem = [], str(error)
            callback(results, user_data, problem)

        threading.Thread(target=work, name="placewise-run").start()

    def io_binding(self) -> IOBinding:
        """An empty binding."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Runs on the bound inputs. The bound outputs are complete when it returns."""
        if not iobinding._outputs:
            raise InvalidArgument("no output is bound")
        iobinding._run(self, run_options)

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that each call must give."""
        return self._described(self._functions.program.inputs())

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, with the shapes that the model declares."""
        return self._described(self._functions.program.outputs())

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return self._described(self._functions.program.optional_inputs())

    def _described(self, ports: list[dict[str, Any]]) -> list[NodeArg]:
        return [
            NodeArg(port["name"], type_name(port["dtype"]), [self._sizes.get(dim, dim) for dim in port["shape"] or []])
            for port in ports
        ]

    def get_modelmeta(self) -> ModelMetadata:
        """What the model's file says about it."""
        return ModelMetadata(**self._functions.program.header())

    def get_session_options(self) -> SessionOptions:
        """The options that the session was made with."""
        return self._options

    def get_providers(self) -> list[str]:
        """The providers whose devices the planner may use."""
        return list(self._providers.options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options of each of them."""
        return self._providers.options()

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Changes the devices that the planner may use. The model is not read again."""
        chosen, old = Providers.read(providers, provider_options), self._functions
        try:
            self._functions = Functions(old.source, self._model_options(chosen), old.program)
        except Error as error:
            raise translated(error) from None
        self._providers = chosen
        self._is_plain = self._needs_no_options()

    def enable_fallback(self) -> None:
        """There is nothing to do: the CPU is always among a session's devices, and takes over from one that fails."""

    def disable_fallback(self) -> None:
        """There is nothing to do: a session never changes its providers by itself."""

    def get_profiling_start_time_ns(self) -> int:
        """When profiling began, or 0."""
        return self._profiler.started_ns if self._profiler else 0

    def end_profiling(self) -> str:
        """Stops profiling, writes the trace, and returns its path. It is empty if the session was not profiled."""
        profiler, self._profiler = self._profiler, None
        self._is_plain = self._needs_no_options()
        return profiler.write() if profiler else ""
