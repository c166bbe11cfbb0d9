"""A back end for `torch.compile`, for inference: `torch.compile(model, backend="placewise")`.

Each graph goes through PyTorch's ONNX exporter. One that placewise cannot take runs eagerly, with one warning.
`options` may have those of `placewise.load`, and `freezing`.

Weights are read where they lie at each call, so any change to them counts. With `options={"freezing": True}` they are
copied in as constants, which is faster. A later change is then noticed only if PyTorch counts it, as it does for
`load_state_dict` and not for writes through `.data`.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .._errors import Error, InputError, OptionsError, ProgramError, warn
from ._export import Exported, Unsupported, export
from ._graph import Graph

__all__ = ["backend"]

# Exporting takes seconds, so a graph that needs it again and again is better run eagerly.
_MOST_EXPORTS = 16


def backend(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile` calls for each graph that it has traced."""
    if mode not in (None, "default"):
        raise OptionsError(f"the placewise back end has no mode {mode!r}")
    load_options = dict(options or {})
    graph = Graph(module, example_inputs, freezing=load_options.pop("freezing", False))
    return _Compiled(graph, load_options)


class _Compiled:
    """One graph, which is exported at its first call, and again for arguments that no earlier export serves."""

    # PyTorch's exporter changes global state.
    _exporting = threading.RLock()

    def __init__(self, graph: Graph, load_options: dict[str, Any]) -> None:
        self._graph = graph
        self._load_options = load_options
        self._exports: list[Exported] = []
        self._export_count = 0
        self._is_eager = False

    def __call__(self, *arguments: Any) -> Any:
        if not self._is_eager:
            try:
                return self._exported_for(arguments).run(arguments)
            except (Unsupported, ProgramError) as cause:
                self._run_eagerly(cause)
            except InputError as cause:
                # If the arguments are at fault, as with an index out of range, PyTorch raises its own error here.
                results = self._graph.module(*arguments)
                self._run_eagerly(cause)
                return results
        return self._graph.module(*arguments)

    def _run_eagerly(self, cause: Unsupported | Error) -> None:
        with self._exporting:
            was_eager, self._is_eager, self._exports = self._is_eager, True, []
        if not was_eager:
            warn(f"a graph runs eagerly, since placewise cannot take it: {cause}")

    def _exported_for(self, arguments: Sequence[Any]) -> Exported:
        if found := self._find(arguments):
            return found
        with self._exporting:
            if found := self._find(arguments):
                return found
            if self._export_count == _MOST_EXPORTS:
                raise Unsupported(f"its sizes, numbers or frozen weights have changed {_MOST_EXPORTS} times")
            self._export_count += 1
            exported = export(self._graph, arguments, self._load_options)
            self._exports = [old for old in self._exports if not old.is_stale()] + [exported]
            return exported

    def _find(self, arguments: Sequence[Any]) -> Exported | None:
        return next((exported for exported in self._exports if exported.serves(arguments)), None)
