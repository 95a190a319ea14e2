"""The problems of a batch, and the form in which solvers return their fits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from ..._utils.validation import Array
from .._kernel_functions import Kernel
from .._splitting import Folds
from .dataset import Dataset

# Held-out scores; those and Q; or coefficients and VIP.
type Output = Literal["scores", "diagnostics", "coef"]


class ModelSettings(NamedTuple):
    """The model of each fit. `kernel` has its gamma resolved, and is None for a linear model."""

    n_components: int
    scale: bool = False
    kernel: Kernel | None = None
    n_landmarks: int | None = None
    seed: int = 0


class TestRows(NamedTuple):
    """Test rows (fits, max_test_rows) and their relative weights, which are 0 for padding."""

    indices: Array
    weights: Array


class HeldOutFits(NamedTuple):
    """Some fits on their test rows. A fit predicts y_mean + scores' y_loadings."""

    problems: Array  # (fits,)
    test_indices: Array  # (fits, max_test_rows)
    test_weights: Array  # (fits, max_test_rows)
    y_mean: Array  # (fits, targets)
    y_loadings: Array  # (fits, components, targets)
    scores: Array  # (fits, components, max_test_rows)
    score_precision: Array  # (fits,) 1 / the variance of every training score.
    q_residuals: Array | None = None  # (fits, max_test_rows)


class LinearFits(NamedTuple):
    """Some linear fits, in the original units."""

    problems: Array  # (fits,)
    coef: Array  # (fits, targets, features)
    vip: Array  # (fits, features)


def select_fits[Fits: (HeldOutFits, LinearFits)](fits: Fits, is_selected: Array) -> Fits:
    """Return the fits where `is_selected` is true."""
    fields: list[Any] = [None if field is None else field[is_selected] for field in fits]
    return type(fits)(*fields)


@dataclass(frozen=True, eq=False)
class Problems:
    """Fits that share X, and differ in sample weights and in the order of Y's rows.

    Attributes
    ----------
    weightings : Folds or ndarray of shape (n_weightings, n_samples)
        Training folds, or multipliers of the dataset's sample weights.
    weighting_index : ndarray of shape (n_problems,)
        The weighting of each problem, in ascending order.
    permutations : ndarray of shape (n_permutations, n_samples) or None
    permutation_index : ndarray of shape (n_problems,) or None
        Problem i has the targets `Y[permutations[permutation_index[i]]]`.
    """

    dataset: Dataset
    Y: Array
    settings: ModelSettings
    output: Output
    weightings: Folds | Array
    weighting_index: Array
    permutations: Array | None = None
    permutation_index: Array | None = None

    @property
    def folds(self) -> Folds:
        """The weightings, if they are folds."""
        assert isinstance(self.weightings, Folds)
        return self.weightings

    @cached_property
    def n_components(self) -> int:
        """The largest number of components that a problem can have."""
        n_samples, n_features = self.dataset.X.shape
        kernel = self.settings.kernel
        max_rank = n_features if kernel is None or kernel.name == "linear" else n_samples
        return max(min(self.settings.n_components, n_samples - 1, max_rank), 1)

    @cached_property
    def target_rows(self) -> Array:
        """Y' in float64."""
        return np.ascontiguousarray(self.Y.T, np.float64)

    def get_permutations(self, indices: Array) -> Array:
        """Return each fit's order of Y's rows, or one row if Y is not permuted."""
        if self.permutations is None or self.permutation_index is None:
            return np.arange(len(self.Y))[None]
        selected = self.permutation_index[indices]
        if (selected[1:] - selected[:-1] == 1).all():
            return self.permutations[selected[0] : selected[-1] + 1]
        return self.permutations.take(selected, axis=0)

    def get_targets(self, indices: Array, rows: Array) -> Array:
        """Return the targets (fits, targets, rows) at each fit's `rows`."""
        if self.permutations is not None and self.permutation_index is not None:
            rows = self.permutations.take(
                self.permutation_index[indices, None] * len(self.Y) + rows
            )
        return self.target_rows.take(rows, axis=1).transpose(1, 0, 2)

    def get_test_rows(self, indices: Array) -> TestRows:
        """Return the test rows of these problems."""
        fold_index = self.weighting_index[indices]
        padded, is_test_row = self.folds.get_padded_test_rows(fold_index)
        return TestRows(padded, self.dataset.relative_weights.take(padded) * is_test_row)

    def get_weights(self, indices: Array) -> Array:
        """Return the relative training weights (fits, samples), or one row if the fits share it."""
        if self.weighting_index[indices[0]] == self.weighting_index[indices[-1]]:
            indices = indices[:1]
        selected, weights = self.weighting_index[indices], self.dataset.relative_weights
        if not isinstance(self.weightings, Folds):
            return self.weightings[selected] * weights
        rows = weights[None].repeat(len(indices), axis=0)
        rows[np.arange(len(indices))[:, None], self.folds.get_padded_test_rows(selected)[0]] = 0
        if self.folds.train_indices:
            for row, fold in zip(rows, selected.tolist(), strict=True):
                if (train := self.folds.train_indices.get(fold)) is not None:
                    row[:] = weights * np.bincount(train, minlength=len(weights))
        return rows
