"""A loaded model, and its calls."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._errors import InputError
from ._functions import CallOptions, Functions
from ._inputs import Value, importer_of
from ._outputs import Outputs, State
from ._plan import Explanation, Plan

Keep = bool | Iterable[str] | Mapping[str, str | None]


@dataclass(frozen=True)
class Port:
    """One of a model's inputs or outputs."""

    name: str
    dtype: np.dtype[Any] | None
    """That of an input is always known."""
    shape: tuple[int | str | None, ...] | None
    """Each axis's size, its name, or `None`. It is `None` itself if the number of axes is unknown."""


@dataclass(frozen=True)
class Counters:
    """What a model's engine has done. Models with the same options and no memory limit are counted together."""

    plans_solved: int
    plans_widened: int
    """New shapes that took the placement of a shape near them."""
    graphs_captured: int
    fallbacks: int
    """Times that a call started again after a device's fault."""
    uploaded_bytes: int
    """From the host to devices, weights included."""
    downloaded_bytes: int
    used_bytes: dict[str, int]
    """In each device's memory now."""
    peak_bytes: dict[str, int]


class _Call(NamedTuple):
    function: _native.Function
    inputs: dict[str, Value]
    options: CallOptions
    importers: dict[str, Callable[[Any], Any]]
    """For each output that goes to another library, that library's `from_dlpack`."""


class Model:
    """An ONNX model that can be called, from any number of threads. `placewise.load` makes one."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._input_names = [port.name for port in self.inputs]
        self._positions = {name: position for position, name in enumerate(functions.output_names)}

    @property
    def inputs(self) -> list[Port]:
        """The inputs that each call must give, in order."""
        return _ports(self._functions.program.inputs())

    @property
    def optional_inputs(self) -> list[Port]:
        """The inputs that have a default."""
        return _ports(self._functions.program.optional_inputs())

    @property
    def outputs(self) -> list[Port]:
        """The outputs, in order."""
        declared = {port.name: port for port in _ports(self._functions.program.outputs())}
        return [declared.get(name) or Port(name, None, None) for name in self._functions.output_names]

    @property
    def metadata(self) -> dict[str, str]:
        """The model's own entries, and its `producer`, `graph`, `description` and `opset` where it has them."""
        return dict(self._functions.program.metadata())

    def __call__(self, /, *arguments: Any, **inputs: Any) -> Outputs:
        """Runs the model on inputs by position or by name.

        An input is a NumPy array, a `Tensor`, any DLPack tensor, a number or a list. Outputs are NumPy arrays, unless
        an input is another library's tensor: they are then that library's, on that tensor's device.
        """
        if arguments:
            inputs = self._named(arguments, inputs)
        for value in inputs.values():
            if type(value) is not np.ndarray:
                return self.run(inputs)
        values, report = self._functions.get(inputs).run(inputs)
        return Outputs(self._positions, values, report)

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        keep: Keep = False,
        state: State | None = None,
        timeout: float | None = None,
        cancellation: _native.Cancellation | None = None,
    ) -> Outputs:
        """Runs the model, with options.

        Args:
            inputs: As for a plain call, by name.
            keep: The outputs that stay where they are made, as `Tensor`s, or `True` for all. A dict names the device
                where each is wanted next, and the plan counts the cost of getting it there.
            state: More inputs, which their outputs replace once the call has succeeded.
            timeout: Ends the call with `DeadlineExceededError` at the first step after so many seconds.
            cancellation: Lets another thread end the call with `CancelledError`.
        """
        call = self._call(inputs, keep, state)
        call.options.timeout, call.options.cancellation = timeout, cancellation
        values, report = call.function.run(call.inputs, call.options)
        for name, importer in call.importers.items():
            values[self._positions[name]] = importer(values[self._positions[name]])
        outputs = Outputs(self._positions, values, report)
        if state is not None:
            state.update({name: outputs[output] for name, output in state.follows.items()})
        return outputs

    def plan(self, /, *arguments: Any, **inputs: Any) -> Plan:
        """The plan that a call with these inputs would run now. Nothing runs, so `numpy.empty` will do for data."""
        call = self._call(self._named(arguments, inputs), False, None)
        return Plan(call.function.plan(call.inputs, call.options))

    def explain(self, /, *arguments: Any, **inputs: Any) -> Explanation:
        """Why that plan is as it is: text in a terminal, and a page in a notebook."""
        return self.plan(*arguments, **inputs).explain(self._functions.source.name)

    def prepare(self, /, *arguments: Any, **inputs: Any) -> None:
        """Plans and prepares for inputs like these, so that the first such call is warm."""
        call = self._call(self._named(arguments, inputs), False, None)
        call.function.prepare(call.inputs, call.options)

    @property
    def is_settled(self) -> bool:
        """Whether the plan of the last call is there to stay: it has been timed, and nothing better is coming."""
        return self._functions.is_settled()

    def counters(self) -> Counters:
        """Plans, fallbacks, bytes moved and memory held."""
        return Counters(**self._functions.engine.counters())

    def _named(self, arguments: tuple[Any, ...], inputs: dict[str, Any]) -> dict[str, Any]:
        if len(arguments) > len(self._input_names):
            raise InputError(f"the model's inputs are {self._input_names}, and {len(arguments)} are given by position")
        named = dict(zip(self._input_names, arguments, strict=False))
        if inputs and (repeated := named.keys() & inputs.keys()):
            raise InputError(f"input `{min(repeated)}` is given both by position and by name")
        return named | inputs

    def _call(self, inputs: Mapping[str, Any], keep: Keep, state: State | None) -> _Call:
        if not isinstance(inputs, Mapping):
            raise InputError(f"the inputs are a dict by name, not {type(inputs).__name__}")
        options, given = CallOptions(keep=self._kept(keep)), dict(inputs)
        if state is not None:
            if repeated := given.keys() & state.keys():
                raise InputError(f"input `{min(repeated)}` is given, and is state too")
            options.state = state.follows
            given.update(state)
        converted = {name: self._functions.convert(name, value) for name, value in given.items()}
        call = _Call(self._functions.get(converted), converted, options, {})
        # Outputs follow another library's tensor, one on a GPU before one on the host.
        foreign = [(name, importer) for name, value in inputs.items() if (importer := importer_of(value))]
        if foreign:
            name, importer = max(foreign, key=lambda pair: isinstance(converted[pair[0]], _native.Tensor))
            device = converted[name].device if isinstance(converted[name], _native.Tensor) else "cpu"
            if not self._functions.options.engine.may_use(device):
                importer, device = _by_way_of(device, importer), "cpu"
            for output in self._positions.keys() - options.keep.keys() - set(options.state.values()):
                options.keep[output] = device
                call.importers[output] = importer
        return call

    def _kept(self, keep: Keep) -> dict[str, str | None]:
        if isinstance(keep, bool):
            return dict.fromkeys(self._positions if keep else ())
        if isinstance(keep, Mapping):
            return dict(keep)
        return dict.fromkeys([keep] if isinstance(keep, str) else keep)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._functions,)

    def __repr__(self) -> str:
        inputs, outputs = ", ".join(self._input_names), ", ".join(self._positions)
        return f"<placewise.Model {self._functions.source.name}: ({inputs}) -> ({outputs})>"


def _by_way_of(device: str, importer: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For outputs that are wanted on a device that the model may not use."""
    return lambda output: importer(_native.Tensor(output, device))


def _ports(described: list[dict[str, Any]]) -> list[Port]:
    return [
        Port(port["name"], port["dtype"], None if port["shape"] is None else tuple(port["shape"])) for port in described
    ]
