"""Times one implementation in this process, in the time slices that the runner gives it."""

import json
import pickle
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from .case import Run

REPLY_MARKER = "#measurements"  # Separates replies from whatever a peer library prints.


def read_memory_bytes(field: str) -> int:
    """Return the resident memory: field "VmRSS" for now, or "VmHWM" for the peak. Linux only."""
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def repeat_run(run: Run, seconds: float) -> tuple[list[float], Any]:
    """Return the times of repetitions that fill about `seconds`, and the last result."""
    times, deadline = [], time.perf_counter() + seconds
    while True:
        result = None  # Frees the previous result.
        start = time.perf_counter()
        result = run.timed_function()
        end = time.perf_counter()
        times.append((end - start) * run.scale)
        if end > deadline:
            return times, result


def send_reply(measurements: Any) -> None:
    print(f"\n{REPLY_MARKER}", json.dumps(measurements), flush=True)


def serve_requests(run: Run) -> None:
    """Run a time slice for each number of seconds on stdin, and reply with the measurements."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak of the preparation.
    initial_bytes, times, measurements = read_memory_bytes("VmRSS"), [], {}
    send_reply(None)
    for line in sys.stdin.buffer:
        new_times, result = repeat_run(run, float(line))
        times += new_times
        if not measurements:
            peak = read_memory_bytes("VmHWM")
            values = run.extract_result and np.ravel(run.extract_result(result)).tolist()
            measurements = {"extra": peak - initial_bytes, "peak": peak, "result": values}
        del result
        p50, p99 = np.percentile(times[1:] or times, [50, 99])  # The first run is the warm-up.
        send_reply(measurements | {"best": min(times), "p50": p50, "p99": p99})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    serve_requests(pickle.load(sys.stdin.buffer)())  # From the runner, which started this process.
