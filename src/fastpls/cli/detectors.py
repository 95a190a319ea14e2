"""The options that select a face detector."""

import argparse
import os
import pkgutil
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import fastpls

from .._utils.validation import Array
from ..vision.images import check_image, convert_to_rgb8


def add_detector_argument(parser: argparse._ActionsContainer) -> None:
    """Add the option --detector to a parser or an argument group."""
    parser.add_argument(
        "--detector",
        metavar="MODULE:FUNCTION",
        help="a function from a uint8 RGB array to rows of x, y, width, height "
        "(default: fastpls:detect_faces)",
    )


def _import_function(name: str) -> Callable[[Array], Any]:
    if os.getcwd() not in sys.path:  # A console script does not search the working directory.
        sys.path.append(os.getcwd())
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the user's code.
        raise ValueError(f"Cannot load --detector {name}: {error!r}") from error
    if not callable(function):
        raise ValueError(f"--detector must name a function as MODULE:FUNCTION, got {name!r}.")
    return function


def load_detector(name: str | None, min_size: float | None = None) -> Callable[[Array], Any]:
    """Return the detector that --detector names. Only the built-in one receives `min_size`."""
    function = fastpls.detect_faces if name is None else _import_function(name)
    if function is fastpls.detect_faces:
        return function if min_size is None else partial(fastpls.detect_faces, min_size=min_size)

    def detect_faces(image: Array) -> Any:
        # A copy, because the function may require a writable array or draw on it.
        pixels = convert_to_rgb8(check_image(image)).copy()
        try:
            return function(pixels)
        except Exception as error:
            raise ValueError(f"--detector {name} raised {error!r}") from error

    return detect_faces
