"""Row hashes, which identify training samples without storing their values."""

import math
from dataclasses import dataclass

import numpy as np

from .._utils.frozen import FrozenModel
from .._utils.validation import Array, Matrix, check_integer, check_real

# See is_large_sample.
_MIN_LARGE_SAMPLE_COUNT = 2000
_SAMPLES_PER_DIMENSION = 20
_DISCARDED_MANTISSA_BITS = 52 - 23  # Hash at float32 precision, so that rounding changes no hash.
_HASH_BLOCK_SIZE = 2**16  # Elements in each temporary array.


def is_large_sample(sample_count: float, dimension: int, n_components: int) -> bool:
    """Return whether T² and Q have the same distribution on training samples as on new ones.

    On noise, the worst case, the training T² of k components is biased by about k p / n, and its
    standard deviation is sqrt(2 k). At n = 20 p sqrt(k) the ratio of the two is under 0.04.
    """
    minimum = _SAMPLES_PER_DIMENSION * dimension * math.sqrt(n_components)
    return sample_count >= max(minimum, _MIN_LARGE_SAMPLE_COUNT)


def compute_effective_sample_count(n_samples: int, sample_weight: Array | None) -> float:
    """Return Kish's effective sample size."""
    if sample_weight is None:
        return float(n_samples)
    return float(sample_weight.sum() ** 2 / ((sample_weight**2).sum() or 1))


def _compute_multipliers(column_indices: Array) -> Array:
    """Return an odd pseudorandom uint64 for each column: the SplitMix64 output function."""
    state = (column_indices.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
    state = (state ^ (state >> 27)) * 0x94D049BB133111EB
    return (state ^ (state >> 31)) | 1


def _quantize(values: Array) -> Array:
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # The sum turns -0.0 into 0.0.
    bits += 1 << (_DISCARDED_MANTISSA_BITS - 1)
    bits >>= _DISCARDED_MANTISSA_BITS
    return bits


def hash_rows(X: Matrix, column_step: int = 1) -> Array:
    """Return a 32-bit hash of each row of X[:, ::column_step], the same for dense and CSR X.

    Model files store these hashes, so this function must not change.
    """
    X = X if column_step == 1 else X[:, ::column_step]
    if isinstance(X, np.ndarray):
        multipliers = _compute_multipliers(np.arange(X.shape[1]))
        sums = np.empty(len(X), np.uint64)
        block_length = max(_HASH_BLOCK_SIZE // X.shape[1], 1)
        for start in range(0, len(X), block_length):
            block = slice(start, start + block_length)
            sums[block] = np.einsum("ij,j->i", _quantize(X[block]), multipliers)
    else:
        terms = _quantize(X.data) * _compute_multipliers(X.indices)
        sums = np.diff(np.cumulative_sum(terms, include_initial=True)[X.indptr])
    return (sums >> 32).astype(np.uint32)


@dataclass(frozen=True, eq=False)
class SampleSketch(FrozenModel):
    """The number of training samples, and a hash of each one that has non-zero weight."""

    effective_sample_count: float
    column_step: int = 1
    row_hashes: Array | None = None  # None for a large sample, or if X was modified after the fit.

    @classmethod
    def from_data(
        cls, X: Matrix, sample_weight: Array | None, column_step: int = 1
    ) -> SampleSketch:
        row_hashes = hash_rows(X, column_step)
        if sample_weight is not None:
            row_hashes = row_hashes[sample_weight > 0]
        sample_count = compute_effective_sample_count(X.shape[0], sample_weight)
        return cls(sample_count, column_step, row_hashes)

    def __add__(self, other: SampleSketch) -> SampleSketch:
        sample_count = self.effective_sample_count + other.effective_sample_count
        if self.row_hashes is None or other.row_hashes is None:
            return SampleSketch(sample_count)
        row_hashes = np.concatenate([self.row_hashes, other.row_hashes])
        return SampleSketch(sample_count, self.column_step, row_hashes)

    def validate(self) -> None:
        """Raise if a stored field has an invalid type or shape."""
        check_real("effective_sample_count", self.effective_sample_count, inclusive=True)
        check_integer("column_step", self.column_step, maximum=2**31)
        hashes = self.row_hashes
        if hashes is not None and (hashes.dtype != np.uint32 or hashes.ndim != 1):
            raise ValueError("row_hashes must be a one-dimensional uint32 array.")
