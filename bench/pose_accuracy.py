"""The accuracy and speed figures of docs/pose-model.md.

Usage: python -m bench.pose_accuracy DATA_DIRECTORY [SECTION ...]
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold

from fastpls import PoseEstimator, load, read_image
from fastpls.datasets import BoxTable, Faces, load_pointing04
from fastpls.evaluation import Experiment, format_table
from fastpls.vision._training.photographs import (
    BOX_COLUMNS,
    is_test_scene,
    parse_columns,
    read_rows,
)
from fastpls.vision.recipes import RECIPES
from fastpls.vision.result import convert_angles_to_rotation
from fastpls.vision.windows import cross, transform_boxes

ANGLE_COLUMNS = ("yaw", "pitch", "roll")
MAX_RELIABLE_YAW = 45  # The mesh labels understate larger yaws.
FAILURE_DEGREES = 25
VERSION_1_MODEL = Path(__file__).parents[1] / "tests/models/v1/pretrained.fastpls"
type Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class LabeledFaces:
    """Gray images with one box and one mesh label each, and the rows of their CSV file."""

    images: list[Array]
    boxes: Array
    angles: Array
    rows: list[dict[str, str]]

    @classmethod
    def from_csv(cls, path: Path) -> LabeledFaces:
        rows = read_rows(path)
        names = {row["file"] for row in rows}
        images = {name: read_image(path.parent / name, grey=True) for name in names}
        boxes, angles = parse_columns(rows, BOX_COLUMNS), parse_columns(rows, ANGLE_COLUMNS)
        return cls([images[row["file"]] for row in rows], boxes, angles, rows)

    @property
    def has_reliable_label(self) -> Array:
        return np.abs(self.angles[:, 0]) < MAX_RELIABLE_YAW

    def measure_errors(
        self, model: PoseEstimator, images: Sequence[Array], boxes: Array
    ) -> tuple[Array, Array]:
        """Return each face's geodesic error in degrees, and its confidence."""
        results = list(map(model.estimate, images, boxes, strict=True))
        estimated = convert_angles_to_rotation(np.vstack([result.angles for result in results]))
        errors = (estimated * convert_angles_to_rotation(self.angles).inv()).magnitude()
        return np.degrees(errors), np.concatenate([result.confidence for result in results])


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, cells)), "|")
    print(flush=True)


def make_rectangle(top: float, bottom: float) -> Array:
    return np.array([(0, top), (1, top), (1, bottom), (0, bottom)])


def make_ellipse(center: tuple[float, float], radii: tuple[float, float]) -> Array:
    phases = np.linspace(0, 2 * np.pi, 24)
    return center + np.column_stack([np.cos(phases), np.sin(phases)]) * radii


# Polygons in fractions of the detector's box, and their gray level. None is uniform noise.
OCCLUDERS: dict[str, tuple[list[Array], int | None]] = {
    "lower 40% gray": ([make_rectangle(0.6, 1)], 128),
    "lower half gray": ([make_rectangle(0.5, 1)], 128),
    "lower half black": ([make_rectangle(0.5, 1)], 0),
    "lower half white": ([make_rectangle(0.5, 1)], 255),
    "lower half noise": ([make_rectangle(0.5, 1)], None),
    "mask": (
        [np.array([(0, 0.58), (0.5, 0.48), (1, 0.58), (0.9, 0.88), (0.5, 1), (0.1, 0.88)])],
        210,
    ),
    "bar over the eyes": ([make_rectangle(0.3, 0.5)], 20),
    "sunglasses": ([make_ellipse((x, 0.4), (0.21, 0.1)) for x in (0.27, 0.73)], 15),
    "hand": ([make_ellipse((0.3, 0.75), (0.3, 0.3))], 150),
}


def fill_polygons(
    image: Array, box: Array, polygons: list[Array], shade: int | None, rng: np.random.Generator
) -> Array:
    """Return a copy with the polygons filled. The arguments are as in OCCLUDERS."""
    mask = Image.new("1", image.shape[::-1])
    for polygon in polygons:
        ImageDraw.Draw(mask).polygon((box[:2] + polygon * box[2:]).ravel().tolist(), 1)
    covered, is_covered = image.copy(), np.asarray(mask)
    covered[is_covered] = rng.integers(256, size=is_covered.sum()) if shade is None else shade
    return covered


