"""Fits and predictions on Dask arrays, one block of rows at a time."""

import operator
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._utils import parallel
from .._utils.memory import MAX_MEMORY_FRACTION, get_memory_limit
from .._utils.validation import Array, Matrix, check_weights
from ._inputs import as_supported_matrix, check_sample_weight, check_targets, is_dask
from ._sketch import SampleSketch, compute_effective_sample_count
from ._statistics import SufficientStatistics

type StatisticsFunction = Callable[[Matrix, Array, Array | None], SufficientStatistics]

_MIN_MERGED_BLOCK_BYTES = 2**24  # Smaller blocks spend too much of their time in the scheduler.
# Smaller scatter matrices are merged in a tree, whose rounding does not depend on the timing.
_MIN_ACCUMULATED_MATRIX_BYTES = 2**20
_MATRICES_PER_TASK = 4  # What compute_sufficient_statistics checks against the memory limit.


def rechunk_by_rows(X: Matrix) -> Matrix:
    """Return X in blocks of complete rows, which are no larger than its own blocks or 16 MB."""
    if X.ndim != 2 or X.shape[1] == 0:
        raise ValueError(f"X must be a matrix with at least one column, got shape {X.shape}.")
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, got {X.dtype}.")
    if np.isnan(X.shape).any():
        raise ValueError("X has chunks of unknown size. Call X.compute_chunk_sizes() first.")
    if X.numblocks[1] == 1:
        return X
    max_size = max(X.chunksize[0] * X.chunksize[1], _MIN_MERGED_BLOCK_BYTES // X.dtype.itemsize)
    max_rows = max(max_size // X.shape[1], 1)
    row_counts = tuple(
        min(max_rows, row_count - start)
        for row_count in X.chunks[0]
        for start in range(0, row_count, max_rows)
    )
    return X.rechunk((row_counts or (0,), -1))


def _split_like_rows(name: str, values: Any, X: Matrix) -> list[Any]:
    """Return an in-memory or Dask array as blocks with the rows of X's blocks."""
    if values is None:
        return [None] * X.numblocks[0]
    if not is_dask(values):
        return np.split(values, np.cumsum(X.chunks[0])[:-1])
    if values.ndim not in (1, 2) or values.shape[0] != X.shape[0]:
        raise ValueError(f"{name} has shape {values.shape}, but X has {X.shape[0]} rows.")
    blocks = values.rechunk((X.chunks[0], -1)[: values.ndim])
    # Unoptimized graphs keep their keys, so tasks that X and y share run once.
    return list(blocks.to_delayed(optimize_graph=False).ravel())


def _convert_dask_dataframe(values: Any) -> Any:
    return values.to_dask_array(lengths=True) if hasattr(values, "to_dask_array") else values


def check_lazy_targets(y: Any, n_samples: int) -> tuple[Any, bool]:
    """Return `check_targets` of y. A Dask collection stays lazy, and is checked block by block."""
    y = _convert_dask_dataframe(y)
    return (y, y.ndim == 1) if is_dask(y) else check_targets(y, n_samples)


class DaskSummary(NamedTuple):
    """The result of one pass over some blocks."""

    statistics: SufficientStatistics | None
    sketch: SampleSketch

    def merge(self, other: DaskSummary) -> DaskSummary:
        statistics = self.statistics and operator.add(self.statistics, other.statistics)
        return DaskSummary(statistics, self.sketch + other.sketch)


class _Accumulator:
    """Sums the statistics of blocks in place, with a bounded number of matrices in memory.

    A tree reduction holds a few matrices for every worker thread, whatever their number.
    """

    def __init__(self, compute_statistics: StatisticsFunction, matrix_bytes: int) -> None:
        affordable = MAX_MEMORY_FRACTION * get_memory_limit() // (_MATRICES_PER_TASK * matrix_bytes)
        useful = (os.process_cpu_count() or 1) // parallel.get_blas_thread_count()
        self._semaphore = threading.Semaphore(max(int(min(affordable, useful)), 1))
        self._lock, self._compute_statistics = threading.Lock(), compute_statistics
        self.total: SufficientStatistics | None = None

    def add_block(self, X: Matrix, Y: Array, sample_weight: Array | None) -> None:
        with self._semaphore:
            statistics = self._compute_statistics(X, Y, sample_weight)
            with self._lock:
                total = self.total
                self.total = statistics if total is None else total.merge_inplace(statistics)
            del statistics  # Before the next task allocates its own.


@dataclass(frozen=True)
class _BlockSummarizer:
    compute_statistics: Callable[[Matrix, Array, Array | None], SufficientStatistics | None]
    hashes_rows: bool

    def summarize(self, X: Matrix, y: Any, sample_weight: Any) -> DaskSummary:
        X, n_samples = as_supported_matrix(X), X.shape[0]
        sample_weight = check_weights(sample_weight, n_samples, allow_all_zero=True)
        statistics = self.compute_statistics(X, check_targets(y, n_samples)[0], sample_weight)
        if self.hashes_rows:
            return DaskSummary(statistics, SampleSketch.from_data(X, sample_weight))
        sample_count = compute_effective_sample_count(n_samples, sample_weight)
        return DaskSummary(statistics, SampleSketch(sample_count))


def _runs_in_this_process(X: Matrix) -> bool:
    import dask.base
    import dask.local
    import dask.threaded

    return dask.base.get_scheduler(collections=[X]) in (dask.threaded.get, dask.local.get_sync)


def compute_dask_statistics(
    data: tuple[Matrix, Any, Any],
    compute_statistics: StatisticsFunction,
    *,
    n_features: int,
    hashes_rows: bool,
) -> tuple[SufficientStatistics, SampleSketch]:
    """Summarize (X, y, sample_weight) in one pass, on Dask's current scheduler.

    X is from `rechunk_by_rows` and y from `check_lazy_targets`. `compute_statistics` gives the
    statistics of one block, which have `n_features` features.
    """
    from dask import delayed

    X, y, sample_weight = data
    sample_weight = _convert_dask_dataframe(sample_weight)
    if not (is_dask(sample_weight) and sample_weight.ndim):
        sample_weight = check_sample_weight(sample_weight, X.shape[0])
    matrix_bytes, accumulator = 8 * (n_features + (*y.shape, 1)[1] + 1) ** 2, None
    if matrix_bytes >= _MIN_ACCUMULATED_MATRIX_BYTES and _runs_in_this_process(X):
        accumulator = _Accumulator(compute_statistics, matrix_bytes)
    function = accumulator.add_block if accumulator else compute_statistics
    summarizer = delayed(_BlockSummarizer(function, hashes_rows), traverse=False, pure=False)
    blocks = zip(
        X.to_delayed(optimize_graph=False).ravel(),
        _split_like_rows("y", y, X),
        _split_like_rows("sample_weight", sample_weight, X),
        strict=True,
    )
    parts = [
        delayed(_BlockSummarizer.summarize, pure=False)(summarizer, *block)
        for row_count, block in zip(X.chunks[0], blocks, strict=True)
        if row_count
    ]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        merged = [delayed(DaskSummary.merge, pure=False)(*pair) for pair in pairs]
        parts = merged + parts[2 * len(merged) :]
    statistics, sketch = parts[0].compute() if parts else (None, SampleSketch(0))
    statistics = accumulator.total if accumulator else statistics
    if statistics is None or statistics.n_nonzero_weights < 2:
        raise ValueError("Fitting needs at least 2 samples with non-zero weight.")
    return statistics, sketch


def _map_block(X: Matrix, function: Callable[[Matrix], Array], empty: Array) -> Array:
    return function(as_supported_matrix(X)) if X.shape[0] else empty


def map_rows(function: Callable[[Matrix], Array], X: Matrix) -> Matrix:
    """Lazily apply a row-wise function to X from `rechunk_by_rows`."""
    empty = function(as_supported_matrix(np.zeros((1, X.shape[1]), X.dtype)))[:0]
    shape = {"drop_axis": 1} if empty.ndim == 1 else {"chunks": (X.chunks[0], empty.shape[1:])}
    return X.map_blocks(partial(_map_block, function=function, empty=empty), meta=empty, **shape)
