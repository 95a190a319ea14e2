"""Stored fields of the cross-validated regressors."""

from .base import ClassSchema
from .estimators import REGRESSOR_ATTRIBUTES, REGRESSOR_FIELDS

_FIELDS = (
    f"max_components cv selection {REGRESSOR_FIELDS} mse_path_ cv_absolute_errors cv_sample_weight "
    "cv_predictions? rmse_path? cv_statistics? target_names?"
)
_ATTRIBUTES = REGRESSOR_ATTRIBUTES | {
    "cv_absolute_errors": "_cv_absolute_errors",
    "cv_sample_weight": "_cv_sample_weight",
    "cv_predictions": "_cv_predictions",
    "rmse_path": "_rmse_path",
    "cv_statistics": "_cv_statistics",
    "target_names": "_target_names",
}

SCHEMAS = [
    ClassSchema(
        "PLSRegressionCV", "fastpls.pls.selection:PLSRegressionCV", f"scale {_FIELDS}", _ATTRIBUTES
    ),
    ClassSchema(
        "KernelPLSCV",
        "fastpls.pls.selection:KernelPLSCV",
        f"gammas kernel degree coef0 {_FIELDS} gammas_ gamma_",
        _ATTRIBUTES,
    ),
]
