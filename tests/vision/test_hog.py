import contextlib
from functools import partial

import numpy as np
import pytest
from helpers import PORTRAIT_BOX, assert_close
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fastpls import PyramidHOG
from fastpls._kernels.vision.sampling import read_gray
from fastpls.vision._training.states import make_states, make_true_states
from fastpls.vision.face_shape import MEAN_FACE_POINTS, project_points
from fastpls.vision.hog import PoseIndexedHOG
from fastpls.vision.recipes import make_local_hog

LOCAL_HOG = make_local_hog(8, 12, 48, 1, 1.6)
parametrize_hog = pytest.mark.parametrize("hog", [PyramidHOG(), LOCAL_HOG], ids=["paper", "local"])


def compute_reference_hog(image, bins, signed):
    """Votes of the central differences in a 66 x 66 image, shared between the nearest two bins."""
    gx, gy = image[1:-1, 2:] - image[1:-1, :-2], image[2:, 1:-1] - image[:-2, 1:-1]
    width = (2 if signed else 1) * np.pi / bins
    position = np.arctan2(gy, gx) / width
    lower, fraction = np.floor(position).astype(int), position - np.floor(position)
    votes = np.zeros((64, 64, bins))
    for step, weight in ((0, 1 - fraction), (1, fraction)):
        votes[(*np.indices((64, 64)), (lower + step) % bins)] += np.hypot(gx, gy) * np.sin(
            weight * width
        )
    levels = [votes.reshape(n, 64 // n, n, 64 // n, bins).sum(axis=(1, 3)).ravel() for n in (4, 8)]
    return np.concatenate(levels) / np.concatenate(levels).sum()


@pytest.mark.parametrize(
    ("bins", "signed"), [(8, False), (9, False), (6, True), (8, True), (12, True), (20, True)]
)
@pytest.mark.parametrize("shared", [True, False])
def test_matches_the_numpy_reference(bins, signed, shared):
    image = np.random.default_rng(0).random((66, 66))
    features = PyramidHOG(bins=bins, signed=signed, shared=shared).describe(image, (1, 1, 64, 64))
    assert_close(features[0], compute_reference_hog(image, bins, signed), 1e-4)


def test_defaults_are_the_papers(portrait):
    features = PyramidHOG().describe(portrait, [PORTRAIT_BOX] * 2)
    assert (features.shape, features.dtype) == ((2, 640), np.float32)
    assert features.sum(axis=1) == pytest.approx(1)
    assert PyramidHOG().describe(portrait, []).shape == (0, 640)


@parametrize_hog
@given(seed=st.integers(0, 10**6))
def test_a_window_does_not_depend_on_the_other_windows(hog, portrait, seed):
    boxes = PORTRAIT_BOX + np.random.default_rng(seed).normal(0, [30, 30, 8, 8], (6, 4))
    separate = [hog.describe(portrait, box)[0] for box in boxes]
    assert_close(hog.describe(portrait, boxes), separate, 2e-3)


@parametrize_hog
@pytest.mark.parametrize("box", [PORTRAIT_BOX, (-20.5, 400.25, 131, 150), (10, 10, 700, 600)])
def test_mirror_order(hog, portrait, box):
    mirrored = hog.describe(portrait[:, ::-1], (512 - box[0] - box[2], *box[1:]))
    assert_close(mirrored, hog.describe(portrait, box)[:, hog.mirror_order()], 5e-3)


@pytest.mark.parametrize("side", [37, 67, 101, 203])
def test_no_pixel_row_or_column_is_dropped(side):
    for i in range(side):
        image = np.zeros((side + 20, side + 20), np.uint8)
        image[10 + i, 10 + (7 * i) % side] = 255
        for view in (image, image.T):
            assert PyramidHOG().describe(view, (10, 10, side, side)).sum() == pytest.approx(1)


@parametrize_hog
def test_a_flat_window_is_zero(hog):
    for value in (0, 0.37, 255):
        assert not hog.describe(np.full((90, 90, 3), value), (3.3, 5.1, 70.7, 81)).any()


@pytest.mark.parametrize(
    "box",
    [
        (600, 0, 9, 9),
        (-9, 0, 9, 9),
        (5, 5, 0, 0),
        (5, 5, -9, 9),
        (np.nan, 5, 9, 9),
        (0, 0, 1e12, 9),
    ],
)
def test_invalid_box_is_named(portrait, box):
    with pytest.raises(ValueError, match=r"The box \(.*index 1"):
        PyramidHOG().describe(portrait, [PORTRAIT_BOX, box])


def test_invalid_images_are_rejected():
    with pytest.raises(ValueError, match="The box"):
        PyramidHOG().describe(np.ones((1, 1)), (0, 0, 5, 5))
    with pytest.raises(ValueError, match="NaN"):
        PyramidHOG().describe(np.full((9, 9), np.nan), (0, 0, 5, 5))
    with pytest.raises(ValueError, match="must have shape"):
        PyramidHOG().describe(np.ones((3, 99, 99)), (0, 0, 5, 5))


@pytest.mark.parametrize("quarter_turns", [0, 1, 2, -1])
def test_rotated_window_matches_the_upright_window_of_the_rotated_image(portrait, quarter_turns):
    image, box = portrait[:256, 100:356], np.array([[78.0, 78, 100, 100]])
    states = make_states(box)
    states["rotation"] = quarter_turns * np.pi / 2
    hog = make_local_hog(8, 8, 30, 1.2)
    features = hog.compiled.describe_states(image, states, bgr=False, rotated=True)
    assert_close(features, hog.describe(np.rot90(image, quarter_turns), box), 2e-2)


def test_oblique_window_is_close_to_that_of_the_rotated_image(portrait):
    center, hog = PORTRAIT_BOX[:2] + PORTRAIT_BOX[2:] / 2, make_local_hog(8, 8, 30, 1.2)
    image = Image.fromarray(portrait).rotate(-35, Image.Resampling.BICUBIC, center=tuple(center))
    states = make_states(np.array([PORTRAIT_BOX] * 2))
    states["rotation"] = np.radians([35, 0])
    features = hog.compiled.describe_states(np.asarray(image), states, bgr=False, rotated=True)
    distances = np.linalg.norm(features - hog.describe(portrait, PORTRAIT_BOX), axis=1)
    assert distances[0] < 0.3 * distances[1]


@pytest.mark.parametrize("bins", [6, 8, 12, 16])
def test_pose_indexed_mirror_order(portrait, bins):
    descriptor = PoseIndexedHOG(MEAN_FACE_POINTS, bins=bins)
    states = make_states(np.array([PORTRAIT_BOX] * 2))
    states["box"][1, 0] = 512 - PORTRAIT_BOX[0] - PORTRAIT_BOX[2]
    states["rotation"], states["angles"] = [0.3, -0.3], [[40, 15, 0], [-40, 15, 0]]
    describe = partial(descriptor.compiled.describe_states, bgr=False, rotated=True)
    features = describe(portrait, states[:1])
    assert np.linalg.norm(features) == pytest.approx(1, abs=1e-4)
    assert_close(
        describe(portrait[:, ::-1], states[1:]), features[:, descriptor.mirror_order()], 2e-2
    )


@pytest.mark.parametrize("angles", [(0, 0, 0), (50, 0, 0), (0, -35, 0), (-40, 30, 0)])
def test_pose_indexed_patch_follows_its_point(angles):
    point = (0.0, 0.1, -0.4)
    descriptor = PoseIndexedHOG((point,), cells=3, patch_side=0.3)
    column, row = np.round(100 + 100 * project_points(np.array([point]), np.array(angles))[0])
    image = np.full((200, 200), 50.0)
    image[int(row) - 2 : int(row) + 2, int(column) - 2 : int(column) + 2] = 200
    states = make_true_states(np.array([[50.0, 50, 100, 100]]), np.array([angles]), rotated=True)
    features = descriptor.compiled.describe_states(image, states, bgr=False, rotated=True)
    cell_energy = (features.reshape(9, -1) ** 2).sum(axis=1)
    assert cell_energy[4] > 0.5


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e300, 0, -5, 1e12])
@pytest.mark.parametrize("column", range(4))
@parametrize_hog
def test_unchecked_box_never_crashes(hog, portrait, value, column):
    box = PORTRAIT_BOX.copy()
    box[column] = value
    states = make_states(box[None])
    for rotated in (False, True):
        with contextlib.suppress(ValueError):
            features = hog.compiled.describe_states(portrait, states, bgr=False, rotated=rotated)
            assert features.shape == (1, hog.n_features)


def test_read_gray_averages_areas(portrait):
    expected = (portrait @ [0.299, 0.587, 0.114]).reshape(128, 4, 256, 2).mean(axis=(1, 3))
    assert_close(read_gray(portrait, 256, 128), expected, 1e-5)
