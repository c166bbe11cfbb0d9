"""The least time in which a case could run, from the operations that it must do and the bytes that it must move.

A maths function counts as one operation, so the floors of the elementwise programs are far below what any code reaches.
"""

import math
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from workloads import WORKLOADS, Inputs


@dataclass
class Tally:
    """An array namespace that counts."""

    operations: int = 0
    skipped_bytes: int = 0

    def result(self, shape: tuple[int, ...], operations: int | None = None) -> "Counted":
        self.operations += math.prod(shape) if operations is None else operations
        return Counted(self, shape)

    def __getattr__(self, _function: str) -> Callable[..., "Counted"]:
        return lambda x, *_: self.result(x.shape)

    def mean(self, x: "Counted", axes: tuple[int, ...], keep: bool) -> "Counted":
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes)
        return self.result(shape, math.prod(x.shape))

    def take(self, table: "Counted", ids: "Counted") -> "Counted":
        self.skipped_bytes += 4 * max(0, table.shape[0] - math.prod(ids.shape)) * table.shape[1]
        return self.result((*ids.shape, table.shape[1]), 0)


@dataclass
class Counted:
    tally: Tally
    shape: tuple[int, ...]

    def __add__(self, other: object) -> "Counted":
        return self.tally.result(np.broadcast_shapes(self.shape, getattr(other, "shape", ())))

    __sub__ = __mul__ = __truediv__ = __pow__ = __add__

    def __matmul__(self, other: "Counted") -> "Counted":
        return self.tally.result((self.shape[0], other.shape[1]), 2 * math.prod(self.shape) * other.shape[1])


def work(name: str, inputs: Inputs) -> tuple[int, int, int]:
    """Operations, bytes of inputs and outputs, and bytes of weights."""
    if name == "minilm":
        (batch, tokens), width, layers = inputs["input_ids"].shape, 384, 6
        weights = layers * 12 * width * width
        return batch * tokens * (2 * weights + layers * 4 * tokens * width), 4 * batch * tokens * width, 4 * weights
    tally, parameters = Tally(), WORKLOADS[name].weights()
    result = WORKLOADS[name].function(tally, *(Counted(tally, x.shape) for x in (*inputs.values(), *parameters)))
    moved = sum(x.nbytes for x in inputs.values()) - tally.skipped_bytes + 4 * math.prod(result.shape)
    return tally.operations, moved, sum(x.nbytes for x in parameters)


def rate(amount: int, call: Callable[[], Any]) -> float:
    return amount / min(timeit.repeat(call, number=1, repeat=24))


@cache
def ceilings(device: str) -> tuple[float, float]:
    """Operations a second in a large f32 product; bytes a second in reading memory, or over the link when pinned."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    side = 4096 if device == "cuda" else 1536
    square, long = torch.rand(side, side, device=device), torch.rand(1 << 26, pin_memory=device == "cuda")
    operations = rate(2 * side**3, lambda: (square @ square)[0, 0].item())
    if device == "cpu":  # PyTorch's library is not the fastest on every processor
        operations = max(operations, rate(2 * side**3, lambda: square.numpy() @ square.numpy()))
    return operations, rate(long.nbytes, lambda: long.to(device).sum().item())


def floor_us(name: str, inputs: Inputs, devices: list[str]) -> float:
    """The lowest of the devices' floors. A GPU holds its weights; values under 32 MB may be in the host's caches."""
    operations, moved, weights = work(name, inputs)
    seconds = []
    for device in {"cpu"} | ({"cuda"} & set(devices)):
        operation_rate, byte_rate = ceilings(device)
        slow_bytes = moved if device == "cuda" else (moved + weights) * (moved + weights > 32e6)
        seconds.append(max(operations / operation_rate, slow_bytes / byte_rate))
    return min(seconds) * 1e6
