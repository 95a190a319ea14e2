"""Stored fields of OPLS, sparse PLS, missing-value models, local PLS and interval selection."""

from .base import ESTIMATOR_ATTRIBUTES, ESTIMATOR_FIELDS, ClassSchema
from .estimators import REGRESSOR_ATTRIBUTES, REGRESSOR_FIELDS
from .models import LATENT_MODEL_FIELDS

_LINEAR_MODEL_FIELDS = f"{LATENT_MODEL_FIELDS} x_mean x_inverse_scale weights rotations loadings"

SCHEMAS = [
    ClassSchema(
        "MissingValueModel", "fastpls.pls._solvers.missing:MissingValueModel", _LINEAR_MODEL_FIELDS
    ),
    ClassSchema(
        "OPLSModel",
        "fastpls.pls._solvers.orthogonal:OPLSModel",
        f"{_LINEAR_MODEL_FIELDS} n_predictive",
    ),
    ClassSchema(
        "OPLSRegression",
        "fastpls.pls.opls:OPLSRegression",
        f"n_orthogonal_components scale store_scores {REGRESSOR_FIELDS}",
        REGRESSOR_ATTRIBUTES,
    ),
    ClassSchema(
        "SparsePLSRegression",
        "fastpls.pls.sparse:SparsePLSRegression",
        "n_components n_nonzero_features scale max_iter tol store_scores "
        f"{REGRESSOR_FIELDS} n_iter_",
        REGRESSOR_ATTRIBUTES,
    ),
    ClassSchema(
        "LocalModel",
        "fastpls.pls._solvers.local:LocalModel",
        "samples targets sample_weight x_mean x_inverse_scale y_mean y_scale projection "
        "n_components min_components n_neighbors distance_decay",
    ),
    ClassSchema(
        "LocalPLSRegression",
        "fastpls.pls.local:LocalPLSRegression",
        "n_components n_neighbors min_components n_distance_components distance_decay scale "
        f"{ESTIMATOR_FIELDS} y_is_1d y_is_float32",
        REGRESSOR_ATTRIBUTES,
    ),
    ClassSchema(
        "IntervalSelection",
        "fastpls.pls.interval:IntervalSelection",
        "bounds selected interval_rmse rmse_path n_components",
    ),
    ClassSchema(
        "IntervalPLSSelector",
        "fastpls.pls.interval:IntervalPLSSelector",
        f"n_intervals n_intervals_to_select max_components tol cv scale {ESTIMATOR_FIELDS} y_is_1d",
        ESTIMATOR_ATTRIBUTES,
    ),
]
