"""The pretrained model's training data, from generated stand-ins for FairFace and the scenes."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import make_synthetic_faces, render_synthetic_face
from PIL import Image

from fastpls import pretraining
from fastpls.vision._training.augment import FaceAugmenter
from fastpls.vision._training.backgrounds import generate_dead_leaves_image, get_center_box
from fastpls.vision._training.occlusion import TEXTURE_SIZE, Occluder, Occlusion
from fastpls.vision._training.photographs import load_surroundings

TRAINING_SCENES = ["flickr-a1.jpg", "openimages-b5.jpg"]
EVALUATION_SCENES = ["openimages-c4.jpg", "flickr-labeled.jpg"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for name in ("scenes", "fairface"):
        (root / name).mkdir()
    for name in TRAINING_SCENES:
        Image.fromarray(generate_dead_leaves_image(rng, 400)).save(root / "scenes" / name)
    for name in EVALUATION_SCENES:
        (root / "scenes" / name).write_text("Reading this file raises an error.")
    faces = [f"{name},40,50,30,36,1" for name in TRAINING_SCENES + EVALUATION_SCENES]
    (root / "scenes/faces.csv").write_text("\n".join(["file,x,y,width,height,certain", *faces]))
    (root / "scenes/poses.csv").write_text("file\nflickr-labeled.jpg")
    lines = ["file,x,y,width,height,yaw,pitch,roll,flip_disagreement"]
    for index, angles in enumerate(rng.uniform(-1, 1, (150, 3)) * [45, 30, 25]):
        crop = render_synthetic_face(angles, (4, 4, 104, 104), (112, 112), index)
        Image.fromarray(crop).save(root / "fairface" / f"{index}.png")
        lines.append(",".join(map(str, [f"{index}.png", 4, 4, 104, 104, *angles, 1])))
    (root / "fairface/train.csv").write_text("\n".join(lines))
    return root


def test_surroundings_omit_evaluation_scenes_and_faces(directory):
    surroundings = load_surroundings(directory / "scenes")
    assert len(surroundings.images) == len(surroundings.heads) == len(TRAINING_SCENES)
    _, x, y, side = surroundings.backgrounds.T
    assert (np.maximum(np.abs(x - 55) - 15, np.abs(y - 68) - 18) >= 1.25 * side).all()


@pytest.mark.parametrize("box", [(4, 4, 104, 104), (-25, 10, 135, 135), (40, 30, 70, 70)])
def test_augmented_face_lies_in_the_center_box(directory, box):
    augmenter, box = FaceAugmenter(load_surroundings(directory / "scenes")), np.array(box, float)
    crop, rng = np.full((112, 112), 60, np.uint8), np.random.default_rng(0)
    column, row = (box[:2] + box[2:] * [0.3, 0.6]).round().astype(int)
    crop[row - 4 : row + 4, column - 4 : column + 4] = 255
    positions = []
    for _ in range(15):
        image = augmenter.augment_face(crop, box, np.zeros(3), rng, Occlusion.NONE)
        start, _, side, _ = get_center_box(image)
        face = Image.fromarray(image).resize(
            (50, 50), box=(start, start, start + side, start + side)
        )
        interior = np.pad(np.asarray(face)[10:40, 10:40], 10)
        positions.append(np.argwhere(interior > 0.8 * interior.max()).mean(axis=0) + 0.5)
    assert np.median(positions, axis=0) / 50 == pytest.approx([0.6, 0.3], abs=0.02)


@pytest.mark.parametrize(
    ("occlusion", "covered", "visible"),
    [
        (Occlusion.FACE_MASK, (0, 0.25), (0.18, -0.25)),
        (Occlusion.LOWER_FACE, (0, 0.25), (0.18, -0.25)),
        (Occlusion.SUNGLASSES, (0.18, -0.2), (0, 0.25)),
        (Occlusion.EYE_BAND, (0.18, -0.2), (0, 0.25)),
    ],
)
def test_occluder_covers_its_part_of_the_face(occlusion, covered, visible):
    rng, image = np.random.default_rng(0), np.full((100, 100), 100, np.uint8)
    occluder = Occluder([np.zeros((TEXTURE_SIZE, TEXTURE_SIZE), np.uint8)])
    copies = [occluder.occlude_face(image, occlusion, np.zeros(3), rng) for _ in range(50)]
    columns, rows = (50 + 40 * np.transpose([covered, visible])).astype(int)
    changed_fractions = (np.array(copies)[:, rows, columns] != 100).mean(axis=0)
    assert changed_fractions == pytest.approx([1, 0], abs=0.1)
    assert (image == 100).all()


def test_reduced_pretraining_learns_the_pose(directory):
    def shrink_stage(stage):
        return replace(
            stage, target_sample_count=2400, n_landmarks=48, n_epochs=12, layer_sizes=(8, 24)
        )

    recipe = replace(
        pretraining.RECIPE,
        box_regressors=tuple(map(shrink_stage, pretraining.RECIPE.box_regressors)),
        pose_regressor=shrink_stage(pretraining.RECIPE.pose_regressor),
        refiners=tuple(map(shrink_stage, pretraining.RECIPE.refiners)),
    )
    model = pretraining.train_pose_model(directory, recipe, 600)
    images, boxes, angles = make_synthetic_faces(30, 3, seed=999)
    assert model.recipe is recipe
    assert np.abs(model.predict(images, boxes) - angles).mean() < 6
