"""The migration of a stored tree from format version 1 to version 2."""

import inspect
from pkgutil import resolve_name
from typing import Any

from ..archive import StoredObject, StoredSplitter
from ..serialization import map_children
from . import estimators, manifold, models, pose, selection

_MIGRATIONS = {
    name: migration
    for module in (models, estimators, selection, manifold, pose)
    for name, migration in module.MIGRATIONS.items()
}


def _migrate_splitter(name: str, attributes: dict[str, Any]) -> Any:
    """Keep the constructor's parameters. Version 1 stored every attribute."""
    if name == "_CVIterableWrapper":
        return attributes["cv"]
    if not name.isalpha():
        raise ValueError(f"{name} is not one of scikit-learn's splitters")
    attributes |= attributes.get("cvargs", {})
    parameters = inspect.signature(resolve_name(f"sklearn.model_selection:{name}")).parameters
    return StoredSplitter(name, {key: attributes[key] for key in parameters if key in attributes})


def migrate_v1(tree: Any) -> Any:
    """Return the version 2 tree for a version 1 tree."""
    match tree:
        case StoredSplitter(name, attributes):
            return _migrate_splitter(name, attributes)
        case StoredObject(name, fields):
            if name not in _MIGRATIONS:
                raise ValueError(f"{name} is not a class of model format version 1")
            return _MIGRATIONS[name](migrate_v1(fields))
    return map_children(migrate_v1, tree)
