"""Runs the implementations of one case, each in its own process.

They run in interleaved time slices, so that a slow period of the machine affects all alike.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from .case import LIBRARY_NAME, Case
from .worker import REPLY_MARKER

_TIME_SLICE_SECONDS = 0.06  # Or one run, if that is longer.
_COOLDOWN_SECONDS = 0.12  # Idle BLAS threads spin for about this long.
_BUDGET_SECONDS = 2.0
_SLOW_PEER_BUDGET_SECONDS = 0.5
_SLOW_PEER_RATIO = 10
_MIN_TIME_SLICES = 3  # Long jobs too are the best of several samples: the first has cold memory.
_MIN_SLOW_PEER_TIME_SLICES = 2


class _Worker:
    """The process of one implementation."""

    def __init__(self, stack: ExitStack, prepare: Any, n_threads: int) -> None:
        variables = ("OPENBLAS", "OMP", "MKL", "RAYON")
        limits = {f"{name}_NUM_THREADS": str(n_threads) for name in variables}
        self._stderr: IO[bytes] = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process: Any = stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-m", "bench.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                env=os.environ | limits,
                cwd=Path(__file__).parent.parent,
            )
        )
        self.measurements: Any = None
        self.failure, self.elapsed_seconds, self.n_time_slices = "", 0.0, 0
        self._send_message(pickle.dumps(prepare))

    def _send_message(self, message: bytes) -> None:
        self._process.stdin.write(message)
        self._process.stdin.flush()

    def wait_for_reply(self) -> None:
        for line in self._process.stdout:
            marker, _, text = line.decode().partition(" ")
            if marker == REPLY_MARKER:
                self.measurements = json.loads(text)
                return
        status = f"exit status {self._process.wait()}"
        self._stderr.seek(0)
        self.failure = (self._stderr.read().decode().splitlines() or [status])[-1]

    def has_budget(self, library: _Worker) -> bool:
        """Return whether to run another time slice. A much slower peer gets fewer."""
        if self.failure:
            return False
        own, reference = self.measurements, library.measurements
        if own and reference and own["best"] > _SLOW_PEER_RATIO * reference["best"]:
            min_slices, budget = _MIN_SLOW_PEER_TIME_SLICES, _SLOW_PEER_BUDGET_SECONDS
        else:
            min_slices, budget = _MIN_TIME_SLICES, _BUDGET_SECONDS
        return self.n_time_slices < min_slices or self.elapsed_seconds < budget

    def run_time_slice(self) -> None:
        start = time.perf_counter()
        self._send_message(f"{_TIME_SLICE_SECONDS}\n".encode())
        self.wait_for_reply()
        self.elapsed_seconds += time.perf_counter() - start
        self.n_time_slices += 1


def run_case(case: Case, n_threads: int, n_rounds: int) -> tuple[dict[str, Any], list[str]]:
    """Return the measurements of each implementation that ran, and a line for each failure."""
    with ExitStack() as stack:
        workers = {
            name: _Worker(stack, prepare, n_threads)
            for name, prepare in case.implementations.items()
        }
        for worker in workers.values():
            worker.wait_for_reply()
        for worker in list(workers.values()) * n_rounds:
            if worker.has_budget(workers[LIBRARY_NAME]):
                time.sleep(_COOLDOWN_SECONDS if n_threads > 1 else 0)
                worker.run_time_slice()
    failures = [
        f"{name} failed on {case.key}: {worker.failure}"
        for name, worker in workers.items()
        if worker.failure
    ]
    completed = {
        name: worker.measurements for name, worker in workers.items() if not worker.failure
    }
    return completed, failures
