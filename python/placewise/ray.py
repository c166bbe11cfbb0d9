"""A predictor for Ray Data's `map_batches`. Ray distributes the batches, and retries those of a worker that dies.

dataset.map_batches(Predictor, fn_constructor_args=["model.onnx"], compute=ActorPoolStrategy(size=8), num_cpus=4)
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

from ._errors import InputError
from ._inputs import cast
from ._load import load
from ._source import ModelLike

__all__ = ["Predictor"]

Batch = dict[str, NDArray[Any]]


class Predictor:
    """Runs a model on each batch, and adds its outputs as columns.

    Each worker loads the model and plans for its own hardware. It keeps to the cores that Ray gave it, and uses a GPU
    only if Ray gave it one.

    Args:
        model: A path that every worker can read, or the bytes of a model.
        columns: The column for each input that is not named as its column is.
        options: Those of `placewise.load`, such as `outputs`.
    """

    def __init__(self, model: ModelLike, columns: Mapping[str, str] | None = None, **options: Any) -> None:
        if ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE:
            assigned = ray.get_runtime_context().get_assigned_resources()
            options.setdefault("threads", max(1, math.floor(assigned.get("CPU", 1))))
            options.setdefault("device", "auto" if assigned.get("GPU") else "cpu")
        self.model = load(model, **options)
        self._columns = dict(columns or {})

    def __call__(self, batch: Mapping[str, NDArray[Any]]) -> Batch:
        inputs = {}
        for port in self.model.inputs + self.model.optional_inputs:
            column = self._columns.get(port.name, port.name)
            if column in batch:
                inputs[port.name] = _dense(column, batch[column], port.dtype)
            elif port in self.model.inputs or port.name in self._columns:
                raise InputError(f"input `{port.name}` needs a column `{column}`, and the batch has {list(batch)}")
        outputs = dict(self.model.run(inputs))
        rows = len(next(iter(batch.values())))
        for name, value in outputs.items():
            if value.shape[:1] != (rows,):
                raise InputError(
                    f"output `{name}` has shape {value.shape} for {rows} rows, so it cannot be a column; "
                    "leave it out with `outputs`"
                )
            if name in batch:
                raise InputError(f"output `{name}` would replace the batch's column of that name; rename the column")
        return {**batch, **outputs}


def _dense(column: str, values: NDArray[Any], dtype: np.dtype[Any] | None) -> NDArray[Any]:
    """Parquet's lists arrive as an array of arrays, and its numbers in the widths that their writer chose."""
    try:
        if values.dtype == object:
            values = np.array(values.tolist())
        return values if dtype is None or values.dtype == dtype else cast(values, dtype)
    except InputError as error:
        raise InputError(f"column `{column}`: {error}") from None
    except ValueError as error:
        raise InputError(f"column `{column}`: its rows must all have one shape; pad them first") from error
