"""OPLSRegression against the textbook algorithm and against ropls."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_regression_data
from hypothesis import given
from hypothesis import strategies as st
from methods_oracle import align_signs, fit_opls

from fastpls import OPLSRegression, PLSClassifier, PLSRegression


@pytest.fixture(scope="module")
def sacurine(data_dir):
    table = pd.read_csv(data_dir / "omics" / "sacurine.csv")
    return table.iloc[:, 3:].to_numpy(), table["gender"].to_numpy(str)


def test_matches_ropls(data_dir, sacurine):
    X, gender = sacurine
    scores = pd.read_csv(data_dir / "omics" / "sacurine-expected-opls-scores.csv").to_numpy()
    features = pd.read_csv(data_dir / "omics" / "sacurine-expected-features.csv")
    classifier = PLSClassifier(regressor=OPLSRegression(2)).fit(X, gender)
    for model in (OPLSRegression(2).fit(X, gender == "M"), classifier.regressor_):
        assert_close(align_signs(model.x_scores_, scores), scores, 1e-12)
        assert_close(model.predictive_scores_[:, 0], scores[:, 0], 1e-12)
        assert_close(model.predictive_loadings_[:, 0], features["opls_loading"], 1e-12)
        assert_close(model.vip_, features["opls_vip"], 1e-12)
        assert model.x_explained_variance_ratio_.sum().round(3) == 0.275
        assert model.y_explained_variance_ratio_.sum().round(3) == 0.730
    assert_close(classifier.vip_, features["opls_vip"], 1e-12)


@given(
    shape=st.sampled_from([(30, 8), (12, 60), (4000, 60), (40, 6000)]),
    count=st.integers(0, 4),
    scale=st.booleans(),
)
def test_matches_textbook_algorithm(shape, count, scale):
    X, Y = make_regression_data(*shape, m=1, noise=1)
    model = OPLSRegression(count, scale=scale).fit(X, Y[:, 0])
    expected = fit_opls(X, Y[:, 0], count, scale)
    signs = np.sign(np.sum(model.x_weights_ * expected.W, axis=0))
    assert signs[0] == 1
    assert_close(model.x_weights_ * signs, expected.W)
    assert_close(model.x_loadings_ * signs, expected.P)
    assert_close(model.x_scores_ * signs, expected.T)
    assert_close(model.transform(X) * signs, expected.T)


def test_orthogonal_vip_follows_its_definition():
    X, Y = make_regression_data(m=1)
    model, expected = OPLSRegression(3).fit(X, Y), fit_opls(X, Y[:, 0], 3)
    squares = expected.P[:, 1:] ** 2 @ np.sum(expected.T[:, 1:] ** 2, axis=0)
    assert_close(model.orthogonal_vip_, np.sqrt(squares / squares.mean()))
    assert not OPLSRegression(0).fit(X, Y).orthogonal_vip_.any()


def test_attributes_split_the_components():
    X, Y = make_regression_data(m=2)
    model = OPLSRegression(3).fit(X, Y)
    assert (model.n_predictive_components_, model.n_orthogonal_components_) == (2, 3)
    for name in ("scores", "loadings", "weights"):
        parts = [getattr(model, f"{kind}_{name}_") for kind in ("predictive", "orthogonal")]
        assert parts[0].shape[1] == 2
        assert np.array_equal(np.hstack(parts), getattr(model, f"x_{name}_"))


@given(n_targets=st.integers(1, 4), count=st.integers(0, 3), scale=st.booleans())
def test_is_a_rotation_of_pls(n_targets, count, scale):
    X, Y = make_regression_data(m=n_targets)
    weights = np.random.default_rng(0).random(len(X))
    model = OPLSRegression(count, scale=scale).fit(X, Y, weights)
    pls = PLSRegression(n_targets + count, scale=scale).fit(X, Y, weights)
    for method in ("predict", "hotelling_t2", "compute_q_residuals", "residual"):
        assert_close(getattr(model, method)(X), getattr(pls, method)(X))
    assert_close(model.predict_path(X)[-1], pls.predict(X))
    assert_close(model.x_explained_variance_ratio_.sum(), pls.x_explained_variance_ratio_.sum())
    correlations = np.cov(np.hstack([model.x_scores_, Y]).T, aweights=weights)
    correlations /= np.sqrt(np.outer(correlations.diagonal(), correlations.diagonal()))
    k = model.n_components_
    assert_close(correlations[:k, :k], np.eye(k))
    assert np.abs(correlations[n_targets:k, k:]).max(initial=0) < 1e-10


def test_prediction_path_adds_orthogonal_components():
    X, Y = make_regression_data(m=1)
    expected = [OPLSRegression(count).fit(X, Y).predict(X) for count in range(4)]
    assert_close(OPLSRegression(3).fit(X, Y).predict_path(X), expected)


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_one_hot_targets_have_one_predictive_component_fewer(n_classes):
    X, _ = make_regression_data()
    labels = np.arange(len(X)) % n_classes
    X[:, :n_classes] += 10 * np.eye(n_classes)[labels]
    model = OPLSRegression(2).fit(X, np.eye(n_classes)[labels])
    assert (model.n_predictive_components_, model.n_orthogonal_components_) == (n_classes - 1, 2)
    classifier = PLSClassifier(regressor=OPLSRegression(2)).fit(X, labels)
    assert classifier.regressor_.n_predictive_components_ == n_classes - 1
    assert classifier.score(X, labels) > 0.95


def test_unscaled_target_in_small_units_stays_uncorrelated():
    X, Y = make_regression_data(m=2)
    model = OPLSRegression(2, scale=False).fit(X, Y * [1, 1e-9])
    assert np.abs(np.corrcoef(Y.T, model.orthogonal_scores_.T)[:2, 2:]).max() < 1e-6


@pytest.mark.parametrize("count", [-1, 1.5, None, "2"])
def test_invalid_count_is_rejected(count):
    with pytest.raises(ValueError, match="n_orthogonal_components must be an integer"):
        OPLSRegression(count).fit(*make_regression_data())
