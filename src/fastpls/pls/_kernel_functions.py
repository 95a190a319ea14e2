"""Kernel functions between sets of dense or sparse samples, and Gram matrices."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._kernels.gram import (
    SymmetricMatrix,
    convert_to_kernel_values,
    count_triangle_values,
    fill_gram,
)
from .._utils import cost_model, parallel
from .._utils.frozen import FrozenModel
from .._utils.linalg import compute_squared_norms, multiply_transposed
from .._utils.memory import allocate_square_matrix, fits_in_memory
from .._utils.validation import (
    Array,
    Matrix,
    check_choice,
    check_integer,
    check_real,
    raise_invalid_values,
)

_MEMORY_HINT = "Use KernelPLS(n_landmarks=2000), whose memory does not grow with n_samples."


@dataclass(frozen=True, eq=False)
class Kernel(FrozenModel):
    """exp(-gamma |x - z|^2), (gamma x.z + coef0)^degree, x.z, or values given by the caller."""

    name: str = "rbf"
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 1.0

    def __post_init__(self) -> None:
        check_choice("kernel", self.name, ("linear", "rbf", "polynomial", "precomputed"))
        check_real("gamma", self.gamma)
        check_integer("degree", self.degree, maximum=64)
        check_real("coef0", self.coef0, -math.inf)

    @property
    def is_translation_invariant(self) -> bool:
        """Whether the centered kernel is unchanged when all samples are shifted together."""
        return self.name in ("rbf", "linear")

    def compute_diagonal(self, squared_norms: Array) -> Array:
        """Return k(x, x) for samples with these squared norms."""
        if self.name == "polynomial":
            return (self.gamma * squared_norms + self.coef0) ** self.degree
        return np.ones_like(squared_norms) if self.name == "rbf" else squared_norms

    def compute_pairwise(self, X: Matrix, center: Array, points: Matrix) -> tuple[Array, Array]:
        """Return k(x - center, points) and k(x - center, x - center), in the dtype of `points`."""
        dtype = points.dtype
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(X, np.ndarray):
                rows = np.subtract(X, center, dtype=dtype, order="C")
                norms, dots = compute_squared_norms(rows), multiply_transposed(rows, points)
            else:
                norms = compute_squared_norms(X) - 2 * (X @ center) + center @ center
                dots = multiply_transposed(X, points) - points @ center
            values, norms = np.ascontiguousarray(dots, dtype), np.asarray(norms, dtype)
            _check_squared_norms(norms, X)
            convert_to_kernel_values(self, values, norms, compute_squared_norms(points))
            return values, self.compute_diagonal(norms)

    def fill_gram(self, K: SymmetricMatrix, X: Matrix, center: Array) -> None:
        """Write the kernel matrix of X - center to K. For CSR X, `center` must be zero."""
        if isinstance(X, np.ndarray):
            n, p = X.shape
            work_ns = cost_model.estimate_kernel_map_ns(n, n // 2, p, X.itemsize)
            n_threads = parallel.choose_thread_count(work_ns)
            _check_squared_norms(fill_gram(K, self, X, center.astype(X.dtype), n_threads), X)
            return
        with np.errstate(over="ignore", invalid="ignore"):
            norms, columns = compute_squared_norms(X), X.T.tocsr()
        _check_squared_norms(norms, X)
        for start, panel in K.iterate_panels():
            stop = start + len(panel)
            values = (X[start:stop] @ columns).toarray(order="C")
            np.fill_diagonal(values[:, start:], norms[start:stop])
            convert_to_kernel_values(self, values, norms[start:stop], norms)
            panel[...] = values[:, :stop]


def _check_squared_norms(norms: Array, X: Matrix) -> None:
    """Raise an error unless the squared distances between the samples are finite."""
    if not norms.max() < np.finfo(norms.dtype).max / 4:
        raise_invalid_values("X", X)


def allocate_gram_matrix(n_samples: int, dtype: Any, copies: float = 1) -> Array:
    """Return an uninitialized square matrix, if `copies` of it fit in memory."""
    return allocate_square_matrix(n_samples, dtype, _MEMORY_HINT, copies)


def allocate_gram_triangle(n_samples: int, dtype: Any) -> SymmetricMatrix:
    """Return uninitialized storage for one triangle of a Gram matrix, if it fits in memory."""
    n_bytes = count_triangle_values(n_samples) * np.dtype(dtype).itemsize
    if fits_in_memory(n_bytes):
        with suppress(MemoryError):
            return SymmetricMatrix(n_samples, dtype, parallel.choose_pass_thread_count(n_bytes))
    raise MemoryError(
        f"One triangle of a {n_samples} x {n_samples} Gram matrix takes {n_bytes / 1e9:.1f} GB, "
        f"which exceeds the available memory. {_MEMORY_HINT}"
    )


def wrap_gram_matrix(square: Array) -> SymmetricMatrix:
    """Return the symmetric matrix stored in the lower triangle of a C-contiguous array."""
    n_threads = parallel.choose_pass_thread_count(square.nbytes / 2)
    return SymmetricMatrix(len(square), square.dtype, n_threads, square)
