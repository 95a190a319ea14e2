import numpy as np
import pytest
from helpers import render_synthetic_face
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from sklearn.svm import LinearSVC

from fastpls._kernels.detector.cascade import Pyramid
from fastpls.vision._training.detector import frames, margin
from fastpls.vision._training.detector.encoder import encode_cells
from fastpls.vision._training.detector.recipe import DetectorRecipe, StageRecipe
from fastpls.vision._training.detector.scenes import (
    DetectionCurve,
    Scene,
    match_detections,
    measure_detection_curve,
)
from fastpls.vision._training.detector.trainer import is_validation_scene, train_cascade
from fastpls.vision._training.photographs import is_test_scene
from fastpls.vision.detect import load_pretrained_detector


def test_matching_rule():
    faces = np.array([[0, 0, 40, 50], [100, 0, 40, 50], [200, 0, 40, 50], [300, 0, 20, 25.0]])
    scene = Scene("", np.empty(0), faces, np.array([True, True, False, True]))
    # A duplicate, a match, a box with an IoU of 1/3, an uncertain face and a small face.
    boxes = np.array([faces[0], [5, 0, 40, 50], [120, 0, 40, 50], faces[2], faces[3]])
    face_scores, false_scores = match_detections(scene, boxes, np.array([1.0, 2, 3, 4, 5]))
    assert face_scores.tolist() == [2, -np.inf]
    assert false_scores.tolist() == [3, 1]


def test_curve_threshold_allows_at_most_the_requested_rate():
    curve = DetectionCurve(np.array([5, 2.5, 0, -np.inf]), np.array([4.0, 3, 2, 1]), n_images=10)
    assert curve.find_threshold(0.25) == 2
    assert (curve.compute_false_positive_rate(2), curve.compute_recall(2)) == (0.2, 0.5)
    assert curve.compute_recall(curve.find_threshold(1)) == 0.75


def test_validation_scenes_are_not_test_scenes():
    names = [
        f"{source}-0{digit:x}.jpg" for source in ("flickr", "openimages") for digit in range(16)
    ]
    assert sum(map(is_validation_scene, names)) == 4
    assert not any(is_validation_scene(name) and is_test_scene(name) for name in names)


def test_mirror_orders_give_the_features_of_the_mirror_image(portrait):
    encoder = load_pretrained_detector().stages[0].encoder
    image, window = np.sqrt(portrait[:256, 96:352, 1], dtype=np.float32), [[128, 128, 90, 0, 0.0]]
    cells = np.concatenate(
        [
            Pyramid([pixels], image.shape, 0.1).describe_windows(
                np.array(window), 1, encoder.n_cells
            )
            for pixels in (image, image[:, ::-1].copy())
        ]
    )
    order = margin.compute_cell_mirror_order(encoder.n_cells)
    assert_allclose(cells[0].ravel()[order], cells[1].ravel(), atol=5e-3)
    features = encode_cells(encoder, margin.quantize_features(cells, margin.CELL_QUANTUM))
    original, mirrored = features.values.astype(int)
    assert np.abs(original[features.mirror_order] - mirrored).max() <= 1
    assert np.abs(original - mirrored).max() > 10


def test_margin_classifier_with_all_components_is_the_squared_hinge_svm():
    rng = np.random.default_rng(0)
    values = rng.integers(0, 256, (300, 4), np.uint8)
    features = margin.MirroredFeatures(values, 0.01, np.array([1, 0, 3, 2]))
    X = 0.01 * np.vstack([values, values[:, features.mirror_order]])
    labels = np.where(X @ [2, -1, 1, 0] + rng.normal(0, 0.7, 600) > 2.5, 1, -1)
    weights = rng.uniform(0.5, 2, (600, 1))
    coef = margin.fit_margin_classifiers(
        features, labels, weights, rng, n_components=4, n_iterations=10
    )
    svm = LinearSVC(C=1e5, tol=1e-9).fit(X, labels, sample_weight=weights[:, 0])
    expected = svm.decision_function(X)
    assert_allclose(features.predict(coef), np.c_[expected, np.roll(expected, 300)], atol=1e-3)


def test_mosaic_labels_locate_the_faces():
    rng, rows = np.random.default_rng(0), np.indices((100, 100)) + 0.5
    # A blob 0.25 face sides to the right of the face's center, which is 0.1 sides above the middle.
    blob = 255 * np.exp(-((rows[1] - 60) ** 2 + (rows[0] - 46) ** 2) / 18)
    (mosaic,) = frames.build_mosaics([frames.Canvas(blob.astype(np.uint8), 0, (0, -0.1))] * 48, rng)
    regions, _ = ndimage.label(mosaic.image > 60)
    centers = np.array(ndimage.center_of_mass(mosaic.image, regions, range(1, 49))) + 0.5
    x, y, side, rotation, _ = mosaic.faces.T
    expected = x + 1j * y + 0.25 * side * np.exp(1j * rotation)
    assert np.abs(expected[:, None] - centers @ [1j, 1]).min(axis=1).max() < 0.6


def test_negative_samples_avoid_certain_and_possible_faces():
    boxes = np.array([[20, 20, 40, 51], [120, 20, 40, 51.0]])
    scene = Scene("", np.zeros((100, 300), np.uint8), boxes, np.array([True, False]))
    upright, *rotated = frames.build_scene_frames([scene], np.random.default_rng(0))
    windows = np.array([[x, 45, 45, 0, 0] for x in (40, 70, 140, 170, 250)], float)
    assert_array_equal(upright.is_background(windows), [False, True, False, False, True])
    assert [frame.is_background(frame.faces).any() for frame in rotated] == [False, False]


def render_scene(rng, n_faces):
    texture = ndimage.gaussian_filter(rng.normal(size=(200, 260)), rng.uniform(1.5, 5))
    image = (120 + 40 * texture / texture.std()).clip(0, 255).astype(np.uint8)
    if n_faces:
        image[50:150, 80:180] = render_canvas(rng).pixels
    return Scene(
        "", image, np.tile([112.3, 77.4, 35.4, 45.2], (n_faces, 1)), np.ones(n_faces, bool)
    )


def render_canvas(rng):
    yaw = rng.uniform(-70, 70)
    return frames.Canvas(render_synthetic_face([yaw], (30, 30, 40, 40), (100, 100)), yaw)


@pytest.mark.slow
def test_cascade_learns_synthetic_faces():
    rng = np.random.default_rng(0)
    mosaics = frames.build_mosaics((render_canvas(rng) for _ in range(480)), rng)
    scenes = frames.build_scene_frames([render_scene(rng, 0) for _ in range(10)], rng)
    validation, test = ([render_scene(rng, 1) for _ in range(10)] for _ in range(2))
    stage = StageRecipe(1.25, 6, 2, 16, 32, 3, 2, score_weight=1, n_survivors=5)
    detector = train_cascade(
        mosaics, scenes, validation, DetectorRecipe((stage,), 0, 0.5, 30, 0), rng
    )
    curve = measure_detection_curve(detector, test)
    assert curve.compute_recall(detector.threshold) >= 0.9
    assert curve.compute_false_positive_rate(detector.threshold) <= 0.5
