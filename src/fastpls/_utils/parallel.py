"""The choice of thread count, and a thread pool for Python functions.

The limit is BLAS's own, so `threadpoolctl`, `OPENBLAS_NUM_THREADS` and joblib's worker limits all
apply. It is only read: the limit of OpenBLAS is process-wide, so a write could not be restored
safely while another thread changes it.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

from .._kernels.parallel import call_as_task, is_running_task
from .cost_model import estimate_pass_ns

# The minimum work that repays starting a Python thread, waking a native worker, and using one that
# is already polling.
MIN_WORK_PER_THREAD_NS = 600_000
MIN_WORK_PER_NATIVE_THREAD_NS = 20_000
MIN_WORK_PER_POLLING_THREAD_NS = 3_000

# What Accelerate and other libraries without a controller read, most specific first.
_LIMIT_VARIABLES = (
    "VECLIB_MAXIMUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
)


@cache
def _find_blas_libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")


def get_blas_thread_count() -> int:
    """Return the number of threads that the calling thread may use now."""
    if is_running_task():
        return 1
    if libraries := _find_blas_libraries().lib_controllers:
        return min([library.get_num_threads() or 1 for library in libraries])
    cpu_count = os.process_cpu_count() or 1
    for name in _LIMIT_VARIABLES:
        value = os.environ.get(name, "").split(",")[0].strip()
        if value.isdecimal() and int(value) > 0:
            return min(int(value), cpu_count)
    return cpu_count


def choose_thread_count(
    work_ns: float, min_work_per_thread_ns: float = MIN_WORK_PER_NATIVE_THREAD_NS
) -> int:
    """Return the `n_threads` for a compiled parallel loop that takes `work_ns` on one thread."""
    if work_ns < 2 * min_work_per_thread_ns:
        return 1
    return int(min(work_ns / min_work_per_thread_ns, get_blas_thread_count()))


def choose_pass_thread_count(n_bytes: float) -> int:
    """Return the `n_threads` for repeated passes over a matrix, between which the workers poll."""
    return choose_thread_count(estimate_pass_ns(n_bytes), MIN_WORK_PER_POLLING_THREAD_NS)


class ThreadPool:
    """The calling thread and `size - 1` Python threads.

    While a function runs in parallel, the kernels and `_utils.linalg` products that it calls stay
    on its thread. Its NumPy and SciPy products do not, so they must be small.
    """

    def __init__(self, size: int = 1, executor: ThreadPoolExecutor | None = None) -> None:
        self.size, self._executor = size, executor

    def _run_batch[A, R](self, function: Callable[[A], R], arguments: Sequence[A]) -> list[R]:
        if self._executor is None or len(arguments) == 1:
            return [function(argument) for argument in arguments]
        futures = [self._executor.submit(call_as_task, function, item) for item in arguments[1:]]
        return [call_as_task(function, arguments[0]), *(future.result() for future in futures)]

    def map_slices[R](
        self, function: Callable[[slice], R], length: int, max_length: float = 2**62
    ) -> Iterator[R]:
        """Yield function(s), in order, for equal slices s of range(length) of up to `max_length`.

        Only `size` slices are started at a time, so Ctrl-C waits for at most one of them.
        """
        count = min(length, -(-length // (max(int(max_length), 1) * self.size)) * self.size)
        for first in range(0, count, self.size):
            indices = range(first, min(first + self.size, count))
            slices = [slice(length * i // count, length * (i + 1) // count) for i in indices]
            yield from self._run_batch(function, slices)

    def map_items[A, R](self, function: Callable[[A], R], items: Sequence[A]) -> list[R]:
        """Return function(item) for each item."""
        return list(self.map_slices(lambda s: function(items[s.start]), len(items), 1))


SERIAL_POOL = ThreadPool()


@contextmanager
def open_thread_pool(work_ns: float) -> Iterator[ThreadPool]:
    """Yield a pool for work that takes `work_ns` on one thread. Its threads end with the block."""
    size = choose_thread_count(work_ns, MIN_WORK_PER_THREAD_NS)
    if size == 1:
        yield SERIAL_POOL
        return
    with ThreadPoolExecutor(size - 1, "fastpls") as executor:
        yield ThreadPool(size, executor)
