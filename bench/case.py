"""A benchmark case: a job, its implementations, and its lower bounds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

LIBRARY_NAME = "fastpls"
LOWER_BOUND_PREFIX = "bound"
REFERENCE_PREFIX = "also"


class Run(NamedTuple):
    """A prepared implementation.

    Attributes
    ----------
    timed_function : callable
    extract_result : callable or None
        Converts the timed function's result to numbers that all implementations should agree on.
    scale : float
        Multiplies the times, if `timed_function` runs 1 / scale of a loop of equal iterations.
    """

    timed_function: Callable[[], Any]
    extract_result: Callable[[Any], Any] | None = None
    scale: float = 1


@dataclass(frozen=True)
class Case:
    """A job. Each implementation prepares its Run in its own process.

    An implementation whose name starts with "bound" is work that the job cannot avoid. One whose
    name starts with "also" is reported, but is not a candidate for the fastest peer.
    """

    group: str
    name: str
    implementations: dict[str, Callable[[], Run]]
    dtype: str = "float64"
    threads: tuple[int, ...] | None = None  # Set if the job applies only to these thread counts.

    @property
    def key(self) -> str:
        return f"{self.group}/{self.name}/{self.dtype}"


def bind_implementations(
    prepare: Callable[..., Run], names: list[str], *arguments: Any, **options: Any
) -> dict[str, Any]:
    """Return `prepare(name, *arguments, **options)`, not yet called, for each name."""
    return {name: partial(prepare, name, *arguments, **options) for name in names}


def make_regression_data(
    n_samples: int, n_features: int, n_targets: int, dtype: str, order: str = "C"
) -> tuple[Any, Any]:
    """Return seeded X and Y with 20 latent variables, noise and offsets, made block by block."""
    rng = np.random.default_rng(0)
    loadings, mixing = rng.normal(size=(20, n_features)) / 3, rng.normal(size=(20, n_targets))
    offsets = rng.normal(size=n_features)
    X = np.empty((n_samples, n_features), dtype, order)
    Y = np.empty((n_samples, n_targets), dtype)
    step = max(1, 200_000 // n_features)
    for start in range(0, n_samples, step):
        size = min(step, n_samples - start)
        latent = rng.normal(size=(size, 20)) * np.geomspace(2, 0.3, 20)
        X[start : start + step] = latent @ loadings + rng.random((size, n_features)) * 3 + offsets
        Y[start : start + step] = latent @ mixing + rng.normal(size=(size, n_targets))
    return X, Y


def prepare_syrk(X: Any) -> Run:
    """Return the run that computes one triangle of X X'."""
    from scipy.linalg import get_blas_funcs

    syrk, out = get_blas_funcs("syrk", (X,)), np.zeros((len(X),) * 2, X.dtype, "F")
    matrix, transpose = (X, 0) if X.flags.f_contiguous else (X.T, 1)
    return Run(lambda: syrk(1.0, matrix, c=out, trans=transpose, overwrite_c=True))
