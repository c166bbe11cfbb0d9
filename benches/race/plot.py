#!/usr/bin/env python3
"""Draw the docs' plots from the JSON that race.py writes. Needs: matplotlib.

plot.py crossover OUT.svg SWEEP.json
plot.py predictions OUT.svg LABEL=RACE.json ...
"""

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib import pyplot


def crossover(axes: Any, path: str) -> None:
    rows = json.loads(Path(path).read_text())
    sizes = [int(label.split("/")[1]) for label in rows]
    for device, style in (("cpu", "-"), ("cuda", "--")):
        axes.loglog(sizes, [row[device] for row in rows.values()], style, label=device)
    for took, marker in zip(sorted({row["took"] for row in rows.values()}), "o^s", strict=False):
        points = [(size, row["auto"]) for size, row in zip(sizes, rows.values(), strict=True) if row["took"] == took]
        axes.loglog(*zip(*points, strict=True), marker, color="black", fillstyle="none", label=f"auto, on {took}")
    axes.set(xlabel="elements", ylabel="µs a call", title=next(iter(rows)).split("/")[0])


def predictions(axes: Any, *machines: str) -> None:
    ends = [0.3, 1e6]
    axes.fill_between(ends, [end / 2 for end in ends], [end * 2 for end in ends], color="0.9", label="within 2 x")
    for machine, marker in zip(machines, "o^s", strict=False):
        label, path = machine.split("=")
        rows = json.loads(Path(path).read_text()).values()
        axes.loglog(
            [row["auto"] for row in rows], [row["predicted"] for row in rows], marker, fillstyle="none", label=label
        )
    axes.set(xlabel="measured µs", ylabel="predicted µs", xlim=ends, ylim=ends)


if __name__ == "__main__":
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, drawing = pyplot.subplots(figsize=(6, 4), layout="constrained")
    (crossover if sys.argv[1] == "crossover" else predictions)(drawing, *sys.argv[3:])
    drawing.legend()
    figure.savefig(sys.argv[2], metadata={"Date": None})
