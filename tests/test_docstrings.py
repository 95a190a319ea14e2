"""Runs the docstring examples, and checks that every public callable is documented."""

import doctest
import importlib
import inspect
import pkgutil

import matplotlib.pyplot as plt
import pytest

import fastpls

MODULE_NAMES = [
    module.name
    for module in pkgutil.walk_packages(fastpls.__path__, "fastpls.")
    if not module.name.endswith("__main__")
]


def iterate_public_objects():
    for name in fastpls.__all__:
        value = getattr(fastpls, name)
        if inspect.ismodule(value):
            yield from (getattr(value, member) for member in value.__all__)
        else:
            yield value


def iterate_public_callables():
    for value in filter(callable, iterate_public_objects()):
        yield value
        for name, member in inspect.getmembers(value, callable):
            is_own = (getattr(member, "__module__", None) or "").startswith("fastpls")
            if inspect.isclass(value) and is_own and not name.startswith("_"):
                yield inspect.unwrap(getattr(member, "__func__", member))


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_examples_give_their_output(module_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    result = doctest.testmod(importlib.import_module(module_name), optionflags=flags)
    plt.close("all")
    assert result.failed == 0


def find_missing_sections(value):
    text = inspect.getdoc(value) or ""
    signature = inspect.signature(value)
    missing = [
        name
        for name in signature.parameters
        if name not in ("self", "cls", *text.replace(",", " ").replace("*", " ").split())
    ]
    returns_value = not inspect.isclass(value) and signature.return_annotation is not None
    if returns_value and "Returns\n" not in text and "Yields\n" not in text:
        missing.append("Returns")
    if ">>>" not in text and "Attributes\n" not in text:
        missing.append("Examples")
    return missing


def test_public_callables_document_parameters_returns_and_examples():
    missing = {
        value.__qualname__: find_missing_sections(value) for value in iterate_public_callables()
    }
    assert not {name: sections for name, sections in missing.items() if sections}
