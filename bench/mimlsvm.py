"""MIMLSVM, the baseline in the PLS paper's Table 3, beside least-residual kernel PLS.

Usage: python -m bench.mimlsvm POINTING04

Bags become their Hausdorff distances to medoid bags, and SVMs classify each angle. As in the
paper, half the data trains, a fifth of that are medoids, and the SVM's cost is 20. The paper's
kernel width is for features of another scale, so the width here is scikit-learn's "scale".
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from fastpls import KernelPLS, PyramidHOG
from fastpls._utils.validation import Array
from fastpls.datasets import load_faces
from fastpls.evaluation import Experiment
from fastpls.vision.windows import cross

from .report import format_table

type Predictor = Callable[[Array], Array]

_BAGS_PER_BLOCK = 16
_BAGS_PER_MEDOID = 5
_N_MEDOID_ITERATIONS = 20
_SVM_COST = 20


def compute_hausdorff_distances(bags: Array, other_bags: Array) -> Array:
    """Return the (n, m) distances of bags (n, windows, features) and (m, windows, features)."""
    other_windows = other_bags.reshape(-1, other_bags.shape[2])
    other_squared_norms = (other_windows**2).sum(axis=1)
    blocks = []
    for block in np.array_split(bags, len(bags) // _BAGS_PER_BLOCK + 1):
        windows = block.reshape(-1, block.shape[2])
        squared_distances = (-2 * windows) @ other_windows.T
        squared_distances += other_squared_norms
        squared_distances += (windows**2).sum(axis=1)[:, None]
        squared_distances = squared_distances.reshape(*block.shape[:2], *other_bags.shape[:2])
        forward = squared_distances.min(axis=3).max(axis=1)
        backward = squared_distances.min(axis=1).max(axis=2)
        blocks.append(np.maximum(forward, backward))
    return np.sqrt(np.maximum(np.vstack(blocks), 0))


def find_medoids(distances: Array, n_medoids: int) -> Array:
    """Return the indices that k-medoids selects."""
    medoids = np.random.default_rng(0).choice(len(distances), n_medoids, replace=False)
    for _ in range(_N_MEDOID_ITERATIONS):
        clusters = distances[:, medoids].argmin(axis=1)
        for cluster in np.unique(clusters):
            members = np.flatnonzero(clusters == cluster)
            medoids[cluster] = members[distances[np.ix_(members, members)].sum(axis=1).argmin()]
    return medoids


def fit_mimlsvm(bags: Array, angles: Array) -> Predictor:
    """Fit one multiclass SVM for each angle, on the distances to the medoid bags."""
    distances = compute_hausdorff_distances(bags, bags)
    medoids = find_medoids(distances, max(len(bags) // _BAGS_PER_MEDOID, 1))
    classifiers = [
        OneVsRestClassifier(SVC(C=_SVM_COST)).fit(distances[:, medoids], labels)
        for labels in angles.T.round()
    ]

    def predict_angles(test_bags: Array) -> Array:
        features = compute_hausdorff_distances(test_bags, bags[medoids])
        return np.transpose([classifier.predict(features) for classifier in classifiers])

    return predict_angles


def fit_pls(bags: Array, angles: Array) -> Predictor:
    """Fit the paper's kernel PLS on the aligned window, which MIMLSVM is not given."""
    model = KernelPLS(40, gamma=200.0).fit(bags[:, 0], angles)

    def predict_angles(test_bags: Array) -> Array:
        n_bags, n_windows, n_features = test_bags.shape
        predictions, residuals = model.predict_with_residual(test_bags.reshape(-1, n_features))
        best_windows = residuals.reshape(n_bags, n_windows).argmin(axis=1)
        return predictions.reshape(n_bags, n_windows, -1)[np.arange(n_bags), best_windows]

    return predict_angles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a Pointing'04 directory, or a CSV file of labeled faces")
    experiment = Experiment(load_faces(parser.parse_args().data), folds=2)
    bags = experiment.compute_features(PyramidHOG(), windows=cross())
    angles, rows = experiment.faces.angles, []
    for split, ((train, test), _) in experiment.splits.items():
        for name, fit in (("kernel PLS, least residual", fit_pls), ("MIMLSVM", fit_mimlsvm)):
            start_time = time.perf_counter()
            predict_angles = fit(bags[train], angles[train])
            training_seconds = time.perf_counter() - start_time
            errors = np.abs(predict_angles(bags[test]) - angles[test]).mean(axis=0)
            error_text = " / ".join(f"{error:.2f}" for error in errors)
            rows.append([name, split, error_text, f"{training_seconds:.2f}"])
    print(format_table(["method", "split", "mean absolute error", "training seconds"], rows))


if __name__ == "__main__":
    main()
