"""PoseEstimator's interface, and the pretrained model's invariances."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import PORTRAIT_BOX as BOX
from helpers import make_synthetic_faces, run_python
from PIL import Image
from scipy.spatial.transform import Rotation
from skimage import data
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score

from fastpls import PoseEstimator, PoseResult, load, pretraining, save
from fastpls._io.serialization import describe_instance
from fastpls.vision.pose import PRETRAINED_PATH
from fastpls.vision.windows import cross, transform_boxes


def rotate_about_face(image, degrees):
    center = tuple(BOX[:2] + BOX[2:] / 2)
    return Image.fromarray(image).rotate(-degrees, Image.Resampling.BILINEAR, center=center)


def test_invalid_arguments():
    images, boxes, angles = make_synthetic_faces(4)
    with pytest.raises(ValueError, match="recipe must be one of"):
        PoseEstimator("quick")
    with pytest.raises(NotFittedError):
        clone(PoseEstimator()).predict(images, boxes)
    for arguments, message in [
        ((images[:3], boxes, angles), "one box for each image"),
        ((images, boxes, angles[:3]), "angles must be 4 rows"),
        ((images, boxes, angles * np.nan), "NaN"),
        ((images, boxes * [[1], [1], [np.inf], [1]], angles), "Image 2: The box"),
        (([np.ones((99, 99))] * 4, boxes, angles), "flat"),
    ]:
        with pytest.raises(ValueError, match=message):
            PoseEstimator().fit(*arguments)


def test_labels_in_radians_are_rejected():
    images, boxes, angles = make_synthetic_faces(40)
    with pytest.raises(ValueError, match="radians"):
        PoseEstimator().fit(images, boxes, np.radians(angles))


def test_default_cross_has_the_papers_41_windows():
    windows = cross()
    assert len(np.unique(windows, axis=0)) == 41
    assert np.abs(windows[:, :2]).max() == 0.5


def test_angle_conventions():
    def rotate_axis(angles, axis):
        return PoseResult(np.array([angles]), *[None] * 3).rotation.apply(axis)[0]

    assert rotate_axis([30], (0, 0, -1))[0] < 0  # The nose moves to the image's left,
    assert rotate_axis([0, 30], (0, 0, -1))[1] < 0  # then up,
    assert rotate_axis([0, 0, 30], (0, -1, 0))[0] > 0  # and the crown moves clockwise.
    assert rotate_axis([90, 30], (0, 0, -1)) == pytest.approx([-np.sqrt(0.75), -0.5, 0])


def test_pretrained_size_credits_and_recipe(pretrained):
    assert sum(path.stat().st_size for path in PRETRAINED_PATH.parent.glob("*.fastpls")) <= 6e6
    assert "FairFace" in PRETRAINED_PATH.with_name("CREDITS.md").read_text(encoding="utf-8")
    assert repr(describe_instance(pretrained.recipe)) == repr(describe_instance(pretraining.RECIPE))
    model = pretrained._model
    stages = (*model.box_regressors, model.pose_regressor, *model.refiners)
    for stage, recipe in zip(stages, pretrained.recipe.stages, strict=True):
        assert stage.descriptor == recipe.descriptor
        assert len(stage.regressor.even.landmarks.values) == recipe.n_landmarks


def test_inference_does_not_import_sklearn():
    process = run_python("""
        import sys, numpy, fastpls
        model, image = fastpls.PoseEstimator.pretrained(), numpy.eye(64)
        model.track(image, model.estimate(image, (0, 0, 64, 64)))
        print([name for name in sys.modules if name.startswith("sklearn") or "._training" in name])
    """)
    assert process.stdout.strip() == "[]", process.stderr


def test_saved_copy_gives_identical_results(pretrained, portrait, tmp_path):
    save(pretrained, tmp_path / "copy.fastpls")
    expected, actual = (
        m.estimate(portrait, BOX) for m in (pretrained, load(tmp_path / "copy.fastpls"))
    )
    assert actual.states == expected.states


def test_any_image_type_gives_the_same_angles(pretrained, portrait):
    expected = pretrained.estimate(portrait, BOX).angles
    gray = portrait @ [0.299, 0.587, 0.114]
    for image in [
        portrait.astype(np.uint16) * 257,
        portrait / 255,
        portrait.astype(np.float32),
        portrait.astype(">u2"),
        np.dstack([portrait, portrait[..., 0]]),
        np.ascontiguousarray(portrait[::-1, ::-1])[::-1, ::-1],
        np.asfortranarray(portrait),
        gray,
        gray[..., None],
        Image.fromarray(portrait),
    ]:
        assert pretrained.estimate(image, BOX).angles == pytest.approx(expected, abs=0.05)
    for image in (portrait[..., ::-1], portrait[..., ::-1].copy()):
        assert pretrained.estimate(image, BOX, bgr=True).angles == pytest.approx(expected, abs=0.05)


def test_bgr_frame_with_a_detector_matches_the_rgb_frame(pretrained, portrait):
    def detect_by_color(image):
        return [BOX] if image[120, 225, 0] > image[120, 225, 2] else None

    expected = pretrained.estimate(portrait, detect_by_color)
    actual = pretrained.estimate(portrait[..., ::-1].copy(), detect_by_color, bgr=True)
    assert len(expected) == 1
    assert actual.angles == pytest.approx(expected.angles, abs=0.05)


@pytest.mark.parametrize("degrees", [0, 25])
def test_mirror_image_negates_yaw_and_roll(pretrained, portrait, degrees):
    image = np.asarray(rotate_about_face(portrait, degrees))
    mirrored = pretrained.estimate(image[:, ::-1], (512 - BOX[0] - BOX[2], *BOX[1:])).angles
    assert mirrored * [-1, 1, -1] == pytest.approx(pretrained.estimate(image, BOX).angles, abs=0.05)


@pytest.mark.parametrize("factor", [2, 4, 8])
def test_resolution_does_not_matter(pretrained, portrait, factor):
    large = Image.fromarray(portrait).resize((512 * factor,) * 2, Image.Resampling.BICUBIC)
    expected = pretrained.estimate(portrait, BOX).angles
    assert pretrained.estimate(large, BOX * factor).angles == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("degrees", [-50, -30, -10, 10, 30, 50])
def test_pose_follows_a_rotation_of_the_image(pretrained, portrait, degrees):
    before = pretrained.estimate(portrait, BOX).rotation
    after = pretrained.estimate(rotate_about_face(portrait, degrees), BOX).rotation
    expected = Rotation.from_euler("z", degrees, degrees=True) * before
    assert np.degrees((after * expected.inv()).magnitude()) < 3


def test_face_does_not_depend_on_the_other_boxes(pretrained, portrait):
    boxes = transform_boxes(BOX, np.random.default_rng(0).normal([0, 0, 1], 0.05, (5, 3)))
    separate = np.concatenate([pretrained.estimate(portrait, box).states for box in boxes])
    assert np.array_equal(pretrained.estimate(portrait, boxes).states, separate)


@pytest.mark.parametrize("box", [(160, 40, 130, 170), (190, 95, 70, 70), (150, 95, 90, 100)])
def test_alignment_converges_to_one_square(pretrained, portrait, box):
    expected, actual = pretrained.estimate(portrait, [BOX, box])
    assert actual.boxes == pytest.approx(expected.boxes, abs=3)
    assert actual.boxes[0, 2] == pytest.approx(actual.boxes[0, 3])
    assert actual.angles == pytest.approx(expected.angles, abs=2)


def test_estimate_recovers_from_oversized_box_above_face(pretrained, portrait):
    expected, actual = pretrained.estimate(portrait, [BOX, (140, -10, 170, 170)])
    assert actual.boxes == pytest.approx(expected.boxes, abs=6)
    assert actual.confidence > 0.5


@pytest.mark.parametrize("degrees", [0, 15])
def test_unaligned_estimate_keeps_the_box(pretrained, portrait, degrees):
    image = rotate_about_face(portrait, degrees)
    aligned = pretrained.estimate(image, BOX)
    unaligned = pretrained.estimate(image, aligned.boxes, align=False)
    assert np.array_equal(unaligned.boxes, aligned.boxes)
    assert unaligned.angles == pytest.approx(aligned.angles, abs=3)


def test_confidence_separates_faces_from_backgrounds(pretrained, portrait):
    rng = np.random.default_rng(0)
    face_boxes = transform_boxes(BOX, rng.normal([0, 0, 1.1], 0.1, (40, 3)))
    faces = pretrained.estimate(portrait, face_boxes).confidence
    scenes = [data.brick(), data.coffee(), data.rocket(), data.page(), rng.random((300, 300))]
    boxes = rng.uniform([0, 0, 40], [200, 90, 100], (30, 3))[:, [0, 1, 2, 2]]
    backgrounds = np.concatenate([pretrained.estimate(scene, boxes).confidence for scene in scenes])
    assert roc_auc_score(np.arange(190) < 40, np.append(faces, backgrounds)) >= 0.99
    assert np.median(backgrounds) < 0.05
    assert np.percentile(backgrounds, 90) < 0.5 < 0.9 < faces.min()
    assert pretrained.estimate(np.full((60, 60), 9), (5, 5, 40, 40)).confidence == 0


def test_no_boxes_and_boxes_at_the_edge(pretrained, portrait):
    empty = pretrained.estimate(portrait, lambda image: [])
    assert pretrained.track(portrait, empty).angles.shape == empty.angles.shape == (0, 3)
    assert np.isfinite(pretrained.estimate(portrait, (-50, 480, 60, 90)).angles).all()


@pytest.mark.parametrize("step", [0, 2, 5, 12, 25])
def test_track_follows_motion_without_drift(pretrained, portrait, step):
    first = result = pretrained.estimate(portrait, BOX)
    for frame_index in range(1, 9):
        result = pretrained.track(np.roll(portrait, step * frame_index, axis=1), result)
    assert result.boxes == pytest.approx(np.add(first.boxes, [8 * step, 0, 0, 0]), abs=5)
    assert result.angles == pytest.approx(first.angles, abs=3)
    assert result.confidence > 0.9


@pytest.mark.parametrize("step", [1, 6])
def test_track_follows_rotation_with_little_lag(pretrained, portrait, step):
    result = pretrained.estimate(portrait, BOX)
    for frame_index in range(1, 9):
        frame = rotate_about_face(portrait, step * frame_index)
        result = pretrained.track(frame, result)
    assert result.angles == pytest.approx(pretrained.estimate(frame, BOX).angles, abs=3)


def test_track_reports_a_lost_face_and_leaves_its_argument_unchanged(pretrained, portrait):
    previous = pretrained.estimate(portrait, BOX)
    states = previous.states.copy()
    assert pretrained.track(data.brick(), previous).confidence < 0.2
    assert pretrained.track(data.brick()[:40, :40], previous).confidence < 0.2
    assert np.array_equal(previous.states, states)


def test_track_validates_the_previous_result(pretrained, portrait):
    previous = pretrained.estimate(portrait, [BOX, BOX])
    without_states = pretrained.track(portrait, replace(previous, states=None))
    assert np.array_equal(
        without_states.angles, pretrained.estimate(portrait, previous.boxes).angles
    )
    for changes, message in [
        ({"boxes": previous.boxes[:1]}, "1 boxes, but 2 states"),
        ({"boxes": previous.boxes * np.nan}, "not finite"),
        ({"states": np.zeros(2)}, "FACE_STATE"),
    ]:
        with pytest.raises(ValueError, match=message):
            pretrained.track(portrait, replace(previous, **changes))


def test_snap_angles(pretrained, portrait):
    assert (pretrained.estimate(portrait, BOX, snap=True).angles % 15 == 0).all()
    assert pretrained.snap_angles(np.empty((0, 3))).shape == (0, 3)
    with pytest.raises(ValueError, match="rows of 3"):
        pretrained.snap_angles([1, 2])
