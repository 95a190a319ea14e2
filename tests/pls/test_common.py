"""Degenerate and invalid inputs, for every regressor and solver."""

import warnings
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_regression_data
from sklearn.base import clone

from fastpls import (
    KernelPLS,
    KernelPLSCV,
    LocalPLSRegression,
    OPLSRegression,
    PLSRegression,
    PLSRegressionCV,
    SparsePLSRegression,
)

LINEAR_ESTIMATORS = {
    "linear": PLSRegression(4),
    "linear-nipals": PLSRegression(4, solver="nipals"),
    "unscaled": PLSRegression(4, scale=False),
    "unscaled-nipals": PLSRegression(4, scale=False, solver="nipals"),
}
EXACT_ESTIMATORS = LINEAR_ESTIMATORS | {
    "rbf": KernelPLS(4),
    "rbf-nipals": KernelPLS(4, solver="nipals"),
}
ALL_ESTIMATORS = EXACT_ESTIMATORS | {
    "landmarks": KernelPLS(4, n_landmarks=30),
    "linear-cv": PLSRegressionCV(4),
    "rbf-cv": KernelPLSCV(4),
    "opls": OPLSRegression(2),
    "sparse": SparsePLSRegression(4, 6),
    "omit": PLSRegression(4, nan_policy="omit"),
    "local": LocalPLSRegression(4, 40),
}


pytestmark = pytest.mark.filterwarnings("ignore:The cross-validation error")


def parametrize_estimators(estimators):
    return pytest.mark.parametrize("model", estimators.values(), ids=estimators)


# The tall shape selects the covariance solver.
parametrize_sample_counts = pytest.mark.parametrize("n", [60, 6000])


def get_query_methods(model):
    names = "predict predict_path transform residual compute_q_residuals hotelling_t2"
    return [getattr(model, name) for name in names.split() if hasattr(model, name)]


def clone_and_fit(model, *data, **options):
    return clone(model).fit(*data, **options)


@parametrize_estimators(LINEAR_ESTIMATORS | {"kernel": KernelPLS(kernel="linear")})
@parametrize_sample_counts
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("order", "CF")
def test_stops_at_the_rank(model, n, dtype, offset, order):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.normal(size=(n, 3)) @ rng.normal(size=(3, 12)) + offset, dtype, order=order)
    Y = X[:, :2] + rng.normal(size=(n, 2))
    for y in (Y, Y[:, 0], X[:, 0]):
        with pytest.warns(UserWarning, match="Only 3 of the 8") as caught:
            truncated = clone(model).set_params(n_components=8).fit(X, y)
        assert (len(caught), truncated.n_components_) == (1, 3)
        exact = clone(model).set_params(n_components=3).fit(X, y)
        assert_close(truncated.predict(X), exact.predict(X), 1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("solver", ["auto", "nipals"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_kernel_stops_at_the_rank(solver, dtype):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(60, 3)) @ rng.normal(size=(3, 12))).astype(dtype)
    with pytest.warns(UserWarning, match="Only 3 of the 8"):
        KernelPLS(8, kernel="precomputed", solver=solver).fit(X @ X.T, rng.normal(size=(60, 2)))


@parametrize_estimators(EXACT_ESTIMATORS)
def test_more_components_than_rows(model):
    X, Y = make_regression_data(7, 30)
    with pytest.warns(UserWarning, match="Only 6 of the 1000000000000"):
        model = clone(model).set_params(n_components=10**12).fit(X, Y)
    assert_close(model.predict(X), Y)


@parametrize_estimators(
    {name: ALL_ESTIMATORS[name] for name in ("linear", "linear-nipals", "linear-cv")}
)
@parametrize_sample_counts
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_constant_column_is_ignored(model, n, dtype):
    X, Y = make_regression_data(n)
    X = X.astype(dtype)
    X[:, 4] = 0.1
    model, X_shifted = clone_and_fit(model, X, Y), X.copy()
    X_shifted[:, 4] = 1e6
    assert not model.coef_[:, 4].any()
    assert np.array_equal(model.predict(X_shifted), model.predict(X))


@parametrize_estimators(ALL_ESTIMATORS)
@pytest.mark.parametrize("value", [0, 0.1])
def test_constant_target(model, value):
    X, Y = make_regression_data()
    constant = np.full(len(X), value)
    predictions = clone_and_fit(model, X, np.column_stack([constant, Y])).predict(X)
    assert np.array_equal(predictions[:, 0], constant)
    assert_close(predictions[:, 1:], clone_and_fit(model, X, Y).predict(X))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Only 0 of")
        single_target = clone_and_fit(model, X, constant)
    assert np.array_equal(single_target.predict(X), constant)
    if hasattr(model, "residual"):
        assert np.isfinite(single_target.residual(X)).all()
        assert single_target.transform(X).shape == (len(X), 0)


@parametrize_estimators(ALL_ESTIMATORS)
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1e-9), (1e9, 1), (1e-9, 1), (1e-9, 1e9)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_predictions_are_scale_equivariant(model, x_unit, y_unit, dtype):
    X, Y = make_regression_data()
    expected = clone_and_fit(model, X, Y)
    scaled = (X * x_unit).astype(dtype)
    model = clone_and_fit(model, scaled, (Y * y_unit).astype(dtype))
    assert model.n_components_ == expected.n_components_
    assert model.predict(scaled).dtype == dtype
    tolerance = 1e-8 if dtype == np.float64 else 1e-4
    assert_close(model.predict(scaled) / y_unit, expected.predict(X), tolerance)


