import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, make_regression_data
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import fastpls
from fastpls import (
    SSMR,
    KernelPLS,
    KernelPLSCV,
    PLSClassifier,
    PLSClassifierCV,
    PLSRegression,
    PLSRegressionCV,
    PLSTransformer,
)

ESTIMATORS = [
    PLSRegression(),
    PLSRegression(solver="nipals"),
    KernelPLS(),
    KernelPLS(solver="nipals"),
    KernelPLS(kernel="precomputed"),
    KernelPLS(n_landmarks=100),
    PLSRegressionCV(),
    KernelPLSCV(),
    PLSClassifier(),
    PLSClassifier(kernel="rbf"),
    PLSClassifierCV(),
    PLSTransformer(),
    PLSRegression(nan_policy="omit"),
    fastpls.OPLSRegression(),
    fastpls.SparsePLSRegression(n_nonzero_features=3),
    fastpls.LocalPLSRegression(),
    fastpls.IntervalPLSSelector(),
    PLSClassifier(regressor=fastpls.OPLSRegression()),
    PLSClassifier(regressor=fastpls.LocalPLSRegression()),
    SSMR(),
]
ignore_expected_warnings = pytest.mark.filterwarnings(
    "ignore:Only . of the", "ignore:partial_fit starts", "ignore:The cross-validation error"
)


@ignore_expected_warnings
@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pair
        for estimator in ESTIMATORS
        for pair in estimator_checks.estimator_checks_generator(estimator)
    ],
    ids=lambda value: getattr(getattr(value, "func", None), "__name__", str(value)),
)
def test_estimator_checks(estimator, check):
    check(estimator)


@ignore_expected_warnings
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", [e for e in ESTIMATORS if "precomputed" not in repr(e)])
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_set_output_transform_pandas",
        "check_transformer_get_feature_names_out",
    ],
)
def test_dataframe_checks(estimator, check):
    if check != "check_dataframe_column_names_consistency" and not hasattr(estimator, "transform"):
        pytest.skip("The estimator is not a transformer.")
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


@pytest.mark.parametrize("estimator", [PLSRegression(), KernelPLS()])
def test_pipeline_search_clone_and_pickle(estimator):
    X, Y = make_regression_data()
    pipeline = make_pipeline(StandardScaler(), clone(estimator))
    name = f"{pipeline.steps[1][0]}__n_components"
    search = GridSearchCV(pipeline, {name: [1, 8]}).fit(X, Y)
    assert search.best_params_ == {name: 8}
    assert np.array_equal(search.predict(X), pickle.loads(pickle.dumps(search)).predict(X))


def test_kernel_scores_in_a_pipeline():
    X, Y = make_regression_data()
    pipeline = make_pipeline(KernelPLS(5), Ridge(1e-12)).fit(X, Y)
    assert_close(pipeline.predict(X), pipeline[0].predict(X))


def test_dataframe_output():
    X, Y = make_regression_data()
    frame = pd.DataFrame(X, index=np.arange(80) * 2).add_prefix("x")
    scores = PLSRegression().set_output(transform="pandas").fit(frame, Y).transform(frame)
    assert list(scores.columns) == ["plsregression0", "plsregression1"]
    assert scores.index.equals(frame.index)
