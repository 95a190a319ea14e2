import numpy as np
import pytest
from helpers import assert_close, make_regression_data
from scipy.sparse.csgraph import connected_components
from sklearn.linear_model import Lasso

from fastpls import SSMR
from fastpls._kernels.manifold.solvers import solve_lasso
from fastpls.manifold import gaussian_weights, supervised_neighbors
from fastpls.manifold.embedding import SSMRParams, build_graph


def make_manifold_data(n=900, gridded=True, seed=0):
    """Return ten nonlinear functions of two angles and thirty noise features, and the angles."""
    rng = np.random.default_rng(seed)
    angles = rng.uniform(-60, 60, (n, 2))
    angles = 20 * np.round(angles / 20) if gridded else angles
    waves = np.random.default_rng(0).normal(size=(3, 10))
    signal = np.sin(angles @ waves[:2] / 50 + waves[2])
    return np.hstack([signal + rng.normal(0, 0.1, (n, 10)), rng.normal(size=(n, 30))]), angles


def test_objective_is_non_increasing():
    objective = SSMR(max_iter=8).fit(*make_manifold_data()).objective_
    assert np.diff(objective).max() <= 1e-12
    assert objective[-1] < objective[0]


def test_objective_matches_its_definition():
    X, angles = make_manifold_data(300, gridded=False)
    model = SSMR(4, max_iter=1, alpha=0.02).fit(X, angles)
    graph, anchors = build_graph(X, angles, np.ones(300), SSMRParams())
    W = graph.toarray() + anchors @ anchors.T
    degree = W.sum(axis=1)
    Y = np.linalg.eigh(-W / np.sqrt(np.outer(degree, degree)))[1][:, 1:5] / np.sqrt(degree)[:, None]
    fitted, spread = model.transform(X), np.sqrt(degree @ (X - degree @ X) ** 2)
    Y *= np.sign(degree @ (Y * fitted))
    value = np.trace(Y.T @ (np.diag(degree) - W) @ Y) + (degree @ (Y - fitted) ** 2).sum() / 2
    value += 0.02 * np.abs(model.components_ * spread).sum()
    assert model.objective_[0] == pytest.approx(value, 1e-6)


@pytest.mark.parametrize("gridded", [True, False])
def test_error_is_insensitive_to_n_neighbors(gridded):
    (X, angles), (new, expected) = (
        make_manifold_data(gridded=gridded),
        make_manifold_data(300, gridded, seed=1),
    )
    if gridded:
        assert connected_components(gaussian_weights(supervised_neighbors(X, angles, 3)))[0] > 20
    models = [SSMR(n_neighbors=count).fit(X, angles) for count in (3, 5, 15, 100)]
    errors = [np.abs(model.predict(new) - expected).mean() for model in models]
    assert max(errors) < min(1.25 * min(errors), 5)
    assert max(errors) < np.abs(SSMR(biased=False).fit(X, angles).predict(new) - expected).mean()


def test_alpha_removes_noise_features():
    X, angles = make_manifold_data()
    sparse, dense = (SSMR(4, alpha=alpha).fit(X, angles) for alpha in (0.05, 0))
    assert np.mean(sparse.components_[:, 10:] != 0) < 0.05
    assert dense.components_.all()
    assert_close(sparse.transform(X), (X - sparse.mean_) @ sparse.components_.T)


def test_disconnected_unbiased_graph_warns():
    X = np.repeat(np.eye(30) * 100, 8, axis=0) + np.random.default_rng(0).normal(size=(240, 30))
    with pytest.warns(UserWarning, match="connected components"):
        SSMR(n_neighbors=3, biased=False).fit(X, X[:, 0])


def test_fit_is_invariant_to_units_offsets_order_and_duplication():
    X, Y = make_manifold_data(250, gridded=False)
    model, counts = SSMR(4), np.arange(250) % 3
    expected, scores = model.fit(X, Y).predict(X), model.transform(X)
    assert_close(model.fit(X[::-1], Y[::-1]).transform(X), scores)
    for transformed in (X * 1e-9, X * 1e9, X + 1e6, X.astype(">f8"), np.insert(X, 0, 0.1, axis=1)):
        assert_close(model.fit(transformed, Y * 1e-9).predict(transformed) * 1e9, expected, 1e-5)
    assert not model.components_[:, 0].any()
    X_float32 = (X + 1e3).astype(np.float32)
    assert_close(model.fit(X_float32, Y).predict(X_float32), expected, 1e-2)
    repeated = model.fit(X.repeat(counts, 0), Y.repeat(counts, 0)).predict(X)
    assert_close(model.fit(X, Y, counts).predict(X), repeated)
    both = model.fit(X, np.insert(Y, 0, 7, axis=1)).predict(X)
    assert_close(both, np.insert(expected, 0, 7, axis=1), 1e-6)
    assert (model.fit(X, np.full(250, 7)).predict(X) == 7).all()


@pytest.mark.parametrize("n_samples", [200, 1000])
def test_default_alpha_removes_nearly_all_noise_features(n_samples):
    rng = np.random.default_rng(0)
    angle = rng.uniform(-90, 90, n_samples + 300)
    X = np.column_stack([np.sin(angle / 60), np.cos(angle / 60), rng.normal(size=(len(angle), 60))])
    default, weak = (SSMR(alpha=alpha).fit(X[300:], angle[300:]) for alpha in ("auto", 0.01))
    is_used = default.components_.any(axis=0)
    assert is_used[:2].all()
    assert is_used[2:].sum() <= 4
    errors = [np.abs(model.predict(X[:300]) - angle[:300]).mean() for model in (default, weak)]
    assert errors[0] < errors[1]


def test_default_alpha_keeps_features_of_few_wide_samples():
    X, angles = make_regression_data(12, 500, 1)
    assert SSMR().fit(X, angles).score(X, angles) > 0.5


def test_lasso_matches_scikit_learn():
    X, Y = make_regression_data(100, 30, 1)
    X, y = np.insert(X, 3, 0, axis=1), Y[:, 0] / np.linalg.norm(Y)
    coef = np.zeros(31)
    solve_lasso(X.T @ X, X.T @ y, coef, 0.5, 1e-12, 100_000)
    expected = Lasso(0.5 / 100, fit_intercept=False, tol=1e-12, max_iter=100_000).fit(X, y).coef_
    assert 0 < np.count_nonzero(expected) < 30
    assert_close(coef, expected, 1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float32_samples_give_predictions_in_the_precision_of_y(dtype):
    X, angles = make_manifold_data(100)
    X = X.astype(np.float32)
    assert SSMR().fit(X, angles.astype(dtype)).predict(X).dtype == dtype