def generate_conditions(faces: LabeledFaces) -> Iterator[tuple[str, Sequence[Array], Array]]:
    """Yield the name, the images and the boxes of each test condition."""
    images, boxes, rng = faces.images, faces.boxes, np.random.default_rng(0)
    yield "YuNet's boxes", images, boxes
    yield "30% larger", images, transform_boxes(boxes, np.array([0, 0, 1.3]))
    yield "30% smaller", images, transform_boxes(boxes, np.array([0, 0, 0.7]))
    shifts = cross(1, 0.2)[1 + np.arange(len(boxes)) % 4]
    shifts[:, 1] *= boxes[:, 3] / boxes[:, 2]
    yield "shifted by 20%", images, transform_boxes(boxes, shifts)
    for name, (polygons, shade) in OCCLUDERS.items():
        cover = partial(fill_polygons, polygons=polygons, shade=shade, rng=rng)
        yield name, list(map(cover, images, boxes, strict=True)), boxes
    noisy = (image / 8 + rng.normal(0, 1.5, image.shape) for image in images)
    yield "dark and noisy", [image.round().clip(0).astype(np.uint8) for image in noisy], boxes


def report_scenes(data_directory: Path, model: PoseEstimator) -> None:
    """Mean geodesic error, failures and the confidence's AUC on scenes/poses.csv."""
    faces = LabeledFaces.from_csv(data_directory / "scenes/poses.csv")
    is_test = np.array([is_test_scene(row["file"]) for row in faces.rows])
    subsets = [faces.has_reliable_label, faces.has_reliable_label & is_test]
    rows = []
    for name, images, boxes in generate_conditions(faces):
        errors, confidence = faces.measure_errors(model, images, boxes)
        cells = [name]
        for subset in subsets:
            failed = errors[subset] > FAILURE_DEGREES
            auc = f"{roc_auc_score(~failed, confidence[subset]):.3f}" if failed.any() else "-"
            cells += [f"{errors[subset].mean():.2f}", f"{failed.mean():.1%}", auc]
        rows.append(cells)
    columns = [(f"mean of {subset.sum()}", f"over {FAILURE_DEGREES}", "AUC") for subset in subsets]
    print_table(["condition", *columns[0], *columns[1]], rows)


def report_groups(data_directory: Path, model: PoseEstimator) -> None:
    """Mean geodesic error of each group in fairface/val.csv, from the whole crop as the box."""
    faces = LabeledFaces.from_csv(data_directory / "fairface/val.csv")
    boxes = np.array([(0, 0, *image.shape[::-1]) for image in faces.images], float)
    errors, _ = faces.measure_errors(model, faces.images, boxes)
    groups = {"all": np.ones(len(errors), bool)}
    for column in ("race", "gender", "age"):
        labels = np.array([row[column] for row in faces.rows])
        groups |= {str(label): labels == label for label in np.unique(labels)}
    rows = []
    for name, members in groups.items():
        cells = [name, members.sum()]
        for subset in (faces.has_reliable_label, groups["all"]):
            mean = errors[members & subset].mean()
            cells += [f"{mean:.2f}", f"{mean / errors[subset].mean() - 1:+.0%}"]
        rows.append(cells)
    header = ["group", "faces", f"yaw under {MAX_RELIABLE_YAW}", "relative", "any yaw", "relative"]
    print_table(header, rows)


def load_detector_boxes(data_directory: Path, faces: Faces) -> Array:
    """Return YuNet's box for each Pointing'04 image, or NaN where it found none."""
    table = BoxTable(data_directory / "pointing04-detector-boxes.csv")
    found = map(table.boxes_for, faces.images.paths)
    return np.array([boxes[0] if len(boxes) else [np.nan] * 4 for boxes in found])


def report_profiles(data_directory: Path, model: PoseEstimator) -> None:
    """The yaw that is read at each labeled yaw of Pointing'04, from YuNet's boxes."""
    faces = load_pointing04(data_directory / "pointing04")
    boxes = load_detector_boxes(data_directory, faces)
    indices = np.flatnonzero(np.isfinite(boxes[:, 0]) & (faces.angles[:, 0] != 0))
    labeled = faces.angles[indices, 0]
    read = model.predict(faces.images[indices], boxes[indices])[:, 0] * np.sign(labeled)
    yaws = np.unique(np.abs(labeled))
    readings = [read[np.abs(labeled) == yaw] for yaw in yaws]
    rows = [
        ["median", *(f"{np.median(values):.1f}" for values in readings)],
        [
            "under half of it",
            *(f"{np.mean(v < y / 2):.1%}" for v, y in zip(readings, yaws, strict=True)),
        ],
    ]
    print_table(["labeled yaw", *(f"{yaw:.0f}" for yaw in yaws)], rows)


def measure_seconds(functions: dict[str, Callable[[], Any]], n_rounds: int = 15) -> Array:
    """Return the least time of each function, over rounds in which they take turns."""
    seconds = np.empty((n_rounds, len(functions)))
    for round_index, (index, function) in product(range(n_rounds), enumerate(functions.values())):
        start = time.perf_counter()
        function()
        seconds[round_index, index] = time.perf_counter() - start
    return seconds.min(axis=0)


