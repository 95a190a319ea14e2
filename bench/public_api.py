"""Times every public call and command on a tiny input, a usual one and ten times that.

Usage: python -m bench.public_api
"""

import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import fastpls as fp
from fastpls import manifold, plot, resampling
from fastpls.datasets import BoxTable, load_labels
from fastpls.vision.video import open_video_writer
from fastpls.vision.windows import transform_boxes

from .case import make_regression_data
from .report import format_table
from .vision import BOX, load_portrait

Calls = Iterator[tuple[str, Callable[[], Any]]]


def _make_regression_calls(n: int, directory: Path) -> Calls:
    X, Y = make_regression_data(n, 200, 2, "float64")
    linear, kernel = fp.PLSRegressionCV(10), fp.KernelPLS(10).fit(X[:1000], Y[:1000])
    classifier, ssmr = fp.PLSClassifier(10), fp.SSMR()
    yield "PLSRegression.fit", lambda: fp.PLSRegression(10).fit(X, Y)
    yield "PLSRegression.fit, nipals", lambda: fp.PLSRegression(10, solver="nipals").fit(X, Y)
    yield "PLSRegression.partial_fit", lambda: fp.PLSRegression(10).partial_fit(X, Y)
    yield "PLSRegressionCV.fit", lambda: linear.fit(X, Y)
    yield "KernelPLS.fit", lambda: fp.KernelPLS(10).fit(X, Y)
    yield "KernelPLS.fit, nipals", lambda: fp.KernelPLS(10, solver="nipals").fit(X, Y)
    yield "KernelPLS.fit, 500 landmarks", lambda: fp.KernelPLS(10, n_landmarks=500).fit(X, Y)
    yield "KernelPLSCV.fit", lambda: fp.KernelPLSCV(10).fit(X, Y)
    yield "PLSClassifier.fit", lambda: classifier.fit(X, Y[:, 0] > 0)
    yield "PLSClassifier.predict_proba", lambda: classifier.predict_proba(X)
    yield "SSMR.fit", lambda: ssmr.fit(X, Y)
    yield "SSMR.predict", lambda: ssmr.predict(X)
    yield "supervised_neighbors", lambda: manifold.supervised_neighbors(X, Y, 15)
    for label, model in (("linear", linear), ("kernel", kernel)):
        names = [
            "predict",
            "predict_path",
            "transform",
            "residual",
            "compute_q_residuals",
            "control_limits",
        ]
        for name in names + ["predict_interval"] * (model is linear):
            yield f"{label} {name}", partial(getattr(model, name), X)
    yield (
        "OutlierDisplay",
        lambda: plot.OutlierDisplay.from_estimator(linear, X, ax=Figure().subplots()),
    )
    large = fp.KernelPLS(10).fit(X, Y)
    yield "save, kernel model", lambda: fp.save(large, directory / "model")
    yield "load, kernel model", lambda: fp.load(directory / "model")


def _make_method_calls(n: int, directory: Path) -> Calls:
    X, Y = make_regression_data(n, 200, 1, "float64")
    y, X_missing = Y[:, 0], np.where(np.arange(X.size).reshape(X.shape) % 19 == 0, np.nan, X)
    model, local = fp.PLSRegression(10).fit(X, y), fp.LocalPLSRegression()
    yield "OPLSRegression.fit", lambda: fp.OPLSRegression(3).fit(X, y)
    yield "SparsePLSRegression.fit", lambda: fp.SparsePLSRegression(5).fit(X, y)
    yield (
        "PLSRegression.fit, missing values",
        lambda: fp.PLSRegression(10, nan_policy="omit").fit(X_missing, y),
    )
    yield "LocalPLSRegression.fit", lambda: local.fit(X, y)
    yield "LocalPLSRegression.predict, 30 queries", lambda: local.predict(X[:30])
    yield "IntervalPLSSelector.fit", lambda: fp.IntervalPLSSelector().fit(X, y)
    yield "PLSTransformer.fit_transform", lambda: fp.PLSTransformer(10).fit_transform(X, y)
    yield "PLSClassifierCV.fit", lambda: fp.PLSClassifierCV(10).fit(X, y > 0)
    yield (
        "PLSRegression.fit and control_limits",
        lambda: fp.PLSRegression(10).fit(X, y).control_limits(),
    )
    yield (
        "run_permutation_test, 100",
        lambda: resampling.run_permutation_test(model, X, y, n_permutations=100),
    )
    yield "run_bootstrap, 100", lambda: resampling.run_bootstrap(model, X, y, n_resamples=100)
    yield "run_jackknife", lambda: resampling.run_jackknife(model, X, y)
    yield "export_onnx", lambda: fp.export_onnx(model, directory / "model.onnx")


