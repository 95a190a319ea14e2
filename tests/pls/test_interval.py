"""IntervalPLSSelector against a forward selection by separate fits."""

import numpy as np
import pytest
from helpers import assert_close, make_regression_data
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import config_context
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from fastpls import IntervalPLSSelector, PLSRegression

pytestmark = pytest.mark.filterwarnings("ignore:The cross-validation error is lowest")

SPLITTERS = [
    KFold(3),
    RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
    ShuffleSplit(2, test_size=0.3, train_size=0.6, random_state=0),
    TimeSeriesSplit(2),
]
# The first shape is solved from X'X, and the second from XX'.
SHAPES = [(60, 23), (21, 50)]


def compute_error_path(X, Y, weights, selector):
    """Return the pooled mean squared errors (components, targets)."""
    errors, test_weights = [], []
    for train, test in selector.cv.split(X):
        model = PLSRegression(selector.max_components, scale=selector.scale)
        errors.append(model.fit(X[train], Y[train], weights[train]).predict_path(X[test]) - Y[test])
        test_weights.append(weights[test])
    return np.average(np.hstack(errors) ** 2, axis=1, weights=np.hstack(test_weights))


def select_by_loop(X, Y, weights, selector):
    intervals = np.array_split(np.arange(X.shape[1]), selector.n_intervals)
    variances = np.atleast_2d(np.cov(Y.T, aweights=weights)).diagonal() if selector.scale else 1
    selected, errors = [], []
    for _ in range(selector.n_intervals_to_select):
        results = []
        for index in sorted(set(range(len(intervals))) - set(selected)):
            columns = np.hstack([intervals[i] for i in [*selected, index]])
            path = compute_error_path(X[:, columns], Y, weights, selector)
            criteria = np.sum(path / variances, axis=1)
            results.append((criteria.min(), index, criteria.argmin() + 1, path[criteria.argmin()]))
        _, index, n_components, error = min(results)
        if not selected:
            interval_errors = [result[-1] for result in results]
        selected.append(index)
        errors.append(error)
    return selected, n_components, np.sqrt(interval_errors), np.sqrt(errors)


@settings(max_examples=25)
@given(
    shape=st.sampled_from(SHAPES),
    n_targets=st.integers(1, 3),
    cv=st.sampled_from(SPLITTERS),
    scale=st.booleans(),
    is_weighted=st.booleans(),
)
def test_matches_loop_of_fits(shape, n_targets, cv, scale, is_weighted):
    X, Y = make_regression_data(*shape, m=n_targets)
    weights = np.random.default_rng(0).uniform(0.2, 3, len(X)) if is_weighted else np.ones(len(X))
    selector = IntervalPLSSelector(6, n_intervals_to_select=3, max_components=3, cv=cv, scale=scale)
    selector.fit(X, Y, weights if is_weighted else None)
    selected, n_components, interval_rmse, rmse_path = select_by_loop(X, Y, weights, selector)
    assert selector.selected_intervals_.tolist() == selected
    assert selector.n_components_ == n_components
    assert_close(selector.interval_rmse_, interval_rmse)
    assert_close(selector.rmse_path_, rmse_path)


@pytest.mark.parametrize("n_intervals", [20, 4])
def test_errors_are_accurate_on_spectra(data_dir, n_intervals):
    table = np.loadtxt(data_dir / "nir" / "gasoline.csv", delimiter=",", skiprows=1)
    X, Y = table[:, 1:], table[:, :1]
    selector = IntervalPLSSelector(n_intervals, max_components=12, cv=KFold(5)).fit(X, Y)
    expected = [
        compute_error_path(X[:, start:stop], Y, np.ones(60), selector).min(axis=0)
        for start, stop in selector.intervals_
    ]
    assert_close(selector.interval_rmse_, np.sqrt(expected), 1e-7)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("cv", [LeaveOneOut(), *SPLITTERS[:2]])
def test_groups_of_folds_give_the_same_result(monkeypatch, shape, cv):
    X, Y = make_regression_data(*shape)
    selector = IntervalPLSSelector(6, n_intervals_to_select=3, cv=cv)
    expected = selector.fit(X, Y).rmse_path_
    monkeypatch.setattr("fastpls.pls._solvers.intervals.MAX_CACHE_BYTES", 20_000)
    assert_close(selector.fit(X, Y).rmse_path_, expected)


