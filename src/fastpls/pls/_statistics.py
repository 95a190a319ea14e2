"""Sufficient statistics of a linear PLS model, which merge and subtract stably."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from .._kernels.scatter import add_outer_product, compute_scatter
from .._utils import cost_model, parallel
from .._utils.frozen import FrozenModel
from .._utils.memory import allocate_square_matrix
from .._utils.validation import Array, Matrix, as_strided_float_array, raise_invalid_values
from . import _square_root
from ._scaling import WeightSummary, compute_column_moments

_MAX_SUM_SQUARES = 1e290
_FLOAT32_VARIANCE_RANGE = (1e-24, 1e24)  # Outside it, float32 sums of squares are out of range.
_N_SHIFT_SAMPLES = 64
# Input that has to be converted is processed in blocks of about this size.
_BLOCK_VALUES = 2_000_000
_MIN_BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class SufficientStatistics(FrozenModel):
    """The means and the centered scatter matrix of the columns [X, Y].

    Attributes
    ----------
    scatter : ndarray
        A lower triangle, with one unused row and column at the end.
    scatter_factor : ndarray or None
        Set by `compute_streaming_statistics`. It has no rows while `scatter` is accurate, and is
        its square-root form otherwise.
    """

    weight_sum: float
    n_nonzero_weights: int
    n_features: int
    mean: Array
    scatter: Array
    scatter_factor: Array | None = None

    @property
    def weight_summary(self) -> WeightSummary:
        return WeightSummary(self.weight_sum, self.n_nonzero_weights)

    @property
    def sum_squares(self) -> Array:
        """Each column's sum of squared deviations."""
        return np.abs(self.scatter.diagonal()[:-1])

    @property
    def has_factor(self) -> bool:
        return self.scatter_factor is not None and len(self.scatter_factor) > 0

    def merge(
        self, other: SufficientStatistics, sign: int = 1, out: Array | None = None
    ) -> SufficientStatistics:
        """Add (sign=1) or remove (sign=-1) the samples of `other`, by Chan's update.

        The scatter matrix is written to `out`, which may be that of self or of `other`.
        """
        weight_sum, step = self.weight_sum + sign * other.weight_sum, other.mean - self.mean
        fraction = sign * other.weight_sum / weight_sum if other.n_nonzero_weights else 0
        step_weight = self.weight_sum * fraction
        factor = _merge_factors(self, other, step, step_weight) if sign > 0 else None
        out = np.zeros(self.scatter.shape) if out is None else out
        add_outer_product(
            self.scatter,
            np.append(step, 0),
            step_weight,
            out,
            other=other.scatter,
            sign=sign,
            n_threads=parallel.choose_pass_thread_count(out.nbytes),
        )
        mean = self.mean + step * fraction if self.n_nonzero_weights else other.mean
        n_samples = self.n_nonzero_weights + sign * other.n_nonzero_weights
        return SufficientStatistics(weight_sum, n_samples, self.n_features, mean, out, factor)

    def __add__(self, other: SufficientStatistics) -> SufficientStatistics:
        return self.merge(other)

    def merge_inplace(self, other: SufficientStatistics) -> SufficientStatistics:
        """Return the statistics of both sample sets. Overwrites self.scatter."""
        return self.merge(other, out=self.scatter)


def _merge_factors(
    first: SufficientStatistics, second: SufficientStatistics, step: Array, step_weight: float
) -> Array | None:
    """Return the `scatter_factor` of both sample sets, whose means differ by `step`."""
    if first.scatter_factor is None and second.scatter_factor is None:
        return None
    parts, no_factor = [s for s in (first, second) if s.n_nonzero_weights], np.empty((0, len(step)))
    if not parts:
        return no_factor
    sum_squares = first.sum_squares + second.sum_squares + step_weight * step**2
    variance = sum_squares / (first.weight_sum + second.weight_sum)

    def is_dominated(part: SufficientStatistics) -> bool:
        limit = _square_root.MAX_VARIANCE_RATIO * part.sum_squares / part.weight_sum
        return bool(((limit > 0) & (variance > limit)).any())

    if not any(part.has_factor or is_dominated(part) for part in parts):
        return no_factor
    rows: list[Any] = [
        part.scatter_factor
        if part.has_factor
        else _square_root.factor_scatter(part.scatter[:-1, :-1])
        for part in parts
    ]
    factor = _square_root.compress_rows(np.vstack([*rows, np.sqrt(step_weight) * step]))
    n_samples = first.n_nonzero_weights + second.n_nonzero_weights
    return _keep_factor_if_needed(factor, n_samples, first.n_features)


