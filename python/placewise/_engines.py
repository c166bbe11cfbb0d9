"""The process's engines. Models with the same options share one, and all share their threads."""

import os
import threading
import weakref
from dataclasses import dataclass

from . import _installation, _native


@dataclass(frozen=True)
class EngineOptions:
    devices: str = "auto"
    threads: int | None = None
    concurrent_regions: int = 1
    fuses: bool = True
    memory_limits: tuple[tuple[str, int], ...] = ()
    expected_calls: int | None = None
    frozen: bool = False
    tf32: bool = False
    profile: bytes | None = None
    """As JSON."""
    is_offline: bool = False
    """Whether the profile is of another machine, to plan for."""

    def may_use(self, device: str) -> bool:
        """`device` is a full name, such as `cuda:0`."""
        return device == "cpu" or not {"auto", device, device.removesuffix(":0")}.isdisjoint(self.devices.split(","))


class _Registry:
    def __init__(self) -> None:
        # A warning's handler, which runs while an engine is made, may itself load a model.
        self.lock = threading.RLock()
        self.shared: weakref.WeakValueDictionary[EngineOptions, _native.Engine] = weakref.WeakValueDictionary()
        # It holds the largest thread pool so far, and nothing else.
        self.pool_owner: _native.Engine | None = None

    def pool_for(self, threads: int | None) -> _native.Engine:
        # An engine starts no thread until it is used, so one that is too small costs nothing.
        wanted = _native.Engine.with_threads(threads)
        if not self.pool_owner or wanted.threads() > self.pool_owner.threads():
            self.pool_owner = wanted
        return self.pool_owner


_registry = _Registry()


def get(options: EngineOptions) -> _native.Engine:
    """An engine with these options. One with a memory limit is not shared, so that the limit is one model's."""
    with _registry.lock:
        if engine := _registry.shared.get(options):
            return engine
        pool = None if options.is_offline else _registry.pool_for(options.threads)
        engine = _native.Engine(options, _installation.find(), pool)
        if not options.memory_limits:
            _registry.shared[options] = engine
        return engine


def for_device(device: str) -> _native.Engine:
    """The engine of tensors that no model has made."""
    return get(EngineOptions(devices=device))


def forget_engines() -> None:
    """Later models get new engines, which read the cached profile again."""
    with _registry.lock:
        _registry.shared.clear()


def _start_again() -> None:
    """A forked child has none of its parent's threads."""
    global _registry
    _native.after_fork()
    _registry = _Registry()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_again)
    # ONNX Runtime's telemetry starts a thread even when its API turns it off, and a forked child hangs on that.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
