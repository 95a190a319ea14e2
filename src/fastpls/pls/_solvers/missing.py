"""PLS for X with missing values: NIPALS in which w, t and p are regressions on observed entries."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..._kernels.linalg import compute_leading_signs
from ..._kernels.methods import missing as kernels
from ..._utils import parallel
from ..._utils.linalg import EPSILON, compute_squared_norms, multiply, multiply_transposed
from ..._utils.validation import Array, Matrix, raise_invalid_values
from .._models import FitResult, LinearModel, Mapped, Output, Residual
from .._scaling import ColumnScaler, WeightSummary
from .components import Components, build_linear_model, get_max_components

_PASS_NS_PER_VALUE = 0.25
_BLOCK_VALUES = 2**17  # Prediction copies this many values at a time, which stay in the cache.
_DIRECTION_TOLERANCE = 1e-11  # On the change of the unit vector c in one iteration.
_MAX_EXTRAPOLATION = 100
_MIN_SUM_SQUARES = 1e-280  # Smaller sums have lost digits to underflow.
# Y'X is rounding error below this many times eps |X| |Y|.
_MIN_COVARIANCE_EPSILONS = 4


def _has_missing_values(X: Matrix) -> bool:
    values = X if isinstance(X, np.ndarray) else X.data
    if not (values.size and np.isnan(values.max())):
        return False
    if values is not X:
        raise ValueError("Input X is sparse and contains NaN. nan_policy='omit' needs dense X.")
    return True


def _raise_invalid_observations(X: Array) -> None:
    raise_invalid_values("X", X[~np.isnan(X)])


def _find_empty_rows(X: Array) -> Array:
    rows = np.flatnonzero(np.isnan(X[:, 0]) & np.isnan(X[:, -1]))
    return rows[np.isnan(X[rows]).all(axis=1)]


def _check_observed_rows(X: Array) -> None:
    if len(empty_rows := _find_empty_rows(X)):
        raise ValueError(
            f"Input X has {len(empty_rows)} rows in which every value is NaN. nan_policy='omit' "
            "needs one observed value in each row: drop those rows."
        )


@dataclass(frozen=True, eq=False)
class MissingValueModel(LinearModel):
    """A linear model that projects a sample with NaN as NIPALS does, one component at a time."""

    @classmethod
    def from_model(cls, model: LinearModel) -> Self:
        """Return `model`, extended to samples with missing values."""
        return cls(*[getattr(model, field.name) for field in fields(cls)])

    def _project_rows(self, X: Array, residual: Residual) -> tuple[Array, Any]:
        """Return the scores, and the residuals of the rows completed by their reconstruction."""
        with np.errstate(over="ignore", invalid="ignore"):
            errors = np.subtract(X, self.x_mean, order="C")
            errors *= self.x_inverse_scale
            scores = kernels.project_rows(
                errors, np.ascontiguousarray(self.weights), np.ascontiguousarray(self.loadings)
            )
            if residual is None:
                return scores, None
            errors[np.isnan(X)] = 0
            if residual == "subspace":
                errors -= multiply(multiply_transposed(errors, self.basis), self.basis)
            return scores, compute_squared_norms(errors)

    def _apply_block(self, X: Matrix, output: Output, dtype: Any, residual: Residual) -> Mapped:
        try:
            return super()._apply_block(X, output, dtype, residual)
        except ValueError:  # Scanning X first would slow down input that has no missing values.
            if not _has_missing_values(X):
                raise
        _check_observed_rows(X)
        work_ns = X.size * (2 + self.n_components) * _PASS_NS_PER_VALUE
        with parallel.open_thread_pool(work_ns) as pool:
            blocks = pool.map_slices(
                lambda rows: self._project_rows(X[rows], residual),
                len(X),
                _BLOCK_VALUES / X.shape[1],
            )
            score_blocks, residual_blocks = zip(*blocks, strict=True)
        scores, residuals = (
            np.vstack(score_blocks),
            np.hstack(residual_blocks) if residual else None,
        )
        with np.errstate(over="ignore", invalid="ignore"):
            if output == "scores":
                values = scores.astype(dtype, copy=False)
            else:
                values = multiply(scores, self.y_loadings * self.y_scale) + self.y_mean
        is_finite = all(np.isfinite(a).all() for a in (values, residuals) if a is not None)
        if not is_finite or np.isinf(X).any():
            _raise_invalid_observations(X)
        return values, residuals


class _Component(NamedTuple):
    weights: Array
    scores: Array
    loadings: Array
    y_loadings: Array
    score_squares: float
    x_squares: float  # Of t p' at the observed entries.


def _divide(sums: Array) -> Array:
    """Return the slopes from their numerators and denominators; 0 where nothing is observed."""
    return np.divide(sums[0], sums[1], out=np.zeros(sums.shape[1]), where=sums[1] > 0)


def _compute_norm(vector: Array) -> float:
    return math.sqrt(np.einsum("i,i", vector, vector))


class _Nipals:
    """The residuals of standardized X (samples, features) and Y' (targets, samples)."""

    def __init__(self, X: Array, Y: Array, sample_weight: Array | None, n_threads: int) -> None:
        self.X, self.Y, self.sample_weight, self.n_threads = X, Y, sample_weight, n_threads
        self.has_converged = True
        self._pending_deflation: tuple[Array, Array] | None = None

    def _regress_columns(self, u: Array) -> Array:
        deflation, self._pending_deflation = self._pending_deflation, None
        return kernels.regress_columns(self.X, self.sample_weight, u, deflation, self.n_threads)

    def _compute_component(self, weights: Array) -> _Component:
        weights = weights / (_compute_norm(weights) or 1)
        scores, sums = kernels.regress_rows(self.X, self.sample_weight, weights, self.n_threads)
        weighted = scores if self.sample_weight is None else scores * self.sample_weight
        loadings, squares = _divide(sums), float(np.einsum("i,i", scores, weighted))
        y_loadings = np.einsum("ij,j->i", self.Y, weighted) / (squares or 1)
        x_squares = float(np.einsum("i,i", loadings, sums[0]))
        return _Component(weights, scores, loadings, y_loadings, squares, x_squares)

    def _iterate(self, direction: Array) -> tuple[Array, _Component]:
        """Return the next direction c, and the component of u = Y c."""
        u = np.einsum("i,ij->j", direction, self.Y)
        component = self._compute_component(_divide(self._regress_columns(u)))
        return component.y_loadings / (_compute_norm(component.y_loadings) or 1), component

    def _converge(self, direction: Array, max_iter: int) -> _Component:
        """Iterate with squared extrapolation, which is repelled by the unstable fixed points."""
        for _ in range(-(-max_iter // 2)):
            first, component = self._iterate(direction)
            step = first - direction
            if _compute_norm(step) <= _DIRECTION_TOLERANCE or not first.any():
                return component
            second, component = self._iterate(first)
            curvature = second - first - step
            length = _compute_norm(step) / (_compute_norm(curvature) or 1)
            length = min(max(length, 1), _MAX_EXTRAPOLATION)
            direction = direction + 2 * length * step + length**2 * curvature
            direction /= _compute_norm(direction)
        self.has_converged = False
        return component

    def extract_component(self, min_covariance: float, max_iter: int) -> _Component | None:
        """Return the next component and deflate by it, or return None if Y'X has vanished."""
        sums = [self._regress_columns(u) for u in self.Y]
        cross = np.array([target_sums[0] for target_sums in sums])
        if not _compute_norm(cross.ravel()) > min_covariance:
            return None
        if len(cross) == 1:
            component = self._compute_component(_divide(sums[0]))
        else:  # The start is exact for X without missing values.
            direction = np.linalg.eigh(multiply_transposed(cross, cross)).eigenvectors[:, -1]
            component = self._converge(direction, max_iter)
        self.Y -= component.y_loadings[:, None] * component.scores
        self._pending_deflation = component.scores, component.loadings
        return component


def _standardize_observed(
    X: Array, sample_weight: Array | None, summary: WeightSummary, n_threads: int, *, scale: bool
) -> tuple[Array, ColumnScaler, Array]:
    """Return a standardized float64 copy of X, its scaler, and which features are observed."""
    values = np.array(X, np.float64, order="C")
    sum_moments = partial(kernels.sum_observed_moments, values, sample_weight)
    with np.errstate(all="ignore"):
        counts, weight_sums, sums, squares = sum_moments(np.zeros(X.shape[1]), n_threads)
        mean = _divide(np.array([sums, weight_sums]))
        has_underflow = np.any((mean != 0) & (squares < _MIN_SUM_SQUARES))
        # A second pass makes the variance of a constant feature 0.
        sums, squares = sum_moments(mean, n_threads)[2:]
        shift = _divide(np.array([sums, weight_sums]))
        mean, squares = mean + shift, np.abs(squares - shift * sums)
        # The scaler divides by summary.dof, and each feature has degrees of freedom of its own.
        dof = weight_sums * (1 - 1 / np.maximum(np.maximum(weight_sums, counts), 2))
        rescaled_squares = squares * summary.dof / np.where(dof, dof, 1)
        scaler = ColumnScaler(mean, rescaled_squares, summary, EPSILON[X.itemsize], scale=scale)
    if has_underflow or math.isnan(scaler.total_squares):
        _raise_invalid_observations(X)
    scaler.total_squares = float(
        np.einsum("i,i,i", squares, scaler.inverse_scale, scaler.inverse_scale)
    )
    values -= mean
    values *= scaler.inverse_scale
    return values, scaler, counts > 0


def _assemble_components(
    components: list[_Component], X: Array, m: int
) -> tuple[Components, Array]:
    """Return (W, R, P, Q, t't) and the scores T, with the library's signs."""
    n, p = X.shape
    W, P, Q, T = (
        np.reshape([getattr(component, name) for component in components], (-1, length))
        for name, length in (("weights", p), ("loadings", p), ("y_loadings", m), ("scores", n))
    )
    signs = compute_leading_signs(W)[:, None]
    W, P, Q = W * signs, P * signs, Q * signs
    # P W' is not triangular here, but the deflation of a complete sample reads only one triangle.
    R, products = W.copy(), multiply_transposed(W, P)
    for a in range(1, len(R)):
        R[a] -= np.einsum("i,ij->j", products[a, :a], R[:a])
    return (W, R, P, Q, np.array([component.score_squares for component in components])), T * signs


def solve_missing(
    X: Array,
    Y: Array,
    sample_weight: Array | None,
    n_components: int,
    *,
    scale: bool,
    max_iter: int = 500,
) -> FitResult[MissingValueModel]:
    """Fit dense X that has NaN for missing values, on one float64 copy. No weight may be 0."""
    _check_observed_rows(X)
    summary = WeightSummary.from_data(len(X), sample_weight)
    y_scaler = ColumnScaler.from_targets(Y, sample_weight, summary, scale=scale)
    n_threads = parallel.choose_thread_count(X.size * _PASS_NS_PER_VALUE)
    values, x_scaler, is_observed = _standardize_observed(
        X, sample_weight, summary, n_threads, scale=scale
    )
    nipals = _Nipals(values, y_scaler.standardize(Y), sample_weight, n_threads)
    noise = x_scaler.estimate_noise_floor(summary, EPSILON[X.itemsize])[0]
    min_covariance = _MIN_COVARIANCE_EPSILONS * EPSILON[8]
    min_covariance *= math.sqrt(x_scaler.total_squares / len(X)) * math.sqrt(y_scaler.total_squares)
    components: list[_Component] = []
    for _ in range(get_max_components(n_components, X.shape[1], summary)):
        component = nipals.extract_component(min_covariance, max_iter)
        if component is None:
            break
        if not component.score_squares > np.einsum("i,i,i", noise, *[component.weights] * 2):
            break
        components.append(component)
    if not nipals.has_converged:
        message = f"NIPALS with missing values reached max_iter={max_iter}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    arrays, scores = _assemble_components(components, X, Y.shape[1])
    model = build_linear_model(arrays, None, x_scaler, y_scaler, summary, X.itemsize)
    x_squares = np.array([component.x_squares for component in components])
    model = replace(
        MissingValueModel.from_model(model),
        x_inverse_scale=model.x_inverse_scale * is_observed,
        x_explained_variance_ratio=x_squares / (x_scaler.total_squares or 1),
    )
    return FitResult(model, (scores.T / x_scaler.common_scale).astype(X.dtype, copy=False))


def solve_omitting_nan(
    solve_complete: Callable[[], FitResult[LinearModel]],
    X: Matrix,
    Y: Array,
    sample_weight: Array | None,
    n_components: int,
    *,
    scale: bool,
    max_iter: int = 500,
) -> FitResult[MissingValueModel]:
    """Return the result of `solve_complete()`, or of `solve_missing` if X has missing values.

    A sample of weight 0 may have no observed value. Its scores are then NaN.
    """
    try:
        complete = solve_complete()
        return FitResult(MissingValueModel.from_model(complete.model), *complete[1:])
    except ValueError:  # Scanning X first would slow down a fit that has no missing values.
        if not _has_missing_values(X):
            raise
    solve = partial(solve_missing, n_components=n_components, scale=scale, max_iter=max_iter)
    if sample_weight is None or sample_weight.all():
        return solve(X, Y, sample_weight)
    is_used = sample_weight > 0
    model = solve(X[is_used], Y[is_used], sample_weight[is_used]).model
    rows = np.delete(np.arange(len(X)), _find_empty_rows(X))
    scores = np.full((len(X), model.n_components), np.nan, X.dtype)
    scores[rows] = model.apply(X[rows], "scores")[0]
    return FitResult(model, scores)
