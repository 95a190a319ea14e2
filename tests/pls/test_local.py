"""LocalPLSRegression against a loop of textbook fits."""

import numpy as np
import pytest
from helpers import assert_close, make_regression_data
from hypothesis import given
from hypothesis import strategies as st
from methods_oracle import predict_weighted_pls_path
from threadpoolctl import threadpool_limits

from fastpls import LocalPLSRegression, PLSClassifier, PLSRegression, PLSRegressionCV
from fastpls._kernels.methods.local import find_largest_products
from fastpls.pls._solvers.local import LocalModel


def predict_path_by_loop(model, X, Y, X_new, sample_weight=None):
    weights = np.ones(len(X)) if sample_weight is None else sample_weight
    metric = PLSRegression(model.n_distance_components, scale=model.scale).fit(X, Y, sample_weight)
    deviations = np.sqrt(weights @ metric.transform(X) ** 2)
    scores, new_scores = metric.transform(X) / deviations, metric.transform(X_new) / deviations
    x_scale, y_scale = (
        np.sqrt(np.atleast_2d(np.cov(a.T, aweights=weights)).diagonal()) if model.scale else 1
        for a in (X, Y)
    )
    paths = []
    for query, query_scores in zip(X_new, new_scores, strict=True):
        distances = np.sum((scores - query_scores) ** 2, axis=1)
        rows = np.argsort(distances)[: model.n_neighbors]
        excess = distances[rows] - distances[rows[0]]
        local_weights = weights[rows] * np.exp(-model.distance_decay * excess / excess[-1])
        data = X[rows] / x_scale, Y[rows] / y_scale, local_weights, query[None] / x_scale
        paths.append(predict_weighted_pls_path(*data, model.n_components) * y_scale)
    return np.hstack(paths)


@given(
    n_features=st.sampled_from([7, 150]),
    n_targets=st.integers(1, 3),
    n_neighbors=st.integers(7, 40),
    n_queries=st.sampled_from([1, 19]),
    scale=st.booleans(),
    is_weighted=st.booleans(),
)
def test_matches_loop_of_fits(n_features, n_targets, n_neighbors, n_queries, scale, is_weighted):
    X, Y = make_regression_data(60 + n_queries, n_features, n_targets)
    weights = np.random.default_rng(0).uniform(0.1, 2, 60) if is_weighted else None
    model = LocalPLSRegression(
        5, n_neighbors, min_components=2, n_distance_components=3, scale=scale
    )
    model.fit(X[:60], Y[:60], weights)
    expected = predict_path_by_loop(model, X[:60], Y[:60], X[60:], weights)
    assert_close(model.predict_path(X[60:]), expected)
    assert_close(model.predict(X[60:]), expected[1:].mean(axis=0))


@pytest.mark.parametrize("solver", ["samples", "local-gram", "shared-gram"])
@pytest.mark.parametrize("smallest", [1, 1e-3, 1e-5, 1e-7])
def test_every_solver_is_accurate_on_ill_conditioned_data(monkeypatch, solver, smallest):
    monkeypatch.setattr(LocalModel, "_select_solver", lambda *_: (solver, 0))
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(130, 12))
    X = (latent * np.geomspace(1, smallest, 12)) @ rng.normal(size=(12, 300))
    Y = np.sin(latent).sum(axis=1, keepdims=True)
    model = LocalPLSRegression(10, 40, n_distance_components=3).fit(X[:100], Y[:100])
    expected = predict_path_by_loop(model, X[:100], Y[:100], X[100:])
    assert_close(model.predict_path(X[100:]), expected, 1e-7)


def test_shared_gram_of_several_blocks_matches_the_samples(monkeypatch):
    X, Y = make_regression_data(450, 30)
    model, predictions = LocalPLSRegression(5, 40).fit(X, Y), []
    for solver in ("samples", "shared-gram"):
        monkeypatch.setattr(LocalModel, "_select_solver", lambda *_, solver=solver: (solver, 0))
        predictions.append(model.predict(X[:50]))
    assert_close(*predictions)