def _make_face_calls(n: int, directory: Path) -> Calls:
    rng, image, model = (
        np.random.default_rng(0),
        load_portrait()[:288, :384],
        fp.PoseEstimator.pretrained(),
    )
    offsets = rng.normal([0, 0, 1], 0.1, (n, 3))
    boxes, angles, tracker = (
        transform_boxes(BOX, offsets),
        offsets[:, :2] * 200,
        fp.PoseTracker(model),
    )
    (directory / "images").mkdir()
    lines = ["file,x,y,width,height,yaw,pitch,person"]
    for i in range(n):
        Image.fromarray(image).save(directory / f"images/{i}.jpg")
        lines.append(",".join(map(str, [f"images/{i}.jpg", *boxes[i], *angles[i], i % 5])))
    (labels := directory / "labels.csv").write_text("\n".join(lines))
    with open_video_writer(directory / "clip.mp4", 25) as write:
        for _ in range(n):
            write(image)
    yield "PyramidHOG.describe", lambda: fp.PyramidHOG().describe(image, boxes)
    yield "PoseEstimator.estimate", lambda: model.estimate(image, boxes)
    yield "PoseEstimator.predict, snapped", lambda: model.predict([image] * n, boxes, snap=True)
    yield (
        "PoseTracker.update",
        lambda: [tracker.update(image, None if i else BOX) for i in range(n)],
    )
    for recipe in ("fast", "accurate", "ssmr", "paper"):
        yield (
            f"PoseEstimator.fit, {recipe}",
            lambda r=recipe: fp.PoseEstimator(r).fit([image] * n, boxes, angles),
        )
    yield "load_labels", lambda: load_labels(labels)
    yield "BoxTable", lambda: BoxTable(labels)
    yield (
        "fastpls pose, directory and boxes",
        lambda: _run_command("pose", directory / "images", "--boxes", labels),
    )
    yield "fastpls pose, video", lambda: _run_command("pose", directory / "clip.mp4")
    yield (
        "fastpls train --folds 0",
        lambda: _run_command("train", labels, "--folds=0", "-o", directory / "m"),
    )
    yield "fastpls evaluate", lambda: _run_command("evaluate", labels)


def _make_image_calls(n_pixels: int, directory: Path) -> Calls:
    side, model = round(n_pixels**0.5), fp.PoseEstimator.pretrained()
    Image.fromarray(load_portrait()).resize((side, side)).save(file := directory / "image.jpg")
    image, box = fp.read_image(file), BOX * side / 512
    result, text = model.estimate(image, box), ",".join(map(str, box[0]))
    yield "read_image", lambda: fp.read_image(file)
    yield "estimate, one face that fills a fifth", lambda: model.estimate(image, box)
    yield "detect_faces", lambda: fp.detect_faces(image)
    yield "draw_pose", lambda: fp.draw_pose(image, result)
    yield "fastpls pose --box", lambda: _run_command("pose", file, "--box", text)
    yield "fastpls pose --draw", lambda: _run_command("pose", file, "--draw", directory / "drawn")


def _run_python(*arguments: Any) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def _run_command(*arguments: Any) -> None:
    _run_python("-m", "fastpls", *arguments)


def _make_startup_calls(_: int, directory: Path) -> Calls:
    for module in ("numpy", "fastpls", "sklearn.cross_decomposition"):
        yield (
            f"python -c 'import {module}'",
            lambda module=module: _run_python("-c", f"import {module}"),
        )
    yield "PoseEstimator.pretrained", fp.PoseEstimator.pretrained
    yield "fastpls demo", lambda: _run_command("demo", "-o", directory / "demo.png")


def _measure_milliseconds(call: Callable[[], Any]) -> str:
    times: list[float] = []
    while len(times) < 5 and sum(times) < 0.5:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return f"{min(times) * 1e3:,.0f}" if min(times) > 0.01 else f"{min(times) * 1e3:.2g}"


def main() -> None:
    warnings.simplefilter("ignore")
    for calls, unit, sizes in [
        (_make_regression_calls, "samples of 200", [30, 1000, 10_000]),
        (_make_method_calls, "samples of 200", [30, 1000, 10_000]),
        (_make_face_calls, "faces", [20, 300, 3000]),
        (_make_image_calls, "pixels", [128**2, 1_200_000, 12_000_000]),
        (_make_startup_calls, "run", [1]),
    ]:
        rows: dict[str, list[str]] = {}
        for size in sizes:
            with tempfile.TemporaryDirectory() as directory:
                for name, call in calls(size, Path(directory)):
                    rows.setdefault(name, [name]).append(_measure_milliseconds(call))
        header = ["milliseconds", *(f"{size:,} {unit}" for size in sizes)]
        print(format_table(header, list(rows.values())), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
