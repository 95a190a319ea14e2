import numpy as np
import pytest
from helpers import assert_close, make_regression_data, read_nir
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from fastpls import (
    KernelPLS,
    OPLSRegression,
    PLSClassifier,
    PLSClassifierCV,
    PLSRegression,
    PLSRegressionCV,
    SparsePLSRegression,
)
from fastpls.resampling import run_bootstrap, run_jackknife
from fastpls.resampling._experiment import Experiment
from fastpls.resampling.intervals import _draw_counts

pytestmark = pytest.mark.filterwarnings("ignore:The cross-validation error is lowest")


def draw_counts(estimator, X, y, count, groups=None):
    experiment = Experiment.from_arguments(estimator, X, y, groups)
    return _draw_counts(experiment, np.random.default_rng(0), count)


@pytest.mark.parametrize(
    "estimator",
    [PLSRegression(4), PLSRegression(4, scale=False), OPLSRegression(), SparsePLSRegression(2, 5)],
    ids=str,
)
@pytest.mark.parametrize("shape", [(30, 60), (80, 8)])
def test_bootstrap_equals_refits(estimator, shape):
    X, Y = make_regression_data(*shape)
    X[:, 0] = np.arange(len(X)) == 2  # It is constant in about a third of the resamples.
    result = run_bootstrap(estimator, X, Y, n_resamples=30, confidence=0.8)
    models = [
        clone(estimator).fit(X.repeat(counts, axis=0), Y.repeat(counts, axis=0))
        for counts in draw_counts(estimator, X, Y, 30)
    ]
    for name in ("coef", "vip"):
        samples = np.array([getattr(model, f"{name}_") for model in models])
        assert_close(getattr(result, name), getattr(clone(estimator).fit(X, Y), f"{name}_"))
        assert_close(getattr(result, f"{name}_samples"), samples)
        assert_close(getattr(result, f"{name}_std"), samples.std(axis=0, ddof=1))
        assert_close(getattr(result, f"{name}_lower"), np.quantile(samples, 0.1, axis=0))
        assert_close(getattr(result, f"{name}_upper"), np.quantile(samples, 0.9, axis=0))


def test_jackknife_matches_r(data_dir):
    data = read_nir(data_dir, "gasoline")
    expected = read_nir(data_dir, "gasoline-expected-jackknife")
    result = run_jackknife(PLSRegression(3, scale=False), data[:, 1:], data[:, 0])
    for actual, column in zip(
        (result.coef, result.coef_std, result.coef_pvalue), expected.T, strict=True
    ):
        assert_close(actual[0], column)
    assert np.array_equal(result.coef_lower * result.coef_upper > 0, result.coef_pvalue < 0.05)


@pytest.mark.parametrize("run", [run_bootstrap, run_jackknife])
def test_intervals_cover_true_coefficients_at_the_nominal_rate(run):
    rng, is_covered, is_rejected = np.random.default_rng(0), [], []
    coef = np.array([1, 0, -2, 0, 0])
    for _ in range(80):
        X = rng.normal(size=(150, 5))
        options = {"n_resamples": 200} if run is run_bootstrap else {}
        result = run(
            PLSRegression(5), X, X @ coef + rng.normal(size=150), confidence=0.9, **options
        )
        is_covered.append((result.coef_lower < coef) & (coef < result.coef_upper))
        is_rejected.append(result.coef_pvalue[0] < 0.1)
    assert 0.85 < np.mean(is_covered) < 0.95
    rates = np.mean(is_rejected, axis=0)
    assert (rates[coef != 0] == 1).all() and 0.05 < rates[coef == 0].mean() < 0.15


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_jackknife_leaves_out_groups(convert):
    X, Y = make_regression_data(40, 6)
    groups = np.arange(40) % 7
    result = run_jackknife(PLSRegression(3), convert(X), Y, groups=groups)
    expected = [PLSRegression(3).fit(X[groups != i], Y[groups != i]).coef_ for i in range(7)]
    assert_close(result.coef_samples, expected)


def test_bootstrap_draws_whole_groups_within_classes():
    X, _ = make_regression_data(30, 4)
    groups = np.arange(30) // 3
    counts = draw_counts(PLSClassifier(), X, groups < 2, 50, groups).reshape(50, 10, 3)
    assert (counts == counts[:, :, :1]).all() and counts.max() > 1
    assert (counts[:, :2, 0].sum(axis=1) == 2).all() and (counts[:, :, 0].sum(axis=1) == 10).all()


@pytest.mark.parametrize("estimator", [PLSRegressionCV(6), PLSClassifierCV(6), PLSClassifier(3)])
@pytest.mark.parametrize("run", [run_bootstrap, run_jackknife])
def test_component_count_is_that_of_the_full_fit(estimator, run):
    X, Y = make_regression_data(40, 8)
    y = (Y[:, 0] > 3) * 1
    result = run(estimator, X, y)
    expected = run(PLSClassifier(clone(estimator).fit(X, y).n_components_), X, y)
    assert_close(result.coef, expected.coef)
    if run is run_jackknife:
        assert_close(result.vip_upper, expected.vip_upper)


def test_pipeline_aligns_selected_features():
    X, Y = make_regression_data(30, 12, noise=2)
    pipeline = make_pipeline(SelectKBest(f_regression, k=5), PLSRegression())
    result = run_jackknife(pipeline, X, Y[:, 0])
    selected = clone(pipeline).fit(X, Y[:, 0])[0].get_support()
    for row in range(30):
        pipeline.fit(np.delete(X, row, axis=0), np.delete(Y[:, 0], row))
        expected = pipeline[0].inverse_transform(pipeline[1].coef_)[:, selected]
        assert_close(result.coef_samples[row], expected)
    assert (result.coef_samples == 0).any()


def test_bootstrap_is_identical_on_any_thread_count():
    X, Y = make_regression_data(100, 300)
    samples = []
    for n_threads in (1, 2, 3):
        with threadpool_limits(n_threads):
            samples.append(run_bootstrap(PLSRegression(4), X, Y, n_resamples=100).coef_samples)
    assert (np.array(samples) == samples[0]).all()


@pytest.mark.filterwarnings("ignore:Only . of the")
@pytest.mark.parametrize("run", [run_bootstrap, run_jackknife])
def test_tiny_and_constant_inputs_give_finite_results(run, capsys):
    X, Y = make_regression_data(3, 4)
    X[:, 0] = 1
    result = run(PLSRegression(3), X, Y, progress=True)
    assert all(np.isfinite(values).all() for values in vars(result).values())
    assert (result.coef_pvalue[:, 0] == 1).all() and "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("run", "change", "message"),
    [
        (run_bootstrap, {"n_resamples": 1}, "n_resamples"),
        (run_bootstrap, {"confidence": 95}, "confidence"),
        (run_bootstrap, {"estimator": KernelPLS()}, "linear PLS model"),
        (run_bootstrap, {"groups": np.zeros(20)}, "at least 2 samples or groups"),
        (run_jackknife, {"cv": ShuffleSplit(random_state=0)}, "exactly once"),
    ],
)
def test_invalid_arguments_raise(run, change, message):
    X, Y = make_regression_data(20, 3)
    with pytest.raises(ValueError, match=message):
        run(**{"estimator": PLSRegression(), "X": X, "y": Y} | change)


def test_oversized_bootstrap_is_refused():
    with pytest.raises(MemoryError, match="10000000 resamples"):
        run_bootstrap(PLSRegression(), *make_regression_data(5, 50_000), n_resamples=10**7)
