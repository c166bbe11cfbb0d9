"""The planner alone, for a runtime with kernels of its own. Problems and plans have the fields of their JSON formats."""

from collections.abc import Iterable
from typing import NamedTuple

from . import _native
from ._errors import OptionsError
from ._plan import Document, Plan, json_of

__all__ = ["Plan", "PlanKey", "Session", "solve"]


def solve(problem: Document, *, time_limit: float | None = None) -> Plan:
    """The cheapest valid plan that is found, with a lower bound on the best.

    Without `time_limit`, in seconds, the budget counts work, so that the same problem always gives the same plan.
    """
    if time_limit is not None and not time_limit >= 0:
        raise OptionsError(f"time_limit is a number of seconds, not {time_limit!r}")
    return Plan(_native.solve(json_of(problem), time_limit))


class PlanKey(NamedTuple):
    """What a decision is filed under. The numbers are the caller's own, such as hashes, and count modulo 2**64."""

    program: int
    signature: int = 0
    """What was known about the call: shapes, types, residency."""
    provider: int = 0
    """The devices and their drivers."""
    policy: int = 0
    """The caller's settings."""


class Session:
    """Keeps a bounded cache of decisions, and corrects them from what the caller measures.

    Run the plan that `plan` gives, report some calls to `observe`, and ask for the plan again when that returns true.
    A key may be a `PlanKey`, or just the number of a program.

    Args:
        capacity: The most keys that are remembered.
        frozen: Keeps each key's first plan, and ignores timings.
        clear_gain: The fraction of a call's time that a switch must save.
        trial_share: The fraction of the running time that trials of other plans may lose.
    """

    def __init__(
        self, *, capacity: int = 256, frozen: bool = False, clear_gain: float = 0.05, trial_share: float = 0.05
    ) -> None:
        if capacity < 1 or not 0 <= clear_gain <= 1 or not 0 <= trial_share <= 1:
            raise OptionsError("capacity is 1 or more, and clear_gain and trial_share are from 0 to 1")
        self._session = _native.Session(capacity, frozen, clear_gain, trial_share)

    def plan(self, key: PlanKey | int, problem: Document) -> Plan:
        """The plan to run. Its problem has corrected costs. Nothing is solved if the key last had an equal problem."""
        return Plan(self._session.plan(_key(key), json_of(problem)))

    def observe(
        self, key: PlanKey | int, elapsed_ns: int, *, steps: Iterable[int] = (), transfers: Iterable[int] = ()
    ) -> bool:
        """Learns the time of a call of the key's plan, and optionally of each of its steps and transfers.

        Returns whether to ask for the plan again.
        """
        return self._session.observe(_key(key), _time(elapsed_ns), list(map(_time, steps)), list(map(_time, transfers)))

    def observe_failure(self, key: PlanKey | int, candidate: int) -> bool:
        """Learns that a candidate failed, by its position in the problem. Returns whether to ask for the plan again."""
        return self._session.observe_failure(_key(key), candidate)

    def is_settled(self, key: PlanKey | int) -> bool:
        """Whether the key's plan has been measured and no trial is near, so that timing a few calls is enough."""
        return self._session.is_settled(_key(key))

    def invalidate(self, key: PlanKey | int | None = None) -> None:
        """Forgets one decision, or all, with what was learned about them."""
        self._session.invalidate(None if key is None else _key(key))

    def save(self) -> str:
        """What was learned, as versioned JSON."""
        return self._session.save()

    def restore(self, saved: Document) -> None:
        """Takes in what `save` gave, in this or an earlier release."""
        self._session.restore(json_of(saved))


def _key(key: PlanKey | int) -> PlanKey:
    whole = PlanKey(*key) if isinstance(key, tuple) else PlanKey(key)
    # Python's own hashes may be negative.
    return PlanKey(*(number % 2**64 for number in whole))


def _time(nanoseconds: float) -> int:
    if not 0 <= nanoseconds < 2**64:
        raise OptionsError(f"a time is a number of nanoseconds, not {nanoseconds!r}")
    return round(nanoseconds)
