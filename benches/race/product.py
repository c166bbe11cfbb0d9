"""Calls the placewise binary or package, and checks what it returns."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

Report = dict[str, Any]

TOLERANCE = 1e-4  # on |result - reference| / |reference|, in the 2-norm and the maximum norm


def call(binary: str, *arguments: object) -> Any:
    """The JSON that a command prints."""
    command = [binary, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed: {done.stderr.strip()[-300:]}")
    return json.loads(done.stdout)


def bench(binary: str, model: Path, inputs: Path, device: str, seconds: float, expected: Any) -> dict[str, Any]:
    """What `bench` reports, and under `plan` what it ran. The last timed call must give `expected`."""
    result_file, plan_file = inputs.with_name("result.npz"), inputs.with_name("plan.json")
    options = ["--device", device, "--seconds", seconds, "--output", result_file, "--plan", plan_file, "--json"]
    report: dict[str, Any] = call(binary, "bench", model, "--inputs", inputs, *options)
    check(model, device, next(iter(np.load(result_file).values())), expected, report["devices"])
    return report | {"plan": choices(json.loads(plan_file.read_text()))}


def from_python(model: Path, inputs: dict[str, Any], device: str, expected: Any) -> tuple[Callable[[], Any], Report]:
    """A call through the Python package whose plan has settled, and the same report without the time."""
    import placewise

    loaded, end = placewise.load(model, device=device, expected_calls=2**64 - 1), time.perf_counter() + 10
    outputs = loaded(**inputs)
    while not loaded.is_settled and time.perf_counter() < end:
        outputs = loaded(**inputs)
    check(model, device, outputs[0], expected, outputs.devices)
    return lambda: loaded(**inputs)[0], {"devices": outputs.devices, "plan": choices(loaded.plan(**inputs))}


def check(model: Path, device: str, result: Any, expected: Any, devices: list[str]) -> None:
    if result.shape != np.shape(expected) or result.dtype != np.float32:
        sys.exit(f"{model} on {device} is {result.dtype} {result.shape}, not float32 {np.shape(expected)}")
    difference = np.ravel(result - expected)
    norms = [np.linalg.norm(difference, order) / np.linalg.norm(np.ravel(expected), order) for order in (2, np.inf)]
    if not all(error <= TOLERANCE for error in norms):
        sys.exit(f"{model} on {device} is wrong: relative error {np.max(norms):.1e}")
    if device != "auto" and not any(name.startswith(device) for name in devices):
        sys.exit(f"{model} on {device} ran on {devices}")


def choices(plan: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(step["device"], plan["problem"]["candidates"][step["candidate"]]["identity"]) for step in plan["steps"]]


def regret(reports: dict[str, dict[str, Any]], times: dict[str, float]) -> float:
    """The time of `auto` over that of the fastest single device; 1 where they ran the same plan."""
    best = min((device for device in reports if device != "auto"), key=times.__getitem__)
    return 1.0 if reports[best]["plan"] == reports["auto"]["plan"] else times["auto"] / times[best]
