"""What every linear solver does before and after it extracts components."""

from typing import NamedTuple, Self

import numpy as np

from ..._kernels.components import compute_explained_ratios
from ..._utils.linalg import compute_orthonormal_rows, multiply
from ..._utils.validation import Array, Matrix
from .._models import LinearModel
from .._scaling import ColumnScaler, WeightSummary

type Components = tuple[Array, Array, Array, Array, Array]  # W, R, P, Q in rows, and each t't.

_MAX_UNPROJECTED_TARGETS = 16


class LinearProblem(NamedTuple):
    """The validated inputs of a linear fit.

    `weights` summarizes the samples, and `itemsize` is that of the data as it was measured.
    """

    X: Matrix
    Y: Array
    sample_weight: Array | None
    weights: WeightSummary
    max_components: int
    scale: bool
    itemsize: int

    @classmethod
    def from_data(
        cls, X: Matrix, Y: Array, sample_weight: Array | None, n_components: int, *, scale: bool
    ) -> Self:
        weights = WeightSummary.from_data(len(Y), sample_weight)
        max_components = get_max_components(n_components, X.shape[1], weights)
        return cls(X, Y, sample_weight, weights, max_components, scale, X.dtype.itemsize)

    def build_scalers(self, n_threads: int = 1) -> tuple[ColumnScaler, ColumnScaler]:
        """Return the scalers of X and Y, from one pass over each."""
        X, Y, sample_weight, weights, _, scale, _ = self
        y = ColumnScaler.from_targets(Y, sample_weight, weights, scale=scale)
        x = ColumnScaler.from_features(X, sample_weight, weights, scale=scale, n_threads=n_threads)
        return x, y


def get_max_components(n_components: int, n_features: int, weights: WeightSummary) -> int:
    """Return `n_components`, limited to the rank that the shape of centered X allows."""
    return max(1, min(n_components, n_features, weights.n_nonzero_weights - 1))


def compute_target_basis(rows: Array) -> Array | None:
    """Return orthonormal combinations of the targets, if they outnumber the length of their rows.

    That keeps the eigenproblem of each component small.
    """
    if len(rows) <= max(rows.shape[1], _MAX_UNPROJECTED_TARGETS):
        return None
    return compute_orthonormal_rows(rows.T)


def project_targets(target_basis: Array | None, rows: Array) -> Array:
    """Return one row for each row of `target_basis`, or `rows` itself if that is None."""
    return rows if target_basis is None else multiply(target_basis, rows)


def build_linear_model(
    components: Components,
    target_basis: Array | None,
    x: ColumnScaler,
    y: ColumnScaler,
    weights: WeightSummary,
    itemsize: int,
) -> LinearModel:
    """Return the model in the original units, from the components of the scaled data."""
    W, R, P, Q, score_squares = components
    if target_basis is not None:
        Q = multiply(Q, target_basis) * (y.inverse_scale > 0)
    if x.scale:
        x_inverse_scale = x.inverse_scale
        y_scale = 1 / np.where(y.inverse_scale, y.inverse_scale, 1)
    else:
        x_inverse_scale, y_scale = np.ones(len(x.mean)), np.ones(len(y.mean))
    return LinearModel(
        is_float32=itemsize == 4,
        y_mean=y.mean,
        y_scale=y_scale,
        y_loadings=Q * (x.common_scale / y.common_scale),
        score_variance=score_squares / (weights.dof * x.common_scale * x.common_scale),
        x_explained_variance_ratio=compute_explained_ratios(P, score_squares, x.total_squares),
        y_explained_variance_ratio=compute_explained_ratios(Q, score_squares, y.total_squares),
        x_mean=x.mean,
        x_inverse_scale=x_inverse_scale,
        weights=W,
        rotations=R,
        loadings=P,
    )
