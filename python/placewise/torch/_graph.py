"""A graph as Dynamo gives it: a module whose arguments are tensors, weights and sizes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef


class Graph:
    """Sorts a graph's arguments, by their positions, into those that an ONNX model takes and those that it holds."""

    def __init__(self, module: torch.fx.GraphModule, example_inputs: Sequence[Any], freezing: bool) -> None:
        self.module = module
        placeholders = [node for node in module.graph.nodes if node.op == "placeholder"]
        # Dynamo's own examples have no elements, and their sizes may be symbols.
        traced = [
            node.meta.get("example_value", given) for node, given in zip(placeholders, example_inputs, strict=True)
        ]
        tensors = [position for position, value in enumerate(traced) if isinstance(value, torch.Tensor)]

        self.frozen = [p for p in tensors if freezing and _is_weight(placeholders[p], example_inputs[p])]
        self.inputs = [position for position in tensors if position not in self.frozen]
        self.dynamic_axes = {position: _dynamic_axes(traced[position]) for position in self.inputs}
        axes = {str(traced[p].shape[axis]): (p, axis) for p in self.inputs for axis in self.dynamic_axes[p]}
        # For each argument that is the size of an input, that input's position and the axis.
        self.sizes = {
            position: axes[str(value)]
            for position, value in enumerate(traced)
            if isinstance(value, torch.SymInt) and str(value) in axes
        }
        self.constants = [p for p in range(len(traced)) if p not in tensors and p not in self.sizes]

        results = next(node for node in module.graph.nodes if node.op == "output").args[0]
        self.results: list[Any] = [
            node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node for node in results
        ]
        self.obstacle = _obstacle([traced[position] for position in tensors], self.results)


def _is_weight(node: torch.fx.Node, value: Any) -> bool:
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return isinstance(value, torch.nn.Parameter) or bool(is_static)


def _dynamic_axes(tensor: torch.Tensor) -> list[int]:
    return [axis for axis, size in enumerate(tensor.shape) if not str(size).isdecimal()]


def _obstacle(arguments: list[torch.Tensor], results: list[Any]) -> str | None:
    """Why no ONNX model could stand for the graph."""
    if not all(isinstance(result, torch.Tensor | torch.SymInt | int) for result in results):
        return "it returns something other than tensors and sizes"
    tensors = [result for result in results if isinstance(result, torch.Tensor)]
    if not tensors:
        return "it returns no tensor"
    if any(tensor.requires_grad for tensor in tensors):
        return "its results need gradients; call the model under torch.no_grad()"
    if any(tensor.layout != torch.strided for tensor in arguments + tensors):
        return "it has a sparse tensor"
    if any(tensor.device.type not in ("cpu", "cuda") for tensor in arguments + tensors):
        return "it has a tensor on a device other than the host or a CUDA GPU"
    storages = [StorageWeakRef(tensor.untyped_storage()) for tensor in tensors]
    given = {StorageWeakRef(tensor.untyped_storage()) for tensor in arguments}
    if not given.isdisjoint(storages):
        return "it returns a view of an argument"
    return None
