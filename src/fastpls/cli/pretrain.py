"""Rebuild the pretrained pose model and face detector."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .console import create_progress_bar, print_message
from .files import check_default_output

_DEFAULT_OUTPUT = Path("fastpls-pretrained")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options."""
    add = parser.add_argument
    add("data", type=Path, metavar="DATA_DIRECTORY", help="contains fairface, scenes, pointing04")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help=f"the directory for the model files (default: {_DEFAULT_OUTPUT}, unless that exists)",
    )


def run_command(options: Namespace) -> int:
    """Run the command, and return its exit status."""
    from ..pretraining import N_STEPS, pretrain

    output_directory = options.output or check_default_output(_DEFAULT_OUTPUT)
    if not options.data.is_dir():
        raise FileNotFoundError(f"There is no directory {options.data}.")
    with create_progress_bar("Training", N_STEPS, " models") as progress:
        paths = pretrain(options.data, output_directory, progress=progress.update)
    for path in paths:
        print_message(f"Saved {path}")
    return 0
