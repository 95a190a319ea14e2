import pickle
from dataclasses import replace

import numpy as np
import pytest
from helpers import make_synthetic_faces

from fastpls import PoseEstimator
from fastpls.vision.face_shape import MEAN_FACE_POINTS
from fastpls.vision.hog import PoseIndexedHOG
from fastpls.vision.recipes import RECIPES, make_local_hog
from fastpls.vision.windows import transform_boxes

ROUGH_OFFSET = np.array([0.2, -0.2, 1.2])


def shrink_recipe(name):
    """Return the recipe with few enough samples and landmarks to train in about a second."""

    def shrink_stage(stage):
        sample_count = min(stage.target_sample_count, 2000 if stage.n_landmarks else 600)
        if stage.ssmr:
            stage = replace(stage, descriptor=make_local_hog(5, 8, 20, 1.1))
        return replace(
            stage, target_sample_count=sample_count, n_landmarks=stage.n_landmarks and 128
        )

    recipe = RECIPES[name]
    return replace(
        recipe,
        box_regressors=tuple(map(shrink_stage, recipe.box_regressors)),
        pose_regressor=shrink_stage(recipe.pose_regressor),
        refiners=tuple(map(shrink_stage, recipe.refiners)),
    )


def compute_error(model, faces, *, align=True):
    images, boxes, angles = faces
    return np.abs(model.predict(images, boxes, align) - angles).mean()


@pytest.mark.parametrize(
    ("name", "n_angles"),
    [("fast", 3), ("accurate", 2), ("ssmr", 1), ("paper", 2), ("paper-linear", 1)],
)
def test_recipes_learn_and_align(name, n_angles):
    training_faces, counts = make_synthetic_faces(150, n_angles), []
    model = PoseEstimator(shrink_recipe(name)).fit(*training_faces, progress=counts.append)
    assert sum(counts) == 150 * model.count_training_passes()
    images, boxes, angles = make_synthetic_faces(30, n_angles, seed=999)
    rough_faces = (images, transform_boxes(boxes, ROUGH_OFFSET), angles)
    assert compute_error(model, (images, boxes, angles), align=False) < 4
    assert compute_error(model, rough_faces) < min(
        5, compute_error(model, rough_faces, align=False)
    )
    result = model.estimate(images[0], rough_faces[1][0])
    assert np.abs(result.boxes - boxes[0]).max() < 6
    assert model.track(images[0], result).angles == pytest.approx(result.angles, abs=6)
    snapped = model.predict(images, boxes, snap=True)
    assert all((training_faces[2] == row).all(axis=1).any() for row in snapped)
    assert model.estimate(np.full((60, 60), 9), (5, 5, 40, 40)).confidence == 0
    assert model.predict([], []).shape == (0, n_angles)
    copy = pickle.loads(pickle.dumps(model))
    assert np.array_equal(copy.predict(images, boxes), model.predict(images, boxes))


@pytest.mark.parametrize("roll_sign", [1, -1])
def test_windows_rotate_only_if_roll_follows_the_convention(roll_sign):
    def make_faces(count, seed):
        images, boxes, angles = make_synthetic_faces(count, 3, seed)
        return images, boxes, angles * [1, 1, roll_sign]

    model = PoseEstimator(shrink_recipe("fast")).fit(*make_faces(150, 0))
    assert model._model.alignment.rotated == (roll_sign == 1)
    assert compute_error(model, make_faces(30, 999)) < 4


@pytest.mark.parametrize("n_angles", [1, 3])
def test_refiner_lowers_the_error_of_a_weak_pose_regressor(n_angles):
    recipe = shrink_recipe("fast")
    stage = recipe.pose_regressor
    recipe = replace(recipe, pose_regressor=replace(stage, n_components=1), refiners=())
    refiner = replace(stage, descriptor=PoseIndexedHOG(MEAN_FACE_POINTS, 2, size=30), angle_std=15)
    training_faces, test_faces = (
        make_synthetic_faces(150, n_angles),
        make_synthetic_faces(30, n_angles, 999),
    )
    unrefined, refined = (
        compute_error(PoseEstimator(variant).fit(*training_faces), test_faces)
        for variant in (recipe, replace(recipe, refiners=(refiner,)))
    )
    assert refined < 0.6 * unrefined


