"""nan_policy="omit" against textbook NIPALS and against ropls."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_regression_data
from hypothesis import given
from hypothesis import strategies as st
from methods_oracle import align_signs, fit_missing_nipals
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from fastpls import PLSRegression, load, save

QUERY_METHODS = ("predict", "transform", "hotelling_t2", "compute_q_residuals", "residual")


def remove_values(X, fraction=0.1, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < fraction, np.nan, X)


def fit_with_gaps(X, Y, sample_weight=None, n_components=3, **parameters):
    return PLSRegression(n_components, nan_policy="omit", **parameters).fit(X, Y, sample_weight)


def test_matches_ropls(data_dir):
    table = pd.read_csv(data_dir / "omics" / "sacurine.csv")
    expected = pd.read_csv(data_dir / "omics" / "sacurine-expected-missing.csv").to_numpy()
    rows, columns = np.indices(table.iloc[:, 3:].shape)
    X = table.iloc[:, 3:].mask((7 * rows + 3 * columns) % 19 == 0)
    model = fit_with_gaps(X, table["bmi"])
    assert_close(align_signs(model.x_scores_, expected[:, :3]), expected[:, :3], 1e-12)
    assert_close(model.predict(X), expected[:, 3], 1e-12)


@given(
    shape=st.sampled_from([(40, 13), (15, 70)]),
    n_targets=st.integers(1, 3),
    fraction=st.sampled_from([0.01, 0.1, 0.3]),
    scale=st.booleans(),
    order=st.sampled_from("CF"),
)
def test_matches_textbook_algorithm(shape, n_targets, fraction, scale, order):
    X, Y = make_regression_data(*shape, m=n_targets)
    X = np.asarray(remove_values(X, fraction), order=order)
    model, expected = fit_with_gaps(X, Y, scale=scale), fit_missing_nipals(X, Y, 3, scale)
    assert_close(align_signs(model.x_weights_, expected.W), expected.W)
    assert_close(align_signs(model.x_loadings_, expected.P), expected.P)
    assert_close(align_signs(model.transform(X), expected.T), expected.T)
    assert_close(model.x_scores_, model.transform(X))
    assert_close(model.predict(X), expected.fitted)
    assert_close(model.compute_q_residuals(X), expected.q_residuals)
    assert_close(model.x_explained_variance_ratio_, expected.x_ratio[0])
    variances = np.sum(expected.T**2, axis=0) / (len(X) - 1)
    assert_close(model.hotelling_t2(X), np.sum(expected.T**2 / variances, axis=1))


def test_complete_data_gives_the_ordinary_model():
    X, Y = make_regression_data()
    model, expected = fit_with_gaps(X, Y), PLSRegression(3).fit(X, Y)
    for method in QUERY_METHODS:
        assert np.array_equal(getattr(model, method)(X), getattr(expected, method)(X))
    assert np.isfinite(model.predict(remove_values(X))).all()


@pytest.mark.parametrize("method", QUERY_METHODS)
def test_complete_rows_do_not_depend_on_other_rows(method):
    X, Y = make_regression_data()
    model, mixed = fit_with_gaps(remove_values(X), Y), np.vstack([X, remove_values(X)])
    assert_close(getattr(model, method)(mixed)[: len(X)], getattr(model, method)(X))
    assert_close(X @ model.coef_.T + model.intercept_, model.predict(mixed)[: len(X)])


def test_integer_weights_repeat_rows():
    X, Y = make_regression_data()
    X, weights = remove_values(X), np.random.default_rng(1).integers(0, 3, len(X))
    repeated = fit_with_gaps(X.repeat(weights, axis=0), Y.repeat(weights, axis=0))
    weighted = fit_with_gaps(np.where(weights[:, None], X, 1e9), Y, weights)
    for method in QUERY_METHODS:
        assert_close(getattr(weighted, method)(X), getattr(repeated, method)(X))


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize(
    ("factor", "offset", "dtype"),
    [(1e9, 0, "f8"), (1e-9, 0, "f8"), (1, 1e6, "f8"), (1e9, 0, "f4"), (1, 1e3, "f4")],
)
def test_units_and_offsets_do_not_matter(scale, factor, offset, dtype):
    X, Y = make_regression_data()
    converted = (remove_values(X) * factor + offset).astype(dtype)
    rounded = (converted.astype(float) - offset) / factor
    expected = fit_with_gaps(rounded, Y, scale=scale).predict(rounded)
    assert_close(fit_with_gaps(converted, Y * 1e-9, scale=scale).predict(converted) * 1e9, expected)


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("n_observed", [0, 1, 50])
def test_unobserved_or_constant_feature_is_ignored(scale, n_observed):
    X, Y = make_regression_data()
    X, column = remove_values(X), np.where(np.arange(len(X)) < n_observed, 0.1, np.nan)
    model = fit_with_gaps(np.column_stack([X, column]), Y, scale=scale)
    expected, changed = fit_with_gaps(X, Y, scale=scale), np.column_stack([X, np.full(len(X), 7)])
    assert not model.coef_[:, -1].any()
    assert_close(model.predict(changed), expected.predict(X))
    if n_observed == 0:
        assert_close(model.compute_q_residuals(changed), expected.compute_q_residuals(X))


def test_constant_target_is_predicted():
    X, Y = make_regression_data()
    X, constant = remove_values(X), np.full(len(X), 0.1)
    predictions = fit_with_gaps(X, np.column_stack([constant, Y])).predict(X)
    assert np.array_equal(predictions[:, 0], constant)
    assert_close(predictions[:, 1:], fit_with_gaps(X, Y).predict(X))
    with pytest.warns(UserWarning, match="Only 0 of"):
        model = fit_with_gaps(X, constant)
    assert np.array_equal(model.predict(X), constant)
    assert np.isfinite(model.residual(X)).all()


def test_stops_at_the_rank():
    X, Y = make_regression_data(p=3)
    X = np.column_stack([X, X, np.full(len(X), np.nan)])
    with pytest.warns(UserWarning, match="Only 3 of the 6"):
        model = fit_with_gaps(X, Y, n_components=6)
    assert_close(model.predict(X), PLSRegression(3).fit(X[:, :3], Y).predict(X[:, :3]))


def test_row_without_observations_is_rejected():
    X, Y = make_regression_data()
    model, weights = fit_with_gaps(X, Y), np.arange(len(X)) != 5
    X[5] = np.nan
    for call in (lambda: fit_with_gaps(X, Y), lambda: model.predict(X)):
        with pytest.raises(ValueError, match="every value is NaN"):
            call()
    model = fit_with_gaps(X, Y, weights, store_scores=False)
    assert_close(model.coef_, PLSRegression(3).fit(X[weights], Y[weights]).coef_)


def test_other_invalid_values_are_named():
    X, Y = make_regression_data()
    X = remove_values(X)
    model, infinite = fit_with_gaps(X, Y), X.copy()
    infinite[3, 4] = np.inf
    for message, call in (
        ("X contains infinity", lambda: fit_with_gaps(infinite, Y)),
        ("X contains infinity", lambda: model.predict(infinite)),
        ("y contains NaN", lambda: fit_with_gaps(X, remove_values(Y))),
        ("too large or too small", lambda: fit_with_gaps(X * 1e200, Y)),
        ("too large or too small", lambda: fit_with_gaps(X * 1e-200, Y)),
        ("needs dense X", lambda: fit_with_gaps(csr_array(X), Y)),
        ("needs dense X", lambda: model.predict(csr_array(X))),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_targets_of_nearly_equal_strength_converge():
    rng = np.random.default_rng(0)
    X = np.linalg.qr(rng.normal(size=(200, 8)))[0]
    model = fit_with_gaps(remove_values(X, 0.02), X[:, :2] * [1, 1.0001], n_components=2)
    assert model.score(X, X[:, :2]) > 0.8


def test_warns_at_max_iter():
    X, Y = make_regression_data(m=3)
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        fit_with_gaps(remove_values(X), Y, max_iter=2)


def test_result_does_not_depend_on_thread_count():
    X, Y = make_regression_data(1500, 400, m=1)
    X, results = remove_values(X), []
    for n_threads in (1, 2):
        with threadpool_limits(n_threads):
            results.append(fit_with_gaps(X, Y).predict(X))
    assert_close(*results, 1e-14)
    assert_close(results[0], fit_missing_nipals(X, Y, 3).fitted)


def test_saved_model_accepts_gaps(tmp_path):
    X, Y = make_regression_data()
    X = remove_values(X)
    model = fit_with_gaps(X, Y)
    save(model, tmp_path / "model.fastpls")
    loaded = load(tmp_path / "model.fastpls")
    assert np.array_equal(loaded.predict(X), model.predict(X))
    assert loaded.control_limits() == pytest.approx(model.control_limits())
