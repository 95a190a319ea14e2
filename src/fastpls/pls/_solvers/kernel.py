"""Exact kernel PLS (Rosipal and Trejo), from one triangle of the Gram matrix."""

from dataclasses import replace
from typing import Any

import numpy as np

from ... import _core
from ..._kernels.centered import multiply_centered
from ..._kernels.gram import SymmetricMatrix
from ..._utils import parallel
from ..._utils.linalg import (
    EPSILON,
    compute_squared_norms,
    compute_whitening_matrix,
    multiply,
)
from ..._utils.validation import Array, Matrix, check_real, raise_invalid_values
from .._kernel_functions import (
    Kernel,
    allocate_gram_matrix,
    allocate_gram_triangle,
    wrap_gram_matrix,
)
from .._models import KernelModel
from .._scaling import ColumnScaler, WeightSummary, compute_column_moments
from .components import get_max_components

_MAX_RELATIVE_ASYMMETRY = 1e-3


def resolve_kernel(
    X: Matrix, sample_weight: Array | None, kernel: Kernel, gamma: float | str
) -> tuple[Kernel, Array]:
    """Return the kernel with a numeric gamma, and a center that X's dtype represents exactly.

    Distances come from dot products, which would cancel far from the origin.
    """
    is_dense = isinstance(X, np.ndarray)
    weight_sum = WeightSummary.from_data(X.shape[0], sample_weight).weight_sum
    n_threads = parallel.choose_pass_thread_count(X.nbytes) if is_dense else 1
    mean, squares = compute_column_moments(X, sample_weight, weight_sum, n_threads)
    variance = squares.sum() / weight_sum
    min_variance = np.finfo(X.dtype).tiny / np.finfo(X.dtype).eps
    if squares.min() < 0 or not (variance == 0 or min_variance < variance < np.inf):
        raise_invalid_values("X", X)
    if isinstance(gamma, str) and gamma == "scale":
        gamma = 1 / variance if variance else 1.0
    kernel = replace(kernel, gamma=check_real("gamma, unless it is 'scale',", gamma))
    if not (is_dense and kernel.is_translation_invariant):
        return kernel, np.zeros(X.shape[1])
    return kernel, mean.astype(X.dtype).astype(np.float64)


def _copy_centered(X: Matrix, center: Array) -> Matrix:
    if isinstance(X, np.ndarray):
        return np.subtract(X, center.astype(X.dtype), order="C")
    return X.copy()


def center_points_and_resolve_gamma(
    X: Matrix, sample_weight: Array | None, kernel: Kernel, gamma: float | str
) -> tuple[Kernel, Array, Matrix]:
    """Return the kernel and the center of `resolve_kernel`, and a copy of X - center."""
    kernel, center = resolve_kernel(X, sample_weight, kernel, gamma)
    return kernel, center, _copy_centered(X, center)


def fit_kernel(
    X: Matrix,
    Y: Array,
    sample_weight: Array | None,
    n_components: int,
    kernel: Kernel,
    *,
    gamma: float | str = "scale",
    nipals: bool = False,
) -> KernelModel:
    """Fit dense or CSR samples or, for a precomputed kernel, their Gram matrix."""
    if kernel.name == "precomputed":
        K = wrap_gram_matrix(_check_precomputed_gram(X, copy=nipals))
        fields = _solve_gram(K, Y, sample_weight, n_components, nipals=nipals)
        return KernelModel(**fields, kernel=kernel, center=np.zeros(K.size), support_points=None)
    if sample_weight is not None and not sample_weight.all():
        if not np.isfinite(X.sum()):
            raise_invalid_values("X", X)
        is_used = sample_weight > 0
        X, Y, sample_weight = X[is_used], Y[is_used], sample_weight[is_used]
    if nipals:  # It backs up K in the upper triangle.
        K = wrap_gram_matrix(allocate_gram_matrix(len(Y), X.dtype))
    else:
        K = allocate_gram_triangle(len(Y), X.dtype)
    kernel, center = resolve_kernel(X, sample_weight, kernel, gamma)
    kernel.fill_gram(K, X, center)
    fields = _solve_gram(K, Y, sample_weight, n_components, nipals=nipals)
    del K  # The copy of X then does not add to the peak memory.
    points = _copy_centered(X, center)
    return KernelModel(**fields, kernel=kernel, center=center, support_points=points)


