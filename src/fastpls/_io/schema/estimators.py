"""Stored fields of the PLS estimators."""

from .base import ESTIMATOR_ATTRIBUTES, ESTIMATOR_FIELDS, ClassSchema

REGRESSOR_FIELDS = f"{ESTIMATOR_FIELDS} y_is_1d y_is_float32? n_components_ control_calibration?"
REGRESSOR_ATTRIBUTES = ESTIMATOR_ATTRIBUTES | {
    "y_is_float32": "_y_is_float32",
    "control_calibration": "_calibration",
}
_WRAPPER_FIELDS = "n_features_in_ feature_names_in_? regressor_"
_CLASSIFIER_FIELDS = f"kernel scale gamma degree coef0 {_WRAPPER_FIELDS} classes_ logit_map"
_CLASSIFIER_ATTRIBUTES = {"logit_map": "_logit_map"}

SCHEMAS = [
    ClassSchema(
        "SampleSketch",
        "fastpls.pls._sketch:SampleSketch",
        "effective_sample_count column_step row_hashes?",
    ),
    ClassSchema(
        "ControlCalibration",
        "fastpls.pls._control_limits:ControlCalibration",
        "sketch limit_table?",
    ),
    ClassSchema(
        "PLSRegression",
        "fastpls.pls.linear:PLSRegression",
        "n_components scale solver max_iter tol copy store_scores nan_policy "
        f"{REGRESSOR_FIELDS} n_iter_ statistics? target_names?",
        REGRESSOR_ATTRIBUTES | {"statistics": "_statistics", "target_names": "_target_names"},
    ),
    ClassSchema(
        "KernelPLS",
        "fastpls.pls.kernel:KernelPLS",
        "n_components kernel gamma degree coef0 solver n_landmarks random_state "
        f"{REGRESSOR_FIELDS}",
        REGRESSOR_ATTRIBUTES,
    ),
    ClassSchema(
        "LogitMap",
        "fastpls.pls._logistic:LogitMap",
        "coef intercept inverse_temperature score_coef?",
    ),
    ClassSchema(
        "PLSClassifier",
        "fastpls.pls.classifier:PLSClassifier",
        f"n_components regressor {_CLASSIFIER_FIELDS}",
        _CLASSIFIER_ATTRIBUTES,
    ),
    ClassSchema(
        "PLSClassifierCV",
        "fastpls.pls.classifier:PLSClassifierCV",
        f"max_components cv scoring selection {_CLASSIFIER_FIELDS} log_loss_path_ accuracy_path_ "
        "balanced_accuracy_path_ q2_ cv_probabilities_ confusion_matrix_",
        _CLASSIFIER_ATTRIBUTES,
    ),
    ClassSchema(
        "PLSTransformer",
        "fastpls.pls.transformer:PLSTransformer",
        f"n_components scale target_type nan_policy {_WRAPPER_FIELDS}",
    ),
]
