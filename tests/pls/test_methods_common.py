"""Hard inputs for OPLS, sparse PLS, local PLS and interval selection."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_regression_data
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastpls import (
    IntervalPLSSelector,
    LocalPLSRegression,
    OPLSRegression,
    SparsePLSRegression,
    load,
    save,
)

pytestmark = pytest.mark.filterwarnings("ignore:The cross-validation error is lowest")

LINEAR = {
    "opls": OPLSRegression(2),
    "opls-unscaled": OPLSRegression(2, scale=False),
    "sparse": SparsePLSRegression(4, 5),
    "sparse-unscaled": SparsePLSRegression(4, 5, scale=False),
}
REGRESSORS = LINEAR | {
    "local": LocalPLSRegression(4, 25, min_components=2, n_distance_components=3),
    "local-unscaled": LocalPLSRegression(4, 25, n_distance_components=3, scale=False),
}
ESTIMATORS = REGRESSORS | {
    "interval": IntervalPLSSelector(4, max_components=4),
    "interval-unscaled": IntervalPLSSelector(4, max_components=4, scale=False),
}


def parametrize_estimators(estimators):
    return pytest.mark.parametrize("estimator", estimators.values(), ids=estimators)


def compute_outputs(estimator, X, Y, sample_weight=None, X_new=None):
    """Fit a clone, and return its predictions or its errors, which have the units of Y."""
    fitted = clone(estimator).fit(X, Y, sample_weight)
    if isinstance(fitted, IntervalPLSSelector):
        return np.concatenate([fitted.interval_rmse_, fitted.rmse_path_])
    return fitted.predict(X if X_new is None else X_new)


@pytest.mark.filterwarnings("ignore:Only . of the")
@parametrize_with_checks(
    [OPLSRegression(), SparsePLSRegression(), LocalPLSRegression(), IntervalPLSSelector()]
)
def test_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "build",
    [
        lambda count: OPLSRegression(count - 1),
        lambda count: SparsePLSRegression(count, 5),
        lambda count: LocalPLSRegression(count, 30),
    ],
    ids=["opls", "sparse", "local"],
)
class TestRank:
    @pytest.mark.parametrize("dtype", [np.float64, np.float32])
    @pytest.mark.parametrize("offset", [0, 100])
    @pytest.mark.parametrize("order", "CF")
    def test_fit_stops_at_the_rank(self, build, dtype, offset, order):
        rng = np.random.default_rng(0)
        X = np.asarray(rng.normal(size=(60, 3)) @ rng.normal(size=(3, 12)) + offset, dtype, order)
        y = X[:, 0] + rng.normal(size=60)
        with pytest.warns(UserWarning, match="Only 3 of the 8") as caught:
            many = build(8).fit(X, y)
        assert (len(caught), many.n_components_) == (1, 3)
        assert_close(many.predict(X), build(3).fit(X, y).predict(X), 1000 * np.finfo(dtype).eps)

    def test_more_components_than_samples(self, build):
        X, Y = make_regression_data(7, 30, m=1)
        with pytest.warns(UserWarning, match="Only 6 of the 1000000000000"):
            model = build(10**12).fit(X, Y)
        assert_close(model.predict_path(X)[-1], Y)


@parametrize_estimators(REGRESSORS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_constant_feature_is_ignored(estimator, dtype):
    X, Y = make_regression_data()
    X = X.astype(dtype)
    X[:, 4] = 0.1
    model, changed = clone(estimator).fit(X, Y), X.copy()
    changed[:, 4] = 1e6
    assert_close(model.predict(changed), model.predict(X), 1e-12)


@parametrize_estimators(ESTIMATORS)
@pytest.mark.parametrize("value", [0, 0.1])
def test_constant_target(estimator, value):
    X, Y = make_regression_data()
    constant = np.full(len(X), value)
    expected = 0 if isinstance(estimator, IntervalPLSSelector) else value
    outputs = compute_outputs(estimator, X, np.column_stack([constant, Y]))
    assert np.all(outputs[:, 0] == expected)
    assert_close(outputs[:, 1:], compute_outputs(estimator, X, Y))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Only 0 of")
        assert np.all(compute_outputs(estimator, X, constant) == expected)


@parametrize_estimators(ESTIMATORS)
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1e-9), (1e9, 1), (1e-9, 1e9)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_units_do_not_matter(estimator, x_unit, y_unit, dtype):
    X, Y = make_regression_data()
    outputs = compute_outputs(estimator, (X * x_unit).astype(dtype), (Y * y_unit).astype(dtype))
    tolerance = 1e-8 if dtype == np.float64 else 1e-4
    assert_close(outputs / y_unit, compute_outputs(estimator, X, Y), tolerance)
    assert outputs.dtype == dtype or isinstance(estimator, IntervalPLSSelector)


@parametrize_estimators(ESTIMATORS)
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e100, 1e-100), (1e-100, 1e-100), (1e100, 1e100)])
def test_extreme_units_do_not_overflow(estimator, x_unit, y_unit):
    X, Y = make_regression_data()
    outputs = compute_outputs(estimator, X * x_unit, Y * y_unit)
    assert_close(outputs / y_unit, compute_outputs(estimator, X, Y))


@parametrize_estimators(ESTIMATORS)
@pytest.mark.parametrize(("offset", "dtype"), [(1e6, np.float64), (1e3, np.float32)])
def test_offsets_do_not_matter(estimator, offset, dtype):
    X, Y = make_regression_data()
    shifted = (X + offset).astype(dtype)
    expected = compute_outputs(estimator, shifted.astype(float) - offset, Y)
    assert_close(compute_outputs(estimator, shifted, Y), expected, 1e-8 if offset == 1e6 else 1e-4)


@parametrize_estimators(REGRESSORS)
def test_predictions_keep_the_precision_of_y(estimator):
    X, Y = make_regression_data()
    X = X.astype(np.float32)
    outputs = compute_outputs(estimator, X, Y + 1.7e9)
    assert_close(outputs - 1.7e9, compute_outputs(estimator, X, Y), 1e-4)


@parametrize_estimators(ESTIMATORS)
def test_outputs_have_the_dimensions_of_y(estimator):
    X, Y = make_regression_data(m=1)
    assert np.array_equal(
        compute_outputs(estimator, X, Y), compute_outputs(estimator, X, Y[:, 0])[:, None]
    )


@parametrize_estimators(LINEAR)
def test_coefficients_are_in_original_units(estimator):
    X, Y = make_regression_data()
    model = clone(estimator).fit(X + 50, Y)
    assert_close((X + 50) @ model.coef_.T + model.intercept_, model.predict(X + 50))


@parametrize_estimators(ESTIMATORS)
def test_row_order_does_not_matter(estimator):
    X, Y = make_regression_data(m=3)
    order = np.random.default_rng(0).permutation(len(X))
    outputs = compute_outputs(estimator, X[order], Y[order], X_new=X)
    assert_close(outputs, compute_outputs(estimator, X, Y))
    if hasattr(estimator, "inverse_transform") and hasattr(estimator, "predict"):
        scores = clone(estimator).fit(X[order], Y[order]).transform(X)
        assert_close(scores, clone(estimator).fit(X, Y).transform(X))


@parametrize_estimators(REGRESSORS)
def test_targets_of_nearly_equal_strength_do_not_warn(estimator):
    rng = np.random.default_rng(0)
    X = np.linalg.qr(rng.normal(size=(200, 8)))[0] + 1e-4 * rng.normal(size=(200, 8))
    Y = X[:, :2] * [1, 1.0001]
    assert clone(estimator).fit(X, Y).score(X, Y) > 0.8


@parametrize_estimators(ESTIMATORS)
def test_integer_weights_repeat_rows(estimator):
    X, Y = make_regression_data()
    weights = np.random.default_rng(0).integers(0, 3, len(X))
    repeated = X.repeat(weights, axis=0), Y.repeat(weights, axis=0)
    outputs = compute_outputs(estimator, np.where(weights[:, None], X, 1e6), Y, weights, X)
    assert_close(outputs, compute_outputs(estimator, *repeated, X_new=X))


@parametrize_estimators(ESTIMATORS)
@pytest.mark.parametrize("weight", [1e-20, 100])
def test_uniform_weights_do_not_matter(estimator, weight):
    X, Y = make_regression_data()
    outputs = compute_outputs(estimator, X, Y, np.full(len(X), weight))
    assert_close(outputs, compute_outputs(estimator, X, Y))


@parametrize_estimators(ESTIMATORS)
def test_any_array_layout(estimator, tmp_path):
    X, Y = (np.rint(100 * a) for a in make_regression_data())
    expected = compute_outputs(estimator, X, Y)

    def generate_layouts(name, a):
        np.save(tmp_path / name, a)
        unaligned = np.frombuffer(b"\0" + a.tobytes(), offset=1).reshape(a.shape)
        yield from (np.load(tmp_path / f"{name}.npy", mmap_mode="r"), unaligned, a.tolist())
        yield from (np.asfortranarray(a), a.astype(np.int32), a.astype(">f8"), pd.DataFrame(a))
        yield from (a.repeat(2, axis=1)[:, ::2], a.repeat(2, axis=0)[::2], a[::-1].copy()[::-1])
        yield a.copy()

    for samples, targets in zip(generate_layouts("X", X), generate_layouts("Y", Y), strict=True):
        assert_close(compute_outputs(estimator, samples, targets), expected)
        assert np.array_equal(samples, X)
        assert np.array_equal(targets, Y)


@parametrize_estimators(ESTIMATORS)
def test_reordered_columns_are_rejected(estimator):
    X, Y = make_regression_data()
    frame = pd.DataFrame(X).add_prefix("x")
    model = clone(estimator).fit(frame, Y)
    with pytest.raises(ValueError, match="feature names"):
        getattr(model, "predict", getattr(model, "transform", None))(frame.iloc[:, ::-1])


@parametrize_estimators(ESTIMATORS)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_non_finite_values_are_named(estimator, value, word):
    X, Y = make_regression_data()
    model, invalid_X, invalid_Y = clone(estimator).fit(X, Y), X.copy(), Y.copy()
    query = getattr(model, "predict", getattr(model, "transform", None))
    expected = query(X)
    invalid_X[37, 5] = invalid_Y[37, 1] = value
    for name, call in (
        ("X", lambda: model.fit(invalid_X, Y)),
        ("y", lambda: model.fit(X[:, :5], invalid_Y)),
        ("X", lambda: query(invalid_X)),
    ):
        with pytest.raises(ValueError, match=f"Input {name} contains {word}"):
            call()
    assert np.array_equal(query(X), expected)


@parametrize_estimators(ESTIMATORS)
def test_masked_and_out_of_range_values_are_rejected(estimator):
    X, Y = make_regression_data()
    with pytest.raises(ValueError, match="masked"):
        clone(estimator).fit(X, np.ma.masked_greater(Y, 5))
    for unit in (1e200, 1e-200):
        with pytest.raises(ValueError, match="too large or too small"):
            clone(estimator).fit(X * unit, Y)


@parametrize_estimators(ESTIMATORS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_save_and_pickle_preserve_the_model(estimator, dtype, tmp_path):
    X, Y = (a.astype(dtype) for a in make_regression_data())
    frame = pd.DataFrame(X).add_prefix("x")
    model = clone(estimator).fit(frame, Y[:, 0])
    save(model, tmp_path / "model.fastpls")
    method = "predict" if hasattr(model, "predict") else "transform"
    expected = getattr(model, method)(frame)
    for restored in (load(tmp_path / "model.fastpls"), pickle.loads(pickle.dumps(model))):
        assert restored.get_params() == model.get_params()
        assert getattr(restored, method)(frame).dtype == dtype
        assert np.array_equal(getattr(restored, method)(frame), expected)
        for name in ("vip_", "orthogonal_vip_", "support_", "rmse_path_", "n_components_"):
            assert np.array_equal(getattr(restored, name, None), getattr(model, name, None))


@parametrize_estimators(LINEAR)
def test_control_limits_flag_their_fraction_of_new_samples(estimator):
    X, Y = make_regression_data(2200, 30)
    model = clone(estimator).fit(X[:200], Y[:200])
    limits = model.control_limits()
    assert 0.01 < np.mean(model.hotelling_t2(X[200:]) > limits.t2) < 0.1
    assert 0.01 < np.mean(model.compute_q_residuals(X[200:]) > limits.q) < 0.1
