"""Residuals and precision of the immutable models."""

import numpy as np
import oracle
import pytest
from helpers import assert_close, make_regression_data
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fastpls.pls._kernel_functions import Kernel
from fastpls.pls._solvers.kernel import fit_kernel
from fastpls.pls._solvers.linear import fit_linear
from fastpls.pls._solvers.nystroem import fit_nystroem


@given(
    n=st.sampled_from([1, 5, 70, 700]),
    p=st.integers(8, 90),
    n_components=st.integers(1, 7),
    scale=st.booleans(),
    convert=st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array]),
)
def test_residuals_match_their_definitions(n, p, n_components, scale, convert):
    X, Y = make_regression_data(60, p)
    X_test = make_regression_data(n, p, seed=1)[0]
    model = fit_linear(X, Y, None, n_components, scale=scale)
    expected = oracle.LinearPLS(X, Y, n_components, scale)
    assert_close(model.compute_q_residuals(convert(X_test)), expected.compute_q_residuals(X_test))
    assert_close(model.apply(convert(X_test), residual=True)[1], expected.residual(X_test))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 2e-3)])
@pytest.mark.parametrize("noise", [1, 0.2, 0.02, 1e-3])
def test_small_residuals_keep_their_relative_precision(noise, dtype, tolerance):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(200, 3))
    X = (latent @ rng.normal(size=(3, 80)) + noise * rng.normal(size=(200, 80))).astype(dtype)
    model, expected = fit_linear(X, latent, None, 3, scale=False), oracle.LinearPLS(X, latent, 3)
    residuals = model.apply(X, residual=True)[1]
    np.testing.assert_allclose(residuals, expected.residual(X), rtol=tolerance)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "fit",
    [
        lambda X, Y: fit_linear(X, Y, None, 3, scale=True),
        lambda X, Y: fit_kernel(X, Y, None, 3, Kernel()),
        lambda X, Y: fit_nystroem(X, Y, None, 3, Kernel(), gamma="scale", n_landmarks=40),
    ],
    ids=["linear", "kernel", "nystroem"],
)
def test_float32_model_keeps_the_precision_of_float64_targets(fit, convert):
    X = np.random.default_rng(0).normal(size=(600, 5)).astype(np.float32)
    Y, X = 10 * X.sum(axis=1, keepdims=True, dtype=np.float64), convert(X)
    model, expected = fit(X, Y + 1.7e9), fit(X, Y).apply(X)[0]
    assert_close(model.apply(X)[0] - 1.7e9, expected, 1e-4)
    path = model.compute_prediction_path(model.apply(X, "scores")[0])
    assert_close(path[-1] - 1.7e9, expected, 1e-4)