@pytest.mark.parametrize("shape", [(900, 120), (40, 3000)])
def test_result_does_not_depend_on_thread_count(shape):
    X, Y = make_regression_data(*shape)
    selector, paths = (
        IntervalPLSSelector(7, n_intervals_to_select=2, max_components=3, cv=KFold(3)),
        [],
    )
    for n_threads in (1, 2):
        with threadpool_limits(n_threads):
            paths.append(selector.fit(X, Y).rmse_path_)
    assert np.array_equal(*paths)
    expected = compute_error_path(selector.transform(X), Y, np.ones(len(X)), selector)
    assert_close(paths[0][-1], np.sqrt(expected[selector.n_components_ - 1]))


@pytest.mark.parametrize("shape", SHAPES)
def test_feature_that_is_constant_in_a_training_fold_is_ignored_there(shape):
    X, Y = make_regression_data(*shape)
    X[2:, 0] = 0.1
    selector = IntervalPLSSelector(6, max_components=2, cv=KFold(3)).fit(X, Y[:, :1])
    expected = compute_error_path(
        X[:, : selector.intervals_[0, 1]], Y[:, :1], np.ones(len(X)), selector
    )
    assert_close(selector.interval_rmse_[0], np.sqrt(expected.min(axis=0)))


def test_stops_when_the_error_no_longer_falls():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 50))
    y = X[:, 7] + 2 * X[:, 33] + 0.2 * rng.normal(size=300)
    pipeline = make_pipeline(IntervalPLSSelector(10), PLSRegression(3)).fit(X, y)
    assert pipeline[0].selected_intervals_.tolist() == [6, 1]
    assert np.flatnonzero(pipeline[0].get_support()).tolist() == [*range(5, 10), *range(30, 35)]
    assert pipeline.score(X, y) > 0.98
    assert len(IntervalPLSSelector(10, tol=0.99).fit(X, y).selected_intervals_) == 1


@pytest.mark.parametrize("shape", [(60, 12), (15, 120)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_stops_at_the_rank(shape, dtype):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(shape[0], 3))
    X = (latent @ rng.normal(size=(3, shape[1])) + 100).astype(dtype)
    y = latent.sum(axis=1) + 0.1 * rng.normal(size=len(X))
    many, exact = (IntervalPLSSelector(2, max_components=count).fit(X, y) for count in (10**9, 3))
    assert many.n_components_ == 3
    assert_close(many.interval_rmse_, exact.interval_rmse_, 1e-12)


def test_more_intervals_than_features_selects_single_features():
    X, _ = make_regression_data(p=5)
    selector = IntervalPLSSelector(20).fit(X, X[:, 3])
    assert selector.intervals_.tolist() == [[j, j + 1] for j in range(5)]
    assert selector.selected_intervals_.tolist() == [3]


def test_warns_if_the_last_component_count_is_best():
    with pytest.warns(UserWarning, match="max_components=1"):
        IntervalPLSSelector(2, max_components=1).fit(*make_regression_data())


def test_groups_reach_the_splitter():
    X, Y = make_regression_data()
    groups = np.arange(len(X)) % 7
    expected = IntervalPLSSelector(4, cv=list(GroupKFold(3).split(X, Y, groups))).fit(X, Y)
    selector = IntervalPLSSelector(4, cv=GroupKFold(3))
    assert_close(selector.fit(X, Y, groups=groups).rmse_path_, expected.rmse_path_)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(selector, PLSRegression()).fit(X, Y, groups=groups)
    assert_close(pipeline[0].rmse_path_, expected.rmse_path_)


def test_target_units_do_not_change_the_selection():
    X, Y = make_regression_data()
    expected, actual = (IntervalPLSSelector(6).fit(X, Y * unit) for unit in (1, [1, 1e6]))
    assert np.array_equal(actual.selected_intervals_, expected.selected_intervals_)
    assert_close(actual.rmse_path_ / [1, 1e6], expected.rmse_path_)


@pytest.mark.parametrize(
    "parameters",
    [{"n_intervals": 0}, {"n_intervals_to_select": 21}, {"max_components": 0}, {"tol": 2}],
)
def test_invalid_parameters_are_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        IntervalPLSSelector(**parameters).fit(*make_regression_data())
