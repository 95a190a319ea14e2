"""The list of all benchmark cases."""

from importlib import import_module

from .case import Case

MODULE_NAMES = (
    "linear",
    "kernel",
    "simd",
    "resampling",
    "methods",
    "manifold",
    "vision",
    "detection",
)


def collect_cases(module_names: list[str], dtypes: list[str], *, quick: bool) -> list[Case]:
    """Return the cases that each named module's `build_cases` gives for each dtype."""
    modules = [import_module(f"{__package__}.{name}") for name in module_names]
    return [
        case
        for module in modules
        for dtype in dtypes
        for case in module.build_cases(dtype, quick=quick)
    ]
