"""Argument validation that does not import scikit-learn."""

import importlib
import math
from collections.abc import Collection
from numbers import Integral, Real
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .. import _core

type Array = NDArray[Any]
# A NumPy array, or where a function says so a SciPy sparse matrix or a Dask array.
type Matrix = Any


def check_integer(name: str, value: Any, minimum: int = 1, maximum: float = math.inf) -> int:
    """Return `value` as an int, if it is an integer from `minimum` to `maximum`."""
    is_integer = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if not is_integer or not minimum <= value <= maximum:
        span = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise ValueError(f"{name} must be an integer {span}, got {value!r}.")
    return int(value)


def check_real(
    name: str, value: Any, low: float = 0, high: float = math.inf, *, inclusive: bool = False
) -> float:
    """Return `value` as a float, if it is finite and in the open (or `inclusive`) interval."""
    is_real = isinstance(value, (float, Real)) and math.isfinite(value)
    if not is_real or not (low < value < high or (inclusive and value in (low, high))):
        span = f"[{low}, {high}]" if inclusive else f"({low}, {high})"
        raise ValueError(f"{name} must be a finite number in {span}, got {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> Any:
    """Return `value`, if it is a string or boolean in `choices`."""
    if not isinstance(value, (str, bool, np.bool_)) or value not in choices:
        raise ValueError(f"{name} must be one of {tuple(choices)}, got {value!r}.")
    return value


def check_bool(name: str, value: Any) -> bool:
    """Return `value` as a bool, if it is a Python or NumPy boolean."""
    return bool(check_choice(name, value, (True, False)))


def reject_masked_values(name: str, values: Any) -> None:
    """Raise if `values`, or an item of a list of rows, has masked entries.

    Conversion to an ndarray discards the mask, and would expose the values under it.
    """
    if type(values) is np.ndarray:
        return
    items = values if isinstance(values, (list, tuple)) else (values,)
    if any(issubclass(cls, np.ma.MaskedArray) for cls in set(map(type, items))) and any(
        map(np.ma.is_masked, items)
    ):
        raise ValueError(f"Input {name} has masked values. Fill them, or drop their samples.")


def as_float64_array(name: str, values: Any) -> Array:
    """Return `values` as a C-contiguous float64 array, if they are real numbers."""
    reject_masked_values(name, values)
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"its dtype is {array.dtype}")
        return np.asarray(array, np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None


def check_weights(
    sample_weight: Any, n_samples: int, *, allow_all_zero: bool = False
) -> Array | None:
    """Return `sample_weight` as non-negative float64 (n_samples,). A scalar is broadcast."""
    if sample_weight is None:
        return None
    weight = as_float64_array("sample_weight", sample_weight)
    if weight.ndim == 0:
        weight = np.full(n_samples, weight)
    if weight.shape != (n_samples,):
        raise ValueError(f"sample_weight has shape {weight.shape}, expected ({n_samples},).")
    largest = weight.max()
    if not largest < 1e100:
        raise_invalid_values("sample_weight", weight)
    if weight.min() < 0:
        raise ValueError("Negative values in sample_weight are not allowed.")
    if largest < 1e-100 and not (allow_all_zero and largest == 0):
        raise ValueError("sample_weight must contain at least one non-zero number.")
    return np.require(weight, requirements="A")


def as_strided_float_array(X: Array, dtype: Any = None) -> Array:
    """Return X if the kernels support its layout and it has `dtype`; otherwise a float copy."""
    if _core.has_supported_layout(X) and (dtype is None or X.dtype == dtype):
        return X
    if dtype is None:
        dtype = np.float32 if X.dtype.kind == "f" and X.itemsize == 4 else np.float64
    with np.errstate(over="ignore"):
        return np.array(X, dtype, order="K")


def raise_invalid_values(name: str, values: Matrix) -> NoReturn:
    """Raise the ValueError for a non-finite result: NaN, infinity or out-of-range `values`."""
    values = values if isinstance(values, np.ndarray) else values.data
    if values.size and np.isnan(values.max()):
        raise ValueError(f"Input {name} contains NaN.")
    if values.size and np.isinf([values.min(), values.max()]).any():
        raise ValueError(f"Input {name} contains infinity.")
    raise ValueError(
        f"Input {name} has values too large or too small to compute with in {values.dtype}. "
        "Rescale it."
    )


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an error that names the `extra` to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}. In the fastpls source directory, run: pip install '.[{extra}]'"
        ) from error
