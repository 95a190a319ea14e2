"""Generated inputs through the public API. Each gets a clear error or a finite result.

FASTPLS_EXAMPLES sets how many each test runs.
"""

import io
import json
import os
import warnings
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from model_fixtures import MODEL_DIRECTORY, collect_outputs
from scipy import sparse

import fastpls
from fastpls import resampling
from fastpls.datasets import BoxTable, load_labels

SEEDS = range(5 * int(os.environ.get("FASTPLS_EXAMPLES", 60)))
EDGE_VALUES = [0, -1, 1e-320, 1e-160, 1e-30, 1e12, 1e30, 1e160, 1e308, np.nan, np.inf, -np.inf]
pytestmark = pytest.mark.filterwarnings("ignore")


def choose_value(rng, *choices):
    return choices[rng.integers(len(choices))]


def make_fuzzed_array(rng, shape, dtypes):
    """Random values, some of them extreme, in a random type and layout."""
    values = rng.normal(size=shape) * choose_value(
        rng, 50, 50, 50, 50, 1, choose_value(rng, *EDGE_VALUES)
    )
    if values.size and rng.random() < 0.2:
        values.flat[rng.integers(values.size)] = choose_value(rng, *EDGE_VALUES)
    values = values.astype(choose_value(rng, *dtypes))
    return choose_value(
        rng,
        lambda: values,
        lambda: np.asfortranarray(values),
        lambda: values[::-1],
        lambda: np.flip(values),
        lambda: np.repeat(values, 2, axis=-1)[..., ::2],
        lambda: np.concatenate([values, values], axis=-1)[..., : shape[-1]],
        lambda: np.broadcast_to(values[:1], shape),
        lambda: np.frombuffer(b"\0" + values.tobytes(), values.dtype, offset=1).reshape(shape),
    )()


def run_seeds(run_example):
    """Call run_example(rng) for each seed. Some calls, but not all, must succeed."""
    succeeded = 0
    for seed in SEEDS:
        try:
            results = run_example(np.random.default_rng(seed))
        except ValueError:
            continue
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
        assert all(np.isfinite(result).all() for result in results), f"seed {seed}"
        succeeded += 1
    assert len(SEEDS) / 25 < succeeded < len(SEEDS)


def test_regression():
    def run_example(rng):
        n, p = choose_value(rng, 1, 2, 3, 9, 17, 40, 70), choose_value(rng, 0, 1, 2, 7, 9, 33, 65)
        k, solver = choose_value(rng, 1, 2, 5, 99), choose_value(rng, "auto", "nipals")
        kernel = choose_value(rng, "rbf", "linear", "polynomial")
        model = choose_value(
            rng,
            fastpls.PLSRegression(k, solver=solver, scale=choose_value(rng, True, False)),
            fastpls.KernelPLS(
                k, solver=solver, kernel=kernel, gamma=choose_value(rng, "scale", 1e-3, 9)
            ),
            fastpls.KernelPLS(k, kernel=kernel, n_landmarks=choose_value(rng, 1, 5, 99)),
            fastpls.PLSRegressionCV(k, cv=3),
            fastpls.KernelPLSCV(k, cv=2, kernel=kernel),
            fastpls.SSMR(k),
            fastpls.PLSRegression(k, nan_policy="omit"),
            fastpls.OPLSRegression(k),
            fastpls.SparsePLSRegression(k, choose_value(rng, None, 1, 5)),
            fastpls.LocalPLSRegression(k, n_neighbors=choose_value(rng, 2, 8, 99)),
        )
        dtypes = ["f8", "f8", "f4", "f4", ">f8", "i2", "f2"]
        X, new = (
            make_fuzzed_array(rng, (n, p), dtypes),
            make_fuzzed_array(rng, (choose_value(rng, 1, 8, 40), p), dtypes),
        )
        Y = make_fuzzed_array(rng, choose_value(rng, (n,), (n, 1), (n, 3), (n, 20)), dtypes)
        weight = choose_value(rng, None, None, np.abs(make_fuzzed_array(rng, (n,), ["f8", "i1"])))
        if model.__sklearn_tags__().input_tags.sparse and X.dtype == "f8" and rng.random() < 0.3:
            X = sparse.csr_array(X)
        streamed = hasattr(model, "partial_fit") and rng.random() < 0.3
        (model.partial_fit if streamed else model.fit)(X, Y, sample_weight=weight)
        names = [
            "predict",
            "transform",
            "residual",
            "predict_path",
            "hotelling_t2",
            "compute_q_residuals",
        ]
        return [getattr(model, name)(new) for name in names if hasattr(model, name)]

    run_seeds(run_example)


def make_fuzzed_image_and_boxes(rng):
    height, width = (choose_value(rng, 1, 2, 3, 7, 8, 9, 40, 130) for _ in range(2))
    shape = (height, width, *choose_value(rng, (), (), (1,), (2,), (3,), (3,), (4,), (5,)))
    image = make_fuzzed_array(rng, shape, ["u1", "u1", "u2", "f4", "f8", "i4", "?", ">f4"])
    boxes = rng.uniform(-0.3, 0.9, (choose_value(rng, 1, 1, 3), 4)) * [width, height, 0, 0]
    boxes[:, 2:] = 2 + max(shape) * np.exp(rng.uniform(-3, 2.5, (len(boxes), 2)))
    if rng.random() < 0.2:
        boxes.flat[rng.integers(boxes.size)] = choose_value(rng, *EDGE_VALUES)
    return image, boxes


