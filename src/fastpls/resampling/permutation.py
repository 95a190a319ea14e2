"""The permutation test of a cross-validated score."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from .._utils.validation import Array, check_choice, check_integer
from ..pls._cv_results import compute_q2
from ..pls._splitting import Folds
from ..pls.classifier import PLSClassifierCV
from ..pls.kernel import KernelPLS
from ..pls.selection import KernelPLSCV, PLSRegressionCV
from ._experiment import BATCHED_TYPES, Experiment, create_generator, track_progress
from ._scoring import BatchScorer, RefitScorer
from ._shuffling import PermutationDesign

MAX_PERMUTATIONS = 100_000_000
# Permutations are drawn and scored in chunks of about this many values, which bounds the memory.
_MAX_CHUNK_VALUES = 2**21
# A permutation that reproduces y must count, whatever the rounding of its score.
_TIE_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class PermutationTestResult:
    """The result of `run_permutation_test`.

    Attributes
    ----------
    score : float
        The cross-validated 1 - PRESS / (total sum of squares) of y, summed over the targets.
    permutation_scores : ndarray of shape (n_permutations,)
        The same for each permutation of y.
    pvalue : float
        (1 + the number of permutation scores of at least `score`) / (1 + n_permutations).
    permutation_correlations : ndarray of shape (n_permutations,)
        The correlation of each permutation with y, averaged over the targets.

    Examples
    --------
    >>> from fastpls import PLSRegression
    >>> from fastpls.resampling import run_permutation_test
    >>> result = run_permutation_test(PLSRegression(1), [[x] for x in range(30)], range(30))
    >>> round(result.score, 6), result.permutation_scores.shape
    (1.0, (1000,))
    """

    score: float
    permutation_scores: Array
    pvalue: float
    permutation_correlations: Array


def _build_scorer(
    estimator: Any, experiment: Experiment, folds: Folds
) -> BatchScorer | RefitScorer:
    regressor = experiment.estimator
    if type(regressor) not in BATCHED_TYPES:
        return RefitScorer(experiment)
    # One ordinary fit validates X and the parameters.
    has_candidates = type(regressor) in (PLSRegressionCV, KernelPLSCV)
    fitted = experiment.fit_clone(**({"cv": folds} if has_candidates else {}))
    if (batch := experiment.prepare_batch(fitted)) is None:
        return RefitScorer(experiment)
    X, settings = batch
    if has_candidates:
        candidates = fitted._list_candidates(X, None)
        return BatchScorer(X, experiment.Y, candidates, selection=fitted.selection)
    if isinstance(estimator, PLSClassifierCV):
        selection = check_choice("selection", estimator.selection, ("min", "one-se"))
        return BatchScorer(X, experiment.Y, [settings], selection=selection)
    has_fold_gamma = (
        type(fitted) is KernelPLS and isinstance(fitted.gamma, str) and fitted.gamma_ is not None
    )
    return BatchScorer(X, experiment.Y, [settings], has_fold_gamma=has_fold_gamma)


def _compare_targets(
    Y: Array, permutations: Array, folds: Folds | list[Folds]
) -> tuple[Array, Array]:
    """Return each permutation's sum of squares on its test rows, and its correlation with Y."""
    all_folds = [folds] if isinstance(folds, Folds) else folds
    counts = np.array([np.bincount(own.test_indices, minlength=len(Y)) for own in all_folds], float)
    total_squares, correlations = np.zeros((2, len(permutations)))
    columns = [column - column.mean() for column in Y.T.astype(np.float64) if np.ptp(column)]
    for column in columns:
        permuted = column[permutations]
        permuted -= permuted.mean(axis=1, keepdims=True)
        unit = column / np.sqrt(np.einsum("n,n", column, column))
        norms = np.sqrt(np.einsum("vn,vn->v", permuted, permuted))
        correlations += np.einsum("vn,n->v", permuted, unit) / np.where(norms > 0, norms, 1)
        permuted -= (np.einsum("vn,vn->v", permuted, counts) / counts.sum(axis=1))[:, None]
        total_squares += np.einsum("vn,vn,vn->v", permuted, permuted, counts)
    return total_squares, correlations / len(columns)


def run_permutation_test(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    n_permutations: int = 1000,
    cv: Any = None,
    groups: Any = None,
    random_state: Any = 0,
    progress: bool = False,
) -> PermutationTestResult:
    """Test whether the cross-validated Q² of an estimator exceeds that of permuted targets.

    A classifier is scored on its class indicators. A CV estimator repeats its choice of components
    (and gamma) in each permutation, by the least PRESS on the same folds or its "one-se" rule.
    PLS, kernel PLS and OPLS models are fitted in batches, and any other estimator fold by fold.

    Parameters
    ----------
    estimator : estimator or Pipeline
        A regressor, or a classifier that is a PLS classifier or has `predict_proba`. It is cloned.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Samples.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        Targets or class labels.
    n_permutations : int, default=1000
        The least attainable p-value is 1 / (n_permutations + 1).
    cv : int, splitter, iterable of (train, test), or None, default=None
        As in `PLSRegressionCV`. None is the `cv` of a CV estimator, or else the default folds.
    groups : array-like of shape (n_samples,), default=None
        Samples of one group are held out together. If y is constant within every group, whole
        groups exchange their targets. Otherwise y is permuted within each group.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the permutations.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    PermutationTestResult
        `score`, `permutation_scores`, `pvalue` and `permutation_correlations`.

    Examples
    --------
    >>> from fastpls import PLSClassifier
    >>> from fastpls.resampling import run_permutation_test
    >>> from sklearn.datasets import load_wine
    >>> result = run_permutation_test(PLSClassifier(), *load_wine(return_X_y=True))
    >>> round(result.score, 1), round(result.pvalue, 3)
    (0.8, 0.001)
    """
    total = check_integer("n_permutations", n_permutations, maximum=MAX_PERMUTATIONS) + 1
    rng, experiment = (
        create_generator(random_state),
        Experiment.from_arguments(estimator, X, y, groups),
    )
    if not np.ptp(experiment.Y, axis=0).any():
        raise ValueError("y is constant, so all of its permutations are equal.")
    if cv is None and isinstance(estimator, (PLSRegressionCV, KernelPLSCV, PLSClassifierCV)):
        cv = estimator.cv
    if not (cv is None or isinstance(cv, Integral) or hasattr(cv, "split")):
        cv = list(check_cv(cv).split())
    design = PermutationDesign(experiment, cv)
    scorer = _build_scorer(estimator, experiment, design.folds)
    n_values = len(experiment.Y) + len(design.folds) * (scorer.values_per_fold + 3)
    chunk_size, chunks = max(_MAX_CHUNK_VALUES // n_values, 24), []
    with track_progress(total, "permutation", progress) as advance:
        for start in range(0, total, chunk_size):
            count = min(chunk_size, total - start)
            permutations, folds = design.draw(rng, count, includes_identity=start == 0)
            press = scorer.compute_press(permutations, folds, advance)
            total_squares, correlations = _compare_targets(experiment.Y, permutations, folds)
            chunks.append((compute_q2(press, total_squares), correlations))
    scores, correlations = np.hstack(chunks)
    if not np.isfinite(scores).all():
        raise ValueError("The estimator's held-out predictions are not finite. Check X.")
    n_extreme = np.count_nonzero(scores >= scores[0] - _TIE_TOLERANCE * max(abs(scores[0]), 1))
    return PermutationTestResult(
        float(scores[0]), scores[1:], int(n_extreme) / total, correlations[1:]
    )
