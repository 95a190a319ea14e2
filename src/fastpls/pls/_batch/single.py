"""Solvers that fit one problem at a time, for what the batched solvers cannot do as well."""

from functools import reduce

import numpy as np

from ..._utils.cost_model import estimate_scatter_ns
from ..._utils.parallel import open_thread_pool
from ..._utils.validation import Array, Matrix
from .._inputs import as_supported_matrix
from .._models import LatentModel, LinearModel
from .._solvers.covariance import try_fit_covariance
from .._solvers.kernel import fit_kernel
from .._solvers.linear import fit_linear
from .._solvers.nystroem import fit_nystroem
from .._statistics import SufficientStatistics, compute_sufficient_statistics
from .problems import HeldOutFits, LinearFits, ModelSettings, Problems
from .solvers import Outcome, Threads

# Subtraction must leave this fraction of every sum of squares, and of the weight.
_MIN_REMAINING_FRACTION = 1e-2
# The statistics of all test folds are kept if they take at most this many values, or twice X's.
_MAX_KEPT_VALUES = 1e7
_MAX_UNDIVIDED_FOLD_NS = 3e7


def fit_single(
    X: Matrix, Y: Array, sample_weight: Array | None, settings: ModelSettings
) -> LatentModel:
    """Fit one model with these settings."""
    data, kernel = (X, Y, sample_weight, settings.n_components), settings.kernel
    if kernel is None:
        return fit_linear(*data, scale=settings.scale)
    if settings.n_landmarks is None:
        return fit_kernel(*data, kernel, gamma=kernel.gamma)
    return fit_nystroem(
        *data, kernel, gamma=kernel.gamma, n_landmarks=settings.n_landmarks, seed=settings.seed
    )


def _take_rows(X: Matrix, rows: Array) -> Matrix:
    """Return X[rows], as a view if the rows are consecutive."""
    is_consecutive = (rows[1:] - rows[:-1] == 1).all()
    return as_supported_matrix(X[rows[0] : rows[-1] + 1] if is_consecutive else X[rows])


def _evaluate_model(
    problems: Problems, indices: Array, model: LatentModel, columns: Array | None = None
) -> HeldOutFits | LinearFits:
    """Return the output of one problem. `columns` are a precomputed kernel's training rows."""
    X = problems.dataset.X
    if problems.output == "coef":
        assert isinstance(model, LinearModel)
        coef = model.compute_affine_map("targets", model.x_mean)[0]
        return LinearFits(indices, coef[None], model.compute_vip()[None])
    test = problems.get_test_rows(indices)
    rows, count, q_residuals = test.indices[0], model.n_components, None
    X_test = _take_rows(X, rows) if columns is None else X[np.ix_(rows, columns)]
    deviations = np.sqrt(model.score_variance)[:, None]
    scores = np.zeros((1, problems.n_components, len(rows)))
    y_loadings = np.zeros((1, problems.n_components, len(model.y_mean)))
    np.divide(model.apply(X_test, "scores")[0].T, deviations, out=scores[0, :count])
    y_loadings[0, :count] = model.y_loadings * model.y_scale * deviations
    if problems.output == "diagnostics":
        diagonal = 0 if columns is None else X.diagonal()[rows]
        q_residuals = np.maximum(model.compute_q_residuals(X_test) + diagonal, 0)[None]
    y_mean = model.y_mean[None]
    return HeldOutFits(indices, *test, y_mean, y_loadings, scores, np.ones(1), q_residuals)


class SingleSolver:
    """Refits each problem on a copy of its training rows. It accepts every problem."""

    def __init__(self, problems: Problems, indices: Array) -> None:
        self.problems = problems

    def solve(self, indices: Array, threads: Threads) -> Outcome:
        """Fit one problem."""
        problems, dataset = self.problems, self.problems.dataset
        settings = problems.settings._replace(n_components=problems.n_components)
        weights = problems.get_weights(indices)[0] * dataset.max_weight
        rows = np.flatnonzero(weights)
        is_precomputed = settings.kernel is not None and settings.kernel.name == "precomputed"
        X = dataset.X[np.ix_(rows, rows)] if is_precomputed else _take_rows(dataset.X, rows)
        Y = np.ascontiguousarray(problems.get_targets(indices, rows[None])[0].T)
        model = fit_single(X, Y, None if (weights[rows] == 1).all() else weights[rows], settings)
        fits = _evaluate_model(problems, indices, model, rows if is_precomputed else None)
        return Outcome(fits, np.ones(1, bool))


class StatisticsSolver:
    """Fits each fold from the sufficient statistics of all rows, minus those of its test rows.

    It serves a few large folds of tall X, where a partition costs one pass in all. Each fold must
    train on all rows that it does not test. It leaves the total in `dataset.statistics`.
    """

    def __init__(self, problems: Problems, indices: Array) -> None:
        self.problems, dataset, folds = problems, problems.dataset, problems.folds
        n, p = dataset.X.shape
        n_kept_values = len(folds) * (p + problems.Y.shape[1]) ** 2
        self._parts: dict[int, SufficientStatistics] = {}
        is_partition = folds.is_partition and len(indices) == len(folds)
        if is_partition and n_kept_values <= max(2 * n * p, _MAX_KEPT_VALUES):
            self._parts = dict(enumerate(self._compute_all_parts()))
            first, second, *others = self._parts.values()
            self._total = reduce(SufficientStatistics.merge_inplace, others, first + second)
        else:
            self._total = self._compute_part(np.arange(n))
        dataset.statistics = self._total

    def _compute_all_parts(self) -> list[SufficientStatistics]:
        """Give each thread whole folds, unless they are long enough to be divided efficiently."""
        X, folds = self.problems.dataset.X, self.problems.folds
        fold_ns = estimate_scatter_ns(len(X) // len(folds), X.shape[1], X.itemsize)
        with open_thread_pool(fold_ns * len(folds) * (fold_ns < _MAX_UNDIVIDED_FOLD_NS)) as pool:
            rows = [folds.get_test_rows(index) for index in range(len(folds))]
            return pool.map_items(self._compute_part, rows)

    def _compute_part(self, rows: Array) -> SufficientStatistics:
        X, sample_weight = self.problems.dataset.X, self.problems.dataset.sample_weight
        weights = None if sample_weight is None else sample_weight[rows]
        Y = _take_rows(self.problems.Y, rows)
        return compute_sufficient_statistics(_take_rows(X, rows), Y, weights, X.dtype)

    def solve(self, indices: Array, threads: Threads) -> Outcome:
        """Fit one problem."""
        problems, total = self.problems, self._total
        fold, model = int(problems.weighting_index[indices[0]]), None
        part = self._parts.pop(fold, None) or self._compute_part(problems.folds.get_test_rows(fold))
        if part.weight_sum < (1 - _MIN_REMAINING_FRACTION) * total.weight_sum:
            training = total.merge(part, -1, part.scatter)
            squares, total_squares = (s.scatter.diagonal()[:-1] for s in (training, total))
            if (squares >= _MIN_REMAINING_FRACTION * total_squares).all():
                model = try_fit_covariance(
                    training,
                    problems.n_components,
                    scale=problems.settings.scale,
                    itemsize=problems.dataset.X.itemsize,
                )
        if model is None:
            return Outcome(None, np.zeros(1, bool))
        return Outcome(_evaluate_model(problems, indices, model), np.ones(1, bool))
