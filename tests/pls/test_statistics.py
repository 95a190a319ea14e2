"""Sufficient statistics, and their square-root form for extreme samples."""

import operator
from functools import reduce

import numpy as np
import pytest
from helpers import assert_close, make_regression_data
from scipy import sparse
from threadpoolctl import threadpool_limits

from fastpls import PLSRegression
from fastpls.pls._solvers.covariance import fit_from_statistics
from fastpls.pls._statistics import compute_streaming_statistics, compute_sufficient_statistics


def accumulate_statistics(X, Y, sample_weight, batch_size):
    batches = [slice(start, start + batch_size) for start in range(0, len(Y), batch_size)]
    parts = [compute_streaming_statistics(X[s], Y[s], sample_weight[s]) for s in batches]
    return reduce(operator.add, parts)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(3, 5), (9001, 30), (1100, 770)])
def test_scatter_matches_numpy(shape, order, dtype, tolerance):
    X, Y = make_regression_data(*shape)
    X, sample_weight = np.asarray(X, dtype, order), 1.0 + np.arange(len(X)) % 3
    with threadpool_limits(2):
        statistics = compute_sufficient_statistics(X, Y, sample_weight, dtype)
    expected = np.cov(np.hstack([X, Y]).T, aweights=sample_weight, ddof=0) * sample_weight.sum()
    assert_close(statistics.scatter[:-1, :-1], np.tril(expected), tolerance)


def test_removing_samples_inverts_adding_them():
    X, Y = make_regression_data()
    first, second = (compute_sufficient_statistics(X[s], Y[s], None) for s in np.s_[:50, 50:])
    difference = (first + second).merge(second, -1)
    assert_close(difference.scatter[:-1], first.scatter[:-1], 1e-12)
    assert_close(difference.mean, first.mean, 1e-12)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("batch_size", [1, 7, 40, 120])
@pytest.mark.parametrize(
    "outliers",
    [np.s_[0], np.s_[63], np.s_[-1, :2], np.s_[5::9], np.s_[::2], np.s_[40:80]],
    ids=["first", "middle", "two columns", "several", "half", "one batch"],
)
def test_extreme_samples_give_the_batch_model(outliers, batch_size, scale):
    X, Y = make_regression_data(120, 6)
    X[outliers] = 1e9
    sample_weight = 1.0 + np.arange(120) % 2
    expected = PLSRegression(5, scale=scale).fit(X, Y, sample_weight)
    statistics = accumulate_statistics(X, Y, sample_weight, batch_size)
    model = fit_from_statistics(statistics, 5, scale=scale, itemsize=8)
    assert model.n_components == 5
    assert_close(model.apply(X)[0], expected.predict(X), 1e-4)


def test_extreme_sample_in_sparse_input_gives_the_batch_model():
    X, Y = make_regression_data(120, 6)
    X[X < 0], X[9] = 0, 1e9
    model = PLSRegression(5).partial_fit(sparse.csr_array(X), Y)
    assert_close(model.predict(X), PLSRegression(5).fit(X, Y).predict(X), 1e-4)


@pytest.mark.parametrize("batch_size", [1, 40])
def test_ordinary_samples_need_no_factor(batch_size):
    X, Y = make_regression_data(120, 6)
    X[:, 0], X[:, 1] = 0.1, X[:, 2]
    assert not accumulate_statistics(X, Y, np.ones(120), batch_size).has_factor
