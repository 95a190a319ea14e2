"""The detector's kernels against NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from fastpls._kernels.detector.cascade import (
    CompiledEncoder,
    CompiledFilterBank,
    CompiledStage,
    Pyramid,
    suppress_overlaps,
)

NOISE_FLOOR = 0.02
seeds = st.integers(0, 2**32 - 1)


def make_image(rng, shape=(50, 70)):
    return ndimage.gaussian_filter(rng.random(shape, np.float32), 1)


def compute_expected_cells(image):
    """Compute the cells from each gradient's angle, where the kernel uses projections."""
    n_rows, n_columns = ((size - 2) // 4 + 1 for size in image.shape)
    pixels = image[: 4 * n_rows - 2, : 4 * n_columns - 2].astype(float)
    left, right, center = pixels[1:-1, :-2], pixels[1:-1, 2:], pixels[1:-1, 1:-1]
    above, below = pixels[:-2, 1:-1], pixels[2:, 1:-1]
    gradient = ((right - left) + 1j * (below - above))[..., None]
    distances = np.abs(np.angle(gradient * np.exp(-1j * np.radians(30) * np.arange(12))))
    bins = 2 * np.abs(gradient) * np.sin((np.radians(30) - distances).clip(0))
    xx, yy = (left + right) / 2 - center, (above + below) / 2 - center
    votes = np.dstack([bins, xx, -xx, yy, -yy]).clip(0)
    weights = []
    for count in (n_rows, n_columns):
        offsets = (np.arange(4 * count - 4) + 0.5) / 4 - np.arange(count)[:, None]
        triangles = (1 - np.abs(offsets)).clip(0)
        weights.append(triangles / triangles.sum(axis=1, keepdims=True))
    cells = np.einsum("iy,jx,yxc->ijc", *weights, votes, optimize=True)
    binomial = np.outer([1, 2, 1], [1, 2, 1]) / 16
    totals = ndimage.convolve(cells.sum(axis=2), binomial, mode="nearest")
    return np.sqrt(cells / (totals[..., None] + NOISE_FLOOR))


def apply_affine(values, matrix):
    return values @ matrix[:-1] + matrix[-1]


@given(seeds, st.integers(6, 40), st.integers(6, 150))
def test_cells_match_their_definition(seed, height, width):
    image = make_image(np.random.default_rng(seed), (height, width + 3))[:, :width]
    cells = Pyramid([image], image.shape, NOISE_FLOOR).compute_cells(0)
    expected = np.pad(compute_expected_cells(image), ((1, 1), (1, 1), (0, 0)))
    assert_allclose(cells**2, expected**2, atol=2e-5)


@given(seeds, st.integers(2, 32), st.sampled_from("CF"))
def test_windows_are_bilinear_samples_with_repeated_edges(seed, n_cells, order):
    rng = np.random.default_rng(seed)
    image = np.asarray(make_image(rng), order=order)
    x, y, side, rotation, _ = window = rng.uniform([-10, -10, 20, -4, 0], [80, 60, 90, 4, 1])
    axis = (np.arange(4 * n_cells - 2) - (4 * n_cells - 3) / 2) * 1.2 * side / (4 * n_cells - 4)
    points = (axis + 1j * axis[:, None]) * np.exp(1j * rotation) + complex(x - 0.5, y - 0.5)
    pixels = ndimage.map_coordinates(image, [points.imag, points.real], order=1, mode="nearest")
    cells = Pyramid([image], image.shape, NOISE_FLOOR).describe_windows(window[None], 1.2, n_cells)
    assert_allclose(cells[0] ** 2, compute_expected_cells(pixels) ** 2, atol=2e-4)


def test_window_is_read_from_the_coarsest_level_that_resolves_it():
    rng = np.random.default_rng(0)
    levels = [make_image(rng, (size, size)) for size in (128, 64, 32)]
    for level, side in zip(levels, (55, 57, 113), strict=True):  # 8 cells span 28 pixels.
        window = np.array([[64.0, 64, side, 0.3, 0]])
        assert_array_equal(
            Pyramid(levels, (128, 128), NOISE_FLOOR).describe_windows(window, 1, 8),
            Pyramid([level], (128, 128), NOISE_FLOOR).describe_windows(window, 1, 8),
        )


@given(st.lists(st.floats(), min_size=5, max_size=5))
def test_any_window_is_read_within_bounds(window):
    image = make_image(np.random.default_rng(0))
    cells = Pyramid([image], image.shape, NOISE_FLOOR).describe_windows(np.array([window]), 1, 4)
    assert np.isfinite(cells).all()


@given(seeds, st.integers(3, 12), st.integers(3, 30))
def test_peaks_are_the_local_maxima_of_the_best_filter(seed, height, width):
    rng = np.random.default_rng(seed)
    # The kernel's rounding to 16 bits leaves multiples of 1 / 256 unchanged.
    cells = rng.integers(0, 513, (height, width, 16)).astype(np.float32) / 256
    matrix = np.round(256 * rng.normal(size=(145, 16))) / 256
    patches = sliding_window_view(cells, (3, 3, 16)).reshape(height - 2, width - 2, -1)
    responses = apply_affine(patches, matrix)
    best, threshold = responses.max(axis=2), responses.max(axis=2).mean() - 0.01
    neighborhood = ndimage.generate_binary_structure(2, 1)
    is_peak = (best == ndimage.maximum_filter(best, footprint=neighborhood)) & (best > threshold)
    expected = np.c_[np.argwhere(is_peak), responses.argmax(axis=2)[is_peak], best[is_peak]]
    assert_allclose(CompiledFilterBank(matrix, 3).find_peaks(cells, threshold), expected, atol=1e-4)


@pytest.mark.parametrize("value", [2, 1e6])
def test_largest_filter_response_does_not_overflow(value):
    cells = np.full((6, 6, 16), value, np.float32)  # Values over 2 are clamped.
    peaks = CompiledFilterBank(np.full((577, 16), 7.0), 6).find_peaks(cells, 0)
    assert peaks.tolist() == [[0, 0, 0, 7 * (2 * 576 + 1)]]


@given(seeds, st.integers(1, 5), st.integers(1, 7), st.integers(0, 30))
def test_stage_matches_its_definition(seed, n_score_panels, n_landmark_panels, n_windows):
    rng, n_scores = np.random.default_rng(seed), 16 * n_score_panels
    projection = rng.normal(size=(145, n_scores))
    landmarks = rng.normal(size=(n_scores + 1, 16 * n_landmark_panels))
    encoder = CompiledEncoder(7, 3, projection, landmarks, 3, 2)
    coef = rng.normal(0, 0.003, (encoder.n_features + 1, 7))
    pyramid = Pyramid([make_image(rng)], (50, 70), NOISE_FLOOR)
    windows = rng.uniform([0, 0, 20, -1, -1], [70, 50, 40, 1, 1], (n_windows, 5))

    cells = pyramid.describe_windows(windows, 1.3, 7)
    patches = sliding_window_view(cells, (3, 3, 16), (1, 2, 3)).reshape(-1, 5, 5, 144)
    scores = apply_affine(patches, projection)
    scores /= np.sqrt(1 + (scores**2).sum(axis=3, keepdims=True))
    squares = apply_affine(scores, landmarks).clip(0) ** 2
    pooled = sliding_window_view(squares, (3, 3), (1, 2))[:, ::2, ::2].sum(axis=(4, 5))
    features = np.sqrt(pooled).reshape(-1, encoder.n_features)
    # Cells and scores are rounded to multiples of 1 / 4096, and the weights to 16 bits.
    assert_allclose(encoder.encode(cells.reshape(-1, 7 * 7 * 16)), features, atol=5e-3)

    dx, dy, log_scale, angle, *views = apply_affine(features, coef).T
    x, y, side, rotation, score = windows.T
    center = x + 1j * y + side * np.exp(1j * rotation) * (dx + 1j * dy)
    expected = np.c_[
        center.real,
        center.imag,
        side * np.exp(log_scale),
        rotation + angle,
        score + np.max(views, 0),
    ]
    actual = CompiledStage(encoder, coef, 1.3).refine_windows(pyramid, windows)
    assert_allclose(actual, expected, rtol=1e-3, atol=1e-2)


@given(seeds, st.integers(0, 60), st.floats(0.1, 0.7), st.floats(0.4, 1.5), st.floats(-1, 1))
def test_suppression_is_greedy(seed, count, max_iou, max_coverage, min_score):
    windows = np.random.default_rng(seed).uniform([0, 0, 15, 0, 0], [90, 90, 30, 1, 1], (count, 5))
    kept = []
    for window in windows[np.argsort(-windows[:, 4])]:
        others = np.reshape([row for row in kept if row[4] >= min_score], (-1, 5))
        starts = np.maximum(others[:, :2] - others[:, 2:3] / 2, window[:2] - window[2] / 2)
        stops = np.minimum(others[:, :2] + others[:, 2:3] / 2, window[:2] + window[2] / 2)
        areas = (stops - starts).clip(0).prod(axis=1)
        ious = areas / (others[:, 2] ** 2 + window[2] ** 2 - areas)
        coverages = areas / np.minimum(others[:, 2], window[2]) ** 2
        if not ((ious > max_iou) | (coverages > max_coverage + 1e-9)).any():
            kept.append(window)
    actual = suppress_overlaps(windows, max_iou, max_coverage + 1e-9, min_score=min_score)
    assert_array_equal(actual, np.reshape(kept, (-1, 5)))


LEVEL = np.zeros((8, 8), np.float32)
PROJECTION, LANDMARKS = np.zeros((65, 16)), np.zeros((17, 16))


@pytest.mark.parametrize(
    "call",
    [
        lambda: Pyramid([], (8, 8), 1),
        lambda: Pyramid([LEVEL.astype(float)], (8, 8), 1),
        lambda: Pyramid([LEVEL[::2, ::2]], (8, 8), 1),
        lambda: Pyramid([LEVEL[::-1]], (8, 8), 1),
        lambda: Pyramid([LEVEL[:1]], (8, 8), 1),
        lambda: Pyramid([LEVEL], (8, 8), 1).compute_cells(1),
        lambda: Pyramid([LEVEL[:5]], (8, 8), 1).compute_cells(0),
        lambda: Pyramid([LEVEL], (8, 8), 1).describe_windows(np.zeros((1, 4)), 1, 8),
        lambda: Pyramid([LEVEL], (8, 8), 1).describe_windows(np.zeros((1, 5)), 1, 33),
        lambda: CompiledFilterBank(PROJECTION, 3),
        lambda: CompiledFilterBank(PROJECTION + np.inf, 2),
        lambda: CompiledFilterBank(PROJECTION, 2).find_peaks(np.zeros((4, 4, 15), np.float32), 0),
        lambda: CompiledEncoder(4, 2, PROJECTION, LANDMARKS, 4, 1),
        lambda: CompiledEncoder(4, 2, PROJECTION, LANDMARKS, 2, 0),
        lambda: CompiledEncoder(4, 2, PROJECTION, LANDMARKS[:, :8], 2, 1),
        lambda: CompiledEncoder(4, 2, PROJECTION, LANDMARKS, 2, 1).encode(LEVEL),
        lambda: CompiledStage(CompiledEncoder(4, 2, PROJECTION, LANDMARKS, 2, 1), LANDMARKS, 1),
        lambda: suppress_overlaps(np.zeros((3, 4)), 0.5),
    ],
)
def test_invalid_arguments_are_rejected(call):
    with pytest.raises(ValueError):
        call()
