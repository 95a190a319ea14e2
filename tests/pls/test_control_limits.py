"""Control limits must flag the nominal fraction of new samples, or raise."""

import copy
import gc
import pickle
import weakref
from unittest.mock import Mock

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_regression_data
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.stats import chi2
from sklearn.base import clone

import fastpls
from fastpls import KernelPLS, PLSClassifier, PLSRegression, PLSRegressionCV, PLSTransformer
from fastpls.pls import _held_out, _training
from fastpls.pls._control_limits import compute_upper_limits
from fastpls.pls._sketch import hash_rows

ESTIMATORS = [
    PLSRegression(3),
    PLSRegression(3, store_scores=False),
    PLSRegression(3, solver="nipals"),
    KernelPLS(3),
    KernelPLS(3, n_landmarks=20),
    PLSRegressionCV(3),
    fastpls.KernelPLSCV(3),
    PLSClassifier(3),
    fastpls.PLSClassifierCV(3),
    PLSTransformer(3),
    fastpls.OPLSRegression(2),
    fastpls.SparsePLSRegression(3, 50),
]
pytestmark = pytest.mark.filterwarnings("ignore:The cross-validation error")
parametrize_estimators = pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)


def make_noise(seed=0, n_samples=30):
    """Return wide training data without signal, where training statistics are most biased."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples + 100, 1000))
    return X[:n_samples].copy(), rng.permutation(n_samples) % 2.0, X[n_samples:]


def compute_flagged_fractions(model, limits, X):
    statistics = model.hotelling_t2(X), model.compute_q_residuals(X)
    return [np.mean(values > limit) for values, limit in zip(statistics, limits, strict=True)]


@parametrize_estimators
def test_limits_on_wide_noise_flag_under_ten_percent(estimator):
    fractions = []
    for seed in range(8):
        X, y, X_new = make_noise(seed)
        model = clone(estimator).fit(X, y)
        fractions.append(compute_flagged_fractions(model, model.control_limits(X), X_new))
    assert np.mean(fractions, axis=0).max() < 0.1


@pytest.mark.parametrize(
    ("path", "target", "first_feature", "n_splits"),
    [
        ("nir/gasoline.csv", "octane", 1, 40),
        ("nir/soil.csv.gz", "Nt", 4, 4),
        ("omics/sacurine.csv", "bmi", 3, 15),
    ],
)
def test_false_positive_rate_on_real_data(data_dir, path, target, first_feature, n_splits):
    table = pd.read_csv(data_dir / path).dropna(subset=target)
    X, y = table.iloc[:, first_feature:].to_numpy(), table[target].to_numpy()
    rng, fractions = np.random.default_rng(0), []
    for _ in range(n_splits):
        train, test = np.split(rng.permutation(len(y)), [len(y) * 2 // 3])
        model = PLSRegression(4).fit(X[train], y[train])
        fractions.append(compute_flagged_fractions(model, model.control_limits(), X[test]))
    assert np.mean(fractions, axis=0) == pytest.approx([0.05, 0.05], abs=0.03)


@pytest.mark.parametrize("model", [PLSRegression(4), KernelPLS(6, n_landmarks=30)], ids=repr)
@pytest.mark.parametrize("n_samples", [800, 4000])
def test_false_positive_rate_on_tall_data(model, n_samples):
    X, Y = make_regression_data(n_samples + 5000, 20)
    limits = model.fit(X[:n_samples], Y[:n_samples]).control_limits()
    fractions = compute_flagged_fractions(model, limits, X[n_samples:])
    assert fractions == pytest.approx([0.05, 0.05], abs=0.02)


@pytest.mark.parametrize(("n_values", "confidence"), [(5, 0.95), (30, 0.95), (30, 0.99)])
def test_upper_limit_has_nominal_coverage(n_values, confidence):

    samples = np.random.default_rng(0).chisquare(4, (400, n_values))
    limits = [compute_upper_limits(values, None, np.array([confidence])) for values in samples]
    assert chi2.sf(limits, 4).mean() == pytest.approx(1 - confidence, rel=0.4)


@parametrize_estimators
def test_copies_of_the_training_set_give_the_calibration_limits(estimator, tmp_path):
    X, y, X_new = make_noise()
    model = clone(estimator).fit(X.copy(), y)
    unpickled = pickle.loads(pickle.dumps(model))
    fastpls.save(model, tmp_path / "model")
    loaded, expected = fastpls.load(tmp_path / "model"), model.control_limits()
    assert loaded.control_limits() == copy.deepcopy(model).control_limits() == expected
    for reference in (X, X[::-1], X.astype(np.float32), X.round(6), da.from_array(X, 7)):
        assert model.control_limits(reference) == loaded.control_limits(reference) == expected
    new_limits = model.control_limits(X_new, assume_new=True)
    for restored in (model, loaded, unpickled):
        assert_close(restored.control_limits(X_new), new_limits)
        assert_close(restored.control_limits(np.vstack([X[:9], X_new])), new_limits)
    for restored in (loaded, unpickled):
        with pytest.raises(ValueError, match="20 of the 20 samples in X are training samples"):
            restored.control_limits(X[:20])


@pytest.mark.parametrize("estimator", [PLSRegression(3), KernelPLS(3)], ids=repr)
def test_subset_of_the_training_set_uses_its_held_out_statistics(estimator):
    X, y, _ = make_noise()
    X[:5] *= 2
    model = clone(estimator).fit(X, y)
    subset_limit = model.control_limits(X[:4:-1]).q
    assert model.control_limits(X[5:], assume_new=True).q < subset_limit < model.control_limits().q


def test_new_reference_samples_give_their_own_quantiles():
    X, y, X_new = make_noise()
    model = PLSRegression(3).fit(X, y)
    statistics = model.hotelling_t2(3 * X_new), model.compute_q_residuals(3 * X_new)
    expected = np.quantile(statistics, 0.9, axis=1, method="weibull")
    assert_close(model.control_limits(3 * X_new, 0.9), expected)
    with pytest.raises(ValueError, match="at least 3 reference samples"):
        model.control_limits(X_new[:2])


@pytest.mark.parametrize("estimator", [PLSRegression(3), KernelPLS(3)], ids=repr)
def test_pickle_has_no_training_matrix_and_accepts_it_later(estimator):
    X, y, _ = make_noise()
    model = clone(estimator).fit(X, y)
    content = pickle.dumps(model)
    assert X[0].tobytes() not in content
    with pytest.raises(ValueError, match="Pass it to control_limits as X"):
        pickle.loads(content).control_limits()
    assert_close(pickle.loads(content).control_limits(X[::-1]), model.control_limits())


@pytest.mark.parametrize("store_scores", [True, False])
@pytest.mark.parametrize("index", [np.s_[:], np.s_[1], np.s_[7, 1:]])
@pytest.mark.parametrize("value", [5.0, np.nan])
def test_modified_training_matrix_is_not_used(store_scores, index, value):
    X, y, _ = make_noise()
    expected, buffer = PLSRegression(3).fit(X, y).control_limits(), X.copy()
    model = PLSRegression(3, store_scores=store_scores).fit(buffer, y)
    buffer[index] = value
    with pytest.raises(ValueError, match="no longer available"):
        model.control_limits()
    assert_close(model.control_limits(X), expected)


def test_later_changes_of_targets_and_parameters_have_no_effect():
    X, y, _ = make_noise()
    expected, model = PLSRegression(3).fit(X, y).control_limits(), PLSRegression(3).fit(X, y)
    y[:] = 0
    model.x_scores_[:] *= -1
    assert model.set_params(n_components=1, scale=False).control_limits() == expected


@pytest.mark.parametrize("budget", ["MAX_RETAINED_BYTES", "MAX_RETAINED_BYTES_PER_PROCESS"])
def test_matrix_over_the_budget_is_not_kept_alive(budget, monkeypatch):
    X, y, X_new = make_noise()
    expected, temporary = PLSRegression(3).fit(X, y).control_limits(), X.copy()
    monkeypatch.setattr(_training, budget, X.nbytes - 1)
    model, reference = PLSRegression(3).fit(temporary, y), weakref.ref(temporary)
    del temporary
    gc.collect()
    assert reference() is None
    assert model.control_limits(X_new) == model.control_limits(X_new, assume_new=True)
    assert_close(model.control_limits(X[::-1]), expected)


def test_streamed_model_accepts_only_new_samples():
    X, y, X_new = make_noise()
    X, X_new = X[:, :100], X_new[:, :100]
    for model in (
        PLSRegression(3).partial_fit(X[:10], y[:10]).partial_fit(X[10:], y[10:]),
        PLSRegression(3).fit(da.from_array(X, 8), y),
        KernelPLS(3, n_landmarks=9).fit(da.from_array(X, 8), y),
    ):
        assert model.control_limits(X_new) == model.control_limits(X_new, assume_new=True)
        for reference in (None, X, X[5:25]):
            with pytest.raises(ValueError, match="only samples that were not used in the fit"):
                model.control_limits(reference)


def test_large_stream_keeps_no_row_hashes():
    X, Y = make_regression_data(3000, 5)
    model = PLSRegression().partial_fit(X[:1000], Y[:1000]).partial_fit(X[1000:], Y[1000:])
    assert len(pickle.dumps(model)) < 4000
    assert_close(model.control_limits(X), PLSRegression().fit(X, Y).control_limits())


@pytest.mark.parametrize("cls", [PLSRegression, PLSTransformer])
def test_false_positive_rate_with_missing_values(cls):
    X, Y = make_regression_data(3000, 20)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    X[0], weights = np.nan, np.arange(800) > 0
    model = cls(3, nan_policy="omit").fit(X[:800], Y[:800], weights)
    limits = model.control_limits()
    assert model.control_limits(X[1:800]) == limits
    fractions = compute_flagged_fractions(model, limits, X[800:])
    assert fractions == pytest.approx([0.05, 0.05], abs=0.02)


def test_model_is_saved_if_its_folds_do_not_fit_in_memory(monkeypatch, tmp_path):
    X, y, _ = make_noise()
    model = KernelPLS(3).fit(X, y)
    monkeypatch.setattr(_held_out, "cross_validate", Mock(side_effect=MemoryError))
    fastpls.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match="stored without its limits"):
        fastpls.load(tmp_path / "model").control_limits(X)


def test_zero_weights_equal_dropped_samples():
    X, y, _ = make_noise()
    weights = np.arange(30) >= 4
    expected = PLSRegression(3).fit(X[4:], y[4:]).control_limits()
    X[:4] *= 1e3
    model = PLSRegression(3).fit(X, y, weights)
    assert_close(model.control_limits(X), expected)


def test_groups_are_held_out_together():
    X, y, _ = make_noise()
    X = np.tile(X, (2, 1)) + 0.1 * make_noise(1, 60)[0]
    limits = []
    for groups in (None, np.arange(60) % 30):
        model = PLSClassifier(3).fit(X, np.tile(y, 2), groups=groups)
        limits.append(model.control_limits().t2)
    assert limits[1] < limits[0] / 2  # A sample whose replicate is fitted has a large score.


@given(seed=st.integers(0, 99), column_step=st.integers(1, 3))
def test_row_hashes_do_not_depend_on_the_storage(seed, column_step):
    X = sparse.random_array((12, 9), density=0.4, rng=seed, format="csr")
    dense, expected = X.toarray(), hash_rows(X, column_step)
    for values in (dense, np.asfortranarray(dense, np.float32), np.where(dense, dense, -0.0)):
        assert np.array_equal(hash_rows(values, column_step), expected)
    assert len(set(expected)) == len(np.unique(dense[:, ::column_step], axis=0))


def test_row_hashes_match_those_in_stored_files():
    assert hash_rows(np.array([[1.0, -2.5], [0.0, 3.0]])).tolist() == [1898620769, 3726326339]


def test_large_kernel_model_tests_only_some_folds_and_keeps_the_nominal_rate():
    X, Y = make_regression_data(7000, 6)
    model = KernelPLS(4).fit(X[:3500], Y[:3500])
    for limits in (model.control_limits(), model.control_limits(X[:1500])):
        assert 0.03 < np.mean(model.hotelling_t2(X[3500:]) > limits.t2) < 0.07
        assert 0.03 < np.mean(model.compute_q_residuals(X[3500:]) > limits.q) < 0.07
    assert np.isnan(model._training.held_out_statistics).mean() == pytest.approx(0.4, abs=0.01)


def test_subset_in_the_skipped_folds_of_a_large_kernel_model_has_limits():
    X, Y = make_regression_data(6000, 6)
    model = KernelPLS(4).fit(X[:3000], Y[:3000])
    model.control_limits()
    untested = np.flatnonzero(np.isnan(model._training.held_out_statistics[0]))
    limits = model.control_limits(X[untested])
    assert 0.02 < np.mean(model.compute_q_residuals(X[3000:]) > limits.q) < 0.08
