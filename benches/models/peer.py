"""Does for ONNX Runtime what src/main.rs does for placewise: `peer.py JOB.json OUTPUTS`."""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from cases import Arrays

DTYPES = {"f32": np.float32, "i64": np.int64}


def memory_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith(field)).split()[1])


def run_round(session: Any, calls: list[Arrays], state: dict[str, str], call_seconds: list[float]) -> list[Any]:
    names = [output.name for output in session.get_outputs()]
    carried: Arrays = {}
    results: list[Any] = []
    for call in calls:
        started = time.perf_counter()
        outputs = dict(zip(names, session.run(None, carried | call), strict=True))
        call_seconds.append(time.perf_counter() - started)
        carried = {name: outputs.pop(output) for name, output in state.items()}
        results += outputs.values()
    return results


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    calls = [
        {given["name"]: np.fromfile(given["file"], DTYPES[given["dtype"]]).reshape(given["shape"]) for given in call}
        for call in job["calls"]
    ]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = job["threads"], 3
    baseline, started = memory_bytes("VmRSS"), time.perf_counter()
    session = onnxruntime.InferenceSession(job["model"], options, providers=["CPUExecutionProvider"])
    report = {"load_s": time.perf_counter() - started, "load_bytes": memory_bytes("VmHWM") - baseline}
    times: list[float] = []
    call_seconds: list[float] = []
    results: list[Any] = []
    while len(times) < job["least_rounds"] or sum(times[1:]) < job["seconds"]:
        results.clear()
        started = time.perf_counter()
        results = run_round(session, calls, job["state"], call_seconds)
        times.append(time.perf_counter() - started)
    report |= {
        "first_s": times[0],
        "warm_s": statistics.median(times[1:]),
        "peak_bytes": memory_bytes("VmHWM") - baseline,
    }
    Path(sys.argv[2]).write_bytes(b"".join(result.tobytes() for result in results))
    shapes = [result.shape for result in results]
    print(json.dumps(report | {"shapes": shapes, "first_calls_s": call_seconds[: len(calls)]}))


if __name__ == "__main__":
    main()
