"""`placewise.load`, and the reading of its options."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from . import _native
from ._engines import EngineOptions
from ._errors import OptionsError
from ._functions import Functions, ModelOptions
from ._model import Model
from ._plan import Document, Plan, json_of
from ._source import ModelLike, Source


def load(
    model: ModelLike,
    *,
    device: str | Iterable[str] = "auto",
    memory_limit: Mapping[str, int | str] | None = None,
    pins: Mapping[str, str] | None = None,
    outputs: Iterable[str] | None = None,
    threads: int | None = None,
    expected_calls: int | None = None,
    frozen: bool = False,
    tf32: bool = False,
    map_weights: bool = False,
    profile: Document | None = None,
    plan_for: Document | None = None,
    plan: Document | None = None,
) -> Model:
    """Reads an ONNX model. Planning waits for a call's shapes.

    Args:
        model: A path, the bytes of a file, or an `onnx.ModelProto`.
        device: `auto`; several to choose from, such as `cuda,cpu`; or one that runs all it can, with no fallback.
        memory_limit: The most that may be allocated on each device, in bytes or as in `{"cuda": "4GB"}`.
        pins: The device for the nodes whose names match each pattern, in which `*` matches any text.
        outputs: Gives only these outputs or intermediate values.
        threads: The most host threads that share one region. By default, one for each processor.
        expected_calls: The calls that one-off costs are spread over. By default, as many as there have been so far.
        frozen: Turns feedback off, so that the same inputs give the same bits on every call.
        tf32: Lets NVIDIA GPUs multiply `float32` matrices with a 10-bit mantissa.
        map_weights: Maps external weights in place of reading them. Their files must not change meanwhile.
        profile: This machine's rates, from `calibrate`. By default, those that it last kept.
        plan_for: Another machine's profile. The model can then be planned and explained, but not run.
        plan: A saved plan, whose choices are run.
    """
    if profile is not None and plan_for is not None:
        raise OptionsError("give either profile or plan_for")
    rates = profile if plan_for is None else plan_for
    engine = EngineOptions(
        devices=device_list(device),
        threads=count("threads", threads),
        memory_limits=tuple((name, size(name, limit)) for name, limit in by_name("memory_limit", memory_limit)),
        expected_calls=count("expected_calls", expected_calls),
        frozen=bool(frozen),
        tf32=bool(tf32),
        profile=None if rates is None else json_of(rates),
        is_offline=plan_for is not None,
    )
    options = ModelOptions(
        engine=engine,
        outputs=None if outputs is None else names(outputs),
        pins=tuple(by_name("pins", pins)),
        plan=None if plan is None else Plan(plan),
        map_weights=bool(map_weights),
    )
    source = Source.of(model)
    if map_weights:
        source.check_can_be_mapped()
    return Model(Functions(source, options))


def names(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def device_list(device: str | Iterable[str]) -> str:
    """`str` takes in a `torch.device` too."""
    return ",".join(map(str, names(device))) if isinstance(device, Iterable) else str(device)


def by_name(option: str, given: Mapping[str, Any] | None) -> Iterable[tuple[str, Any]]:
    if given is None:
        return ()
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        example = {"memory_limit": {"cuda": "4GB"}, "pins": {"*/attention/*": "cuda"}}[option]
        raise OptionsError(f"{option} is a dict such as {example}, not {given!r}")
    return given.items()


def count(option: str, given: int | None) -> int | None:
    if given is None:
        return None
    if not hasattr(given, "__index__") or not 1 <= given < 2**64:
        raise OptionsError(f"{option} is a whole number, 1 or more, not {given!r}")
    return operator.index(given)


def size(device: str, limit: int | str) -> int:
    if (amount := _native.byte_size(str(limit))) is None:
        raise OptionsError(f"the memory limit for {device} is a size such as 512MB or 1.5GiB, not {limit!r}")
    return amount
