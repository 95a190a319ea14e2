"""Turns measurements into tables and a chart."""

import os
import platform
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .case import LIBRARY_NAME, LOWER_BOUND_PREFIX, REFERENCE_PREFIX

_PACKAGES = (
    "numpy scipy scikit-learn ikpls plskit pls4all nirs4all-methods scikit-opls pi-oplsda "
    "process-improve opencv-python-headless"
)
_AVERAGED_GROUPS = ("linear-fit", "random-shapes")


class Result(NamedTuple):
    """The measurements of each implementation of one case, on one thread count."""

    group: str
    name: str
    dtype: str
    n_threads: int
    measurements: dict[str, dict[str, Any]]

    @property
    def label(self) -> str:
        return f"{self.group}: {self.name}"

    def _find_fastest(self, names: list[str]) -> tuple[str, float] | None:
        times = {name: self.measurements[name]["best"] for name in names}
        if not times:
            return None
        fastest = min(times, key=times.__getitem__)
        return fastest, times[fastest] / self.measurements[LIBRARY_NAME]["best"]

    def find_fastest_peer(self) -> tuple[str, float] | None:
        """Return the fastest peer, and its time divided by fastpls's."""
        prefixes = (LOWER_BOUND_PREFIX, REFERENCE_PREFIX)
        names = [name for name in self.measurements if not name.startswith(prefixes)]
        return self._find_fastest([name for name in names if name != LIBRARY_NAME])

    def find_lower_bound(self) -> tuple[str, float] | None:
        """Return the fastest lower bound, and its time divided by fastpls's."""
        return self._find_fastest(
            [name for name in self.measurements if name.startswith(LOWER_BOUND_PREFIX)]
        )


def describe_machine() -> str:
    from threadpoolctl import threadpool_info

    from fastpls import _core

    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].split("\n")[0].strip(":\t ")
    libraries = {
        f"{info['internal_api']} {info['version']} ({info.get('architecture')})"
        for info in threadpool_info()
    }
    versions = ", ".join(f"{package} {version(package)}" for package in _PACKAGES.split())
    return (
        f"{cpu or platform.machine()}, {os.cpu_count()} cores, SIMD level {_core.simd_level}; "
        f"{', '.join(sorted(libraries))}; Python {platform.python_version()}, {versions}."
    )


def format_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def format_milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def format_summary(results: list[Result]) -> str:
    """Return a row for each result, and the mean speedups of the linear fits."""
    rows, speedups = [], defaultdict(list)
    for result in results:
        peer, bound = result.find_fastest_peer(), result.find_lower_bound()
        own = result.measurements[LIBRARY_NAME]
        cells = [
            result.label,
            result.dtype,
            str(result.n_threads),
            format_milliseconds(own["best"]),
        ]
        cells.append(f"{peer[1]:.2f}× {peer[0]}" if peer else "")
        cells.append(f"{1 / bound[1]:.2f}" if bound else "")
        rows.append([*cells, f"{own['extra'] / 1e6:,.0f}"])
        if peer and result.group in _AVERAGED_GROUPS:
            speedups[result.group, result.dtype, str(result.n_threads)].append(peer[1])
    header = ["case", "dtype", "threads", "ms", "speedup over the fastest peer"]
    tables = [format_table([*header, "times the lower bound", "extra MB"], rows)]
    means = [
        [*key, f"{np.exp(np.log(values).mean()):.2f}×", f"{min(values):.2f}×"]
        for key, values in speedups.items()
    ]
    if means:
        header = ["cases", "dtype", "threads", "geometric mean speedup", "minimum speedup"]
        tables.append(format_table(header, means))
    return "\n\n".join(tables)


def format_details(results: list[Result]) -> str:
    """Return a row for each implementation: times, memory and difference from fastpls's result."""
    rows = []
    for result in results:
        expected = np.array(result.measurements[LIBRARY_NAME]["result"] or [np.nan])
        for name, values in result.measurements.items():
            difference = ""
            if values["result"] is not None and name != LIBRARY_NAME:
                error = np.abs(values["result"] - expected).max() / np.abs(expected).max()
                difference = f"{error:.0e}"
            times = [format_milliseconds(values[key]) for key in ("best", "p50", "p99")]
            memory = [f"{values[key] / 1e6:,.0f}" for key in ("extra", "peak")]
            rows.append(
                [
                    result.label,
                    result.dtype,
                    str(result.n_threads),
                    name,
                    *times,
                    *memory,
                    difference,
                ]
            )
    header = ["case", "dtype", "threads", "implementation", "best ms", "p50", "p99"]
    return format_table([*header, "extra MB", "peak MB", "difference from fastpls"], rows)


def draw_chart(results: list[Result], path: Path) -> None:
    """Draw the speedup of the first result of each case that has another library as a peer."""
    from matplotlib.figure import Figure

    bars: dict[str, tuple[str, float]] = {}
    for result in results:
        peer = result.find_fastest_peer()
        if peer and LIBRARY_NAME not in peer[0] and result.group != "random-shapes":
            threads = f"{result.n_threads} thread{'s' * (result.n_threads > 1)}"
            bars.setdefault(result.label, (f"{peer[0]}; {threads}", peer[1]))
    figure = Figure((11, 1.2 + 0.24 * len(bars)), layout="constrained")
    ax, speedups = figure.subplots(), [speedup for _, speedup in bars.values()]
    labels = [f" {speedup:,.1f}× ({peer})" for peer, speedup in bars.values()]
    ax.bar_label(ax.barh(list(bars), speedups, color="#2a7ab0"), labels, fontsize=8)
    ax.axvline(1, color="0.3", linewidth=1)
    ax.set(xscale="log", xlim=(0.7, 30 * max(speedups, default=1)))
    ax.set_xlabel("speedup over the fastest peer")
    ax.xaxis.set_major_formatter("{x:,g}×")
    ax.tick_params(axis="y", labelsize=8)
    ax.margins(y=0.01)
    ax.invert_yaxis()
    figure.savefig(path, dpi=100)
