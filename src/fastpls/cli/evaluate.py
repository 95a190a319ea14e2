"""Rerun the experiments of the papers."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import fastpls

from .._utils.validation import Array, check_choice, import_extra
from .console import print_message
from .experiments import add_data_arguments, load_labeled_faces, print_errors


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's options."""
    add_data_arguments(parser)
    add = parser.add_argument
    add(
        "--methods",
        nargs="+",
        default=["paper", "paper-linear", "pcr", "least-squares"],
        metavar="NAME",
        help="any recipe, ssmr-unbiased, ssmr-no-l1, pcr, least-squares, or all "
        "(default: those of the PLS paper)",
    )
    add("--folds", type=int, default=5, help="default: %(default)s")
    add("--boxes", type=Path, metavar="CSV", help="also test with these boxes, from a detector")
    add("--report", type=Path, metavar="DIR", help="write the papers' figures here")


def _load_test_boxes(csv_path: Path, image_paths: Sequence[Path]) -> Array:
    """Return the first box of each image, or NaN if it has none."""
    table, boxes = fastpls.datasets.BoxTable(csv_path), np.full((len(image_paths), 4), np.nan)
    if not table.has_file_column:
        raise ValueError(f"{csv_path} needs a file column.")
    for index, path in enumerate(image_paths):
        if len(image_boxes := table.boxes_for(path)):
            boxes[index] = image_boxes[0]
    if np.isnan(boxes).all():
        raise ValueError(f"{csv_path} names none of the images, such as {image_paths[0]}.")
    return boxes


def run_command(options: Namespace) -> int:
    """Run the command, and return its exit status."""
    from ..evaluation.report import write_report

    all_methods = fastpls.evaluation.METHODS
    methods = all_methods if "all" in options.methods else options.methods
    for method in methods:
        check_choice("--methods", method, all_methods)
    if options.report:
        import_extra("matplotlib", "plot")
        options.report.mkdir(parents=True, exist_ok=True)
    faces = load_labeled_faces(options)
    test_boxes = options.boxes and _load_test_boxes(options.boxes, faces.images.paths)
    experiment = fastpls.evaluation.Experiment(faces, options.folds, test_boxes)
    print_errors(experiment, methods, with_paper=options.data.is_dir())
    if other_methods := [method for method in all_methods if method not in methods]:
        print(f"Other rows: --methods {' '.join(other_methods)}")
    if options.report:
        print_message("Plotting the figures...")
        for path in write_report(experiment, options.report):
            print_message(f"Wrote {path}")
    return 0
