"""Building blocks of a migration."""

from collections.abc import Callable
from typing import Any

from ..archive import StoredObject

type Fields = dict[str, Any]
# Converts the fields of one version 1 object, whose children are already converted.
type Migration = Callable[[Fields], StoredObject]


def rename_fields(fields: Fields, **new_names: str) -> Fields:
    """Return `fields` with each keyword's field under the keyword's value."""
    return {new_names.get(name, name): value for name, value in fields.items()}


def make_renaming(class_name: str, /, **new_names: str) -> Migration:
    """Return a migration that only renames the class and its fields."""
    return lambda fields: StoredObject(class_name, rename_fields(fields, **new_names))


def migrate_estimator_fields(fields: Fields, parameters: str) -> Fields:
    """Convert the fields that all estimators share.

    Version 1 stored `__dict__`. A public name that is not among the space-separated version 1
    `parameters` was therefore set by the user.
    """
    user_attributes = {
        name: value
        for name, value in fields.items()
        if name == name.strip("_") and name not in parameters.split()
    }
    own_fields = {name: value for name, value in fields.items() if name not in user_attributes}
    migrated = rename_fields(own_fields, _model="model", _vector_target="y_is_1d")
    if output := migrated.pop("_sklearn_output_config", {}).get("transform"):
        migrated["transform_output"] = output
    return migrated | {"user_attributes": user_attributes}
