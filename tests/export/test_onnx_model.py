import json

import numpy as np
import onnx
import pandas as pd
import pytest
from helpers import assert_close, make_regression_data
from model_fixtures import MODEL_DIRECTORY
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import fastpls
from fastpls import KernelPLS, PLSClassifier, PLSRegression, export_onnx

onnxruntime = pytest.importorskip("onnxruntime", reason="it has no wheel for this Python")
TOLERANCES = {"float64": 1e-10, "float32": 1e-4}
REGRESSORS = [
    PLSRegression(4),
    fastpls.PLSRegressionCV(12),
    fastpls.OPLSRegression(2),
    fastpls.SparsePLSRegression(3, 5),
    KernelPLS(5),
    KernelPLS(5, kernel="polynomial"),
    KernelPLS(5, kernel="linear"),
    KernelPLS(5, kernel="linear", n_landmarks=30),
    KernelPLS(5, n_landmarks=30),
    fastpls.KernelPLSCV(5),
]
CLASSIFIERS = [
    PLSClassifier(),
    PLSClassifier(4, kernel="rbf"),
    PLSClassifier(regressor=fastpls.OPLSRegression()),
    fastpls.PLSClassifierCV(12),
]
pytestmark = pytest.mark.filterwarnings("ignore:.*max_components")


@pytest.fixture
def run_exported(tmp_path):
    def run(model, X):
        export_onnx(model, tmp_path / "model.onnx")
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(
            tmp_path / "model.onnx", options, ["CPUExecutionProvider"]
        )
        return session.run(None, {"X": X})

    return run


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("columns", [0, slice(None)], ids=["one target", "two targets"])
@pytest.mark.parametrize("estimator", REGRESSORS, ids=repr)
def test_regressor_predictions_match(run_exported, estimator, columns, dtype):
    X, Y = (array.astype(dtype) for array in make_regression_data())
    model = clone(estimator).fit(X[:60], Y[:60, columns])
    (actual,), expected = run_exported(model, X[60:]), model.predict(X[60:])
    assert actual.dtype == expected.dtype
    assert_close(actual, expected, TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    "classes", [["low", "médium", "high"], [7, -2, 40], [False, True]], ids=str
)
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=repr)
def test_classifier_outputs_match(run_exported, estimator, classes, dtype):
    X, Y = make_regression_data()
    X, y = X.astype(dtype), np.take(classes, Y[:, 0].argsort().argsort() * len(classes) // len(Y))
    model = clone(estimator).fit(X[:60], y[:60])
    labels, probabilities = run_exported(model, X[60:])
    assert labels.tolist() == model.predict(X[60:]).tolist()
    assert_close(probabilities, model.predict_proba(X[60:]), TOLERANCES[dtype])


def test_large_offsets_cost_no_precision(run_exported):
    X, Y = make_regression_data()
    X = (X + 1000).astype(np.float32)
    for model in (PLSRegression(4).fit(X, Y + 1.7e9), KernelPLS(4).fit(X, Y + 1.7e9)):
        assert_close(run_exported(model, X)[0] - 1.7e9, model.predict(X) - 1.7e9, 1e-4)


def test_sparse_and_precomputed_kernels(run_exported):
    X, Y = make_regression_data()
    model = KernelPLS(4).fit(sparse.csr_array(X), Y)
    assert_close(run_exported(model, X)[0], model.predict(X), 1e-10)
    model = KernelPLS(4, kernel="precomputed").fit(X @ X.T, Y)
    assert_close(run_exported(model, X[:9] @ X.T)[0], model.predict(X[:9] @ X.T), 1e-10)


def test_missing_values_are_omitted_as_in_predict(run_exported):
    X, Y = make_regression_data()
    X[::3, 2] = X[::4, 7] = np.nan
    model = PLSRegression(4, nan_policy="omit").fit(X[:60], Y[:60])
    assert_close(run_exported(model, X[60:])[0], model.predict(X[60:]), 1e-10)


def test_version_1_classifier_exports(run_exported):
    model, X = (
        fastpls.load(MODEL_DIRECTORY / "v1/classifier.fastpls"),
        make_regression_data(9, 5)[0],
    )
    assert_close(run_exported(model, X)[1], model.predict_proba(X), 1e-10)


def test_feature_names_are_in_the_metadata(tmp_path):
    X, Y = make_regression_data(20, 2)
    export_onnx(PLSRegression().fit(pd.DataFrame(X, columns=["a", "b"]), Y), tmp_path / "model")
    (entry,) = onnx.load(tmp_path / "model").metadata_props
    assert (entry.key, json.loads(entry.value)) == ("feature_names", ["a", "b"])


def test_unsupported_models_raise_and_write_nothing(tmp_path):
    X, Y = make_regression_data()
    for estimator in (make_pipeline(PLSRegression()), fastpls.SSMR(), fastpls.LocalPLSRegression()):
        with pytest.raises(TypeError, match=type(estimator).__name__):
            export_onnx(estimator.fit(X, Y), tmp_path / "model")
    with pytest.raises(NotFittedError):
        export_onnx(PLSClassifier(), tmp_path / "model")
    assert not list(tmp_path.iterdir())
