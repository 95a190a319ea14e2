"""Data and comparisons that several test modules share."""

import subprocess
import sys
import textwrap

import numpy as np


def make_regression_data(n=80, p=12, m=2, seed=0, noise=0.1):
    """Correlated columns of unequal scale with offsets, and targets that depend on them."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3)) @ rng.normal(size=(3, p)) + rng.normal(size=(n, p))
    Y = X @ rng.normal(size=(p, m)) / np.sqrt(p) + noise * rng.normal(size=(n, m))
    return X * rng.uniform(0.5, 2, p) + rng.normal(size=p), Y * np.arange(1, m + 1) + 3


def error(actual, expected):
    """The largest difference, relative to the largest expected value."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    return float(np.abs(actual - expected).max() / (np.abs(expected).max() or 1))


def assert_close(actual, expected, tolerance=1e-8):
    assert error(actual, expected) <= tolerance


def read_nir(data_dir, name):
    return np.loadtxt(data_dir / "nir" / f"{name}.csv", delimiter=",", skiprows=1)


PORTRAIT_BOX = np.array([178.0, 74.0, 92.0, 100.0])  # The face in scikit-image's astronaut.


def render_synthetic_face(angles, box, shape=(96, 112), seed=0):
    """A head whose eyes, nose and mouth lie on a sphere rotated by these angles."""
    from fastpls.vision.result import convert_angles_to_rotation

    rng, (x, y, width, height) = np.random.default_rng(seed), box
    rows, columns = np.indices(shape) + 0.5
    u, v = (columns - x) / width * 2 - 1, (rows - y) / height * 2 - 1
    image = np.where(u * u + v * v < 1, 190.0, 80.0)
    marks = np.array([[-4, -3, -8], [4, -3, -8], [0, 1, -10], [-2, 5, -8], [2, 5, -8]]) / 11
    for mark in convert_angles_to_rotation(np.reshape(angles, (1, -1)))[0].apply(marks):
        image -= 130 * np.exp(-((u - mark[0]) ** 2 + (v - mark[1]) ** 2) / 0.02)
    return (image + rng.normal(0, 2, shape)).clip(0, 255).astype(np.uint8)


def make_synthetic_faces(n=150, n_angles=2, seed=0):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(-1, 1, (n, n_angles)) * [45, 30, 25][:n_angles]
    boxes = rng.uniform([25, 18, 44], [40, 28, 52], (n, 3))[:, [0, 1, 2, 2]]
    images = [render_synthetic_face(angles[i], boxes[i], seed=seed + i) for i in range(n)]
    return images, boxes, angles


def run_python(code, *arguments, **options):
    """Runs code in a new interpreter."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
