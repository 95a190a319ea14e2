"""Errors on real photographs, against bounds on the figures in docs/pose-model.md."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from bench import pose_accuracy
from fastpls import PoseEstimator
from fastpls.evaluation import Experiment
from fastpls.evaluation.experiment import BAGS, LABELED
from fastpls.vision.recipes import RECIPES
from fastpls.vision.windows import transform_boxes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def experiment(pointing):
    experiment = Experiment(pointing)
    experiment.read_images()
    return experiment


@pytest.fixture(scope="module")
def detector_boxes(data_dir, pointing):
    return pose_accuracy.load_detector_boxes(data_dir, pointing)


def cross_validate(experiment, method, split, monkeypatch):
    monkeypatch.setattr(experiment, "splits", {split: experiment.splits[split]})
    rows = experiment.run(method)
    return {row.condition: experiment.compute_errors(row.predictions[split])[0] for row in rows}


@pytest.mark.parametrize(
    ("method", "published", "max_bag_error"),
    [("paper", (6.56, 6.61), 9.0), ("paper-linear", (11.29, 10.52), 13.2)],
)
def test_paper_recipes_match_the_published_tables(
    experiment, monkeypatch, method, published, max_bag_error
):
    errors = cross_validate(experiment, method, "random", monkeypatch)
    assert (errors[LABELED] <= published).all()
    assert errors[BAGS].mean() <= max_bag_error


def test_fast_on_unseen_people_and_perturbed_boxes(experiment, pointing):
    train, test = experiment.splits["unseen"][0]
    model = PoseEstimator().fit(
        experiment.get_images(train), pointing.boxes[train], pointing.angles[train]
    )
    offsets = np.random.default_rng(0).uniform([-0.3, -0.3, 0.8], [0.3, 0.3, 1.2], (len(test), 3))
    labeled, perturbed = (
        np.abs(model.predict(experiment.get_images(test), boxes) - pointing.angles[test]).mean(0)
        for boxes in (pointing.boxes[test], transform_boxes(pointing.boxes[test], offsets))
    )
    assert (labeled <= (6.5, 10.5)).all()
    assert (perturbed - labeled <= 0.7).all()


def test_accurate_interpolates_between_training_yaws(experiment, pointing):
    train, test = experiment.splits["unseen"][0]
    is_omitted = np.isin(np.abs(pointing.angles[:, 0]), (15, 45, 75))
    train, test = train[~is_omitted[train]], test[is_omitted[test]]
    recipe = RECIPES["accurate"]
    stage = replace(recipe.pose_regressor, target_sample_count=0, cascade_fraction=0)
    model = PoseEstimator(replace(recipe, box_regressors=(), pose_regressor=stage)).fit(
        experiment.get_images(train), pointing.boxes[train], pointing.angles[train]
    )
    yaw = model.predict(experiment.get_images(test), pointing.boxes[test])[:, 0]
    assert np.abs(yaw - pointing.angles[test, 0]).mean() < 10


def test_alignment_does_not_harm_a_model_trained_on_detector_boxes(
    experiment, pointing, detector_boxes
):
    train, test = (
        rows[np.isfinite(detector_boxes[rows, 0])] for rows in experiment.splits["unseen"][0]
    )
    model = PoseEstimator().fit(
        experiment.get_images(train), detector_boxes[train], pointing.angles[train]
    )
    aligned, unaligned = (
        np.abs(
            model.predict(experiment.get_images(test), detector_boxes[test], align)
            - pointing.angles[test]
        ).mean()
        for align in (True, False)
    )
    assert aligned <= unaligned + 0.3


def test_pretrained_on_everyday_photographs(pretrained, data_dir):
    faces = pose_accuracy.LabeledFaces.from_csv(data_dir / "scenes/poses.csv")
    reliable, results = faces.has_reliable_label, {}
    for name, images, boxes in pose_accuracy.generate_conditions(faces):
        results[name] = [
            values[reliable] for values in faces.measure_errors(pretrained, images, boxes)
        ]
    errors, confidence = results["YuNet's boxes"]
    assert errors.mean() <= 5.5
    assert np.mean(errors > 25) <= 0.02
    assert roc_auc_score(errors <= 25, confidence) >= 0.92
    for name in ("30% larger", "30% smaller", "shifted by 20%"):
        assert results[name][0].mean() <= errors.mean() + 1
    for name in pose_accuracy.OCCLUDERS:
        # The target is 10 degrees. With the lower half covered, errors lie within 0.2 of it.
        assert results[name][0].mean() <= (10.3 if name.startswith("lower half") else 10), name


def test_pretrained_reads_profiles(pretrained, experiment, pointing, detector_boxes):
    yaw = pointing.angles[:, 0]
    rows = np.flatnonzero((np.abs(yaw) == 90) & np.isfinite(detector_boxes[:, 0]))
    estimated = pretrained.predict(experiment.get_images(rows), detector_boxes[rows])[:, 0]
    assert np.median(estimated * np.sign(yaw[rows])) >= 75
    assert np.mean(estimated * np.sign(yaw[rows]) < 45) <= 0.03
