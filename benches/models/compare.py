#!/usr/bin/env python3
"""Run prepared models through placewise and ONNX Runtime's CPU provider; compare results, times and memory.

The runtimes take turns, each time in a new process, and a figure is the median over the turns. A pair of figures is
placewise's, then ONNX Runtime's. Times are for all of a case's calls, except p99, which is of single calls in the
first round. Memory is the growth of the process's peak resident set. Needs Linux, numpy, onnx and onnxruntime.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from cases import Case, Rules
from lighten import LIGHT_MODEL, refill

Report = dict[str, Any]
DTYPES = {"float32": "f32", "int64": "i64"}
FIGURES = [
    ("load ms", "load_s", 1e3),
    ("first ms", "first_s", 1e3),
    ("p99 ms", "p99_s", 1e3),
    ("warm ms", "warm_s", 1e3),
    ("load MB", "load_bytes", 1e-6),
    ("peak MB", "peak_bytes", 1e-6),
]


def model_of(folder: Path, scratch: Path) -> Path:
    if not (folder / LIGHT_MODEL).exists():
        return folder / "model.onnx"
    refill(folder / LIGHT_MODEL, scratch / f"{folder.name}.onnx")
    return scratch / f"{folder.name}.onnx"


def write_job(case: Case, settings: Report, scratch: Path) -> Path:
    calls: list[list[Report]] = [[] for _ in case.calls]
    for number, call in enumerate(case.calls):
        for name, array in call.items():
            file = scratch / f"{number}-{len(calls[number])}.bin"
            array.tofile(file)
            calls[number].append(
                {"name": name, "dtype": DTYPES[array.dtype.name], "shape": array.shape, "file": str(file)}
            )
    (scratch / "job.json").write_text(json.dumps(settings | {"calls": calls, "state": case.rules.state}))
    return scratch / "job.json"


def run(command: list[str], job: Path) -> Report:
    results = job.with_name("results.bin")
    done = subprocess.run([*command, job, results], stdout=subprocess.PIPE, check=True)
    report: Report = json.loads(done.stdout)
    ends = np.cumsum([math.prod(shape) for shape in report["shapes"]])
    report["p99_s"] = np.percentile(report["first_calls_s"], 99)
    return report | {"results": np.split(np.fromfile(results, np.float32).astype(np.float64), ends[:-1])}


def median_report(reports: list[Report]) -> Report:
    return reports[-1] | {key: np.median([report[key] for report in reports]) for _, key, _ in FIGURES}


def judge(ours: Report, theirs: Report, rules: Rules) -> tuple[bool, str]:
    """The error is that of the worst output: the larger of its relative errors in the 2-norm and the maximum norm."""
    if ours["shapes"] != theirs["shapes"]:
        return False, "shapes differ"
    pairs = list(zip(ours["results"], theirs["results"], strict=True))
    if rules.least_cosine is not None:
        cosine = np.min([a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs])
        return bool(cosine >= rules.least_cosine), f"cosine {cosine:.4f}"
    error = np.max([np.linalg.norm(a - b, order) / np.linalg.norm(b, order) for a, b in pairs for order in (2, np.inf)])
    return bool(error <= rules.most_error), f"{error:.1e}"


def compare(folder: Path, model: Path, options: argparse.Namespace, scratch: Path) -> bool:
    case, name = Case.load(folder), folder.name + (" (random weights)" if model.parent == scratch else "")
    settings = {key: getattr(options, key) for key in ("device", "threads", "seconds", "least_rounds")}
    job = write_job(case, settings | {"model": str(model)}, scratch)
    try:
        commands = [options.bin], [sys.executable, str(Path(__file__).with_name("peer.py"))]
        turns = [[run(command, job) for command in commands] for _ in range(options.turns)]
    except subprocess.CalledProcessError as failure:
        print(f"| {name} | FAILED with status {failure.returncode} |", flush=True)
        return False
    ours, theirs = (median_report([turn[side] for turn in turns]) for side in (0, 1))
    is_right, error = judge(ours, theirs, case.rules)
    figures = [f"{ours[key] * unit:.0f} / {theirs[key] * unit:.0f}" for _, key, unit in FIGURES]
    last = [f"{ours['warm_s'] / theirs['warm_s']:.2f}", f"{ours['moved_bytes'] / 1e3:.0f}", " ".join(ours["devices"])]
    print("|", " | ".join([name, error if is_right else f"WRONG: {error}", *figures, *last]), "|", flush=True)
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="what prepare.py or lighten.py wrote")
    parser.add_argument("--bin", default="target/release/placewise-models", help="the driver in src/")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--models", nargs="+", help="the default is all that are in the folder")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=3.0, help="how long each process times its model for")
    parser.add_argument("--turns", type=int, default=3, help="the processes of each runtime, which take turns")
    parser.add_argument("--least-rounds", type=int, default=3, help="counting the first, which is not warm")
    options = parser.parse_args()
    names = options.models or sorted(rules.parent.name for rules in options.folder.glob("*/rules.json"))
    if not names or options.least_rounds < 2:
        parser.error("the folder must hold a prepared model, and there must be two rounds or more")
    folders = [options.folder / name for name in names]
    headings = ["model", "error", *(heading for heading, _, _ in FIGURES), "warm ratio", "kB moved", "devices"]
    print("|", " | ".join(headings), "|\n" + "| --- " * len(headings) + "|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        with ProcessPoolExecutor() as pool:
            models = list(pool.map(model_of, folders, [Path(scratch)] * len(folders)))
        verdicts = [
            compare(folder, model, options, Path(scratch)) for folder, model in zip(folders, models, strict=True)
        ]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
