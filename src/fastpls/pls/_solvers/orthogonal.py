"""OPLS, as a rotation of the components of a PLS model.

The weights W of a PLS model span a space that contains the directions whose scores have no
covariance with Y. Extracting those first, and the remaining ones last, leaves the span of the
scores, and so every prediction, unchanged. For one target this is Trygg and Wold's algorithm.
"""

from dataclasses import dataclass, fields

import numpy as np

from ..._kernels.linalg import compute_leading_signs
from ..._utils.linalg import multiply, multiply_transposed
from ..._utils.validation import Array
from .._models import FitResult, LinearModel
from .._scaling import ColumnScaler, WeightSummary

# Standardized targets are collinear below this ratio of eigenvalues of their correlation matrix.
# It is above the rounding of float32 targets, such as fractions that sum to 1.
_MIN_TARGET_EIGENVALUE_RATIO = 1e-12


@dataclass(frozen=True, eq=False)
class OPLSModel(LinearModel):
    """A linear model whose predictive components precede the orthogonal ones."""

    n_predictive: int

    def _compute_loading_vip(self, components: slice) -> Array:
        """Return ropls's VIP: squared unit loadings, weighted by the fractions of R2X and R2Y."""
        ratios = self.x_explained_variance_ratio, self.y_explained_variance_ratio
        fractions = np.sum([ratio[components] / (ratio.sum() or 1) for ratio in ratios], axis=0)
        squares = self.loadings[components] ** 2
        fractions /= (fractions.sum() or 1) * squares.sum(axis=1)
        return np.sqrt(self.n_features * np.einsum("i,ij->j", fractions, squares))

    def compute_vip(self) -> Array:
        """Return the VIP of the predictive components."""
        return self._compute_loading_vip(slice(self.n_predictive))

    def compute_orthogonal_vip(self) -> Array:
        """Return the VIP of the orthogonal components."""
        return self._compute_loading_vip(slice(self.n_predictive, None))

    def compute_prediction_path(self, scores: Array) -> Array:
        """Return the least-squares predictions from X times the first 1, 2, ... weights."""
        deviations = np.sqrt(self.score_variance)
        basis = np.linalg.qr(_compute_weight_coordinates(self)).Q
        y_loadings = multiply(basis.T * deviations, self.y_loadings * self.y_scale)
        path = multiply(scores / deviations, basis).T[:, :, None] * y_loadings[:, None, :]
        return np.cumsum(path, axis=0, out=path) + self.y_mean

    def validate(self) -> None:
        super().validate()
        if type(self.n_predictive) is not int or not 0 <= self.n_predictive <= self.n_components:
            raise ValueError(
                f"n_predictive must be from 0 to {self.n_components}, got {self.n_predictive!r}."
            )


def compute_target_rank(Y: Array, sample_weight: Array | None) -> int:
    """Return the number of linearly independent centered targets, which is at least 1."""
    if Y.shape[1] == 1:
        return 1
    summary = WeightSummary.from_data(len(Y), sample_weight)
    scaler = ColumnScaler.from_targets(Y, sample_weight, summary, scale=True)
    rows = scaler.standardize(Y, sample_weight)
    rows = rows.T if len(rows) > len(Y) else rows
    eigenvalues = np.linalg.eigvalsh(multiply_transposed(rows, rows))
    return max(int(np.sum(eigenvalues > _MIN_TARGET_EIGENVALUE_RATIO * eigenvalues[-1])), 1)


def _compute_weight_coordinates(model: LinearModel) -> Array:
    """Return X W' in the basis of the unit-variance scores."""
    deviations = np.sqrt(model.score_variance)[:, None]
    return multiply_transposed(model.loadings, model.weights) * deviations


def _split_weight_space(covariances: Array, n_predictive: int) -> tuple[Array, Array]:
    """Return the predictive and the orthogonal weights, as orthonormal combinations of W.

    `covariances` is Y'X W', whose null space the orthogonal weights span.
    """
    norms = np.abs(covariances).max(axis=1, keepdims=True)
    normalized = covariances / np.where(norms, norms, 1)
    basis = np.linalg.svd(normalized, full_matrices=len(normalized) < normalized.shape[1]).Vh
    predictive, orthogonal = basis[:n_predictive], basis[n_predictive:]
    if n_predictive > 1:  # Order them by their covariance with Y.
        predictive = np.linalg.svd(covariances @ predictive.T, full_matrices=False).Vh @ predictive
    if len(orthogonal) > 1:  # Each one uses one more PLS weight than the one before it.
        orthogonal = np.linalg.qr(orthogonal[:, ::-1], mode="r")[::-1, ::-1]
    return predictive, orthogonal


def rotate_to_opls(result: FitResult[LinearModel], target_rank: int) -> FitResult[OPLSModel]:
    """Return the OPLS model that has the predictions of a PLS model, and its scores."""
    model, scores, _ = result
    n_predictive = min(target_rank, model.n_components)
    unchanged = {field.name: getattr(model, field.name) for field in fields(model)}
    if model.n_components == 0:
        return FitResult(OPLSModel(**unchanged, n_predictive=0), scores)
    deviations = np.sqrt(model.score_variance)[:, None]
    coordinates, y_coordinates = _compute_weight_coordinates(model), model.y_loadings * deviations
    y_coordinates_max = np.abs(y_coordinates).max()
    covariances = (y_coordinates.T / y_coordinates_max) @ coordinates
    predictive, orthogonal = _split_weight_space(covariances, n_predictive)

    # Deflation in the order of extraction is a QR factorization of the weights' scores.
    basis, triangle = np.linalg.qr(coordinates @ np.vstack([orthogonal, predictive]).T)
    order = np.arange(model.n_components) - n_predictive
    basis, new_deviations = basis.T[order], triangle.diagonal()[order, None]
    weights = multiply(np.vstack([predictive, orthogonal]), model.weights)
    y_loadings = basis @ y_coordinates / new_deviations
    y_loadings[n_predictive:] = 0

    signs = compute_leading_signs(weights)[:, None]
    signs[:n_predictive, 0] = compute_leading_signs(y_loadings[:n_predictive])
    new_deviations = new_deviations * signs
    loadings = multiply(basis * deviations.T / new_deviations, model.loadings)
    x_squares = np.einsum("ij,ij->i", loadings, loadings) * new_deviations[:, 0] ** 2
    y_squares = np.sum((y_loadings * new_deviations / y_coordinates_max) ** 2, axis=1)
    x_ratio, y_ratio = model.x_explained_variance_ratio, model.y_explained_variance_ratio
    rotation = basis * new_deviations / deviations.T
    rotated = {
        "weights": weights * signs,
        "rotations": multiply(rotation, model.rotations),
        "loadings": loadings,
        "y_loadings": y_loadings * signs,
        "score_variance": new_deviations[:, 0] ** 2,
        "x_explained_variance_ratio": x_squares * (x_ratio.sum() / x_squares.sum()),
        "y_explained_variance_ratio": y_squares * (y_ratio.sum() / y_squares.sum()),
    }
    if scores is not None:
        scores = multiply_transposed(scores, rotation).astype(scores.dtype, copy=False)
    return FitResult(OPLSModel(**unchanged | rotated, n_predictive=n_predictive), scores)