@parametrize_estimators(ALL_ESTIMATORS)
@pytest.mark.parametrize("n", [60, 1500])
@pytest.mark.parametrize(("offset", "dtype"), [(1e6, np.float64), (1e3, np.float32)])
def test_predictions_are_translation_invariant(model, n, offset, dtype):
    X, Y = make_regression_data(n)
    X_shifted = (X + offset).astype(dtype)
    rounded = X_shifted.astype(np.float64) - offset
    expected = clone_and_fit(model, rounded, Y).predict(rounded)
    assert_close(
        clone_and_fit(model, X_shifted, Y).predict(X_shifted),
        expected,
        1e-9 if offset == 1e6 else 1e-4,
    )


@parametrize_estimators(ALL_ESTIMATORS)
def test_predictions_have_the_dimensions_of_y(model):
    X, Y = make_regression_data(m=1)
    assert clone_and_fit(model, X, Y).predict(X).shape == (80, 1)
    vector = clone_and_fit(model, X, Y[:, 0])
    assert vector.predict(X).shape == (80,)
    assert vector.predict_path(X).shape == (vector.n_components_, 80)


@parametrize_estimators(LINEAR_ESTIMATORS | {"cv": PLSRegressionCV(4)})
def test_coefficients_are_in_original_units(model):
    X, Y = make_regression_data()
    model = clone_and_fit(model, X + 50, Y)
    assert_close((X + 50) @ model.coef_.T + model.intercept_, model.predict(X + 50))


@parametrize_estimators(EXACT_ESTIMATORS)
def test_signs_do_not_depend_on_row_order(model):
    X, Y = make_regression_data(m=3)
    order = np.random.default_rng(0).permutation(len(X))
    other = clone(model).set_params(solver="auto").fit(X[order], Y[order])
    assert_close(other.transform(X), clone_and_fit(model, X, Y).transform(X))


@parametrize_estimators(EXACT_ESTIMATORS)
def test_two_targets_of_nearly_equal_strength(model):
    rng = np.random.default_rng(0)
    X = np.linalg.qr(rng.normal(size=(200, 8)))[0] + 1e-4 * rng.normal(size=(200, 8))
    Y = X[:, :2] * [1, 1.0001]
    model = clone(model).set_params(n_components=2).fit(X, Y)  # A warning would be an error.
    assert model.score(X, Y) > 0.8


