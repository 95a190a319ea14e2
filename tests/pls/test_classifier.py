import numpy as np
import pandas as pd
import pytest
from helpers import assert_close
from scipy import sparse
from sklearn import datasets, metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    RepeatedStratifiedKFold,
    ShuffleSplit,
    cross_val_predict,
    cross_val_score,
)

import fastpls
from fastpls import KernelPLS, PLSClassifier, PLSClassifierCV, PLSRegression
from fastpls.pls import _logistic

pytestmark = pytest.mark.filterwarnings("ignore:The cross-validation error")
parametrize_classifiers = pytest.mark.parametrize("cls", [PLSClassifier, PLSClassifierCV])


def make_classes(n_samples, n_classes, first_fraction=None, distance=4.0, seed=0):
    """Return correlated normal classes whose means are about `distance` apart."""
    rng = np.random.default_rng(seed)
    first_fraction = first_fraction or 1 / n_classes
    fractions = [first_fraction, *[(1 - first_fraction) / (n_classes - 1)] * (n_classes - 1)]
    y = rng.choice(n_classes, n_samples, p=fractions)
    means = rng.normal(size=(n_classes, 15)) * distance / np.sqrt(30)
    return rng.normal(size=(n_samples, 15)) + rng.normal(size=(n_samples, 1)) + means[y], y


def compute_log_loss_ratio(model, X_train, y_train, X_test, y_test):
    """Return the held-out log loss over that of logistic regression on the same scores."""
    logistic = LogisticRegression(max_iter=1000).fit(model.transform(X_train), y_train)
    reference = metrics.log_loss(y_test, logistic.predict_proba(model.transform(X_test)))
    return metrics.log_loss(y_test, model.predict_proba(X_test)) / reference


@pytest.mark.parametrize("n_classes", [2, 3, 10])
@pytest.mark.parametrize("first_fraction", [0.01, 0.1, 0.5])
@pytest.mark.parametrize("distance", [2, 6])
def test_log_loss_is_near_that_of_logistic_regression(n_classes, first_fraction, distance):
    X, y = make_classes(6000, n_classes, first_fraction, distance)
    model = PLSClassifier().fit(X[:2000], y[:2000])
    assert compute_log_loss_ratio(model, X[:2000], y[:2000], X[2000:], y[2000:]) < 1.1


def test_log_loss_with_unequal_class_covariances():
    options = {"n_informative": 8, "n_clusters_per_class": 1, "class_sep": 2, "flip_y": 0}
    for seed in range(50, 55):
        X, y = datasets.make_classification(6000, n_classes=5, random_state=seed, **options)
        model = PLSClassifier().fit(X[:3000], y[:3000])
        assert compute_log_loss_ratio(model, X[:3000], y[:3000], X[3000:], y[3000:]) < 1.1


def test_rare_class_is_predicted():
    rng = np.random.default_rng(0)
    y, X = rng.random(10000) < 0.01, rng.normal(size=(10000, 10))
    X[:, 0] += 5 * y
    predictions = PLSClassifier().fit(X[:5000], y[:5000]).predict(X[5000:])
    assert metrics.recall_score(y[5000:], predictions) > 0.85


def test_default_components_separate_digits():
    X, y = datasets.load_digits(return_X_y=True)
    model = PLSClassifier().fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) >= 0.9
    assert cross_val_score(PLSClassifier(), X, y).mean() >= 0.9  # Unshuffled: other writers.
    assert compute_log_loss_ratio(model, X[::2], y[::2], X[1::2], y[1::2]) < 1.1


def test_default_components_stop_at_the_rank_without_warning():
    X, y = make_classes(200, 6)
    assert PLSClassifier().fit(X[:, :2], y).n_components_ == 2
    with pytest.warns(UserWarning, match="Only 2 of the 5"):
        PLSClassifier(5).fit(X[:, :2], y)


@parametrize_classifiers
def test_kernel_separates_circles(cls):
    X, y = datasets.make_circles(400, noise=0.05, factor=0.5, random_state=0)
    assert cls(4, kernel="rbf").fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.97


@pytest.mark.parametrize("seed", range(3))
def test_probabilities_on_noise_are_near_the_class_frequencies(seed):
    X, y = np.random.default_rng(seed).normal(size=(400, 500)), np.arange(400) % 2
    model = PLSClassifier(5).fit(X[:100], y[:100])
    assert model.score(X[:100], y[:100]) == 1
    assert model.predict_proba(X[100:]).max(axis=1).mean() < 0.65


