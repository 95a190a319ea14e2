"""`save` and `load`."""

import os
from typing import Any

from .archive import read_archive, report_corruption, write_archive
from .migrations import migrate_v1
from .serialization import build_instance, describe_instance


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted fastpls estimator to a file, atomically and without pickle.

    Parameters
    ----------
    model : estimator
        A fitted fastpls estimator.
    path : str or path-like
        The file. An existing one stays intact until the new one is complete.

    Raises
    ------
    TypeError
        If `model` is not a fastpls estimator, or has a parameter that the format cannot store.

    Examples
    --------
    >>> from fastpls import PLSRegression, save
    >>> model = PLSRegression(1).fit([[0.0], [1.0], [2.0]], [0.0, 2.0, 4.0])
    >>> save(model, "line.fastpls")
    """
    if not hasattr(model, "_validate_fitted_state"):
        raise TypeError(f"Only fastpls estimators can be saved, got {type(model).__name__}.")
    model._validate_fitted_state()
    tree = describe_instance(model)
    build_instance(tree)  # Whatever is saved must load, so a failure is raised here.
    write_archive(tree, path)


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that `save` wrote, in this or any earlier release.

    Parameters
    ----------
    path : str or path-like
        The file. No code from it is run.

    Returns
    -------
    estimator
        The fitted estimator.

    Raises
    ------
    ValueError
        If the file is truncated, corrupt, of another kind, or of a newer format version.

    Examples
    --------
    >>> from fastpls import PLSRegression, load, save
    >>> save(PLSRegression(1).fit([[0.0], [1.0], [2.0]], [0.0, 2.0, 4.0]), "line.fastpls")
    >>> load("line.fastpls").predict([[3.0]])
    array([6.])
    """
    version, tree = read_archive(path)
    with report_corruption(path):
        model = build_instance(migrate_v1(tree) if version == 1 else tree)
        model._validate_fitted_state()
    return model
