"""SparsePLSRegression against the textbook algorithm and against mixOmics."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_regression_data
from hypothesis import given
from hypothesis import strategies as st
from methods_oracle import align_signs, fit_sparse_pls
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning

from fastpls import PLSClassifier, PLSRegression, SparsePLSRegression


def test_matches_mixomics(data_dir):
    table = pd.read_csv(data_dir / "omics" / "srbct.csv")
    rows = pd.read_csv(data_dir / "omics" / "srbct-expected-sparse-weights.csv").to_numpy()
    expected = np.zeros((table.shape[1] - 1, 3))
    expected[rows[:, 0].astype(int)] = rows[:, 1:]
    regressor = SparsePLSRegression(3, [10, 30, 20])
    classifier = PLSClassifier(regressor=regressor).fit(table.iloc[:, 1:], table["class"])
    assert np.array_equal(classifier.x_weights_ != 0, expected != 0)
    assert np.abs(align_signs(classifier.x_weights_, expected) - expected).max() < 1e-6


@given(
    shape=st.sampled_from([(30, 9), (15, 300), (500, 40)]),
    n_targets=st.integers(1, 4),
    counts=st.lists(st.integers(1, 9), min_size=1, max_size=5),
    scale=st.booleans(),
    convert=st.sampled_from([np.asarray, np.asfortranarray, csr_array]),
)
def test_matches_textbook_algorithm(shape, n_targets, counts, scale, convert):
    X, Y = make_regression_data(*shape, m=n_targets)
    model = SparsePLSRegression(len(counts), counts, scale=scale).fit(convert(X), Y)
    expected = fit_sparse_pls(X, Y, counts, scale)
    assert np.count_nonzero(model.x_weights_, axis=0).tolist() == counts
    for actual, reference in (
        (model.x_weights_, expected.W),
        (model.x_loadings_, expected.P),
        (model.x_scores_, expected.T),
    ):
        assert_close(align_signs(actual, reference), reference, 1e-7)
    assert_close(model.transform(X), model.x_scores_)
    assert_close(model.predict(X), expected.fitted, 1e-7)
    assert np.array_equal(model.coef_.any(axis=0), model.support_)


@pytest.mark.parametrize("count", [12, 10**20])
def test_keeping_every_feature_gives_pls(count):
    X, Y = make_regression_data()
    assert_close(SparsePLSRegression(5, count).fit(X, Y).coef_, PLSRegression(5).fit(X, Y).coef_)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_ill_conditioned_data_keeps_its_accuracy(dtype):
    rng = np.random.default_rng(0)
    smallest = 1e-7 if dtype == np.float64 else 1e-3
    X = (rng.normal(size=(80, 15)) * np.geomspace(1, smallest, 15)) @ rng.normal(size=(15, 40))
    X, Y = X.astype(dtype), rng.normal(size=(80, 1))
    expected = fit_sparse_pls(X.astype(float), Y, [20] * 12).fitted
    predictions = SparsePLSRegression(12, 20).fit(X, Y).predict(X)
    assert_close(predictions, expected, 1e-7 if dtype == np.float64 else 1e-2)


def test_default_keeps_a_tenth_of_the_features():
    model = SparsePLSRegression().fit(*make_regression_data(p=41))
    assert np.count_nonzero(model.x_weights_, axis=0).tolist() == [5, 5]


def test_tied_features_are_kept_together():
    X, _ = make_regression_data()
    X[:, 11], X[:, 7] = X[:, 2], -3 * X[:, 2]
    model = SparsePLSRegression(1, 1).fit(X, X[:, 2])
    assert np.flatnonzero(model.support_).tolist() == [2, 7, 11]
    assert_close(model.predict(X), X[:, 2])


def test_stops_when_the_target_is_fitted():
    X, _ = make_regression_data()
    with pytest.warns(UserWarning, match="Only 1 of the 3"):
        assert SparsePLSRegression(3, 1).fit(X, X[:, 4]).support_.sum() == 1


def test_warns_at_max_iter():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = SparsePLSRegression(2, 6, max_iter=2).fit(*make_regression_data(m=4))
    assert model.n_iter_ == 2


@pytest.mark.parametrize("counts", [0, 0.5, "3", [1, 2, 3], [], [1, 0], [[1], [2]], True])
def test_invalid_counts_are_rejected(counts):
    with pytest.raises(ValueError, match="n_nonzero_features"):
        SparsePLSRegression(2, counts).fit(*make_regression_data())
