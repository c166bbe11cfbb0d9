"""What a call gives back."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from . import _native
from ._errors import InputError


class Outputs:
    """A call's outputs, by name or by position. It unpacks as a tuple does, and `dict(outputs)` gives them by name."""

    __slots__ = ("_devices", "_positions", "_values")

    def __init__(self, positions: dict[str, int], values: list[Any], devices: _native.Report | list[str]) -> None:
        self._positions = positions
        self._values = values
        self._devices = devices

    def __getitem__(self, key: str | int | slice) -> Any:
        if not isinstance(key, str):
            return self._values[key]
        if key not in self._positions:
            raise KeyError(f"there is no output {key!r}; the outputs are {', '.join(self._positions)}")
        return self._values[self._positions[key]]

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    def keys(self) -> list[str]:
        """The outputs' names."""
        return list(self._positions)

    def values(self) -> list[Any]:
        """The outputs, in order."""
        return list(self._values)

    def items(self) -> list[tuple[str, Any]]:
        """Each output's name and value."""
        return [(name, self._values[position]) for name, position in self._positions.items()]

    @property
    def devices(self) -> list[str]:
        """The devices that really ran the call."""
        return self._devices if isinstance(self._devices, list) else self._devices.devices()

    def __reduce__(self) -> tuple[Any, ...]:
        return Outputs, (self._positions, self._values, self.devices)

    def __repr__(self) -> str:
        return f"Outputs({dict(self.items())!r})"


class State(MutableMapping[str, Any]):
    """Values that each call replaces, such as a decoder's cache, by the names of their inputs.

    `follows` names, for each such input, the output that is its next value. `initial` has the first values. The
    planner keeps all state in the memory where that is cheapest. A call that fails leaves it as it was.
    """

    def __init__(self, follows: Mapping[str, str], initial: Mapping[str, Any]) -> None:
        if unmatched := follows.keys() ^ initial.keys():
            raise InputError(f"state `{min(unmatched)}` needs both an initial value and an output that follows it")
        self.follows = dict(follows)
        self._values = dict(initial)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self.follows:
            raise KeyError(f"no output follows {name!r}")
        self._values[name] = value

    def __delitem__(self, name: str) -> None:
        del self._values[name], self.follows[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"State({self.follows!r}, {self._values!r})"