@parametrize_estimators(
    {name: ALL_ESTIMATORS[name] for name in ("rbf", "rbf-nipals", "landmarks")}
    | {"rbf-cv": KernelPLSCV(4, cv=5)}
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_repeated_rows(model, dtype):
    X, Y = (np.tile(a, (10, 1)).astype(dtype) for a in make_regression_data(5))
    predictions, residuals = clone_and_fit(model, X, Y).predict_with_residual(X)
    assert_close(predictions, Y, 1e-3)
    assert 0 <= residuals.min() <= residuals.max() < 1e-3


@parametrize_estimators(EXACT_ESTIMATORS | {"landmarks": KernelPLS(4, n_landmarks=1000)})
@pytest.mark.parametrize("n", [60, 600])
def test_integer_weights_repeat_rows(model, n):
    X, Y = make_regression_data(n)
    weight = np.random.default_rng(0).integers(0, 3, n)
    repeated = clone_and_fit(model, X.repeat(weight, axis=0), Y.repeat(weight, axis=0))
    X_corrupted = np.where(weight[:, None], X, 1e6)
    weighted = clone_and_fit(model, X_corrupted, Y, sample_weight=weight)
    for method in ("predict", "transform", "residual", "hotelling_t2"):
        assert_close(getattr(weighted, method)(X), getattr(repeated, method)(X), 1e-7)


@parametrize_estimators(ALL_ESTIMATORS)
def test_reordered_columns_raise(model):
    X, Y = make_regression_data()
    frame = pd.DataFrame(X, columns=[f"x{i}" for i in range(12)])
    model = clone_and_fit(model, frame, Y)
    for method in get_query_methods(model):
        with pytest.raises(ValueError, match="feature names"):
            method(frame.iloc[:, ::-1])


@parametrize_estimators(ALL_ESTIMATORS)
def test_any_array_layout(model, tmp_path):
    X, Y = (np.rint(10 * a) for a in make_regression_data())
    expected = clone_and_fit(model, X, Y).predict(X)

    def generate_layouts(name, a):
        np.save(tmp_path / name, a)
        unaligned = np.frombuffer(b"\0" + a.tobytes(), offset=1).reshape(a.shape)
        yield from (np.load(tmp_path / f"{name}.npy", mmap_mode="r"), unaligned, a.tolist())
        yield from (np.asfortranarray(a), a.astype(np.int32), a.astype(">f8"))
        yield from (a.repeat(2, axis=1)[:, ::2], a.repeat(2, axis=0)[::2], a[::-1].copy()[::-1])
        yield np.asfortranarray(np.vstack([a, a]))[: len(a)]

    for rows, targets in zip(generate_layouts("X", X), generate_layouts("Y", Y), strict=True):
        assert_close(clone_and_fit(model, rows, targets).predict(rows), expected)
        assert np.array_equal(rows, X)
        assert np.array_equal(targets, Y)


@parametrize_estimators({name: model for name, model in ALL_ESTIMATORS.items() if name != "omit"})
@pytest.mark.parametrize("n", [60, 1500])
@pytest.mark.parametrize(("invalid_value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_non_finite_values_raise_with_the_argument_name(model, n, invalid_value, message):
    X, Y = make_regression_data(n)
    model = clone_and_fit(model, X, Y)
    before = model.predict(X)
    invalid_X, invalid_Y, invalid_weight = X.copy(), Y.copy(), np.ones(n)
    invalid_X[37, 5] = invalid_Y[37, 1] = invalid_value
    invalid_weight[37] = abs(invalid_value)
    for name, call in (
        ("X", lambda: model.fit(invalid_X, Y)),
        ("y", lambda: model.fit(X[:, :5], invalid_Y)),
        ("sample_weight", lambda: model.fit(X, Y, sample_weight=invalid_weight)),
        *(("X", partial(method, invalid_X)) for method in get_query_methods(model)),
    ):
        with pytest.raises(ValueError, match=f"Input {name} contains {message}"):
            call()
    assert np.array_equal(model.predict(X), before)  # A failed fit is rolled back.


@parametrize_estimators(ALL_ESTIMATORS)
@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_out_of_range_values_raise(model, unit):
    X, Y = make_regression_data()
    with pytest.raises(ValueError, match="too large or too small"):
        clone_and_fit(model, X * unit, Y)


@parametrize_estimators(ALL_ESTIMATORS)
def test_masked_values_raise(model):
    X, Y = make_regression_data()
    model, weights = clone_and_fit(model, X, Y), np.ones(len(X))
    masked_X, masked_Y, masked_weights = (np.ma.masked_array(a) for a in (X, Y, weights))
    expected = model.predict(X)
    assert_close(model.fit(masked_X, masked_Y, sample_weight=masked_weights).predict(X), expected)
    masked_X[3, 1] = masked_Y[3, 1] = masked_weights[3] = np.ma.masked
    lazy_X = da.from_array(X, (30, 5))
    for name, call in (
        ("X", lambda: model.fit(masked_X, Y)),
        ("X", lambda: model.fit(list(masked_X), Y)),
        ("X", lambda: model.fit(da.from_array(masked_X, (30, 5)), Y)),
        ("X", lambda: model.predict(masked_X)),
        ("X", lambda: np.asarray(model.predict(da.from_array(masked_X, 30)))),
        ("y", lambda: model.fit(X, masked_Y)),
        ("y", lambda: model.score(X, masked_Y)),
        ("y", lambda: model.fit(lazy_X, masked_Y)),
        ("y", lambda: model.fit(lazy_X, da.from_array(masked_Y, 30))),
        ("sample_weight", lambda: model.fit(X, Y, sample_weight=masked_weights)),
        ("sample_weight", lambda: model.fit(lazy_X, Y, sample_weight=masked_weights)),
    ):
        with pytest.raises(ValueError, match=f"Input {name} has masked values"):
            call()


@parametrize_estimators(ALL_ESTIMATORS)
@pytest.mark.parametrize("n", [60, 1500])
def test_predictions_have_the_precision_of_y(model, n):
    X = make_regression_data(n)[0].astype(np.float32)
    y = 10 * X.sum(axis=1, dtype=np.float64)
    expected = clone_and_fit(model, X, y).predict(X)
    model = clone_and_fit(model, X, y + 1.7e9)
    assert_close(model.predict(X) - 1.7e9, expected, 1e-4)
    assert_close(model.predict_path(X)[-1] - 1.7e9, expected, 1e-4)
    if hasattr(model, "coef_"):
        assert_close(X @ model.coef_[0] + model.intercept_ - 1.7e9, expected, 1e-4)


@parametrize_estimators(LINEAR_ESTIMATORS | {"cv": PLSRegressionCV(4)})
@pytest.mark.parametrize("name", ["coef_", "intercept_", "x_rotations_", "y_loadings_"])
def test_editing_coefficients_raises(model, name):
    model = clone_and_fit(model, *make_regression_data())
    with pytest.raises(ValueError, match="read-only"):
        getattr(model, name)[0] += 1
    with pytest.raises(AttributeError):
        setattr(model, name, 0)
