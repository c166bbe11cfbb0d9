"""A program's compiled functions in this process."""

import atexit
import os
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from . import _engines, _native
from ._engines import EngineOptions
from ._errors import InputError
from ._inputs import Value, convert
from ._plan import Plan
from ._source import Source


@dataclass(frozen=True)
class ModelOptions:
    engine: EngineOptions
    outputs: tuple[str, ...] | None = None
    pins: tuple[tuple[str, str], ...] = ()
    plan: Plan | None = None
    map_weights: bool = False
    parameters: tuple[tuple[str, NDArray[Any]], ...] = ()
    """Weights that replace the file's."""


@dataclass(slots=True)
class CallOptions:
    keep: dict[str, str | None] = field(default_factory=dict)
    """The outputs that stay as tensors, each with its device, or `None` for where it is made."""
    state: dict[str, str] = field(default_factory=dict)
    cancellation: _native.Cancellation | None = None
    timeout: float | None = None
    record: bool = False


class Functions:
    """One function for each choice of outputs and of optional inputs, compiled when it is first wanted."""

    def __init__(self, source: Source, options: ModelOptions, program: _native.Program | None = None) -> None:
        self.source = source
        self.options = options
        self._engine: _native.Engine | None = None
        self._compiled: dict[tuple[tuple[str, ...], tuple[str, ...]], _native.Function] = {}
        self.program = program or self._load()
        all_outputs = tuple(port["name"] for port in self.program.outputs())
        self.output_names = all_outputs if options.outputs is None else options.outputs
        self.optional_names = tuple(port["name"] for port in self.program.optional_inputs())
        ports = self.program.inputs() + self.program.optional_inputs()
        self._dtypes = {port["name"]: port["dtype"] for port in ports}
        _live.add(self)
        # Mistakes in the options show now, not at the first call.
        self.get(())

    def _load(self) -> _native.Program:
        program = self.source.load(self.engine, self.options.map_weights)
        for name, value in self.options.parameters:
            program = program.with_parameter(name, value)
        return program

    @property
    def engine(self) -> _native.Engine:
        if self._engine is None:
            self._engine = _engines.get(self.options.engine)
        return self._engine

    def get(self, inputs: Iterable[str], outputs: tuple[str, ...] | None = None) -> _native.Function:
        """The function for a call with these inputs. By default it gives all the outputs."""
        supplied = tuple(name for name in self.optional_names if name in inputs) if self.optional_names else ()
        key = (self.output_names if outputs is None else outputs, supplied)
        return self._compiled.get(key) or self._compiled.setdefault(key, self._compile(*key))

    def _compile(self, outputs: tuple[str, ...], supplied: tuple[str, ...]) -> _native.Function:
        program = self.program.with_supplied(supplied) if supplied else self.program
        plan = None if self.options.plan is None else self.options.plan._plan
        return self.engine.compile(program, outputs, self.options.pins, plan)

    def convert(self, name: str, value: Any) -> Value:
        try:
            return convert(value, self._dtypes.get(name), self.engine)
        except InputError as error:
            raise InputError(f"input `{name}`: {error}") from None

    def is_settled(self) -> bool:
        """A function that has not been called is not settled, and does not count."""
        return any(function.is_settled() for function in list(self._compiled.values()))

    def release(self) -> None:
        self._compiled = {}
        self._engine = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Functions, (self.source, self.options)


_live: weakref.WeakSet[Functions] = weakref.WeakSet()


def _release_all() -> None:
    for functions in list(_live):
        functions.release()


# Dropping a function waits for its background thread, which must not be loading a driver while the process ends.
atexit.register(_release_all)
if hasattr(os, "register_at_fork"):
    # A child compiles again, on engines of its own. It still shares its parent's weights.
    os.register_at_fork(after_in_child=_release_all)