def _check_precomputed_gram(K: Array, *, copy: bool) -> Array:
    """Return K in C order, or raise an error unless it is square, finite and symmetric."""
    if K.shape[0] != K.shape[1]:
        if not np.isfinite(K).all():
            raise_invalid_values("X", K)
        raise ValueError(f"A precomputed kernel must be a square matrix, got shape {K.shape}.")
    # K v and K'v agree for a random v only if K is symmetric. This test needs no copy.
    probe = np.random.default_rng(0).normal(size=(1, len(K)))
    n_threads = parallel.choose_pass_thread_count(K.nbytes)
    left, right = (
        multiply_centered(K, None, probe, over_samples=over_samples, n_threads=n_threads)
        for over_samples in (True, False)
    )
    if not np.isfinite(left).all():
        raise_invalid_values("X", K)
    if np.abs(left - right).max() > _MAX_RELATIVE_ASYMMETRY * np.abs(left).max():
        raise ValueError("A precomputed kernel must be symmetric, and X is not.")
    return np.array(K.T if K.flags.f_contiguous else K, order="C", copy=copy or None)


def _solve_gram(
    K: SymmetricMatrix, Y: Array, sample_weight: Array | None, n_components: int, *, nipals: bool
) -> dict[str, Any]:
    """Return the fields of a KernelModel that depend only on K and Y."""
    weights, diagonal = WeightSummary.from_data(len(Y), sample_weight), K.get_diagonal()
    y = ColumnScaler.from_targets(Y, sample_weight, weights, scale=False)
    if not np.isfinite(diagonal).all():
        raise ValueError(
            f"The kernel overflows float{8 * K.itemsize}. Lower gamma or degree, or rescale X."
        )
    relative = np.ones(len(Y)) if sample_weight is None else sample_weight / sample_weight.max()
    sqrt_weight, relative_sum = np.sqrt(relative), relative.sum()
    solve = _core.solve_kernel_nipals if nipals else _core.solve_dual
    max_components = get_max_components(n_components, K.size, weights)
    T, D, Q, score_norms, latent_gram, mean_product = solve(
        K, sqrt_weight, y.standardize(Y, relative), max_components
    )
    # Row 0 of T stands for the mean in feature space, times sqrt(relative_sum).
    mean_scale, mean_squares = 1 / np.sqrt(relative_sum), latent_gram[0, 0]
    whitening = compute_whitening_matrix(latent_gram[1:, 1:], EPSILON[K.itemsize])  # Equation 31.
    D *= score_norms[:, None]
    dual_intercept = -mean_scale * np.einsum("ij,j->i", D, mean_product)
    D *= sqrt_weight
    combinations = np.zeros((len(whitening) + 1, len(T)))
    combinations[:-1, 1:], combinations[-1, 0] = whitening, 2 * mean_scale
    residual_coef = multiply(combinations, T)
    residual_coef *= sqrt_weight
    mean_coordinates = mean_scale * (whitening @ latent_gram[1:, 0])
    weight_unit = weights.weight_sum / relative_sum
    x_squares = np.einsum("i,i", relative, diagonal) - mean_squares
    y_squares = (y.total_squares or 1) / weight_unit
    return {
        "is_float32": K.itemsize == 4,
        "y_mean": y.mean,
        "y_scale": np.ones_like(y.mean),
        "y_loadings": Q / (score_norms[:, None] * y.common_scale),
        "score_variance": score_norms**2 * (weight_unit / weights.dof),
        "x_explained_variance_ratio": latent_gram.diagonal()[1:] / (x_squares or 1),
        "y_explained_variance_ratio": compute_squared_norms(Q) / y_squares,
        "dual_coef": D,
        "dual_intercept": dual_intercept,
        "residual_coef": residual_coef,
        "residual_intercept": -np.append(mean_coordinates, mean_squares / relative_sum),
    }
