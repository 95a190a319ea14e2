"""The memory limit of the process, and allocations that are checked against it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from .validation import Array

MAX_MEMORY_FRACTION = 0.75
_UNCHECKED_BYTES = 2**26


def _find_cgroup_limit_files(root: Path) -> Iterator[Path]:
    """Yield the limit file of the process's memory cgroup and of each ancestor (v1 and v2)."""
    mount = root / "sys/fs/cgroup"
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for ancestor in (group, *group.parents):
            if not controllers:
                yield mount / ancestor / "memory.max"
            elif "memory" in controllers.split(","):
                yield mount / "memory" / ancestor / "memory.limit_in_bytes"


@cache
def get_memory_limit(root: Path = Path("/")) -> int:
    """Return the minimum of physical memory and the cgroup limits under `root`, in bytes."""
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError):  # The platform has no cgroups.
        for path in _find_cgroup_limit_files(root):
            with suppress(OSError, ValueError):  # The file is absent, or contains "max".
                limit = min(limit, int(path.read_text()))
    return limit


def fits_in_memory(n_bytes: float) -> bool:
    """Return whether `n_bytes` is at most MAX_MEMORY_FRACTION of the memory limit."""
    return n_bytes < _UNCHECKED_BYTES or n_bytes <= MAX_MEMORY_FRACTION * get_memory_limit()


def allocate_square_matrix(size: int, dtype: Any, error_hint: str, copies: float = 1) -> Array:
    """Return an uninitialized (size, size) matrix, if `copies` of it fit in memory."""
    n_bytes = size * size * np.dtype(dtype).itemsize
    if fits_in_memory(n_bytes * copies):
        with suppress(MemoryError):
            return np.empty((size, size), dtype)
    raise MemoryError(
        f"A {size} x {size} Gram matrix takes {n_bytes / 1e9:.1f} GB, and the fit needs "
        f"{copies:g} of them, which exceeds the available memory. {error_hint}"
    )
