"""The face detector's speed against OpenCV's Haar cascade, and its accuracy on the test split.

`python -m bench.detection DATA_DIRECTORY` prints the accuracy, and with `--speed` the times.
"""

import argparse
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .case import LIBRARY_NAME, Case, Run, bind_implementations

FRAME_SIZE = (640, 480)
MIN_SIZE = 32
PICTURES = ("astronaut", "camera", "coffee", "12 faces")
N_TIMED_SCENES = 30
DETECTOR_NAMES = [LIBRARY_NAME, "OpenCV Haar cascade"]
FALSE_POSITIVE_RATES = (0.02, 0.05, 0.1, 0.15, 0.3, 1.0)  # Per image.


def _load_frame(picture: str) -> Any:
    """Return one of scikit-image's photographs as a gray frame, or a grid of 12 portraits."""
    import skimage.data

    is_grid = picture == "12 faces"
    pixels = getattr(skimage.data, "astronaut" if is_grid else picture)()
    if is_grid:
        pixels = np.tile(pixels[:300, 80:380], (3, 4, 1))
    return _crop_to_frame(pixels)


def _crop_to_frame(pixels: Any) -> Any:
    from PIL import Image, ImageOps

    frame = ImageOps.fit(Image.fromarray(pixels).convert("L"), FRAME_SIZE, centering=(0.5, 0))
    return np.asarray(frame)


def _bind_detector(name: str, frame: Any) -> Callable[[], Any]:
    if name == LIBRARY_NAME:
        from fastpls import detect_faces

        return partial(detect_faces, frame, min_size=MIN_SIZE)
    import cv2

    cv2.setNumThreads(1)
    cascade = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_default.xml")
    return lambda: cascade.detectMultiScale(frame, minSize=(MIN_SIZE, MIN_SIZE))


def _prepare_detection(name: str, picture: str) -> Run:
    return Run(_bind_detector(name, _load_frame(picture)))


def build_cases(dtype: str, *, quick: bool) -> Iterator[Case]:
    if dtype != "float64":  # The detector has one precision, so it is listed once.
        return
    for picture in ["astronaut"] if quick else PICTURES:
        implementations = bind_implementations(_prepare_detection, DETECTOR_NAMES, picture)
        yield Case("detection", f"640 x 480, {picture}", implementations, "uint8", (1,))


def evaluate_detector(data_directory: Path) -> dict[str, float]:
    """Return the packaged detector's figures on the test split, by their descriptions.

    `match_detections` defines the matching rule.
    """
    from fastpls.vision._training.detector.scenes import load_scenes, measure_detection_curve
    from fastpls.vision._training.photographs import is_test_scene
    from fastpls.vision.detect import load_pretrained_detector

    detector = load_pretrained_detector()
    curve = measure_detection_curve(detector, load_scenes(data_directory / "scenes", is_test_scene))
    figures = {
        "images": curve.n_images,
        "faces": len(curve.face_scores),
        "recall": curve.compute_recall(detector.threshold),
        "false positives per image": curve.compute_false_positive_rate(detector.threshold),
    }
    for rate in FALSE_POSITIVE_RATES:
        recall = curve.compute_recall(curve.find_threshold(rate))
        figures[f"recall at {rate:g} false positives per image"] = recall
    return figures


def _measure_milliseconds(frame: Any) -> list[float]:
    """Return the least time of each detector."""
    calls = (_bind_detector(name, frame) for name in DETECTOR_NAMES)
    return [1e3 * min(timeit.repeat(call, number=1, repeat=3)) for call in calls]


def print_speed_table(data_directory: Path) -> None:
    """Print both detectors' times on PICTURES, and on the first photographs of the test split."""
    from fastpls import read_image
    from fastpls.vision._training.photographs import is_test_scene

    paths = [p for p in sorted((data_directory / "scenes").glob("*.jpg")) if is_test_scene(p.name)]
    scenes = [_crop_to_frame(read_image(path, grey=True)) for path in paths[:N_TIMED_SCENES]]
    scene_times = np.array([_measure_milliseconds(frame) for frame in scenes])
    ratios = scene_times[:, 1] / scene_times[:, 0]
    rows = {picture: _measure_milliseconds(_load_frame(picture)) for picture in PICTURES}
    rows[f"mean of {len(scenes)} photographs"] = scene_times.mean(axis=0)
    rows["the lowest ratio among them"] = scene_times[ratios.argmin()]
    print("| frame | detect_faces, ms | Haar cascade, ms | ratio |\n| --- | --- | --- | --- |")
    for name, (own_time, peer_time) in rows.items():
        print(f"| {name} | {own_time:.1f} | {peer_time:.0f} | {peer_time / own_time:.1f} |")
    print(f"\n{np.sum(ratios < 10)} of the {len(scenes)} photographs have a ratio under 10.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure detect_faces on the test split.")
    parser.add_argument("data_directory", type=Path, help="the directory that contains scenes/")
    parser.add_argument("--speed", action="store_true", help="also time it; needs OpenCV 4")
    options = parser.parse_args()
    for description, value in evaluate_detector(options.data_directory).items():
        print(f"{description}: {value:.3g}")
    if options.speed:
        print_speed_table(options.data_directory)


if __name__ == "__main__":
    main()
