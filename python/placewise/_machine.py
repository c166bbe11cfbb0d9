"""What this machine has, and how fast it is."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from . import _engines, _installation, _native
from ._engines import EngineOptions
from ._load import count, device_list


@dataclass(frozen=True)
class Device:
    """A device, or a provider that found none."""

    name: str
    hardware: str | None
    """`None` if it is not present."""
    driver: str | None
    memory_bytes: int | None
    is_software: bool
    """Whether it is an emulated GPU, which is used only when it is asked for by name."""
    missing: list[str]
    """Why it is not present, or the optional parts that it lacks, each with a remedy."""


def devices() -> list[Device]:
    """Every device, and for a provider with none, why. It loads the drivers."""
    return [Device(**fields) for fields in _engines.get(EngineOptions()).devices()]


def calibrate(
    *,
    device: str | Iterable[str] = "auto",
    threads: int | None = None,
    progress: Callable[[str, int, int], object] | None = None,
) -> dict[str, Any]:
    """Measures this machine's devices, and returns its profile. It takes seconds, on a machine that is otherwise idle.

    The profile is kept in the cache, for models that are loaded later and for the command line. `progress` is given a
    device's name, the measurements that are done, and their total.
    """
    options = EngineOptions(devices=device_list(device), threads=count("threads", threads))
    text = _native.Engine.calibrate(options, _installation.find(), progress or (lambda *_: None))
    _engines.forget_engines()
    profile: dict[str, Any] = json.loads(text)
    return profile
