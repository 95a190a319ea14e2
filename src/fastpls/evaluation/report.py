"""Plots the figures of the PLS paper, and the projection that SSMR learns."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from .._io.atomic import open_atomic
from .._utils.validation import Array, import_extra
from ..manifold.ssmr import SSMR
from ..vision._training.regressors import fit_model
from ..vision.hog import PyramidHOG
from ..vision.labels import ANGLE_NAMES
from ..vision.recipes import RECIPES, make_local_hog
from ..vision.windows import cross
from .experiment import Experiment
from .table import SPLIT_TITLES

_LINE_STYLES = {"random": "-", "unseen": "--"}
_REGRESSORS = {
    "kernel": RECIPES["paper"].pose_regressor,
    "linear": RECIPES["paper-linear"].pose_regressor,
}
_SIGMAS = np.geomspace(0.0125, 0.4, 6)  # Kernel widths around the paper's 0.05.
_MAX_COMPONENTS = 100
# A bag is the labeled box, then its shifts by 5%, 10%, ... in each of four directions.
_SHIFT_COUNT, _SHIFT_PERCENT = 10, 5
_BAG_SIZES = 1 + 4 * np.arange(_SHIFT_COUNT + 1)
_MAX_BOXPLOT_COUNT, _BOXPLOT_STEP_DEGREES = 25, 15
_SSMR_CELLS, _SSMR_BINS = 8, 8

# For each curve, the predictions (faces, points on the x axis, angles).
type _Curves = dict[str, Array]
# For each line and split, the mean errors (points on the x axis, angles).
type _ErrorLines = dict[str, dict[str, Array]]
type _NamedFigures = Iterator[tuple[str, Any]]


def _predict_curves(experiment: Experiment, train: Array, test: Array) -> _Curves:
    features = experiment.paper_features.astype(np.float32)
    X_train, Y_train, X_test = features[train], experiment.faces.angles[train], features[test]
    bags = experiment.compute_features(PyramidHOG(), test, cross())
    curves = {}
    for name, recipe in _REGRESSORS.items():
        model = fit_model(replace(recipe, n_components=_MAX_COMPONENTS), X_train, Y_train)
        path = model.compute_prediction_path(model.apply(X_test, "scores")[0])
        path = path if len(path) else model.apply(X_test)[0][None]
        padded_path = path[np.minimum(np.arange(_MAX_COMPONENTS), len(path) - 1)]
        curves[f"components {name}"] = padded_path.swapaxes(0, 1)

        model = fit_model(recipe, X_train, Y_train)
        angles, residuals = model.apply(bags.reshape(-1, bags.shape[2]), residual=True)
        angles, residuals = angles.reshape(*bags.shape[:2], -1), residuals.reshape(bags.shape[:2])
        best = np.stack([residuals[:, :size].argmin(axis=1) for size in _BAG_SIZES], axis=1)
        curves[f"windows {name}"] = angles
        curves[f"bags {name}"] = np.take_along_axis(angles, best[..., None], axis=1)
    recipes = (replace(_REGRESSORS["kernel"], gamma=0.5 / sigma**2) for sigma in _SIGMAS)
    predictions = [fit_model(recipe, X_train, Y_train).apply(X_test)[0] for recipe in recipes]
    curves["sigma"] = np.stack(predictions, axis=1)
    return curves


def _cross_validate_curves(experiment: Experiment, split: str) -> _Curves:
    curves: _Curves = {}
    for train, test in experiment.splits[split]:
        for name, predictions in _predict_curves(experiment, train, test).items():
            shape = (len(experiment.faces), *predictions.shape[1:])
            curves.setdefault(name, np.empty(shape))[test] = predictions
    return curves


def _create_figure(title: str, panel_count: int) -> tuple[Any, Any]:
    figure_class = import_extra("matplotlib.figure", "plot").Figure
    figure = figure_class((5.2 * panel_count, 4.4), layout="constrained")
    figure.suptitle(title)
    return figure, figure.subplots(1, panel_count, squeeze=False)[0]


def _plot_by_pose(labels: Array, predictions: dict[str, Array], angle_name: str) -> Any:
    figure, axes = _create_figure(f"Kernel PLS: {angle_name} by pose", len(predictions))
    if len(np.unique(labels)) > _MAX_BOXPLOT_COUNT:
        labels = _BOXPLOT_STEP_DEGREES * np.round(labels / _BOXPLOT_STEP_DEGREES)
    poses = np.unique(labels)
    for ax, (split, values) in zip(axes, predictions.items(), strict=True):
        ax.plot(poses, poses, color="0.7", linewidth=1)
        ax.boxplot(
            [values[labels == pose] for pose in poses],
            positions=poses,
            widths=np.diff(poses).min(initial=_BOXPLOT_STEP_DEGREES) / 2,
            manage_ticks=False,
            flierprops={"markersize": 2},
        )
        ax.set_title(SPLIT_TITLES[split])
        ax.set(xlabel=f"labeled {angle_name} (°)", ylabel=f"predicted {angle_name} (°)")
        ax.set_xticks(poses[:: len(poses) // 14 + 1])
    return figure


def _plot_error_curves(title: str, x_label: str, x: Array, lines: _ErrorLines) -> Any:
    """Plot one panel for each angle, with a color for each line and a style for each split."""
    n_angles = next(iter(next(iter(lines.values())).values())).shape[1]
    figure, axes = _create_figure(title, n_angles)
    for angle_index, ax in enumerate(axes):
        for color_index, (name, errors_by_split) in enumerate(lines.items()):
            for split, errors in errors_by_split.items():
                style = f"C{color_index}{_LINE_STYLES[split]}"
                ax.plot(x, errors[:, angle_index], style, label=f"{name}, {SPLIT_TITLES[split]}")
        y_label = f"mean absolute {ANGLE_NAMES[angle_index]} error (°)"
        ax.set(xlabel=x_label, ylabel=y_label, ylim=(0, None))
        ax.grid(alpha=0.3)
    axes[0].legend(fontsize="small")
    return figure


def _average_over_directions(window_errors: Array) -> Array:
    shifted_errors = window_errors[1:].reshape(_SHIFT_COUNT, 4, -1).mean(axis=1)
    return np.vstack([window_errors[:1], shifted_errors])


def _average_over_bags(window_errors: Array) -> Array:
    return np.cumsum(window_errors, axis=0)[_BAG_SIZES - 1] / _BAG_SIZES[:, None]


def _plot_paper_figures(experiment: Experiment) -> _NamedFigures:
    labels = experiment.faces.angles
    curves = {split: _cross_validate_curves(experiment, split) for split in experiment.splits}

    def compute_errors(name: str, reduce: Callable[[Array], Array] = np.asarray) -> _Curves:
        return {
            split: reduce(np.abs(curves[split][name] - labels[:, None]).mean(axis=0))
            for split in curves
        }

    for index, name in enumerate(ANGLE_NAMES[: min(labels.shape[1], 2)]):
        predictions = {split: curves[split]["windows kernel"][:, 0, index] for split in curves}
        yield f"figure-{2 + index}-{name}", _plot_by_pose(labels[:, index], predictions, name)

    lines = {name: compute_errors(f"components {name}") for name in _REGRESSORS}
    counts = np.arange(_MAX_COMPONENTS) + 1
    yield "figure-4-factors", _plot_error_curves("Error by components", "components", counts, lines)

    lines = {"kernel": compute_errors("sigma")}
    figure = _plot_error_curves("Error by kernel width", "σ", _SIGMAS, lines)
    for ax in figure.axes:
        ax.set_xscale("log")
        ax.set_xticks(_SIGMAS, [f"{sigma:.3g}" for sigma in _SIGMAS])
        ax.minorticks_off()
    yield "figure-5-sigma", figure

    lines = {n: compute_errors(f"windows {n}", _average_over_directions) for n in _REGRESSORS}
    shifts = np.arange(_SHIFT_COUNT + 1) * _SHIFT_PERCENT
    yield (
        "figure-7-shift",
        _plot_error_curves("Error by shift", "shift (% of width)", shifts, lines),
    )

    for figure_number, name in ((8, "linear"), (9, "kernel")):
        lines = {
            "least residual": compute_errors(f"bags {name}"),
            "any window": compute_errors(f"windows {name}", _average_over_bags),
        }
        title = f"{name.title()} PLS: error by bag size"
        figure = _plot_error_curves(title, "windows in the bag", _BAG_SIZES, lines)
        yield f"figure-{figure_number}-bags-{name}", figure


def _plot_ssmr_figures(experiment: Experiment) -> _NamedFigures:
    labels, split = experiment.faces.angles, list(experiment.splits)[-1]
    X = experiment.compute_features(make_local_hog(_SSMR_CELLS, _SSMR_BINS, 48, 1.1))[:, 0]
    train, test = experiment.splits[split][0]
    model = SSMR().fit(X[train], labels[train])

    points = np.pad(model.transform(X[test]), ((0, 0), (0, 1)))  # It may have one dimension.
    title = f"SSMR embedding of held-out faces ({SPLIT_TITLES[split]})"
    figure, axes = _create_figure(title, labels.shape[1])
    for ax, angles, name in zip(axes, labels[test].T, ANGLE_NAMES, strict=False):
        markers = ax.scatter(points[:, 0], points[:, 1], c=angles, s=10, cmap="Spectral")
        ax.set(xlabel="first dimension", ylabel="second dimension", facecolor="0.85")
        figure.colorbar(markers, label=f"{name} (°)")
    yield "ssmr-embedding", figure

    weights = np.abs(model.components_ * X[train].std(axis=0))
    weights = weights.reshape(-1, _SSMR_CELLS, _SSMR_CELLS, _SSMR_BINS)
    figure, axes = _create_figure("The HOG cells that SSMR selects", 2)
    panels = {"fraction of nonzero weights": weights > 0, "mean absolute weight": weights}
    for ax, (label, values) in zip(axes, panels.items(), strict=True):
        figure.colorbar(ax.imshow(values.mean(axis=(0, 3)), vmin=0), label=label)
        ax.set(xlabel="cell, left to right", ylabel="cell, top to bottom")
    yield "ssmr-cells", figure


def write_report(experiment: Experiment, output_directory: Path) -> Iterator[Path]:
    """Write each figure as a PNG file in `output_directory`, and yield its path."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, figure in chain(_plot_paper_figures(experiment), _plot_ssmr_figures(experiment)):
        path = output_directory / f"{name}.png"
        with open_atomic(path) as file:
            figure.savefig(file, format="png", dpi=110)
        yield path
