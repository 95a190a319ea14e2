"""Train a pose model, save it and report its error."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import fastpls

from ..vision.images import ImageFiles
from ..vision.recipes import RECIPES
from .console import create_progress_bar, print_message
from .experiments import add_data_arguments, load_labeled_faces, print_errors
from .files import check_default_output, check_output

_DEFAULT_OUTPUT = Path("pose.fastpls")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options."""
    add_data_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, help=f"default: {_DEFAULT_OUTPUT}, unless that exists")
    add("--recipe", choices=RECIPES, default="fast", help="default: %(default)s")
    add("--folds", type=int, default=5, help="for the error; 0 skips it (default: %(default)s)")


def run_command(options: Namespace) -> int:
    """Run the command, and return its exit status."""
    output = options.output or check_default_output(_DEFAULT_OUTPUT)
    check_output(output, [options.data])
    faces = load_labeled_faces(options)
    check_output(output, faces.images.paths)
    experiment = fastpls.evaluation.Experiment(faces, options.folds) if options.folds else None
    estimator = fastpls.PoseEstimator(options.recipe)
    images = ImageFiles(faces.images.paths, grey=True)
    read_count = estimator.count_training_passes() * len(faces)
    with create_progress_bar("Training", read_count, " images") as progress:
        estimator.fit(images, faces.boxes, faces.angles, progress=progress.update)
    fastpls.save(estimator, output)
    print_message(f"Saved {output}, trained on {len(faces):,} faces.")
    if experiment is not None:
        print_errors(experiment, [options.recipe], with_paper=False)
    return 0
