"""HOG, one-face pose, and throughput from threads."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from .case import LIBRARY_NAME, Case, Run, bind_implementations, make_regression_data

BOX = np.array([[174.0, 72.0, 100.0, 104.0]])  # The face in scikit-image's portrait.


def load_portrait(*, gray: bool = False) -> Any:
    from PIL import Image
    from skimage.data import astronaut

    return np.array(Image.fromarray(astronaut()).convert("L" if gray else "RGB"))


def _prepare_hog(name: str, n_steps: int) -> Run:
    from fastpls import PyramidHOG
    from fastpls.vision.windows import cross, transform_boxes

    image, boxes = load_portrait(gray=True), transform_boxes(BOX, cross(n_steps))
    crops = [image[y : y + h, x : x + w] for x, y, w, h in boxes.astype(int)]
    if name == LIBRARY_NAME:
        return Run(partial(PyramidHOG().describe, image, boxes))
    if name.endswith("scikit-image"):
        from skimage.feature import hog
        from skimage.transform import resize

        return Run(lambda: [hog(resize(crop, (64, 64)), 8, (8, 8), (1, 1)) for crop in crops])
    import cv2

    cv2.setNumThreads(1)
    # Blocks that don't overlap are OpenCV's cheapest way to 8 x 8 cells of 8 bins.
    stride, bins = (8, 9) if "usual" in name else (16, 8)
    descriptor = cv2.HOGDescriptor((64, 64), (16, 16), (stride, stride), (8, 8), bins)
    return Run(lambda: [descriptor.compute(cv2.resize(crop, (64, 64))) for crop in crops])


def _prepare_pose(name: str, recipe: str, mode: str, frame: tuple[int, int]) -> Run:
    if name != LIBRARY_NAME:
        return _prepare_hog(name, 0)
    from fastpls import PoseEstimator
    from fastpls.vision.windows import transform_boxes

    image = np.zeros((*frame, 3), np.uint8)
    image[:512, :512] = load_portrait()
    if recipe == "pretrained":
        model = PoseEstimator.pretrained()
    else:  # Cost depends on the model's size alone, so random labels suffice.
        rng = np.random.default_rng(0)
        boxes = transform_boxes(BOX, rng.normal([0, 0, 1], [0.3, 0.3, 0.1], (600, 3)))
        model = PoseEstimator(recipe).fit([image] * 600, boxes, rng.uniform(-90, 90, (600, 2)))
    if mode == "tracked":
        return Run(partial(model.track, image, model.estimate(image, BOX)))
    return Run(partial(model.estimate, image, BOX, align=mode == "aligned"))


def _prepare_threads(name: str, job: str) -> Run:
    """The same calls on one model, from two Python threads or from one."""
    from fastpls import KernelPLS, PoseEstimator

    if job == "pose":
        function, n_calls = partial(PoseEstimator.pretrained().estimate, load_portrait(), BOX), 1000
    else:
        X, Y = make_regression_data(2232, 640, 2, "float64")
        function, n_calls = partial(KernelPLS(40).fit(X, Y).predict_with_residual, X[:41]), 40
    pool = ThreadPoolExecutor(2 if name == LIBRARY_NAME else 1)
    return Run(
        lambda: list(pool.map(lambda _: sum(not function() for _ in range(n_calls)), range(2)))
    )


def build_cases(dtype: str, *, quick: bool) -> Iterator[Case]:
    if dtype != "float64":  # These cases have one precision, so they are listed once.
        return
    options = {"dtype": "uint8", "threads": (1,)}
    names = [LIBRARY_NAME, "OpenCV", "also OpenCV, usual blocks", "also scikit-image"]
    yield Case("hog", "one window", bind_implementations(_prepare_hog, names, 0), **options)
    yield Case("hog", "41-window bag", bind_implementations(_prepare_hog, names, 10), **options)
    for recipe in ["pretrained"] + ["fast"] * (not quick):
        for label, mode, frame in [
            ("as given", "unaligned", (512, 512)),
            ("aligned", "aligned", (512, 512)),
            ("tracked", "tracked", (512, 512)),
            ("aligned, 4K frame", "aligned", (2160, 3840)),
        ]:
            implementations = bind_implementations(
                _prepare_pose, [LIBRARY_NAME, "also OpenCV", names[2]], recipe, mode, frame
            )
            yield Case("pose", f"{recipe}, {label}", implementations, **options)
    for job in () if quick else ("pose", "kernel"):
        yield Case(
            "two-threads",
            job,
            bind_implementations(_prepare_threads, [LIBRARY_NAME, "fastpls on one thread"], job),
            "-",
            (1,),
        )