@parametrize_classifiers
@pytest.mark.parametrize(
    "y",
    [
        [0, 1, 0, 1, 0, np.nan],
        [0, 1, 0, 1, 0, None],
        [*"ababa", np.nan],
        [*"ababa", None],
        np.array([*"ababa", np.nan], object),
        np.array([*"ababa", np.nan], np.dtypes.StringDType(na_object=np.nan)),
        pd.Series([*"ababa", None]),
        pd.Series([*"ababa", None], dtype="string"),
        pd.Series([*"ababa", None], dtype="category"),
        pd.Series([0, 1, 0, 1, 0, None], dtype="Int64"),
        np.ma.masked_equal([0, 1, 0, 1, 0, 2], 2),
    ],
)
def test_missing_labels_raise(cls, y):
    with pytest.raises(ValueError, match=r"Input y (contains NaN or None|has masked values)"):
        cls().fit(np.arange(6.0)[:, None], y)


@parametrize_classifiers
@pytest.mark.parametrize("n_classes", [2, 4])
def test_linear_attributes(cls, n_classes):
    X, y = make_classes(150, n_classes)
    model = cls(3).fit(X, y)
    decisions = X @ model.coef_.T + model.intercept_
    assert_close(decisions.squeeze(), model.decision_function(X))
    expected = PLSRegression(model.n_components_).fit(X, np.eye(n_classes)[y])
    for name in ("vip_", "x_weights_", "x_loadings_", "x_rotations_", "x_scores_"):
        assert_close(getattr(model, name), getattr(expected, name))
    kernel_model = cls(3, kernel="rbf").fit(X, y)
    assert not any(hasattr(kernel_model, name) for name in ("coef_", "vip_", "x_scores_"))


@parametrize_classifiers
def test_probabilities_do_not_depend_on_order_units_or_storage(cls):
    X, y = make_classes(120, 3)
    expected = cls().fit(X, y).predict_proba(X)
    order = np.random.default_rng(0).permutation(len(y))
    assert_close(cls().fit(X[order], y[order]).predict_proba(X), expected, 1e-7)
    assert_close(cls().fit(X * 1e9, y).predict_proba(X * 1e9), expected, 1e-7)
    assert_close(cls().fit(sparse.csr_array(X), y).predict_proba(X), expected, 1e-7)
    probabilities = cls().fit(X.astype(np.float32), y).predict_proba(X.astype(np.float32))
    assert probabilities.dtype == np.float32
    assert_close(probabilities, expected, 1e-3)


@parametrize_classifiers
def test_class_with_one_sample_or_no_weight(cls):
    X, y = make_classes(60, 2)
    y[0], y[1:4] = 2, 3
    probabilities = cls().fit(X, y, sample_weight=y != 3).predict_proba(X)
    assert_close(probabilities.sum(axis=1), np.ones(60))
    assert probabilities[:, 3].max() < 0.05


def test_two_samples():
    assert PLSClassifier().fit([[0], [1]], ["a", "b"]).predict([[0], [1]]).tolist() == ["a", "b"]


def test_iterative_and_direct_newton_steps_give_the_same_calibration(monkeypatch):
    X, y = make_classes(400, 5)
    expected = PLSClassifier().fit(X, y).predict_proba(X)
    monkeypatch.setattr(_logistic, "_MAX_DIRECT_PARAMETERS", 0)
    assert_close(PLSClassifier().fit(X, y).predict_proba(X), expected, 1e-4)


REGRESSORS = [
    KernelPLS(4, n_landmarks=50),
    fastpls.PLSRegressionCV(4),
    fastpls.KernelPLSCV(4),
    fastpls.OPLSRegression(2),
    fastpls.SparsePLSRegression(3, 10),
    fastpls.LocalPLSRegression(3, 80),
    PLSRegression(3, nan_policy="omit"),
]