def report_speed(data_directory: Path, model: PoseEstimator) -> None:
    """Microseconds for each face on one thread, beside the version 1 pretrained model's."""
    from .vision import BOX, load_portrait

    scenes, old_model = (
        LabeledFaces.from_csv(data_directory / "scenes/poses.csv"),
        load(VERSION_1_MODEL),
    )
    inputs = {
        "portrait, RGB": ([load_portrait()] * 100, np.repeat(BOX, 100, axis=0)),
        "scenes, gray": (scenes.images[::3], scenes.boxes[::3]),
    }
    rows = []
    for name, (images, boxes) in inputs.items():
        previous = list(map(model.estimate, images, boxes, strict=True))
        next_frames = [np.roll(image, 1, axis=1) for image in images]
        calls = {
            "version 1": (old_model.estimate, images, boxes),
            "aligned": (model.estimate, images, boxes),
            "align=False": (partial(model.estimate, align=False), images, boxes),
            "tracked": (model.track, next_frames, previous),
        }
        loops = {
            key: lambda call=call: list(map(*call, strict=True)) for key, call in calls.items()
        }
        rows.append([name, *(f"{1e6 * s / len(images):.0f}" for s in measure_seconds(loops))])
    print_table(["input", *calls], rows)


def report_detector(data_directory: Path, model: PoseEstimator) -> None:
    """The figures of `detect_faces` on the scenes' test split."""
    from .detection import evaluate_detector, print_speed_table

    figures = evaluate_detector(data_directory)
    print_table(["figure", "value"], [(name, f"{value:.4g}") for name, value in figures.items()])
    if find_spec("cv2"):
        print_speed_table(data_directory)


class DecodingExperiment(Experiment):
    """Also tests a model that uses `discrete_decoding_exponent` with the ordinary exponent."""

    def _predict_aligned_conditions(
        self, model: PoseEstimator, test: Array
    ) -> Iterator[tuple[str, Array]]:
        yield from super()._predict_aligned_conditions(model, test)
        encoder, exponent = model._model.label_encoder, model._get_recipe().decoding_exponent
        if encoder is not None and encoder.decoding_exponent != exponent:
            continuous = PoseEstimator(model.recipe)
            encoder = replace(encoder, decoding_exponent=exponent)
            continuous._model = replace(model._model, label_encoder=encoder)
            for condition, angles in super()._predict_aligned_conditions(continuous, test):
                yield f"{condition}, exponent {exponent:g}", angles


def report_recipes(data_directory: Path, model: PoseEstimator) -> None:
    """Every recipe's cross-validated errors on Pointing'04."""
    faces = load_pointing04(data_directory / "pointing04")
    experiment = DecodingExperiment(faces, detected=load_detector_boxes(data_directory, faces))
    print(format_table(experiment, [row for name in RECIPES for row in experiment.run(name)]))


def report_alignment(data_directory: Path, model: PoseEstimator) -> None:
    """Errors on unseen Pointing'04 people of recipes trained and tested on YuNet's boxes."""
    faces = load_pointing04(data_directory / "pointing04")
    boxes = load_detector_boxes(data_directory, faces)
    indices = np.flatnonzero(np.isfinite(boxes[:, 0]))
    images = np.array([read_image(faces.images.paths[index], grey=True) for index in indices])
    boxes, angles, subjects = (
        boxes[indices],
        faces.angles[indices],
        np.take(faces.subjects, indices),
    )
    rows = []
    for recipe in ("fast", "accurate", "ssmr"):
        predictions = np.empty((2, *angles.shape))
        for train, test in GroupKFold(5).split(boxes, groups=subjects):
            fitted = PoseEstimator(recipe).fit(images[train], boxes[train], angles[train])
            predictions[:, test] = [
                fitted.predict(images[test], boxes[test], a) for a in (True, False)
            ]
        errors = np.abs(predictions - angles).mean(axis=1)
        rows.append([recipe, *(f"{yaw:.2f} / {pitch:.2f}" for yaw, pitch in errors)])
    print_table(["recipe", "aligned", "align=False"], rows)


SECTIONS = {
    "scenes": report_scenes,
    "profiles": report_profiles,
    "groups": report_groups,
    "speed": report_speed,
    "detector": report_detector,
    "recipes": report_recipes,
    "alignment": report_alignment,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="all of them by default")
    parser.add_argument("--model", type=Path, help="a model file in place of the pretrained one")
    options = parser.parse_args()
    model = load(options.model) if options.model else PoseEstimator.pretrained()
    for name in options.sections or SECTIONS:
        print(f"## {name}: {SECTIONS[name].__doc__}\n")
        SECTIONS[name](options.data_directory, model)


if __name__ == "__main__":
    main()
