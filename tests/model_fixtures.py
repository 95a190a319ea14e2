"""One small model of each kind. Running this file stores them for the current format version.

Files of earlier versions are never rewritten: they prove that those models still open.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import make_regression_data, make_synthetic_faces
from scipy import sparse
from sklearn.model_selection import RepeatedKFold

import fastpls
from fastpls._io.archive import FORMAT_VERSION
from fastpls._io.schema import SCHEMAS
from fastpls.vision.face_shape import MEAN_FACE_POINTS
from fastpls.vision.hog import PoseIndexedHOG
from fastpls.vision.model import AlignmentParams
from fastpls.vision.recipes import Recipe, StageRecipe, make_local_hog

MODEL_DIRECTORY = Path(__file__).with_name("models")


def fit_pose_models():
    hog = fastpls.PyramidHOG((2, 4), 4)
    stage = StageRecipe(
        make_local_hog(4, 4, 16, 1.5),
        8,
        0.5,
        n_projection_components=6,
        n_landmarks=16,
        target_sample_count=200,
        shift_std=0.1,
        log_scale_std=0.1,
    )
    cascade = Recipe(
        stage,
        (stage,),
        np.array([[0, 0, 1.0]]),
        n_averaged_windows=2,
        horizontal_flip=True,
        max_label_components=8,
    )
    symmetric = replace(stage, symmetric=True)
    refiner = replace(
        symmetric, descriptor=PoseIndexedHOG(MEAN_FACE_POINTS[:4], size=14), angle_std=5
    )
    layered = replace(symmetric, layer_sizes=(4, 6), n_epochs=60)
    recipes = {
        "pose-soft": cascade,
        "pose-refined": replace(
            cascade, pose_regressor=symmetric, box_regressors=(symmetric,), refiners=(refiner,)
        ),
        "pose-layered": replace(
            cascade,
            box_regressors=(layered,),
            refiners=(replace(layered, descriptor=refiner.descriptor, angle_std=5),),
            alignment=AlignmentParams(initial_box_radius=0.25),
        ),
        "pose-kernel": Recipe(StageRecipe(hog, 4, 0.5)),
        "pose-linear": Recipe(StageRecipe(hog, 4)),
    }
    faces = make_synthetic_faces(24)
    return {name: fastpls.PoseEstimator(recipe).fit(*faces) for name, recipe in recipes.items()}


def fit_tabular_models():
    X, Y = make_regression_data(30, 5)
    frame, labels = pd.DataFrame(X).add_prefix("x"), np.where(Y[:, 0] > 3, "high", "low")
    X_missing, repeated = (
        np.where(np.eye(30, 5), np.nan, X),
        RepeatedKFold(n_repeats=2, random_state=0),
    )
    return {
        "linear": fastpls.PLSRegression(3).fit(frame, Y),
        "streamed": fastpls.PLSRegression(3).partial_fit(X.astype(np.float32), Y[:, 0]),
        "missing": fastpls.PLSRegression(3, nan_policy="omit").fit(X_missing, Y),
        "kernel": fastpls.KernelPLS(3).fit(X, Y),
        "sparse": fastpls.KernelPLS(3, kernel="polynomial").fit(sparse.csr_array(X), Y),
        "landmarks": fastpls.KernelPLS(3, n_landmarks=9).fit(X, Y),
        "linear-cv": fastpls.PLSRegressionCV(5, cv=repeated).fit(X, Y),
        "kernel-cv": fastpls.KernelPLSCV(30, gammas=[0.01, 0.1]).fit(X, Y),
        "classifier": fastpls.PLSClassifier().fit(X, labels),
        "classifier-cv": fastpls.PLSClassifierCV(5).fit(X, labels),
        "classifier-opls": fastpls.PLSClassifier(regressor=fastpls.OPLSRegression()).fit(X, labels),
        "transformer": fastpls.PLSTransformer(2).fit(X, Y),
        "opls": fastpls.OPLSRegression().fit(X, Y[:, 0]),
        "sparse-pls": fastpls.SparsePLSRegression(2, 3).fit(X, Y),
        "local": fastpls.LocalPLSRegression(2, n_neighbors=15).fit(X, Y),
        "interval": fastpls.IntervalPLSSelector().fit(X, Y),
        "ssmr": fastpls.SSMR(3).fit(X, Y),
    }


def fit_fixture_models():
    return fit_tabular_models() | fit_pose_models()


def collect_outputs(model):
    """Return all outputs of a model for fixed inputs, as one vector."""
    if isinstance(model, fastpls.PoseEstimator):
        images, boxes, _ = make_synthetic_faces(1, seed=5)
        result, snapped = (model.estimate(images[0], boxes, snap=snap) for snap in (False, True))
        parts = [result.angles, result.boxes, result.confidence, snapped.angles]
    else:
        X = make_regression_data(30, 5)[0][:4] + 0.5
        X = pd.DataFrame(X).add_prefix("x") if hasattr(model, "feature_names_in_") else X
        names = ["transform", "residual", "hotelling_t2", "predict_interval", "predict_proba"]
        names += [] if hasattr(model, "classes_") else ["predict"]
        parts = [getattr(model, name)(X) for name in names if hasattr(model, name)]
    return np.concatenate([np.ravel(part) for part in parts])


def format_schema():
    """Return a line for each stored class: its name and its fields."""
    lines = [f"{schema.name}: {' '.join(sorted(schema.fields.split()))}\n" for schema in SCHEMAS]
    return "".join(sorted(lines))


if __name__ == "__main__":
    directory = MODEL_DIRECTORY / f"v{FORMAT_VERSION}"
    directory.mkdir(parents=True)
    (directory / "schema.txt").write_text(format_schema())
    for name, model in fit_fixture_models().items():
        fastpls.save(model, directory / f"{name}.fastpls")
        np.savetxt(directory / f"{name}.txt", collect_outputs(model)[None], "%.9g")
