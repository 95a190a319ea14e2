"""Conversion of estimator arguments to arrays that the kernels support.

Float ndarrays bypass scikit-learn's validation, which takes longer than a small fit. X and y are
not scanned for NaN here: the kernels detect it in their first pass.
"""

import sys
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from .. import _core
from .._utils.validation import (
    Array,
    Matrix,
    as_strided_float_array,
    check_weights,
    reject_masked_values,
)

FLOAT_DTYPES = [np.float64, np.float32]


def is_dask(X: Any) -> bool:
    """Return whether X is a Dask array, without importing Dask."""
    dask_array = sys.modules.get("dask.array")
    return dask_array is not None and isinstance(X, dask_array.Array)


def as_supported_matrix(X: Matrix) -> Matrix:
    """Return X as a strided float array, or as a float CSR matrix without duplicate entries."""
    if isinstance(X, np.ndarray):
        reject_masked_values("X", X)
        return as_strided_float_array(np.asarray(X))
    X = X.tocsr().astype(np.float32 if X.dtype == np.float32 else np.float64, copy=False)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _materialize(name: str, values: Any) -> Any:
    """Return `values`, computed if they are a Dask array, after checking for masked entries."""
    values = values.compute() if is_dask(values) else values
    reject_masked_values(name, values)
    return values


def check_features(estimator: Any, X: Any, *, reset: bool) -> Matrix:
    """Validate X, and record (if `reset`) or compare its feature count and feature names."""
    state = estimator.__dict__
    use_fast_path = _core.has_supported_layout(X) and "feature_names_in_" not in state
    if use_fast_path:
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == state.get("n_features_in_"):
            return X
    X = _materialize("X", X)
    if isinstance(X, np.ndarray) and not X.dtype.isnative:
        X = X.astype(X.dtype.newbyteorder("="))
    input_tags = get_tags(estimator).input_tags
    X = validate_data(
        estimator,
        X,
        reset=reset,
        accept_sparse="csr" if input_tags.sparse else False,
        dtype=FLOAT_DTYPES,
        # A fast-path array has the wrong feature count here, and scikit-learn reports NaN first.
        ensure_all_finite=use_fast_path and not input_tags.allow_nan,
    )
    return as_supported_matrix(X)


def _check_sample_count(y: Array, n_samples: int) -> None:
    if len(y) != n_samples:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_samples} and {len(y)} rows."
        )


def _require_y(y: Any) -> None:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")


def check_targets(y: Any, n_samples: int) -> tuple[Array, bool]:
    """Return y as a float array (n_samples, n_targets), and whether it was one-dimensional."""
    if not (type(y) is np.ndarray and y.dtype.kind == "f" and y.ndim in (1, 2) and y.size):
        _require_y(y)
        y = check_array(
            _materialize("y", y),
            input_name="y",
            ensure_2d=False,
            dtype=FLOAT_DTYPES,
            ensure_all_finite=False,
        )
    _check_sample_count(y, n_samples)
    return as_strided_float_array(y[:, None] if y.ndim == 1 else y), y.ndim == 1


def _is_missing_label(label: Any) -> bool:
    # NaN and NaT differ from themselves. Comparing pandas.NA gives pandas.NA, not a boolean.
    is_equal = label == label
    return label is None or not (isinstance(is_equal, (bool, np.bool_)) and is_equal)


def check_labels(y: Any, n_samples: int) -> tuple[Array, Array]:
    """Return the sorted classes of the labels y, and the class index of each sample."""
    _require_y(y)
    y = _materialize("y", y)
    # In a list of strings, NumPy would convert NaN to the string "nan".
    values = np.asarray(y, dtype=object if isinstance(y, (list, tuple)) else None)
    if values.dtype.kind in "OT":
        has_missing_labels = any(map(_is_missing_label, values.flat))
    else:
        has_missing_labels = values.dtype.kind in "fmM" and bool(np.isnan(values).any())
    if has_missing_labels:
        raise ValueError("Input y contains NaN or None. Drop the samples that have no label.")
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise ValueError("Input y contains infinity.")
    y = column_or_1d(y, warn=True)
    _check_sample_count(y, n_samples)
    check_classification_targets(y)
    return np.unique(y, return_inverse=True)


def check_fit_data(
    estimator: Any, X: Any, y: Any, sample_weight: Any
) -> tuple[Matrix, Array, Array | None]:
    """Validate the arguments of `fit`, and record the formats of X and y on `estimator`."""
    X = check_features(estimator, X, reset=True)
    Y, estimator._y_is_1d = check_targets(y, X.shape[0])
    estimator._y_is_float32 = Y.itemsize == 4
    if sample_weight is not None:
        sample_weight = check_sample_weight(sample_weight, len(Y))
    if (len(Y) if sample_weight is None else np.count_nonzero(sample_weight)) < 2:
        raise ValueError("Fitting needs at least 2 samples with non-zero weight, got 1 sample.")
    return X, Y, sample_weight


def check_sample_weight(
    sample_weight: Any, n_samples: int, *, allow_all_zero: bool = False
) -> Array | None:
    """Return `check_weights` of `sample_weight`, which may also be a Dask array."""
    sample_weight = _materialize("sample_weight", sample_weight)
    return check_weights(sample_weight, n_samples, allow_all_zero=allow_all_zero)


def drop_zero_weights(
    sample_weight: Array | None, *arrays: Matrix | None
) -> tuple[Matrix | None, ...]:
    """Return `(*arrays, sample_weight)` without the samples whose weight is 0."""
    if sample_weight is None or sample_weight.all():
        return *arrays, sample_weight
    indices = np.flatnonzero(sample_weight)
    return tuple(None if array is None else array[indices] for array in (*arrays, sample_weight))