def _keep_factor_if_needed(factor: Array, n_samples: int, n_features: int) -> Array:
    is_small = n_samples < _square_root.MIN_SAMPLES_FOR_SCATTER
    return factor if is_small or _square_root.has_scale_gap(factor[:, :n_features]) else factor[:0]


def compute_streaming_statistics(
    X: Matrix, Y: Array, sample_weight: Array | None
) -> SufficientStatistics:
    """Return statistics that stay accurate with extreme samples, for data that is not kept."""
    statistics = compute_sufficient_statistics(X, Y, sample_weight)
    n_samples, p = statistics.n_nonzero_weights, statistics.n_features
    needs_factor = 0 < n_samples < _square_root.MIN_SAMPLES_FOR_SCATTER
    if n_samples and not needs_factor:
        variance = statistics.sum_squares[:p] / statistics.weight_sum
        typical_variance = _square_root.estimate_typical_variance(X, sample_weight)
        needs_factor = (variance / _square_root.MAX_VARIANCE_RATIO > typical_variance).any()
    if not needs_factor:
        return replace(statistics, scatter_factor=np.empty((0, len(statistics.mean))))
    factor = _square_root.factor_samples(X, Y, sample_weight, statistics.mean)
    return replace(statistics, scatter_factor=_keep_factor_if_needed(factor, n_samples, p))


def compute_sufficient_statistics(
    X: Matrix, Y: Array, sample_weight: Array | None, dtype: Any = np.float64
) -> SufficientStatistics:
    """Return the statistics from one pass over dense or CSR X, with products in `dtype`."""
    n_samples, n_columns = X.shape[0], X.shape[1] + Y.shape[1]
    error_hint = "Fit all samples in one call to fit, which needs no such matrix."
    allocate_square_matrix(n_columns, np.float64, error_hint, copies=4)
    if isinstance(X, np.ndarray) and X.dtype == dtype:
        return _compute_block_statistics(X, Y, sample_weight, dtype)

    def compute_block(rows: slice) -> SufficientStatistics:
        block_weight = None if sample_weight is None else sample_weight[rows]
        return _compute_block_statistics(X[rows], Y[rows], block_weight, dtype)

    block_rows = max(_MIN_BLOCK_ROWS, _BLOCK_VALUES / n_columns)
    work_ns = cost_model.estimate_scatter_ns(n_samples, n_columns, np.dtype(dtype).itemsize)
    # Wide blocks are parallel within themselves, which avoids one scatter matrix for each thread.
    with parallel.open_thread_pool(work_ns if block_rows > _MIN_BLOCK_ROWS else 0) as pool:
        blocks = pool.map_slices(compute_block, n_samples, block_rows)
        return reduce(SufficientStatistics.merge_inplace, blocks)


