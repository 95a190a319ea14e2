"""Version 1 to 2: the cross-validated regressors."""

from ..archive import StoredObject
from .base import Fields, Migration, migrate_estimator_fields, rename_fields


def _migrate_cv_fields(fields: Fields, parameters: str) -> Fields:
    fields = migrate_estimator_fields(fields, f"max_components cv selection {parameters}")
    fields = rename_fields(fields, _errors="cv_absolute_errors", _error_weights="cv_sample_weight")
    # A new row has weight 1 in a version 2 interval, and had min(mean weight, 1) in version 1.
    weights = fields["cv_sample_weight"]
    if weights.size and 0 < weights.mean() < 1:
        fields["cv_sample_weight"] = weights / weights.mean()
    return fields


def _migrate_linear(fields: Fields) -> StoredObject:
    return StoredObject("PLSRegressionCV", _migrate_cv_fields(fields, "scale"))


def _migrate_kernel(fields: Fields) -> StoredObject:
    return StoredObject("KernelPLSCV", _migrate_cv_fields(fields, "gammas kernel degree coef0"))


MIGRATIONS: dict[str, Migration] = {
    "PLSRegressionCV": _migrate_linear,
    "KernelPLSCV": _migrate_kernel,
}