@pytest.mark.parametrize("regressor", REGRESSORS, ids=repr)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_any_regressor_classifies_and_is_saved(regressor, n_classes, tmp_path):
    X, y = make_classes(400, n_classes, distance=8)
    model = PLSClassifier(regressor=regressor).fit(X[:200], y[:200])
    assert not hasattr(regressor, "n_features_in_")
    assert model.score(X[200:], y[200:]) > 0.9
    fastpls.save(model, tmp_path / "model")
    loaded = fastpls.load(tmp_path / "model")
    assert np.array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert repr(loaded) == repr(model)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"regressor": Ridge()}, "must be a fastpls regressor"),
        ({"regressor": PLSClassifier()}, "must be a fastpls regressor"),
        ({"regressor": PLSRegression(), "scale": False}, "scale=False has no effect"),
        ({"regressor": KernelPLS(kernel="precomputed")}, "precomputed"),
        ({"kernel": "precomputed"}, "precomputed"),
        ({"n_components": 0}, "n_components must be"),
    ],
)
def test_invalid_parameters_raise(parameters, message):
    with pytest.raises(ValueError, match=message):
        PLSClassifier(**parameters).fit(*make_classes(30, 2))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_cross_validation_results_match_scikit_learn_metrics(n_classes):
    X, y = make_classes(150, n_classes, 0.2, distance=3)
    splits = list(RepeatedStratifiedKFold(n_repeats=1, random_state=0).split(X, y))
    model = PLSClassifierCV(6, cv=splits).fit(X, y)
    index, predictions = model.n_components_ - 1, model.cv_predictions_
    assert index == model.log_loss_path_.argmin()
    assert_close(model.log_loss_path_[index], metrics.log_loss(y, model.cv_probabilities_))
    assert_close(model.accuracy_path_[index], metrics.accuracy_score(y, predictions))
    balanced_accuracy = metrics.balanced_accuracy_score(y, predictions)
    assert_close(model.balanced_accuracy_path_[index], balanced_accuracy)
    assert np.array_equal(model.confusion_matrix_, metrics.confusion_matrix(y, predictions))
    table = pd.DataFrame(model.summarize())
    assert_close(table.sensitivity, metrics.recall_score(y, predictions, average=None))
    assert_close(table.precision, metrics.precision_score(y, predictions, average=None))
    assert_close(table.specificity[0], metrics.recall_score(y != 0, predictions != 0))
    Y = np.eye(n_classes)[y]
    outputs = cross_val_predict(PLSRegression(index + 1), X, Y, cv=splits)
    assert_close(model.q2_, metrics.r2_score(Y, outputs, multioutput="variance_weighted"))


@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy"])
def test_scoring_and_selection(scoring):
    X, y = datasets.load_breast_cancer(return_X_y=True)
    best = PLSClassifierCV(8, scoring=scoring).fit(X, y)
    assert best.n_components_ == getattr(best, f"{scoring}_path_").argmax() + 1
    simplest = PLSClassifierCV(8, scoring=scoring, selection="one-se").fit(X, y)
    assert simplest.n_components_ < best.n_components_


def test_cross_validated_accuracy_on_noise_is_at_chance():
    rng, y = np.random.default_rng(0), np.arange(60) % 4
    paths = [PLSClassifierCV(4).fit(rng.normal(size=(60, 200)), y).accuracy_path_ for _ in range(8)]
    assert np.mean(paths) == pytest.approx(0.25, abs=0.05)


def test_repeated_and_partial_folds_count_each_sample_once():
    X, y = make_classes(100, 2)
    repeated = PLSClassifierCV(3, cv=RepeatedStratifiedKFold(n_repeats=3, random_state=0))
    assert_close(repeated.fit(X, y).confusion_matrix_.sum(axis=1), np.bincount(y))
    partial = PLSClassifierCV(3, cv=ShuffleSplit(1, test_size=30, random_state=0)).fit(X, y)
    assert partial.cv_predictions_.count() == partial.confusion_matrix_.sum() == 30


def test_minimum_at_max_components_warns():
    with pytest.warns(UserWarning, match="max_components=2"):
        PLSClassifierCV(2).fit(*make_classes(200, 6))


def test_n_components_replaces_that_of_the_regressor():
    model = PLSClassifier(5, regressor=PLSRegression(2)).fit(*make_classes(60, 2))
    assert (model.n_components_, model.regressor.n_components) == (5, 2)


def test_missing_values_reach_the_regressor():
    X, y = make_classes(400, 3, distance=8)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    model = PLSClassifier(regressor=PLSRegression(4, nan_policy="omit")).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.9
    with pytest.raises(ValueError, match="Input X contains NaN"):
        PLSClassifier().fit(X, y)
