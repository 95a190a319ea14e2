"""Stored fields of SSMR."""

from .base import ESTIMATOR_FIELDS, ClassSchema
from .estimators import REGRESSOR_ATTRIBUTES

SCHEMAS = [
    ClassSchema(
        "Projection", "fastpls.manifold.embedding:Projection", "mean components objective alpha"
    ),
    ClassSchema("ManifoldModel", "fastpls.manifold.ssmr:ManifoldModel", "projection regressor"),
    ClassSchema(
        "SSMR",
        "fastpls.manifold.ssmr:SSMR",
        f"n_components n_neighbors alpha biased max_iter {ESTIMATOR_FIELDS} y_is_1d "
        "y_is_float32? n_iter_",
        REGRESSOR_ATTRIBUTES,
    ),
]
