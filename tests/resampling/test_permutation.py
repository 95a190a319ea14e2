import _thread
import threading

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_regression_data
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    cross_val_predict,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from fastpls import (
    KernelPLS,
    KernelPLSCV,
    OPLSRegression,
    PLSClassifier,
    PLSClassifierCV,
    PLSRegression,
    PLSRegressionCV,
    SparsePLSRegression,
)
from fastpls.resampling import _scoring, run_permutation_test
from fastpls.resampling._experiment import Experiment
from fastpls.resampling._shuffling import PermutationDesign

pytestmark = pytest.mark.filterwarnings("ignore:The cross-validation error is lowest")


def draw_permutations(estimator, X, y, count, cv=None, groups=None):
    """Return the permutations of `run_permutation_test`, after the identity, and their folds."""
    design = PermutationDesign(Experiment.from_arguments(estimator, X, y, groups), cv)
    return design.draw(np.random.default_rng(0), count + 1, includes_identity=True)


def get_scores(result):
    return np.append(result.score, result.permutation_scores)


@pytest.mark.parametrize(
    "estimator",
    [
        PLSRegression(3),
        PLSRegression(3, scale=False),
        KernelPLS(3),
        KernelPLS(3, kernel="polynomial", gamma=0.01),
        KernelPLS(3, n_landmarks=12),
        OPLSRegression(2),
        SparsePLSRegression(2, n_nonzero_features=4),
        make_pipeline(StandardScaler(), KernelPLS(2)),
    ],
    ids=str,
)
@pytest.mark.parametrize("cv", [KFold(4), LeaveOneOut()], ids=str)
def test_scores_equal_cross_val_predict(estimator, cv):
    X, Y = make_regression_data(21, 9)
    result = run_permutation_test(estimator, X, Y, n_permutations=2, cv=cv)
    orders = draw_permutations(estimator, X, Y, 2, cv)[0]
    expected = [
        r2_score(y, cross_val_predict(estimator, X, y, cv=cv), multioutput="variance_weighted")
        for y in Y[orders]
    ]
    assert_close(get_scores(result), expected)
    assert result.pvalue == np.mean(np.array(expected) >= expected[0])
    correlations = [np.corrcoef(y.T, Y.T).diagonal(2).mean() for y in Y[orders[1:]]]
    assert_close(result.permutation_correlations, correlations)


@pytest.mark.parametrize(
    "estimator",
    [
        PLSRegression(3),
        KernelPLS(3),
        OPLSRegression(),
        PLSRegressionCV(3),
        PLSClassifier(),
        PLSClassifier(regressor=OPLSRegression()),
        PLSClassifierCV(3),
    ],
    ids=str,
)
def test_pls_models_are_not_refitted(monkeypatch, estimator):
    monkeypatch.delattr(_scoring.RefitScorer, "compute_press")
    X, Y = make_regression_data(60, 9)
    result = run_permutation_test(estimator, X, (Y[:, 0] > 3) * 1, n_permutations=99)
    assert result.pvalue == 0.01


@pytest.mark.parametrize("cls", [PLSRegressionCV, KernelPLSCV])
@pytest.mark.parametrize("selection", ["min", "one-se"])
@pytest.mark.parametrize("cv", [None, 3, ShuffleSplit(4, test_size=8, random_state=0)], ids=str)
def test_each_permutation_selects_its_own_model(cls, selection, cv):
    X, Y = make_regression_data(40, 9, 1)
    estimator = cls(5, cv=cv, selection=selection)
    result = run_permutation_test(estimator, X, Y[:, 0], n_permutations=5)
    orders, folds = draw_permutations(estimator, X, Y[:, 0], 5, cv)
    models = [clone(estimator).set_params(cv=list(folds)).fit(X, y) for y in Y[orders, 0]]
    assert_close(get_scores(result), [model.q2_ for model in models])
    assert result.score == pytest.approx(estimator.fit(X, Y[:, 0]).q2_)


