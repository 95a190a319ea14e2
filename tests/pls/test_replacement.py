"""PLSRegression in place of scikit-learn's class: in its own tests, and in chemotools."""

import inspect
import itertools
from functools import partial

import numpy as np
import pytest
from chemotools import feature_selection, outliers
from helpers import assert_close, make_regression_data
from sklearn import cross_decomposition
from sklearn.cross_decomposition.tests import test_pls as upstream
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastpls import KernelPLS, PLSRegression, PLSRegressionCV, load, save

ReferencePLS = cross_decomposition.PLSRegression

# Each of these is in the table "Differences from scikit-learn" of docs/pls.md.
DELIBERATE_FAILURES = {
    "test_copy": "copy=False never modifies X",
    "test_n_components_upper_bounds": "too many components is a warning",
    "test_n_components_upper_PLSRegression": "too many components is a warning",
    "test_pls_prediction": "intercept_ is that of the uncentered X",
    "test_sanity_check_pls_regression": "its expected weights are 2e-6 from convergence",
    "test_sanity_check_pls_regression_constant_column_y": "the same",
}


def collect_upstream_cases():
    """Yield each upstream test with each set of its arguments that involves PLSRegression."""
    for name, function in inspect.getmembers(upstream, inspect.isfunction):
        if not name.startswith("test_"):
            continue
        axes = [[{"global_random_seed": 42}]] * (
            "global_random_seed" in function.__code__.co_varnames
        )
        for mark in getattr(function, "pytestmark", []):
            names = mark.args[0].replace(" ", "").split(",")
            rows = [row if len(names) > 1 else [row] for row in mark.args[1]]
            axes.append([dict(zip(names, row, strict=True)) for row in rows])
        for parts in itertools.product(*axes):
            arguments = {key: value for part in parts for key, value in part.items()}
            keys = [key for key, value in arguments.items() if value is ReferencePLS]
            if keys or "PLSRegression" in function.__code__.co_names:
                reason = DELIBERATE_FAILURES.get(name)
                marks = [pytest.mark.xfail(reason=reason, strict=True)] if reason else []
                arguments |= dict.fromkeys(keys, PLSRegression)
                yield pytest.param(function, arguments, id=name, marks=marks)


@pytest.mark.filterwarnings("ignore:Only .* of the")
@pytest.mark.parametrize(("function", "arguments"), list(collect_upstream_cases()))
def test_scikit_learn_test_suite(function, arguments, monkeypatch):
    monkeypatch.setattr(upstream, "PLSRegression", PLSRegression)
    function(**arguments)


@pytest.mark.parametrize("name", [name for name in DELIBERATE_FAILURES if "sanity" in name])
def test_converged_scikit_learn_fails_the_same_sanity_checks(name, monkeypatch):
    monkeypatch.setattr(upstream, "PLSRegression", partial(ReferencePLS, tol=1e-26))
    with pytest.raises(AssertionError, match="not almost equal to 6 decimals"):
        getattr(upstream, name)()


@pytest.mark.parametrize("solver", ["auto", "nipals"])
@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("shape", [(80, 12, 1), (30, 90, 3), (5000, 50, 2)])
def test_attributes_match_scikit_learn(solver, scale, shape):
    X, Y = make_regression_data(*shape)
    options = {"scale": scale, "tol": 1e-26, "max_iter": 5000}
    model = PLSRegression(4, solver=solver, **options).fit(X, Y)
    expected = ReferencePLS(4, **options).fit(X, Y)
    names = [name for name in vars(expected) if name.endswith("_")]
    for name in {*names, "_x_mean", "_x_std", "_y_mean", "_y_std"} - {"intercept_", "n_iter_"}:
        assert_close(getattr(model, name), getattr(expected, name), 1e-7)


def test_isinstance_holds_for_linear_regressors_only():
    assert isinstance(PLSRegression(), ReferencePLS)
    assert isinstance(PLSRegressionCV(), ReferencePLS)
    assert not isinstance(KernelPLS(), ReferencePLS)


def test_scores_are_absent_unless_stored(tmp_path):
    X, Y = make_regression_data()
    save(PLSRegression().fit(X, Y), tmp_path / "model")
    refitted = PLSRegression().fit(X, Y).set_params(store_scores=False).fit(X, Y)
    for model in (refitted, PLSRegression().partial_fit(X, Y), load(tmp_path / "model")):
        assert not hasattr(model, "y_scores_")
        with pytest.raises(AttributeError, match="store_scores=True"):
            _ = model.x_scores_


def test_y_scores_of_targets_too_large_to_retain(monkeypatch):
    X, Y = make_regression_data()
    expected = PLSRegression().fit(X, Y).y_scores_
    monkeypatch.setattr("fastpls.pls._training.MAX_RETAINED_BYTES", 0)
    assert_close(PLSRegression().fit(X, Y).y_scores_, expected)


def test_editing_x_scores_leaves_y_scores_unchanged():
    X, Y = make_regression_data()
    model, expected = PLSRegression().fit(X, Y), PLSRegression().fit(X, Y)
    model.x_scores_[:, 0] *= -1
    assert np.array_equal(model.x_scores_[:, 0], -expected.x_scores_[:, 0])
    assert np.array_equal(model.y_scores_, expected.y_scores_)


@pytest.fixture(params=["plain", "cv", "pipeline"])
def fitted_pair(request):
    """X, y, a fitted fastpls model, and the same model with scikit-learn's class."""
    X, Y = make_regression_data(60, 20, 1, noise=1)
    y, model = Y[:, 0], PLSRegressionCV() if request.param == "cv" else PLSRegression(3)
    pair = model, ReferencePLS(model.fit(X, y).n_components_)
    if request.param == "pipeline":
        pair = (make_pipeline(StandardScaler(with_std=False), step) for step in pair)
    return X, y, *(estimator.fit(X, y) for estimator in pair)


@pytest.mark.parametrize(
    "name", ["HotellingT2", "QResiduals", "DModX", "Leverage", "StudentizedResiduals"]
)
def test_chemotools_outlier_detectors(fitted_pair, name):
    X, y, *models = fitted_pair
    actual, expected = (getattr(outliers, name)(model).fit(X, y) for model in models)
    assert_close(actual.critical_value_, expected.critical_value_)
    assert_close(actual.predict_residuals(X + 1, y), expected.predict_residuals(X + 1, y))
    assert np.array_equal(actual.predict(X + 1, y), expected.predict(X + 1, y))


@pytest.mark.parametrize("name", ["VIPSelector", "SRSelector"])
def test_chemotools_selectors(fitted_pair, name):
    X, y, *models = fitted_pair
    actual, expected = (getattr(feature_selection, name)(model).fit(X, y) for model in models)
    assert_close(actual.feature_scores_, expected.feature_scores_)
    assert np.array_equal(actual.get_support(), expected.get_support())


@pytest.mark.filterwarnings("ignore:The .* module is experimental:FutureWarning")
def test_chemotools_inspector(fitted_pair):
    from chemotools.inspector import PLSRegressionInspector

    X, y, *models = fitted_pair
    actual, expected = (PLSRegressionInspector(model, X, y) for model in models)
    for name in ("x_scores", "y_scores", "x_loadings", "x_weights", "regression_coefficients"):
        assert_close(getattr(actual, f"get_{name}")(), getattr(expected, f"get_{name}")())
    assert actual.summary().train.rmse == pytest.approx(expected.summary().train.rmse)
