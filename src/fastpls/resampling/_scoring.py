"""The cross-validated PRESS of permuted targets: in batches, or by refitting the estimator."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from .._utils.validation import Array, Matrix
from ..pls._classifier_base import BasePLSClassifier
from ..pls._cv_results import compute_target_factors, select_models
from ..pls._folds import Dataset, ModelSettings, cross_validate_permutations
from ..pls._solvers.kernel import center_points_and_resolve_gamma
from ..pls._splitting import Folds
from ._experiment import Experiment, get_final_step

type Progress = Callable[[float], Any]


def _list_folds(folds: Folds | list[Folds], count: int) -> list[Folds]:
    return [folds] * count if isinstance(folds, Folds) else folds


def _predict_indicators(fitted: Any, X: Any, classes: Array) -> Array:
    """Return a classifier's estimate of the indicators that `encode_labels` gives."""
    classifier = get_final_step(fitted)
    if isinstance(classifier, BasePLSClassifier):
        while isinstance(fitted, Pipeline):
            X, fitted = fitted[:-1].transform(X) if len(fitted) > 1 else X, fitted[-1]
        outputs = classifier.regressor_.predict(X).reshape(np.shape(X)[0], -1)
        outputs = np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs
    else:
        outputs = fitted.predict_proba(X)
    indicators = np.zeros((len(outputs), len(classes)))  # A training fold may lack a class.
    indicators[:, np.searchsorted(classes, classifier.classes_)] = outputs
    return indicators[:, 1:] if len(classes) == 2 else indicators


class RefitScorer:
    """Clones and fits the estimator for every fold."""

    values_per_fold = 1

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        is_fitted_to_labels = experiment.labels is not None and experiment.y is not experiment.Y
        self._classes = np.unique(experiment.y) if is_fitted_to_labels else None

    def _predict_fold(self, y: Array, train: Array, test: Array) -> Array:
        experiment, classes = self._experiment, self._classes
        if classes is not None and (y[train] == y[train[0]]).all():  # A classifier needs 2 classes.
            indicators = classes == y[train[0]]
            return np.float64(1) * (indicators[1:] if len(classes) == 2 else indicators)
        fitted, X = experiment.fit_clone(train, y), experiment.take_rows(test, train)
        if classes is None:
            return np.reshape(fitted.predict(X), (len(test), -1))
        return _predict_indicators(fitted, X, classes)

    def compute_press(
        self, permutations: Array, folds: Folds | list[Folds], advance: Progress
    ) -> Array:
        """Return the PRESS of each permutation, summed over the targets."""
        press = np.zeros(len(permutations))
        for index, own_folds in enumerate(_list_folds(folds, len(permutations))):
            y, Y = self._experiment.y[permutations[index]], self._experiment.Y[permutations[index]]
            for train, test in own_folds:
                errors = self._predict_fold(y, train, test) - Y[test]
                press[index] += np.square(errors, dtype=np.float64).sum()
            advance(1)
        return press


class BatchScorer:
    """Solves all permutations and folds together.

    With a `selection` rule, each permutation chooses among `candidates` and their component
    counts. With `has_fold_gamma`, each training fold resolves the kernel's gamma="scale".
    """

    def __init__(
        self,
        X: Matrix,
        Y: Array,
        candidates: list[ModelSettings],
        *,
        selection: str | None = None,
        has_fold_gamma: bool = False,
    ) -> None:
        self._dataset, self._Y, self._candidates = Dataset(X, None), Y, candidates
        self._selection, self._has_fold_gamma = selection, has_fold_gamma
        self._n_counts = min(candidates[0].n_components, len(Y)) if selection else 1
        self.values_per_fold = 2 * len(candidates) * self._n_counts

    def _solve_with_fold_gamma(
        self, permutations: Array, folds: Folds | list[Folds], settings: ModelSettings
    ) -> Iterator[tuple[Array, Array, Array]]:
        assert settings.kernel is not None
        X, all_indices = self._dataset.X, np.arange(len(permutations))
        is_shared = isinstance(folds, Folds)
        for position, own_folds in enumerate(_list_folds(folds, 1)):
            indices = all_indices if is_shared else all_indices[position : position + 1]
            for fold in range(len(own_folds)):
                X_train = X[own_folds.get_train_rows(fold)]
                kernel = center_points_and_resolve_gamma(X_train, None, settings.kernel, "scale")[0]
                for solved, _, errors in cross_validate_permutations(
                    self._dataset,
                    self._Y,
                    own_folds.select(fold),
                    permutations[indices],
                    settings._replace(kernel=kernel),
                ):
                    yield indices[solved], np.full(len(solved), fold), errors

    def _solve(
        self, permutations: Array, folds: Folds | list[Folds], settings: ModelSettings
    ) -> Iterator[tuple[Array, Array, Array]]:
        if self._has_fold_gamma:
            return self._solve_with_fold_gamma(permutations, folds, settings)
        return cross_validate_permutations(self._dataset, self._Y, folds, permutations, settings)

    def compute_press(
        self, permutations: Array, folds: Folds | list[Folds], advance: Progress
    ) -> Array:
        """Return the PRESS of each permutation's selected model, summed over the targets."""
        count, all_folds = len(permutations), _list_folds(folds, len(permutations))
        fold_sizes = np.zeros((count, max(map(len, all_folds))))
        for sizes, own_folds in zip(fold_sizes, all_folds, strict=True):
            sizes[: len(own_folds)] = own_folds.test_sizes
        n_fits, n_solved = np.count_nonzero(fold_sizes) * len(self._candidates), 0
        factors = compute_target_factors(self._Y, None, scale=self._candidates[0].scale)
        press, criterion = np.zeros((2, *fold_sizes.shape, len(self._candidates), self._n_counts))
        for candidate, settings in enumerate(self._candidates):
            for permutation, fold, errors in self._solve(permutations, folds, settings):
                counts = np.arange(self._n_counts) if self._selection else np.array([-1])
                errors = errors[:, np.minimum(counts, errors.shape[1] - 1)]
                press[permutation, fold, candidate] = errors.sum(axis=2)
                criterion[permutation, fold, candidate] = np.einsum("bam,m->ba", errors, factors)
                advance((n_solved + len(fold)) * count // n_fits - n_solved * count // n_fits)
                n_solved += len(fold)
        choice = select_models(criterion, fold_sizes, self._selection or "min")
        return press.sum(axis=1)[np.arange(count), choice.candidate, choice.component]