@pytest.mark.parametrize(("offset", "expected"), [(0, 50), (1, 20)])
def test_decoding_is_sharper_only_for_labels_on_the_grid(offset, expected):
    images, boxes, angles = make_synthetic_faces(40, 1)
    labels = (angles / 15).round() * 15
    labels[np.abs(labels) < 20] += offset
    recipe = replace(shrink_recipe("accurate"), box_regressors=())
    model = PoseEstimator(recipe).fit(images, boxes, labels)
    assert model._model.label_encoder.decoding_exponent == expected


def test_aligned_box_is_averaged_only_with_a_nearby_initial_box():
    images, boxes, angles = make_synthetic_faces(60)
    recipe = shrink_recipe("fast")
    alignment = replace(recipe.alignment, retry_offsets=(), previous_box_distance=10.0)
    blending = PoseEstimator(replace(recipe, alignment=alignment)).fit(images, boxes, angles)
    plain = PoseEstimator()
    plain._model = replace(
        blending._model, alignment=replace(blending._model.alignment, initial_box_radius=0)
    )
    near, far = transform_boxes(boxes[0], np.array([[0.1, 0, 1], [0.35, 0, 1]]))
    blended, aligned = (model.estimate(images[0], [near, far]).boxes for model in (blending, plain))
    assert 0.25 < (blended[0, 0] - aligned[0, 0]) / (near[0] - aligned[0, 0]) < 0.45
    assert np.array_equal(blended[1], aligned[1])


def test_aligned_boxes_have_the_shape_of_the_training_boxes():
    images, boxes, angles = make_synthetic_faces(60)
    tall_boxes = boxes + boxes[:, 2:3] * [0, -0.2, 0, 0.4]
    model = PoseEstimator(shrink_recipe("fast")).fit(images, tall_boxes, angles)
    assert model.estimate(images[0], boxes[0]).boxes[0] == pytest.approx(tall_boxes[0], abs=3)


@pytest.mark.parametrize("name", ["paper", "paper-linear"])
def test_flat_window_is_never_chosen(name):
    model = PoseEstimator(name, windows=[[2, 0, 1], [0, 0, 1]]).fit(*make_synthetic_faces(40))
    image = np.full((96, 220), 80, np.uint8)
    image[:, :80] = np.random.default_rng(0).integers(0, 255, (96, 80))
    assert model.estimate(image, (20, 20, 48, 48)).boxes.tolist() == [[20, 20, 48, 48]]


def test_labels_that_a_flip_does_not_negate():
    images, boxes, angles = make_synthetic_faces(100)
    with pytest.warns(UserWarning, match="without mirror images") as warnings:
        model = PoseEstimator(shrink_recipe("fast")).fit(images, boxes, angles[:, 1])
    assert warnings[0].filename == __file__
    assert compute_error(model, (images, boxes, angles[:, 1:])) < 3


def test_constant_labels_and_two_images():
    images, boxes, _ = make_synthetic_faces(2)
    model = PoseEstimator().fit(images, boxes, [[0, 10]] * 2)
    assert model.predict(images, boxes) == pytest.approx(np.array([[0, 10]] * 2))


def test_boxes_that_fill_their_images():
    images, boxes, angles = make_synthetic_faces(60, 1)
    crops = [
        image[y : y + h, x : x + w]
        for image, (x, y, w, h) in zip(images, boxes.astype(int), strict=True)
    ]
    faces = (crops, [(0, 0, *crop.shape[::-1]) for crop in crops], angles)
    assert compute_error(PoseEstimator(shrink_recipe("fast")).fit(*faces), faces) < 3
