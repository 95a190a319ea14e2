"""Conversion between instances and the trees that a model file stores, as the schema directs."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from pkgutil import resolve_name
from types import GeneratorType
from typing import Any

import numpy as np

from .archive import StoredObject, StoredSplitter, StoredUnfitted
from .schema import SCHEMAS, ClassSchema

_SCHEMAS_BY_NAME = {schema.name: schema for schema in SCHEMAS}
_SCHEMAS_BY_LOCATION = {schema.location: schema for schema in SCHEMAS}
_SPLITTER_MODULE = "sklearn.model_selection"


def map_children(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to the items of a list, tuple or dict. Other values are unchanged."""
    match value:
        case list():
            return [function(item) for item in value]
        case tuple():
            return tuple(function(item) for item in value)
        case dict():
            return {name: function(item) for name, item in value.items()}
    return value


def _is_splitter(cls: type) -> bool:
    return cls.__module__.startswith(f"{_SPLITTER_MODULE}.") and hasattr(cls, "get_n_splits")


def _describe_splitter(splitter: Any) -> Any:
    cls = type(splitter)
    if cls.__name__.startswith("_"):  # The wrapper that check_cv puts around a list of splits.
        return describe_instance(list(splitter.split()))
    # A repeated splitter has no n_splits attribute.
    parameters = {
        name: splitter.get_n_splits() // splitter.n_repeats
        if name == "n_splits" and hasattr(splitter, "n_repeats")
        else getattr(splitter, name)
        for name in inspect.signature(cls).parameters
    }
    return StoredSplitter(cls.__name__, describe_instance(parameters))


def _get_estimator_extras(estimator: Any, schema: ClassSchema) -> dict[str, Any]:
    """Return the non-empty fields that any estimator may have beside those of its schema."""
    state = vars(estimator)
    extras = {
        "user_attributes": {
            name: value
            for name, value in state.items()
            if name == name.strip("_") and name not in schema.attributes.values()
        },
        "transform_output": state.get("_sklearn_output_config", {}).get("transform"),
    }
    if "_metadata_request" in state:
        routing = estimator._get_metadata_request()
        methods = [name[4:-8] for name in dir(estimator) if name.endswith("_request")]
        extras["metadata_requests"] = {
            method: getattr(routing, method).requests
            for method in methods
            if hasattr(estimator, f"set_{method}_request")
        }
    return {name: value for name, value in extras.items() if value}


def _describe_object(instance: Any, schema: ClassSchema) -> StoredObject:
    if hasattr(instance, "__sklearn_tags__") and not hasattr(instance, "n_features_in_"):
        return StoredUnfitted(schema.name, describe_instance(instance.get_params(deep=False)))
    fields = {}
    for name, attribute in schema.attributes.items():
        if name not in schema.optional:
            fields[name] = getattr(instance, attribute)
        elif (value := getattr(instance, attribute, None)) is not None:
            fields[name] = value
    if not is_dataclass(instance):
        fields |= _get_estimator_extras(instance, schema)
    return StoredObject(schema.name, describe_instance(fields))


def describe_instance(value: Any) -> Any:
    """Return the tree of plain values, arrays and `StoredObject`s that describes `value`."""
    cls = type(value)
    if schema := _SCHEMAS_BY_LOCATION.get(f"{cls.__module__}:{cls.__qualname__}"):
        return _describe_object(value, schema)
    if _is_splitter(cls):
        return _describe_splitter(value)
    match value:
        case np.generic():
            return value.item()
        case range():
            return list(value)
        case GeneratorType():  # The splits that a fit has consumed.
            return []
        case _ if hasattr(value, "__array__"):
            return np.asarray(value)
    return map_children(describe_instance, value)


def _restore_estimator_extras(estimator: Any, extras: dict[str, Any]) -> None:
    for name, value in extras.pop("user_attributes", {}).items():
        if name != name.strip("_") or hasattr(estimator, name):
            raise ValueError(f"{name} cannot be a user attribute of {type(estimator).__name__}")
        setattr(estimator, name, value)
    if "transform_output" in extras:
        estimator.set_output(transform=extras.pop("transform_output"))
    for method, requests in extras.pop("metadata_requests", {}).items():
        from sklearn import config_context

        with config_context(enable_metadata_routing=True):
            getattr(estimator, f"set_{method}_request")(**requests)


def _build_object(schema: ClassSchema, fields: dict[str, Any]) -> Any:
    if missing := schema.attributes.keys() - schema.optional - fields.keys():
        raise ValueError(f"{schema.name} lacks the fields {sorted(missing)}")
    cls = resolve_name(schema.location)
    state = {
        schema.attributes[name]: fields.pop(name) for name in schema.attributes & fields.keys()
    }
    if is_dataclass(cls):
        for name, value in state.items():
            is_float_array = isinstance(value, np.ndarray) and value.dtype.kind == "f"
            if is_float_array and value.size and np.isnan(value.max()):
                raise ValueError(f"{schema.name}.{name} contains NaN")
        instance = cls(**state)  # type: ignore[operator]
    else:
        instance = cls.__new__(cls)
        vars(instance).update(state)
        _restore_estimator_extras(instance, fields)
    if fields:
        raise ValueError(f"{schema.name} has the unknown fields {sorted(fields)}")
    return instance


def build_instance(tree: Any) -> Any:
    """Return the value that `tree` describes. Only classes of the schema are instantiated."""
    match tree:
        case StoredSplitter(name, parameters):
            cls = resolve_name(f"{_SPLITTER_MODULE}:{name}") if name.isalpha() else None
            if not isinstance(cls, type) or not _is_splitter(cls):
                raise ValueError(f"{name} is not one of scikit-learn's splitters")
            return cls(**build_instance(parameters))
        case StoredObject(name) if name not in _SCHEMAS_BY_NAME:
            raise ValueError(f"{name} is not a class of the model format")
        case StoredUnfitted(name, parameters):
            return resolve_name(_SCHEMAS_BY_NAME[name].location)(**build_instance(parameters))
        case StoredObject(name, fields):
            return _build_object(_SCHEMAS_BY_NAME[name], build_instance(fields))
    return map_children(build_instance, tree)
