"""The stored fields of every class in the current model format. See docs/model-format.md."""

from . import detector, estimators, manifold, methods, models, pose, selection
from .base import ClassSchema

__all__ = ["SCHEMAS", "ClassSchema"]

SCHEMAS: list[ClassSchema] = [
    schema
    for module in (models, estimators, selection, methods, manifold, pose, detector)
    for schema in module.SCHEMAS
]
