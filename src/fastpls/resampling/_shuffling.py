"""The folds of a permutation test, and the permutations under which it is exact."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import gammaln
from sklearn import model_selection

from .._utils.validation import Array
from ..pls._splitting import Folds, build_folds, find_samples
from ._experiment import Experiment

_SPLITTERS_THAT_IGNORE_Y = (
    model_selection.GroupKFold,
    model_selection.GroupShuffleSplit,
    model_selection.KFold,
    model_selection.LeaveOneGroupOut,
    model_selection.LeaveOneOut,
    model_selection.LeavePGroupsOut,
    model_selection.LeavePOut,
    model_selection.PredefinedSplit,
    model_selection.RepeatedKFold,
    model_selection.ShuffleSplit,
    model_selection.TimeSeriesSplit,
)
# Folds that depend on y are kept, and y is permuted within them, if that leaves at least this
# many distinct arrangements. Otherwise it would cost power, and each permutation is split again.
_MIN_ARRANGEMENTS = 1e6


def _rank_rows(values: Array) -> Array:
    """Return an index from 0 that is equal for equal rows."""
    return np.unique(values, axis=0, return_inverse=True)[1]


@dataclass(frozen=True, eq=False)
class Shuffler:
    """Permutes the targets of whole units (sets of rows), within strata of units."""

    unit_index: Array  # (samples,)
    strata: Array  # (units,)

    def count_log_arrangements(self, Y: Array) -> float:
        """Return the logarithm of the number of distinct permuted targets."""
        first_rows = np.unique(self.unit_index, return_index=True)[1]
        repeats = np.bincount(_rank_rows(np.column_stack([self.strata, Y[first_rows]])))
        return float(gammaln(np.bincount(self.strata) + 1).sum() - gammaln(repeats + 1).sum())

    def draw_permutations(self, rng: np.random.Generator, count: int) -> Array:
        """Return (count, samples) indices: the row whose target each row receives."""
        n_units, n_samples = len(self.strata), len(self.unit_index)
        shuffled = np.argsort(self.strata + rng.random((count, n_units)) / 2, axis=1)
        donors = shuffled[:, np.argsort(np.argsort(self.strata, kind="stable"))[self.unit_index]]
        rows = np.argsort(self.unit_index, kind="stable")
        if n_units == n_samples:
            return rows[donors]
        sizes = np.bincount(self.unit_index)
        starts = np.cumsum(sizes) - sizes
        positions = np.argsort(rows) - starts[self.unit_index]
        return rows[starts[donors] + positions % sizes[donors]]


class PermutationDesign:
    """Draws permutations, and gives the folds of each.

    Under the null hypothesis, the rows of X are exchangeable given y. Any subgroup of the
    permutations therefore gives an exact test, such as those that preserve folds chosen from y.
    """

    def __init__(self, experiment: Experiment, cv: Any) -> None:
        self._experiment, self._cv = experiment, cv
        self._X = experiment.get_numeric_features()
        self.folds = self._build_folds(slice(None))
        self._shuffler = self._find_units()
        self.has_shared_folds = not self._depends_on_targets()
        if not self.has_shared_folds and (within_folds := self._restrict_to_folds()):
            self._shuffler, self.has_shared_folds = within_folds, True

    def _build_folds(self, rows: Array | slice) -> Folds:
        experiment = self._experiment
        labels = None if experiment.labels is None else experiment.labels[rows]
        y = experiment.y[rows] if labels is None else labels
        return build_folds(self._cv, self._X, y, labels=labels, groups=experiment.groups)

    def _depends_on_targets(self) -> bool:
        experiment, cv = self._experiment, self._cv
        if isinstance(cv, Integral):
            return experiment.labels is not None and experiment.groups is None
        return cv is None or (hasattr(cv, "split") and type(cv) not in _SPLITTERS_THAT_IGNORE_Y)

    def _find_units(self) -> Shuffler:
        """Exchange groups of one target or replicates as wholes, and rows within other groups."""
        Y, labels, groups = self._experiment.Y, self._experiment.labels, self._experiment.groups
        units = rows = np.arange(len(Y))
        if groups is not None:
            first_rows = np.unique(groups, return_index=True)[1]
            if (Y[first_rows[groups]] != Y).any():
                return Shuffler(rows, groups)
            units = groups
        elif self._cv is None:
            units = find_samples(
                self._X, Y if labels is None else labels[:, None], rows, labels, None
            )
        return Shuffler(units, np.zeros(units.max() + 1, np.intp))

    def _restrict_to_folds(self) -> Shuffler | None:
        """Return the shuffler that preserves every fold, if it has enough arrangements."""
        folds, units, strata = self.folds, self._shuffler.unit_index, self._shuffler.strata
        if not folds.is_partition:
            return None
        row_folds, unit_folds = np.empty_like(units), np.empty_like(strata)
        row_folds[folds.test_indices] = folds.fold_index
        unit_folds[units] = row_folds
        if (unit_folds[units] != row_folds).any():
            return None
        shuffler = Shuffler(units, _rank_rows(np.column_stack([strata, unit_folds])))
        log_count = shuffler.count_log_arrangements(self._experiment.Y)
        is_sufficient = log_count >= min(
            math.log(_MIN_ARRANGEMENTS), self._shuffler.count_log_arrangements(self._experiment.Y)
        )
        return shuffler if is_sufficient else None

    def draw(
        self, rng: np.random.Generator, count: int, *, includes_identity: bool
    ) -> tuple[Array, Folds | list[Folds]]:
        """Return `count` permutations, and their shared folds or the folds of each."""
        permutations = self._shuffler.draw_permutations(rng, count - includes_identity)
        folds = [] if self.has_shared_folds else [self._build_folds(p) for p in permutations]
        if includes_identity:
            permutations = np.vstack([np.arange(permutations.shape[1]), permutations])
            folds.insert(0, self.folds)
        return permutations, self.folds if self.has_shared_folds else folds
