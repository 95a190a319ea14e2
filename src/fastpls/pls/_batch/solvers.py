"""The batched solvers. Each prepares the compiled recurrence in terms of XX', X or X'X.

A solver is built for some problems, and holds the matrix that they share.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._kernels.batch.lane_operators import DataOperator, GramOperator, Operator, ScatterOperator
from ..._kernels.batch.products import multiply_rows
from ..._kernels.batch.scaling import convert_to_vip
from ..._kernels.batch.solver import Solution, solve_batch
from ..._utils.memory import allocate_square_matrix
from ..._utils.validation import Array
from .._kernel_functions import allocate_gram_matrix
from . import accuracy
from .dataset import compute_weighted_gram
from .diagnostics import compute_q_residuals
from .problems import HeldOutFits, LinearFits, Problems, TestRows
from .scaling import (
    MIN_REMAINING_FRACTION,
    Targets,
    WeightTotals,
    compute_gains,
    compute_weighted_gains,
    compute_weighted_targets,
    standardize_targets,
)


class Threads(NamedTuple):
    """How many threads take whole blocks of problems, and how many share each matrix product."""

    for_blocks: int = 1
    for_products: int = 1

    @property
    def total(self) -> int:
        return self.for_blocks * self.for_products


class Outcome(NamedTuple):
    """HeldOutFits or LinearFits, and which of them passed the accuracy test."""

    fits: Any
    is_accurate: Array


def _repeat_rows(rows: Array, count: int) -> Array:
    return rows if len(rows) == count else np.broadcast_to(rows, (count, *rows.shape[1:]))


def _build_operators(cls: type, threads: Threads, *arrays: Array) -> list[Operator]:
    return [cls(*arrays, n_threads=threads.for_products) for _ in range(threads.for_blocks)]


def _compute_scatter(problems: Problems, weights: Array) -> Array:
    centered = problems.dataset.centered
    out = allocate_square_matrix(centered.shape[1], np.float64, "Use fewer features.")
    return compute_weighted_gram(centered.T, weights, out)


class BatchSolver:
    """What the batched solvers share."""

    matrix_size: int  # The values that one component reads.
    values_per_problem: int  # The size of the largest arrays of `solve`, for each problem.

    def __init__(self, problems: Problems, indices: Array) -> None:
        self.problems, self.dataset = problems, problems.dataset
        self.values_per_problem = problems.Y.size

    def solve(self, indices: Array, threads: Threads) -> Outcome:
        """Fit these problems."""
        raise NotImplementedError

    def _run(
        self, operators: list[Operator], targets: Targets, totals: WeightTotals, outputs: Array
    ) -> Solution:
        count, needs_coef = len(targets.mean), self.problems.output == "coef"
        return solve_batch(
            operators,
            targets.covectors,
            np.full(count, totals.limits),
            _repeat_rows(outputs[:, :0] if needs_coef else outputs, count),
            self.problems.n_components,
            compute_coef=needs_coef,
        )

    @staticmethod
    def _build_linear_fits(
        indices: Array, solution: Solution, targets: Targets, gains: Array
    ) -> LinearFits:
        solution.coef[...] *= targets.deviation[:, :, None]
        convert_to_vip(solution.importance, gains)
        return LinearFits(indices, solution.coef, solution.importance)

    @staticmethod
    def _build_held_out_fits(
        indices: Array,
        test: TestRows,
        solution: Solution,
        targets: Targets,
        totals: WeightTotals,
        scores: Array,
    ) -> HeldOutFits:
        y_loadings = solution.y_loadings * targets.deviation[:, None, :]
        precision = np.full(len(indices), totals.dof)
        return HeldOutFits(indices, *test, targets.mean, y_loadings, scores, precision)


class SampleSolver(BatchSolver):
    """A solver whose basis vectors are the scores of all samples, held-out ones included."""

    def _get_kernel(self, gains: Array) -> tuple[Callable[[Array], Array], Array]:
        """Return the function rows @ K and the diagonal of K, for one row of gains."""
        raise NotImplementedError

    def _fit_held_out(
        self,
        indices: Array,
        operators: list[Operator],
        weights: Array,
        totals: WeightTotals,
        gains: Array,
    ) -> tuple[HeldOutFits, Solution]:
        problems, count = self.problems, len(indices)
        targets = compute_weighted_targets(problems, indices, weights, totals)
        test, needs_q = problems.get_test_rows(indices), problems.output == "diagnostics"
        outputs = np.arange(len(problems.Y))[None] if needs_q else test.indices
        solution = self._run(operators, targets, totals, outputs)
        scores = solution.samples
        fits = self._build_held_out_fits(indices, test, solution, targets, totals, scores)
        if not needs_q:
            return fits, solution
        # T² and Q depend on components that no longer change a prediction, so none may be missing.
        last_scores = scores[np.arange(count), totals.limits - 1]
        solution.sensitivity[~last_scores.any(axis=1)] = np.inf
        weights, gains = _repeat_rows(weights, count), _repeat_rows(gains, count)
        is_kernel = problems.settings.kernel is not None
        q_residuals = [
            compute_q_residuals(
                *self._get_kernel(gains[i]), scores[i], weights[i], rows, is_orthogonal=is_kernel
            )
            for i, rows in enumerate(test.indices)
        ]
        scores = np.take_along_axis(scores, test.indices[:, None, :], axis=2)
        return fits._replace(scores=scores, q_residuals=np.array(q_residuals)), solution


class GramSolver(SampleSolver):
    """One product with a kernel matrix for each component. Scaled problems share a weighting."""

    def __init__(self, problems: Problems, indices: Array) -> None:
        super().__init__(problems, indices)
        settings, n_samples = problems.settings, len(problems.Y)
        if settings.scale:
            weights = problems.get_weights(indices)
            totals = WeightTotals.from_weights(problems, weights)
            self._gains = compute_weighted_gains(problems, indices, weights, totals, 1)
            out = allocate_gram_matrix(n_samples, np.float64)
            self._gram = compute_weighted_gram(self.dataset.centered, self._gains[0], out)
        else:
            self._gains = self.dataset.unscaled_gains[None]
            self._gram = self.dataset.compute_kernel_matrix(settings.kernel)
        self.matrix_size = n_samples**2

    def _get_kernel(self, gains: Array) -> tuple[Callable[[Array], Array], Array]:
        return lambda rows: multiply_rows(rows, self._gram.T), self._gram.diagonal()

    def solve(self, indices: Array, threads: Threads) -> Outcome:
        weights = self.problems.get_weights(indices)
        totals = WeightTotals.from_weights(self.problems, weights)
        operators = _build_operators(
            GramOperator, threads, self._gram, _repeat_rows(weights, len(indices))
        )
        fits, solution = self._fit_held_out(indices, operators, weights, totals, self._gains)
        if self.problems.settings.kernel is None:
            return Outcome(
                fits, accuracy.check_gram_accuracy(self.dataset, self._gains, solution.sensitivity)
            )
        return Outcome(
            fits, accuracy.check_kernel_accuracy(self.dataset, self._gram, solution.sensitivity)
        )


class DataSolver(SampleSolver):
    """Two products with dense X for each component. It does not square the condition number."""

    def __init__(self, problems: Problems, indices: Array) -> None:
        super().__init__(problems, indices)
        self._X = self.dataset.centered
        self.matrix_size = 2 * self._X.size
        self.values_per_problem += self._X.shape[1]

    def _get_kernel(self, gains: Array) -> tuple[Callable[[Array], Array], Array]:
        def multiply_kernel(rows: Array) -> Array:
            return multiply_rows(multiply_rows(rows, self._X) * gains, self._X.T)

        return multiply_kernel, multiply_rows(gains[None], self._X.T, squared=True)[0]

    def solve(self, indices: Array, threads: Threads) -> Outcome:
        problems, count = self.problems, len(indices)
        weights = problems.get_weights(indices)
        totals = WeightTotals.from_weights(problems, weights)
        gains = compute_weighted_gains(problems, indices, weights, totals, threads.total)
        operators = _build_operators(
            DataOperator, threads, self._X, _repeat_rows(weights, count), _repeat_rows(gains, count)
        )
        fits: HeldOutFits | LinearFits
        if problems.output == "coef":
            targets = compute_weighted_targets(problems, indices, weights, totals)
            solution = self._run(operators, targets, totals, indices[:, None])
            fits = self._build_linear_fits(indices, solution, targets, gains)
        else:
            fits, solution = self._fit_held_out(indices, operators, weights, totals, gains)
        return Outcome(
            fits, accuracy.check_data_accuracy(self.dataset, gains, solution.sensitivity)
        )


class ScatterSolver(BatchSolver):
    """One product with a training fold's X'X for each component, for the fold's permutations."""

    def __init__(self, problems: Problems, indices: Array) -> None:
        super().__init__(problems, indices)
        self._weights = problems.get_weights(indices)
        self._totals = WeightTotals.from_weights(problems, self._weights)
        self._gains = compute_weighted_gains(problems, indices, self._weights, self._totals, 1)
        self._scatter = _compute_scatter(problems, self._weights[0])
        weight_sum, centered = self._totals.weight_sums[0], self.dataset.centered
        mean = multiply_rows(self._weights, centered) / weight_sum
        self._mean_downdate = mean * np.sqrt(weight_sum)
        self._test_rows = centered[problems.get_test_rows(indices[:1]).indices[0]] - mean
        self.matrix_size = self._scatter.size

    def solve(self, indices: Array, threads: Threads) -> Outcome:
        problems, count, totals = self.problems, len(indices), self._totals
        (n, p), m = self.dataset.X.shape, problems.Y.shape[1]
        targets = compute_weighted_targets(problems, indices, self._weights, totals)
        cross = multiply_rows(
            targets.covectors.reshape(-1, n), self.dataset.centered, n_threads=threads.total
        )
        targets = targets._replace(covectors=cross.reshape(count, m, p))
        downdates = np.tile(self._mean_downdate, (count, 1, 1))
        operators = _build_operators(
            ScatterOperator, threads, self._scatter, _repeat_rows(self._gains, count), downdates
        )
        solution = self._run(operators, targets, totals, np.arange(p)[None])
        rotations = solution.samples.reshape(-1, p)
        scores = multiply_rows(rotations, self._test_rows.T, n_threads=threads.total)
        scores = scores.reshape(count, problems.n_components, -1)
        test = problems.get_test_rows(indices)
        return Outcome(
            self._build_held_out_fits(indices, test, solution, targets, totals, scores),
            accuracy.check_scatter_accuracy(self.dataset, self._gains, solution.sensitivity),
        )


