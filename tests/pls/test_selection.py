import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_regression_data, read_nir
from model_fixtures import MODEL_DIRECTORY
from scipy import sparse
from sklearn import config_context
from sklearn.metrics import r2_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    check_cv,
    cross_val_predict,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from fastpls import KernelPLS, KernelPLSCV, PLSRegression, PLSRegressionCV, load, save

SPLITTERS = [KFold(4), GroupKFold(3), ShuffleSplit(3, random_state=0), TimeSeriesSplit(3)]
parametrize_classes = pytest.mark.parametrize("cls", [PLSRegressionCV, KernelPLSCV])
pytestmark = pytest.mark.filterwarnings(
    "ignore:The groups parameter is ignored", "ignore:The cross-validation error is lowest"
)


def refit_mse_path(model, X, Y, sample_weight, splits):
    paths = []
    for train, test in splits:
        model.fit(X[train], Y[train], sample_weight[train])
        errors = model.predict_path(X[test]) - Y[test]
        paths.append(np.average((errors**2).mean(axis=2), axis=1, weights=sample_weight[test]))
    return np.transpose(paths)


@pytest.mark.parametrize("cv", SPLITTERS)
@pytest.mark.parametrize("shape", [(60, 200), (3000, 20)])
@pytest.mark.parametrize(("scale", "is_weighted"), [(True, True), (False, False)])
def test_linear_equals_refitting(cv, shape, scale, is_weighted):
    X, Y = make_regression_data(*shape, noise=1)
    groups, weights = np.arange(len(X)) % 7, 1.0 + is_weighted * (np.arange(len(X)) % 3)
    model = PLSRegressionCV(8, cv=cv, scale=scale)
    model.fit(X, Y, weights if is_weighted else None, groups=groups)
    expected = refit_mse_path(PLSRegression(8, scale=scale), X, Y, weights, cv.split(X, Y, groups))
    assert_close(model.mse_path_, expected)
    variances = np.cov(Y.T, aweights=weights).diagonal() if scale else 1
    assert model.n_components_ == (model.rmse_path_**2 / variances).sum(axis=1).argmin() + 1
    best = PLSRegression(model.n_components_, scale=scale).fit(X, Y, weights)
    assert_close(model.coef_, best.coef_)


@pytest.mark.parametrize("cv", [KFold(3), KFold(40, shuffle=True, random_state=0)])
@pytest.mark.parametrize("shape", [(2500, 200), (150, 2000)])
def test_thread_count_does_not_change_results(cv, shape):
    X, Y = make_regression_data(*shape, noise=1)
    paths = []
    for n_threads in (1, 3):
        with threadpool_limits(n_threads):
            paths.append(PLSRegressionCV(8, cv=cv).fit(X, Y).mse_path_)
    assert_close(*paths, 1e-11)


@pytest.mark.parametrize("shape", [(20, 90), (150, 12)])
@pytest.mark.parametrize("scale", [True, False])
def test_leave_one_out_equals_refitting(shape, scale):
    X, Y = make_regression_data(*shape)
    X[:, 0], X[3, :2] = 0.1, (5, 1e4)  # Without row 3, column 0 is constant.
    weights = 1.0 + np.arange(len(X)) % 3
    model = PLSRegressionCV(6, cv=LeaveOneOut(), scale=scale).fit(X, Y, weights)
    expected = refit_mse_path(PLSRegression(6, scale=scale), X, Y, weights, LeaveOneOut().split(X))
    assert_close(model.mse_path_ / expected.max(axis=0), expected / expected.max(axis=0))


@pytest.mark.parametrize("cv", SPLITTERS)
def test_kernel_equals_refitting(cv):
    X, Y = make_regression_data(120, 5)
    groups, weights, gammas = np.arange(120) % 7, np.arange(120) % 3.0, [0.003, 0.03]
    model = KernelPLSCV(8, gammas=gammas, cv=cv).fit(X, Y, weights, groups=groups)
    paths = [
        refit_mse_path(KernelPLS(8, gamma=gamma), X, Y, weights, cv.split(X, Y, groups))
        for gamma in gammas
    ]
    assert_close(model.mse_path_, paths)
    assert model.rmse_path_.shape == (2, 8, 2)
    best = KernelPLS(model.n_components_, gamma=model.gamma_).fit(X, Y, weights)
    assert_close(model.predict(X), best.predict(X))
    assert_close(model.residual(X), best.residual(X))


