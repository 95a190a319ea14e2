"""Access to the PLS model inside an estimator, a Pipeline or a fitted search."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._utils.validation import Array, as_float64_array, check_integer


def _flatten_steps(estimator: Any) -> list[Any]:
    if hasattr(estimator, "best_estimator_"):
        return _flatten_steps(estimator.best_estimator_)
    if not isinstance(estimator, Pipeline):
        return [estimator]
    steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
    return [inner for step in steps for inner in _flatten_steps(step)]


class UnwrappedEstimator:
    """The last step that has `attribute`, as `model`, and the steps that precede it."""

    def __init__(self, estimator: Any, attribute: str, requirement: str) -> None:
        check_is_fitted(estimator)
        steps = _flatten_steps(estimator)
        indices = [index for index, step in enumerate(steps) if hasattr(step, attribute)]
        if not indices:
            raise TypeError(f"This plot needs {requirement}, got {type(steps[-1]).__name__}.")
        self.model, self.preprocessors = steps[indices[-1]], steps[: indices[-1]]

    def preprocess(self, X: Any) -> Any:
        """Return X as the model receives it."""
        for step in self.preprocessors:
            X = step.transform(X)
        return X

    def get_feature_names(self, feature_names: Any = None) -> Array:
        """Return the names of the model's features: those given, or else those seen in fit."""
        if feature_names is None:
            first_step = [*self.preprocessors, self.model][0]
            feature_names = getattr(first_step, "feature_names_in_", None)
            for step in self.preprocessors:
                has_names = hasattr(step, "get_feature_names_out")
                feature_names = step.get_feature_names_out(feature_names) if has_names else None
        if feature_names is None:
            feature_names = [f"x{index}" for index in range(self.model.n_features_in_)]
        return self._check_length("feature_names", feature_names)

    def get_positions(self, positions: Any = None) -> Array:
        """Return the x coordinate of each of the model's features."""
        if positions is None:
            return np.arange(self.model.n_features_in_)
        positions = np.asarray(positions)
        for step in self.preprocessors:  # Positions of the original columns follow a selector.
            if hasattr(step, "get_support") and len(positions) == step.n_features_in_:
                positions = positions[step.get_support()]
        return self._check_length("positions", positions)

    def _check_length(self, name: str, values: Any) -> Array:
        array, expected = np.asarray(values), (self.model.n_features_in_,)
        if array.shape != expected:
            raise ValueError(f"{name} has shape {array.shape}, expected {expected}: one a feature.")
        return array

    def label_component(self, index: int) -> str:
        """Return the axis label of a component, with its fraction of the variance of X."""
        regressor = getattr(self.model, "regressor_", self.model)
        n_predictive = getattr(regressor, "n_predictive_components_", None)
        if n_predictive is None:
            label = f"component {index + 1}"
        elif index < n_predictive:
            label = f"predictive component {index + 1}"
        else:
            label = f"orthogonal component {index - n_predictive + 1}"
        ratios = getattr(self.model, "x_explained_variance_ratio_", None)
        return label if ratios is None else f"{label} ({ratios[index]:.0%} of X)"


def select_target(name: str, values: Any, target: int) -> Array:
    """Return column `target` of `values`, which may be a vector."""
    columns = as_float64_array(name, values).reshape(len(values), -1)
    return columns[:, check_integer("target", target, 0, columns.shape[1] - 1)]


def check_components(components: Any, n_components: int) -> list[int]:
    """Return `components` as indices, each from 0 to n_components - 1."""
    indices = np.ravel(components).tolist()
    return [check_integer("components", index, 0, n_components - 1) for index in indices]
