"""Version 1 to 2: the PLS estimators."""

import numpy as np

from ..archive import StoredObject
from .base import Fields, Migration, migrate_estimator_fields, rename_fields

_NEW_LINEAR_PARAMETERS = {"store_scores": True, "nan_policy": "raise"}


def _migrate_linear(fields: Fields) -> StoredObject:
    fields = migrate_estimator_fields(fields, "n_components scale solver max_iter tol copy")
    fields |= _NEW_LINEAR_PARAMETERS
    return StoredObject("PLSRegression", rename_fields(fields, _moments="statistics"))


def _migrate_kernel(fields: Fields) -> StoredObject:
    parameters = "n_components kernel gamma degree coef0 solver n_landmarks random_state"
    return StoredObject("KernelPLS", migrate_estimator_fields(fields, parameters))


def _build_classifier_regressor(fields: Fields, model: StoredObject) -> StoredObject:
    """Return the regressor that holds the model of a version 1 classifier."""
    regressor = {name: fields[name] for name in ("n_components", "n_features_in_", "n_components_")}
    regressor |= {"model": model, "y_is_1d": False, "solver": "auto"}
    if model.name == "LinearModel":
        regressor |= {"scale": fields["scale"], "max_iter": 500, "tol": 1e-6, "copy": True}
        regressor["n_iter_"] = [1] * len(model.fields["y_loadings"])
        return StoredObject("PLSRegression", regressor | _NEW_LINEAR_PARAMETERS)
    regressor |= {name: fields[name] for name in ("kernel", "gamma", "degree", "coef0")}
    return StoredObject("KernelPLS", regressor | {"n_landmarks": None, "random_state": 0})


def _migrate_classifier(fields: Fields) -> StoredObject:
    """Version 1 has an output for each class, and its logits are the outputs themselves."""
    fields = migrate_estimator_fields(fields, "n_components kernel scale gamma degree coef0")
    model = fields.pop("model")
    n_classes = len(model.fields["y_mean"])
    logit_map = {"coef": np.eye(n_classes), "intercept": np.zeros(n_classes)}
    logit_map["inverse_temperature"] = fields.pop("_sharpness")
    fields |= {
        "regressor": None,
        "regressor_": _build_classifier_regressor(fields, model),
        "logit_map": StoredObject("LogitMap", logit_map),
    }
    del fields["n_components_"]
    return StoredObject("PLSClassifier", fields)


MIGRATIONS: dict[str, Migration] = {
    "PLSRegression": _migrate_linear,
    "KernelPLS": _migrate_kernel,
    "PLSClassifier": _migrate_classifier,
}