def test_leave_one_out_matches_r(data_dir):
    data = read_nir(data_dir, "gasoline")
    model = PLSRegressionCV(10, cv=LeaveOneOut(), scale=False).fit(data[:50, 1:], data[:50, 0])
    assert_close(model.rmse_path_, read_nir(data_dir, "gasoline-expected-loo-rmse")[:, 1])
    model.set_params(max_components=3).fit(data[:, 1:], data[:, 0])
    assert_close(model.cv_predictions_, read_nir(data_dir, "gasoline-expected-samples")[:, 2])


@parametrize_classes
def test_results_match_cross_val_predict_with_unequal_folds(cls):
    X, Y = make_regression_data(50, 8, noise=1)
    groups = np.repeat([0, 1, 2], [5, 15, 30])
    frame = pd.DataFrame(Y, columns=["fat", "water"])
    model = cls(6, cv=3).fit(X, frame, groups=groups)
    best, rmse_path = PLSRegression(model.n_components_), model.rmse_path_
    if cls is KernelPLSCV:
        best = KernelPLS(model.n_components_, gamma=model.gamma_)
        rmse_path = rmse_path[list(model.gammas_).index(model.gamma_)]
    expected = cross_val_predict(best, X, Y, groups=groups, cv=GroupKFold(3))
    rmse = np.sqrt(((expected - Y) ** 2).mean(axis=0))
    assert_close(model.cv_predictions_, expected)
    assert_close(rmse_path[model.n_components_ - 1], rmse)
    assert_close(model.q2_, r2_score(Y, expected, multioutput="raw_values"))
    table = pd.DataFrame(model.summarize()).set_index("target")
    assert list(table.index) == ["fat", "water"]
    assert_close(table.r2, r2_score(Y, model.predict(X), multioutput="raw_values"))
    assert_close(table.rmsec, np.sqrt(((model.predict(X) - Y) ** 2).mean(axis=0)))
    assert_close(table.bias, (expected - Y).mean(axis=0))
    assert_close(table.rpd, Y.std(axis=0, ddof=1) / rmse)
    assert repr(model.summarize()).splitlines()[2].split()[:2] == ["water", f"{best.n_components}"]


def test_repeated_predictions_are_averaged_and_untested_ones_are_nan():
    X, Y = make_regression_data(30, 4, 1)
    splits = [(np.arange(10, 30), np.arange(5)), (np.arange(5, 25), np.arange(3))]
    model = PLSRegressionCV(1, cv=splits).fit(X, Y[:, 0])
    first, second = (PLSRegression(1).fit(X[rows], Y[rows, 0]).predict(X) for rows, _ in splits)
    assert_close(model.cv_predictions_[:5], np.r_[(first + second)[:3] / 2, first[3:5]])
    assert np.isnan(model.cv_predictions_[5:]).all()
    assert isinstance(model.q2_, float)


def test_one_standard_error_rule_selects_fewer_components():
    X, Y = make_regression_data(200, 30, 1, noise=0.5)
    least, simple = (PLSRegressionCV(selection=rule).fit(X, Y) for rule in ("min", "one-se"))
    mean, best = least.mse_path_.mean(axis=1), least.n_components_ - 1
    bound = mean[best] + least.mse_path_[best].std(ddof=1) / np.sqrt(5)
    assert simple.n_components_ == np.argmax(mean <= bound) + 1 < least.n_components_


@pytest.mark.parametrize("selection", ["min", "one-se"])
def test_selection_does_not_depend_on_target_units(selection):
    X, Y = make_regression_data(60, 25, 3)
    Y[:, 0] = np.random.default_rng(1).normal(size=60)  # Alone, it would select 1 component.
    model = PLSRegressionCV(selection=selection)
    counts = {model.fit(X, Y * [factor, 1, 1]).n_components_ for factor in (1e-6, 1, 1e6)}
    assert len(counts) == 1 and counts != {1}