def test_all_neighbors_with_equal_weights_give_global_pls():
    X, Y = make_regression_data()
    model = LocalPLSRegression(4, 1000, distance_decay=0).fit(X, Y)
    assert model.n_neighbors_ == len(X)
    assert_close(model.predict(X + 1), PLSRegression(4).fit(X, Y).predict(X + 1))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_neighborhood_of_lower_rank_stops_early(dtype):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(2, 50, 2))
    X = np.vstack(latent @ rng.normal(size=(2, 2, 80)) + [[[0]], [[100]]]).astype(dtype)
    y = np.vstack(latent).sum(axis=1) + rng.normal(size=100) + np.repeat([0, 50], 50)
    path = LocalPLSRegression(5, 20, n_distance_components=1).fit(X, y).predict_path(X)
    assert_close(path[-1], path[1], 1e-12)


def test_neighborhood_with_constant_target_predicts_it():
    X, _ = make_regression_data()
    X[:40] += 100
    y = np.repeat([3.0, 5.0], 40)
    model = LocalPLSRegression(4, 10, n_distance_components=1).fit(X, y)
    assert_close(model.predict(X), y, 1e-12)


@given(n=st.integers(1, 400), fraction=st.floats(0, 1), n_levels=st.sampled_from([1, 3, 10**6]))
def test_neighbor_search_matches_stable_sort(n, fraction, n_levels):
    values = np.random.default_rng(n).integers(n_levels, size=(11, n)).astype(float)
    count = max(int(fraction**3 * n), 1)
    indices, selected = find_largest_products(np.eye(11), values, count, 1)
    assert np.array_equal(indices, np.sort(np.argsort(-values, kind="stable")[:, :count]))
    assert np.array_equal(selected, np.take_along_axis(values, indices, axis=1))


def test_result_does_not_depend_on_threads_or_blocks(monkeypatch):
    X, Y = make_regression_data(300, 60)
    model = LocalPLSRegression(6, 40).fit(X, Y)
    with threadpool_limits(1):
        expected = model.predict(X)
    with threadpool_limits(2):
        assert np.array_equal(model.predict(X), expected)
    monkeypatch.setattr("fastpls.pls._solvers.local._MAX_BLOCK_VALUES", 5000)
    assert_close(model.predict(X), expected, 1e-10)


def test_classifier_separates_classes_that_are_not_linearly_separable():
    X = np.random.default_rng(0).uniform(-1, 1, (600, 2))
    labels = X[:, 0] * X[:, 1] > 0
    classifier = PLSClassifier(regressor=LocalPLSRegression(n_neighbors=30))
    assert classifier.fit(X[:400], labels[:400]).score(X[400:], labels[400:]) > 0.9


@pytest.mark.filterwarnings("ignore:The cross-validation error is lowest")
def test_defaults_improve_on_global_pls_for_soil(data_dir):
    table = np.genfromtxt(data_dir / "nir" / "soil.csv.gz", delimiter=",", skip_header=1)
    ratios = []
    for target in range(3):
        rows = table[~np.isnan(table[:, target])]
        X, y, is_training = rows[:, 4:], rows[:, target], rows[:, 3] == 1
        errors = [
            model.fit(X[is_training], y[is_training]).predict(X[~is_training]) - y[~is_training]
            for model in (LocalPLSRegression(), PLSRegressionCV(30))
        ]
        ratios.append(np.linalg.norm(errors[0]) / np.linalg.norm(errors[1]))
    assert np.mean(ratios) < 0.9


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_components": 0},
        {"n_neighbors": 1},
        {"min_components": 0},
        {"n_distance_components": 2.5},
        {"distance_decay": -1},
        {"distance_decay": 1000},
        {"scale": "yes"},
    ],
)
def test_invalid_parameters_are_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        LocalPLSRegression(**parameters).fit(*make_regression_data())