def _choose_shift(
    name: str, values: Array, sample_weight: Array | None, weight_sum: float
) -> tuple[Array, bool]:
    """Return a point near the mean, and whether float32 can hold the squares about it.

    This is the shifted-data variance algorithm. Without weights, a few samples give the point.
    """
    sample = values
    if sample_weight is None:
        sample = as_strided_float_array(values[:: max(len(values) // _N_SHIFT_SAMPLES, 1)])
        weight_sum = len(sample)
    mean, squares = compute_column_moments(sample, sample_weight, weight_sum)
    if not 0 <= squares.min() <= squares.max() < _MAX_SUM_SQUARES:
        raise_invalid_values(name, values)
    variance, (low, high) = squares[squares > 0] / weight_sum, _FLOAT32_VARIANCE_RANGE
    return mean, not variance.size or low < variance.min() <= variance.max() < high


def _compute_block_statistics(
    X: Matrix, Y: Array, sample_weight: Array | None, dtype: Any
) -> SufficientStatistics:
    p, weights = X.shape[1], WeightSummary.from_data(len(Y), sample_weight)
    if weights.n_nonzero_weights == 0:
        size = p + Y.shape[1]
        return SufficientStatistics(0.0, 0, p, np.zeros(size), np.zeros((size + 1, size + 1)))
    if isinstance(X, np.ndarray):
        shift, scatter = _compute_dense_scatter(X, Y, sample_weight, weights.weight_sum, dtype)
    else:
        shift, scatter = _compute_sparse_scatter(X, Y, sample_weight, weights.weight_sum)
    is_finite = scatter.diagonal() < _MAX_SUM_SQUARES
    if not is_finite.all():
        raise_invalid_values(*(("y", Y) if is_finite[:p].all() else ("X", X)))
    offset = scatter[-1] / weights.weight_sum
    n_threads = parallel.choose_pass_thread_count(scatter.nbytes / 2)
    add_outer_product(scatter, offset, -weights.weight_sum, scatter, n_threads=n_threads)
    return SufficientStatistics(*weights, p, shift + offset[:-1], scatter)


def _compute_dense_scatter(
    X: Array, Y: Array, sample_weight: Array | None, weight_sum: float, dtype: Any
) -> tuple[Array, Array]:
    """Return a shift, and the lower triangle of the weighted scatter of [[X, Y] - shift, 1]."""
    y_shift, y_fits_float32 = _choose_shift("y", Y, sample_weight, weight_sum)
    x_shift, x_fits_float32 = _choose_shift("X", X, sample_weight, weight_sum)
    dtype = np.dtype(dtype if x_fits_float32 and y_fits_float32 else np.float64)
    x_shift = x_shift.astype(dtype)
    if Y.dtype == dtype:
        y_shift = remaining_y_shift = y_shift.astype(dtype)
    else:
        Y, remaining_y_shift = np.subtract(Y, y_shift).astype(dtype), np.zeros(len(y_shift), dtype)
    max_weight = 1 if sample_weight is None else sample_weight.max()
    sqrt_weight = None if sample_weight is None else np.sqrt(sample_weight / max_weight)
    work_ns = cost_model.estimate_scatter_ns(len(X), X.shape[1] + Y.shape[1], dtype.itemsize)
    X, n_threads = as_strided_float_array(X, dtype), parallel.choose_thread_count(work_ns)
    scatter = compute_scatter(X, x_shift, Y, remaining_y_shift, sqrt_weight, n_threads)
    if max_weight != 1:
        scatter *= max_weight
    return np.append(x_shift, y_shift), scatter


def _compute_sparse_scatter(
    X: Matrix, Y: Array, sample_weight: Array | None, weight_sum: float
) -> tuple[Array, Array]:
    """As `_compute_dense_scatter`. Only columns without zeros are shifted."""
    from scipy import sparse

    y_shift = _choose_shift("y", Y, sample_weight, weight_sum)[0]
    is_full = np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
    x_shift = np.where(is_full, compute_column_moments(X, sample_weight, weight_sum)[0], 0)
    shifted = sparse.csr_array((X.data - x_shift[X.indices], X.indices, X.indptr), X.shape)
    Z = sparse.hstack([shifted, np.column_stack([Y - y_shift, np.ones(len(Y))])], format="csr")
    weighted = Z if sample_weight is None else Z.multiply(sample_weight[:, None]).tocsr()
    return np.append(x_shift, y_shift), np.ascontiguousarray(np.tril((Z.T @ weighted).toarray()))
