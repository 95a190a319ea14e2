import numpy as np
import pytest
from helpers import assert_close, make_regression_data, read_nir
from scipy import sparse
from sklearn.metrics import r2_score

from fastpls import KernelPLS, PLSRegression


def test_vip_and_explained_variance():
    X, Y = make_regression_data()
    model = PLSRegression(4).fit(X, Y)
    T, W, Q = model.transform(X), model.x_weights_, model.y_loadings_
    explained = (T * T).sum(axis=0) * (Q * Q).sum(axis=0)
    assert_close(model.vip_, np.sqrt(12 * (W**2 @ explained) / explained.sum()))
    assert model.y_explained_variance_ratio_.sum() == pytest.approx(r2_score(Y, model.predict(X)))
    reconstruction_r2 = r2_score(X, model.inverse_transform(T))
    assert model.x_explained_variance_ratio_.sum() == pytest.approx(reconstruction_r2)
    assert_close(model.hotelling_t2(X), (T * T / T.var(axis=0, ddof=1)).sum(axis=1))


def test_q_and_t2_match_r_on_gasoline(data_dir):
    table, expected = (read_nir(data_dir, n) for n in ("gasoline", "gasoline-expected-samples"))
    X = table[:, 1:]
    model = PLSRegression(3, scale=False).fit(X, table[:, 0])
    np.testing.assert_allclose(model.compute_q_residuals(X), expected[:, 0], rtol=1e-8)
    np.testing.assert_allclose(model.hotelling_t2(X), expected[:, 1], rtol=1e-8)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_q_is_the_scaled_reconstruction_error(convert):
    X, Y = make_regression_data()
    model = PLSRegression(3).fit(X[:50], Y[:50])
    errors = (X - model.inverse_transform(model.transform(X))) / X[:50].std(axis=0, ddof=1)
    assert_close(model.compute_q_residuals(convert(X)), (errors**2).sum(axis=1))
    assert (model.residual(X) <= model.compute_q_residuals(X) + 1e-12).all()


def test_q_of_a_precomputed_kernel_needs_the_diagonal():
    X, Y = make_regression_data()
    K = (X @ X.T / 12 + 1) ** 2
    model = KernelPLS(3, kernel="precomputed").fit(K, Y)
    expected = KernelPLS(3, kernel="polynomial", gamma=1 / 12, degree=2).fit(X, Y).residual(X)
    assert_close(model.compute_q_residuals(K, K.diagonal()), expected)
    with pytest.raises(ValueError, match="needs diagonal="):
        model.compute_q_residuals(K)
    with pytest.raises(ValueError, match="not kernel='precomputed'"):
        model.control_limits(K)
