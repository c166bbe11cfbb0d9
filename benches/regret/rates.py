#!/usr/bin/env python3
"""Makes each rate of a true profile 100 times too high and too low, and compares the time that `bench` settles on.

  rates.py --bin target/release/placewise PROFILE.json MODEL.onnx --dim n=100000

Arguments after the model go to `bench`. A ratio above --max-worst is timed again, in turns with the true profile.
"""

import argparse
import copy
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Profile = dict[str, Any]
CURVES = ("memory", "upload", "download", "pinned_upload", "pinned_download")
TURNS = 5


def wrong_profiles(true: Profile, factor: float) -> Iterator[tuple[str, Profile]]:
    for position, device in enumerate(true["devices"]):
        for family, rates in device["rates"]["families"].items():
            for rate in rates:
                wrong = copy.deepcopy(true)
                wrong["devices"][position]["rates"]["families"][family][rate] *= factor
                yield f"{device['name']} {family} {rate}", wrong
        for curve in (name for name in CURVES if device["rates"].get(name)):
            wrong = copy.deepcopy(true)
            for point in wrong["devices"][position]["rates"][curve]:
                point[1] *= factor
            yield f"{device['name']} {curve}", wrong


def median_ns(bench: list[str], profile: Profile) -> float:
    """With no cache, so that no run learns from another."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(profile, file)
        file.flush()
        report = subprocess.check_output([*bench, "--profile", file.name, "--no-cache", "--seconds", "0.05", "--json"])
    return float(json.loads(report)["median_ns"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bin", required=True)
    parser.add_argument("--max-worst", type=float, default=1.15)
    parser.add_argument("profile", type=Path)
    parser.add_argument("bench", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    true, bench = json.loads(options.profile.read_text()), [options.bin, "bench", *options.bench]
    true_ns = statistics.median(median_ns(bench, true) for _ in range(TURNS))
    ratios = []
    for factor in (100, 0.01):
        for name, wrong in wrong_profiles(true, factor):
            ratio = median_ns(bench, wrong) / true_ns
            if ratio > options.max_worst:
                ratio = statistics.median(median_ns(bench, wrong) / median_ns(bench, true) for _ in range(TURNS))
                print(f"{name} x {factor}: {ratio:.2f}", flush=True)
            ratios.append(ratio)
    print(
        f"{len(ratios)} wrong profiles: {statistics.geometric_mean(ratios):.2f} (geometric mean), worst {max(ratios):.2f}"
    )
    sys.exit(int(max(ratios) > options.max_worst))


if __name__ == "__main__":
    main()
