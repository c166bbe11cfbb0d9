"""A case on disk: a model, the calls to make, and the state that passes from one call to the next."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


@dataclass
class Rules:
    """How a case is run and judged."""

    state: dict[str, str] = field(default_factory=dict)
    """For each input that is state, the output that replaces it. The first call gives its first value."""
    most_error: float | None = 1e-4
    least_cosine: float | None = None


@dataclass
class Case:
    calls: list[Arrays]
    rules: Rules = field(default_factory=Rules)

    def save(self, folder: Path) -> None:
        arrays: dict[str, Any] = {
            f"{number}:{name}": array for number, call in enumerate(self.calls) for name, array in call.items()
        }
        np.savez_compressed(folder / "calls.npz", **arrays)
        (folder / "rules.json").write_text(json.dumps(asdict(self.rules)))

    @staticmethod
    def load(folder: Path) -> "Case":
        calls: dict[str, Arrays] = {}
        for key, array in np.load(folder / "calls.npz").items():
            number, name = key.split(":", 1)
            calls.setdefault(number, {})[name] = array
        return Case(list(calls.values()), Rules(**json.loads((folder / "rules.json").read_text())))