class DowndateSolver(BatchSolver):
    """One product with the X'X of all rows, minus a rank-one term for each test row.

    Each fold must train on all rows that it does not test. A fit's time and memory do not depend
    on the number of training rows.
    """

    def __init__(self, problems: Problems, indices: Array) -> None:
        super().__init__(problems, indices)
        dataset, weights = self.dataset, self.dataset.relative_weights
        self._scatter = _compute_scatter(problems, weights)
        self.matrix_size = self._scatter.size
        n_rows = int(problems.folds.test_sizes.max()) + 1 + problems.Y.shape[1]
        self.values_per_problem = n_rows * len(self._scatter)
        self._x_sums = multiply_rows(weights[None], dataset.centered)
        # The totals of each permutation's targets, about the mean of Y.
        self._y_center = np.einsum("mn,n->m", problems.target_rows, weights) / dataset.weight_sum
        values = problems.target_rows - self._y_center[:, None]
        order = problems.permutations
        values = values[None] if order is None else values.take(order, axis=1).transpose(1, 0, 2)
        weighted = np.multiply(values, weights, order="C")
        self._y_sums = weighted.sum(axis=2)
        self._y_squares = np.einsum("vmn,vmn->vm", weighted, values)
        cross = multiply_rows(weighted.reshape(-1, len(weights)), dataset.centered)
        self._cross = cross.reshape(*self._y_sums.shape, -1)
        self._is_constant = np.ptp(problems.target_rows, axis=1) == 0

    def _downdate_targets(
        self, indices: Array, roots: Array, rows: Array, downdates: Array, totals: WeightTotals
    ) -> tuple[Targets, Array]:
        """Return the targets with the covectors X'Y, and for which fits they are accurate."""
        problems, index = self.problems, self.problems.permutation_index
        selected = slice(1) if index is None else index[indices]
        values = problems.get_targets(indices, rows) - self._y_center[:, None]
        values *= roots[:, None, :]
        sums = self._y_sums[selected] - np.einsum("bmh,bh->bm", values, roots)
        mean_term = sums / np.sqrt(totals.weight_sums)[:, None]
        values = np.concatenate([values, mean_term[:, :, None]], axis=2)
        squares = self._y_squares[selected] - np.einsum("bmh,bmh->bm", values, values)
        is_accurate = squares >= MIN_REMAINING_FRACTION * self._y_squares[selected]
        cross = self._cross[selected] - np.einsum("bmh,bhp->bmp", values, downdates, order="C")
        mean = self._y_center + sums / totals.weight_sums[:, None]
        variance = np.where(self._is_constant, 0, squares) / totals.dof[:, None]
        targets = standardize_targets(mean, variance, cross, scale=problems.settings.scale)
        return targets, (is_accurate | self._is_constant).all(axis=1)

    def solve(self, indices: Array, threads: Threads) -> Outcome:
        problems, dataset, count = self.problems, self.dataset, len(indices)
        test, p = problems.get_test_rows(indices), dataset.X.shape[1]
        weight_sums = dataset.weight_sum - test.weights.sum(axis=1)
        row_counts = problems.folds.train_sizes[problems.weighting_index[indices]]
        totals = WeightTotals.from_sums(problems, weight_sums, row_counts)
        # The downdates are the weighted test rows, and then the training mean.
        roots, mean_roots = np.sqrt(test.weights), np.sqrt(weight_sums)[:, None]
        downdates = np.empty((count, roots.shape[1] + 1, p))
        rows = np.multiply(dataset.centered[test.indices], roots[:, :, None], out=downdates[:, :-1])
        sums = self._x_sums - np.einsum("bhp,bh->bp", rows, roots)
        downdates[:, -1] = sums / mean_roots
        gains = dataset.unscaled_gains[None]
        if problems.settings.scale:
            total_squares = dataset.centered_squares
            moments = sums, total_squares - np.einsum("bhp,bhp->bp", rows, rows)
            gains = compute_gains(problems, indices, moments, totals, total_squares[None])
        targets, is_accurate = self._downdate_targets(
            indices, roots, test.indices, downdates, totals
        )
        operators = _build_operators(
            ScatterOperator, threads, self._scatter, _repeat_rows(gains, count), downdates
        )
        solution = self._run(operators, targets, totals, p + np.arange(downdates.shape[1])[None])
        is_accurate &= weight_sums > MIN_REMAINING_FRACTION * dataset.weight_sum
        is_accurate &= accuracy.check_scatter_accuracy(dataset, gains, solution.sensitivity)
        if problems.output == "coef":
            return Outcome(self._build_linear_fits(indices, solution, targets, gains), is_accurate)
        scores = solution.samples[:, :, :-1] / np.where(roots > 0, roots, 1)[:, None, :]
        scores -= solution.samples[:, :, -1:] / mean_roots[:, :, None]
        fits = self._build_held_out_fits(indices, test, solution, targets, totals, scores)
        return Outcome(fits, is_accurate)