@pytest.mark.parametrize("regressor", [None, OPLSRegression(), SparsePLSRegression(2, 5)], ids=str)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "cv", [3, RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0)]
)
def test_classifier_in_pipeline_has_the_same_scores(regressor, n_classes, cv):
    X, Y = make_regression_data(24, 9)
    labels = np.array(list("abc"))[Y[:, 0].argsort().argsort() * n_classes // 24]
    classifier = PLSClassifier(regressor=regressor)
    direct, piped = (
        get_scores(run_permutation_test(estimator, X, labels, n_permutations=2, cv=cv))
        for estimator in (classifier, make_pipeline(StandardScaler(), classifier))
    )
    assert_close(direct, piped)
    assert direct.argmax() == 0


def test_other_classifiers_are_scored_on_probabilities():
    X, Y = make_regression_data(30, 4)
    y, estimator = Y[:, 0] > 3, LogisticRegression()
    probabilities = cross_val_predict(estimator, X, y, cv=3, method="predict_proba")[:, 1]
    result = run_permutation_test(estimator, X, y, n_permutations=1, cv=3)
    assert result.score == pytest.approx(r2_score(y, probabilities))


@pytest.mark.parametrize(
    ("estimator", "n_replicates"),
    [(PLSRegression(2), 1), (PLSRegressionCV(5), 1), (PLSClassifier(), 1), (PLSRegression(2), 3)],
    ids=str,
)
def test_null_pvalues_are_uniform(estimator, n_replicates):
    rng, pvalues = np.random.default_rng(0), []
    for seed in range(400):
        X, y = rng.normal(size=(40, 20)), rng.normal(size=40)
        X = X.repeat(n_replicates, axis=0) + 0.1 * rng.normal(size=(40 * n_replicates, 20))
        y = (np.arange(40) % 2 if isinstance(estimator, PLSClassifier) else y).repeat(n_replicates)
        result = run_permutation_test(estimator, X, y, n_permutations=39, random_state=seed)
        pvalues.append(result.pvalue)
    assert 0.03 <= np.mean(np.array(pvalues) <= 0.05) <= 0.07
    assert abs(np.mean(pvalues) - 0.5) < 0.05


def test_groups_of_one_target_are_exchanged_whole():
    X, _ = make_regression_data(30, 4)
    groups = np.repeat(np.arange(12), [2, 3] * 6)
    orders, _ = draw_permutations(PLSRegression(), X, groups * 1.0, 20, GroupKFold(3), groups)
    donors = groups[orders]
    assert (donors == donors[:, np.searchsorted(groups, groups)]).all()
    assert all(len(set(row)) == 12 for row in donors) and len(np.unique(donors, axis=0)) == 21


def test_other_groups_are_permuted_within():
    X, Y = make_regression_data(30, 4)
    groups = np.arange(30) % 5
    orders, _ = draw_permutations(PLSRegression(), X, Y, 20, None, groups)
    assert (groups[orders] == groups).all() and (np.sort(orders) == np.arange(30)).all()
    assert len(np.unique(orders, axis=0)) == 21


@pytest.mark.parametrize(
    ("shape", "scale"), [((60, 900), True), ((200, 300), False), ((1500, 12), True)]
)
def test_result_is_identical_on_any_thread_count(shape, scale):
    X, Y = make_regression_data(*shape)
    scores = []
    for n_threads in (1, 2, 3):
        with threadpool_limits(n_threads):
            result = run_permutation_test(PLSRegression(4, scale=scale), X, Y, n_permutations=100)
        scores.append(get_scores(result))
    assert (np.array(scores) == scores[0]).all()


def test_seed_selects_the_permutations_and_chunks_do_not(monkeypatch):
    arguments = PLSRegression(), *make_regression_data(30, 4)
    first, other = (
        run_permutation_test(*arguments, n_permutations=60, random_state=s) for s in (0, 1)
    )
    monkeypatch.setattr("fastpls.resampling.permutation._MAX_CHUNK_VALUES", 1)
    assert_close(get_scores(run_permutation_test(*arguments, n_permutations=60)), get_scores(first))
    assert first.score == other.score
    assert not np.isin(first.permutation_scores, other.permutation_scores).any()


@pytest.mark.parametrize("convert", [sparse.csc_array, pd.DataFrame, np.ndarray.tolist])
def test_containers_give_the_same_scores(convert):
    X, Y = make_regression_data(30, 40)
    scores = [
        get_scores(run_permutation_test(PLSRegression(), values, Y, n_permutations=9))
        for values in (X, convert(X))
    ]
    assert_close(*scores)


def test_missing_values_and_string_columns_are_refitted():
    X, Y = make_regression_data(30, 4)
    frame = pd.DataFrame(X).add_prefix("x").assign(site=list("ab") * 15)
    encoder = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    X[3, 2] = np.nan
    for estimator, values in [
        (make_pipeline(encoder, PLSRegression()), frame),
        (PLSRegression(nan_policy="omit"), X),
    ]:
        assert run_permutation_test(estimator, values, Y, n_permutations=4).pvalue == 0.2


def test_progress_bar_counts_the_permutations(capsys):
    run_permutation_test(PLSRegressionCV(), *make_regression_data(), progress=True)
    assert "1001/1001" in capsys.readouterr().err


@pytest.mark.usefixtures("sigint_handler")
def test_keyboard_interrupt_stops_the_test():
    timer = threading.Timer(0.3, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        run_permutation_test(
            PLSRegression(9), *make_regression_data(400, 500), n_permutations=10**7
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_permutations": 0}, "n_permutations"),
        ({"random_state": "a"}, "random_state"),
        ({"progress": "yes"}, "progress"),
        ({"estimator": PLSRegression}, "estimator must be"),
        ({"estimator": PLSRegression(0)}, "n_components"),
        ({"X": np.full((20, 3), np.nan)}, "X contains NaN"),
        ({"y": np.full(20, np.nan)}, "y contains NaN"),
        ({"y": np.ones(20)}, "y is constant"),
        ({"y": np.ones(19)}, "inconsistent numbers"),
        ({"y": np.ma.masked_equal(np.arange(20), 3)}, "y has masked"),
        ({"groups": [1, 2]}, "groups has shape"),
    ],
)
def test_invalid_arguments_raise(change, message):
    X, Y = make_regression_data(20, 3)
    with pytest.raises(ValueError, match=message):
        run_permutation_test(**{"estimator": PLSRegression(), "X": X, "y": Y} | change)
