"""Exports a graph to ONNX, and runs the result on PyTorch's tensors."""

import logging
import tempfile
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from .._load import load
from .._model import Model
from ._graph import Graph

_RANDOM_OPERATORS = ("Bernoulli", "Dropout", "Multinomial", "Random")


class Unsupported(Exception):
    """Why a graph must run eagerly."""


class _Function(torch.nn.Module):
    """The graph as a function from tensors to tensors, which is what the exporter takes."""

    def __init__(self, graph: Graph, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.graph, self.module = graph, graph.module
        self.constants = {position: arguments[position] for position in graph.constants}
        for position in graph.frozen:
            self.register_buffer(f"weight{position}", arguments[position].detach())

    def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        arguments = self.constants | dict(zip(self.graph.inputs, tensors, strict=True))
        for position in self.graph.frozen:
            arguments[position] = getattr(self, f"weight{position}")
        for position, (tensor, axis) in self.graph.sizes.items():
            arguments[position] = arguments[tensor].shape[axis]
        results = self.module(*(arguments[position] for position in sorted(arguments)))
        return [
            result if isinstance(result, torch.Tensor) else torch.full((), result, dtype=torch.int64)
            for result in results
        ]


class _Weight:
    """A frozen weight, as it was when it was copied."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = weakref.ref(tensor)
        self._revision = self._revision_of(tensor)

    @staticmethod
    def _revision_of(tensor: torch.Tensor) -> tuple[int, int]:
        # PyTorch does not count the changes to a tensor that was made in inference mode.
        return tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version

    def is_copy_of(self, tensor: torch.Tensor | None) -> bool:
        return tensor is not None and tensor is self._tensor() and self._revision_of(tensor) == self._revision

    def is_stale(self) -> bool:
        return not self.is_copy_of(self._tensor())


class Exported:
    """A graph as a placewise model, for the arguments that the export holds for."""

    def __init__(self, graph: Graph, arguments: Sequence[Any], model: Model) -> None:
        self._graph, self._model = graph, model
        self._constants = {position: arguments[position] for position in graph.constants}
        self._weights = {position: _Weight(arguments[position]) for position in graph.frozen}
        self._positions = {port.name: int(port.name.removeprefix("argument")) for port in model.inputs}
        # The exporter may have fixed a size that Dynamo left open.
        self._sizes = [
            (position, axis, port.shape[axis])
            for port, position in zip(model.inputs, self._positions.values(), strict=True)
            for axis in graph.dynamic_axes[position]
            if port.shape and isinstance(port.shape[axis], int)
        ]
        self._devices = {
            port.name: str(result.device) if isinstance(result, torch.Tensor) else "cpu"
            for port, result in zip(model.outputs, graph.results, strict=True)
        }

    def serves(self, arguments: Sequence[Any]) -> bool:
        return (
            all(arguments[position] == value for position, value in self._constants.items())
            and all(arguments[position].shape[axis] == size for position, axis, size in self._sizes)
            and all(weight.is_copy_of(arguments[position]) for position, weight in self._weights.items())
        )

    def is_stale(self) -> bool:
        return any(weight.is_stale() for weight in self._weights.values())

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        inputs = {name: arguments[position] for name, position in self._positions.items()}
        results = []
        for output, traced in zip(self._model.run(inputs, keep=self._devices), self._graph.results, strict=True):
            tensor = torch.from_dlpack(output)
            if not isinstance(traced, torch.Tensor):
                results.append(int(tensor))
            elif (tensor.dtype, tensor.ndim) == (traced.dtype, traced.ndim):
                results.append(tensor)
            else:
                raise Unsupported(f"its export gives {tensor.dtype} with {tensor.ndim} axes in place of {traced}")
        return results


def export(graph: Graph, arguments: Sequence[Any], load_options: dict[str, Any]) -> Exported:
    if graph.obstacle:
        raise Unsupported(graph.obstacle)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.onnx")
        try:
            with _quiet():
                program = _to_onnx(graph, arguments)
                program.save(path, external_data=True)
        except Exception as error:
            raise Unsupported(f"PyTorch's ONNX exporter failed: {_first_cause(error)}") from error
        signature = program.exported_program.graph_signature
        if signature.user_inputs_to_mutate or signature.buffers_to_mutate:
            raise Unsupported("it writes to an argument")
        if any(node.op_type.startswith(_RANDOM_OPERATORS) for node in program.model.graph.all_nodes()):
            raise Unsupported("it draws random numbers")
        return Exported(graph, arguments, load(path, **load_options))


def _to_onnx(graph: Graph, arguments: Sequence[Any]) -> Any:
    # The exporter would take two arguments that are one tensor for one input, which the next call's need not be.
    tensors = [arguments[position].detach() for position in graph.inputs]
    dynamic = [dict.fromkeys(graph.dynamic_axes[position], torch.export.Dim.AUTO) for position in graph.inputs]
    return torch.onnx.export(
        _Function(graph, arguments).eval(),
        (tensors,),
        dynamo=True,
        dynamic_shapes=(dynamic,),
        input_names=[f"argument{position}" for position in graph.inputs],
        verbose=False,
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's advice is for someone who called it."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)


def _first_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0]