def test_features():
    def run_example(rng):
        signed, smooth, root, square, shared = map(bool, rng.integers(2, size=5))
        cells, size = (
            choose_value(rng, (1,), (4, 8), (3,), (2, 32)),
            choose_value(rng, 4, 9, 32, 64, 77),
        )
        norm, scales = choose_value(rng, "sum", "local"), choose_value(rng, (1,), (0.1, 7))
        bins = choose_value(rng, 2, 4, 8, 9, 18, 64)
        hog = fastpls.PyramidHOG(
            cells, bins, signed, size, smooth, root, norm, scales, square, shared
        )
        return [hog.describe(*make_fuzzed_image_and_boxes(rng), bgr=choose_value(rng, True, False))]

    run_seeds(run_example)


def test_pose(pretrained):
    models = [pretrained, *map(fastpls.load, sorted(MODEL_DIRECTORY.glob("*/pose*.fastpls")))]

    def run_example(rng):
        model, (image, boxes) = choose_value(rng, *models), make_fuzzed_image_and_boxes(rng)
        result = model.estimate(
            image, boxes, choose_value(rng, True, False), choose_value(rng, True, False)
        )
        assert ((result.confidence >= 0) & (result.confidence <= 1)).all()
        return result.angles, result.boxes, result.residual

    run_seeds(run_example)


def test_detection():
    def run_example(rng):
        image, _ = make_fuzzed_image_and_boxes(rng)
        return [fastpls.detect_faces(image, min_size=choose_value(rng, 24, 24, 40, 10**6))]

    run_seeds(run_example)


def test_resampling():
    def run_example(rng):
        n, p = choose_value(rng, 2, 3, 9, 40, 140), choose_value(rng, 1, 2, 9, 65)
        k, scale = choose_value(rng, 1, 3, 99), choose_value(rng, True, False)
        X = make_fuzzed_array(rng, (n, p), ["f8", "f4", "i2"])
        Y = make_fuzzed_array(rng, choose_value(rng, (n,), (n, 3)), ["f8", "f4"])
        model = choose_value(rng, fastpls.PLSRegression(k, scale=scale), fastpls.PLSRegressionCV(k))
        if rng.random() < 0.5:
            return [resampling.run_permutation_test(model, X, Y, n_permutations=5).pvalue]
        return [fastpls.IntervalPLSSelector().fit(X, Y).get_support()]

    run_seeds(run_example)


def mutate_bytes(rng, content, pieces):
    content = bytearray(content)
    for _ in range(choose_value(rng, 1, 1, 2, 8)):
        at = rng.integers(len(content) + 1)
        content[at : at + choose_value(rng, 0, 1, 1, 4, 999)] = choose_value(
            rng, rng.bytes(1), *pieces
        )
    return bytes(content)


def mutate_json(rng, node):
    """A JSON tree with one branch replaced."""
    if isinstance(node, (dict, list)) and node and rng.random() < 0.93:
        key = choose_value(rng, *(node if isinstance(node, dict) else range(len(node))))
        node[key] = mutate_json(rng, node[key])
        return node
    return choose_value(
        rng, None, -1, 0, 1, 3, 2**40, 0.5, 1e300, "", "<f4", [], [0], {"tuple": []}
    )


def test_model_reader(tmp_path):
    files, path = sorted(MODEL_DIRECTORY.glob("*/*.fastpls")), tmp_path / "model"

    def run_example(rng):
        content = choose_value(rng, *files).read_bytes()
        if rng.random() < 0.3:
            path.write_bytes(mutate_bytes(rng, content, [b"", b"\xff" * 4]))
            return [collect_outputs(fastpls.load(path))]
        with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(path, "w") as new:
            for name in old.namelist():
                member = old.read(name)
                new.writestr(
                    name,
                    json.dumps(mutate_json(rng, json.loads(member))) if "json" in name else member,
                )
        model = fastpls.load(path)
        # A file with true checksums was altered on purpose. Using it may fail, but not crash.
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            collect_outputs(model)
        return []

    run_seeds(run_example)


def test_label_readers(tmp_path):
    (tmp_path / "a.png").touch()
    path = tmp_path / "labels.csv"
    clean = b"file,x,y,width,height,yaw,pitch,person\n" + b"a.png,1.5,2,30,40,-15,7,p\n" * 3
    pieces = [b"", b",", b";", b'"', b"\n", b"\r", b"\0", b"e999", b"nan", b"-", b"7", b"9" * 400]

    def run_example(rng):
        path.write_bytes(mutate_bytes(rng, clean, pieces))
        if rng.random() < 0.5:
            return [BoxTable(path).boxes_for("a.png")]
        faces = load_labels(path)
        return faces.boxes, faces.angles

    run_seeds(run_example)
