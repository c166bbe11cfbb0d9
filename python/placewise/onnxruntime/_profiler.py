"""The trace that `SessionOptions.enable_profiling` asks for, in Chrome's format."""

import json
import os
import threading
import time
from pathlib import Path
from typing import Any

from .. import _native


class Profiler:
    def __init__(self, prefix: str) -> None:
        self._path = Path(f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json")
        self._events: list[dict[str, Any]] = []
        self.started_ns = time.time_ns()

    def add(self, began_ns: int, report: _native.Report) -> None:
        for event in report.timeline():
            self._events.append(
                {
                    "cat": "Node" if event["kind"] == "Step" else "Session",
                    "name": event["name"],
                    "ph": "X",
                    "pid": os.getpid(),
                    "tid": threading.get_native_id(),
                    "ts": (began_ns - self.started_ns + event["start_ns"]) / 1000,
                    "dur": event["duration_ns"] / 1000,
                    "args": {"op_name": event["kind"], "provider": event["device"]},
                }
            )

    def write(self) -> str:
        self._path.write_text(json.dumps(self._events))
        return str(self._path)
