"""The steps that the train and evaluate commands share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import fastpls

from .console import create_progress_bar, print_message
from .detectors import add_detector_argument, load_detector


def add_data_arguments(parser: ArgumentParser) -> None:
    """Add the options that `load_labeled_faces` reads."""
    parser.add_argument(
        "data",
        type=Path,
        help="a Pointing'04 directory, or a CSV file with the columns file, yaw and optionally "
        "pitch, roll, person and a box; missing boxes are detected",
    )
    add_detector_argument(parser)


def load_labeled_faces(options: Namespace) -> fastpls.datasets.Faces:
    """Load the labels, and detect the boxes that they lack."""
    faces = fastpls.datasets.load_faces(options.data)
    missing_count = int(np.isnan(faces.boxes[:, 0]).sum())
    if not missing_count:
        return faces
    print_message(f"{missing_count:,} images have no box: using the largest detected face.")
    with create_progress_bar("Detecting", missing_count, " images") as progress:
        located_faces = faces.detect_missing_boxes(load_detector(options.detector), progress.update)
    for path in sorted(set(faces.images.paths) - set(located_faces.images.paths)):
        print_message(f"{path}: no face found; skipped.")
    if not len(located_faces):
        raise ValueError(f"No face was found. Add boxes to {options.data}, or pass --detector.")
    return located_faces


def print_errors(
    experiment: fastpls.evaluation.Experiment, methods: Sequence[str], *, with_paper: bool
) -> None:
    """Cross-validate the methods, and print their table."""
    with create_progress_bar("Reading", len(experiment.faces), " images") as progress:
        experiment.read_images(progress.update)
    fold_count = sum(map(len, experiment.splits.values())) * len(methods)
    with create_progress_bar("Cross-validating", fold_count, " folds") as progress:
        rows = [row for method in methods for row in experiment.run(method, progress.update)]
    print(fastpls.evaluation.format_table(experiment, rows, with_paper=with_paper), flush=True)
