from dataclasses import replace

import numpy as np
import pytest

from fastpls.datasets import load_labels
from fastpls.evaluation import Experiment, format_table


@pytest.fixture(scope="module")
def faces(labeled_csv):
    return load_labels(labeled_csv)


def test_unseen_split_separates_people(faces):
    folds = Experiment(faces).splits["unseen"]
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(faces)))
    assert all(not set(faces.subjects[train]) & set(faces.subjects[test]) for train, test in folds)
    assert list(Experiment(replace(faces, subjects=None)).splits) == ["random"]


def test_errors_and_class_accuracy_skip_missing_predictions(faces):
    labels = np.tile([[0.0], [30]], (30, 1))
    predictions = labels + np.repeat([[5], [20], [np.nan]], 20, axis=0)
    errors, accuracy = Experiment(replace(faces, angles=labels)).compute_errors(predictions)
    assert (errors.tolist(), accuracy.tolist()) == ([12.5], [0.75])
    assert Experiment(faces).compute_errors(faces.angles)[1] is None


def test_alignment_reduces_the_error_of_the_paper_recipe(faces):
    experiment = Experiment(replace(faces, subjects=None), folds=3)
    rows = experiment.run("paper")
    errors = {
        row.condition: experiment.compute_errors(row.predictions["random"])[0] for row in rows
    }
    assert errors["labelled boxes"] < 5
    assert errors["41-window bags"] < errors["shifted by 20%"] / 2
    assert f"{errors['labelled boxes'][0]:.2f}" in format_table(experiment, rows)


@pytest.mark.slow
def test_aligned_recipe_is_tested_on_detector_boxes(faces):
    detected = faces.boxes + 2
    detected[:5] = np.nan
    rows = Experiment(replace(faces, subjects=None), 2, detected).run("fast")
    predictions = {row.condition: row.predictions["random"][:, 0] for row in rows}
    assert np.flatnonzero(np.isnan(predictions["detector's boxes"])).tolist() == [0, 1, 2, 3, 4]
    assert np.isin(predictions["labelled boxes, snapped"], faces.angles).all()


def test_invalid_arguments(faces):
    with pytest.raises(ValueError, match="31 folds need at least 62 faces"):
        Experiment(faces, 31)
    with pytest.raises(ValueError, match="no box"):
        Experiment(replace(faces, boxes=faces.boxes * np.nan))
    with pytest.raises(ValueError, match="method must be one of"):
        Experiment(faces).run("best")