@parametrize_classes
def test_minimum_at_max_components_warns(cls):
    with pytest.warns(UserWarning, match="max_components=2") as record:
        cls(2).fit(*make_regression_data())
    assert record[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_minimum_at_full_rank_does_not_warn():
    X, Y = make_regression_data(60, 3, noise=0)
    assert PLSRegressionCV(3).fit(X, Y).n_components_ == 3
    assert PLSRegressionCV(3).fit(np.hstack([X, 2 * X]), Y).n_components_ == 3
    assert PLSRegressionCV(50).fit(X, Y).mse_path_.shape == (50, 5)


def compute_rmsecv(X, y):
    return PLSRegressionCV(scale=False).fit(X, y).rmse_path_.min()


@pytest.mark.parametrize("source", ["generated", "gasoline"])
def test_default_folds_are_robust_to_row_order_and_duplicates(request, source):
    data = np.hstack(make_regression_data(50, 100, 1, noise=0.5)[::-1])
    if source == "gasoline":
        data = read_nir(request.getfixturevalue("data_dir"), "gasoline")
    X, y = data[:, 1:], data[:, 0]
    expected, order = compute_rmsecv(X, y), np.argsort(y)
    assert compute_rmsecv(X[order], y[order]) == pytest.approx(expected)
    assert compute_rmsecv(X.repeat(2, axis=0), y.repeat(2)) == pytest.approx(expected)


@parametrize_classes
def test_third_positional_argument_is_sample_weight(cls):
    X, Y = make_regression_data(40, 6)
    counts = 1 + np.arange(40) % 3
    expected = cls(5).fit(X.repeat(counts, axis=0), Y.repeat(counts, axis=0))
    assert_close(cls(5).fit(X, Y, counts).rmse_path_, expected.rmse_path_)


@parametrize_classes
@pytest.mark.parametrize(("cv", "remaining_cv"), [(None, None), (4, 4), (KFold(4), KFold(3))])
def test_fold_of_zero_weights_equals_dropping_it(cls, cv, remaining_cv):
    X, Y = make_regression_data(40, 6)
    model = cls(5, cv=cv).fit(X, Y, np.arange(40) >= 10)
    expected = cls(5, cv=remaining_cv).fit(X[10:], Y[10:])
    assert_close(model.mse_path_, expected.mse_path_)
    assert_close(model.predict_interval(X), expected.predict_interval(X))
    assert_close(model.cv_predictions_[10:], expected.cv_predictions_)
    assert np.isnan(model.cv_predictions_[:10]).all()


def test_saved_kernel_model_does_not_depend_on_zero_weight_rows(tmp_path):
    X, Y = make_regression_data(30, 4)
    for index in range(2):
        X[7], Y[7] = 10 * index, 20 * index
        save(KernelPLSCV(3).fit(X, Y, np.arange(30) != 7), tmp_path / f"{index}.fastpls")
    assert (tmp_path / "0.fastpls").read_bytes() == (tmp_path / "1.fastpls").read_bytes()
    assert len(load(tmp_path / "0.fastpls")._model.support_points) == 29


@pytest.mark.parametrize(
    ("cv", "weight"), [(5, None), (RepeatedKFold(n_repeats=20, random_state=0), None), (5, 100)]
)
def test_interval_counts_each_row_once(cv, weight):
    X, Y = make_regression_data(15, 3)
    model = PLSRegressionCV(2, cv=cv).fit(X, Y, weight)
    with pytest.raises(ValueError, match="at least 99 distinct held-out samples, got 15"):
        model.predict_interval(X, 0.99)
    widths = np.diff(model.predict_interval(X, 15 / 16), axis=0)[0, 0]
    assert_close(widths, 2 * model._cv_absolute_errors.max(axis=0))


@parametrize_classes
@pytest.mark.parametrize("name", ["y", "sample_weight", "groups"])
def test_masked_values_are_rejected(cls, name):
    X, Y = make_regression_data(20, 3, 1)
    arguments = {"y": Y[:, 0], "sample_weight": np.ones(20), "groups": np.arange(20) % 5}
    arguments[name] = np.ma.masked_array(arguments[name], np.arange(20) == 3)
    with pytest.raises(ValueError, match=f"{name} has masked"):
        cls().fit(X, **arguments)


@parametrize_classes
@pytest.mark.parametrize("cv", [GroupKFold(3), 3, None])
def test_groups_are_routed_to_the_splitter(cls, cv):
    X, Y = make_regression_data(60, 5)
    groups = np.arange(60) // 6
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(cls(4, cv=cv))
        options = {"params": {"groups": groups}, "return_estimator": True, "return_indices": True}
        results = cross_validate(pipeline, X, Y, cv=GroupKFold(2), **options)
    train = results["indices"]["train"][0]
    expected = cls(4, cv=cv).fit(X[train], Y[train], groups=groups[train])
    assert_close(results["estimator"][0][-1].mse_path_, expected.mse_path_)


def test_aliased_metadata_needs_routing():
    X, Y = make_regression_data(30, 5)
    batches = np.arange(30) // 6
    with config_context(enable_metadata_routing=True):
        model = PLSRegressionCV(4, cv=GroupKFold(3).set_split_request(groups="batch"))
        model.fit(X, Y, batch=batches)
    assert_close(model.mse_path_, PLSRegressionCV(4, cv=3).fit(X, Y, groups=batches).mse_path_)
    with pytest.raises(TypeError, match="enable_metadata_routing"):
        model.fit(X, Y, batch=batches)


@parametrize_classes
def test_results_and_requests_survive_saving(cls, tmp_path):
    X, Y = make_regression_data(30, 5)
    with config_context(enable_metadata_routing=True):
        model = cls(4, cv=check_cv(list(KFold(3).split(X)))).set_fit_request(sample_weight=True)
        save(model.fit(X, Y), tmp_path / "model.fastpls")
        loaded = load(tmp_path / "model.fastpls")
        assert loaded.get_metadata_routing().consumes("fit", ["sample_weight"])
    for name in ("cv_predictions_", "rmse_path_", "q2_", "mse_path_"):
        assert np.array_equal(getattr(loaded, name), getattr(model, name))
    assert repr(loaded.summarize()) == repr(model.summarize())


@pytest.mark.parametrize("name", ["linear-cv", "kernel-cv"])
def test_version_1_model_names_the_results_that_it_lacks(name):
    model = load(MODEL_DIRECTORY / "v1" / f"{name}.fastpls")
    for attribute in ("cv_predictions_", "rmse_path_", "q2_"):
        with pytest.raises(AttributeError, match=f"{attribute} is not available.*version 1"):
            getattr(model, attribute)
    with pytest.raises(AttributeError, match="version 1"):
        model.summarize()


@pytest.mark.parametrize(
    "model",
    [
        PLSRegression(4),
        KernelPLS(4),
        KernelPLS(4, n_landmarks=40),
        PLSRegressionCV(4),
        KernelPLSCV(4),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-8), (np.float32, 2e-3)])
def test_sparse_equals_dense(model, dtype, tolerance):
    X, Y = make_regression_data(90, 30)
    X = (X * (np.abs(X) > 2)).astype(dtype)
    expected, residuals = model.fit(X, Y).predict_with_residual(X)
    model.fit(sparse.csc_array(X), Y)
    for rows in (X, sparse.coo_matrix(X)):
        assert_close(model.predict(rows), expected, tolerance)
        assert_close(model.residual(rows), residuals, tolerance)


@pytest.mark.parametrize("model", [PLSRegression(5, scale=False), PLSRegressionCV(2, scale=False)])
def test_sparse_is_never_made_dense(model):
    n, rng = 100_000, np.random.default_rng(0)  # Dense X would take 80 GB.
    X = sparse.csr_array((rng.uniform(1, 2, n), rng.permutation(n), np.arange(n + 1)))
    y = X @ rng.normal(size=n)
    assert model.fit(X, y).score(X, y) > 0.8
