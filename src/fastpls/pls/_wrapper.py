"""The base of estimators that encode y and delegate to a fitted regressor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from .._utils.validation import Array
from ._base import LatentEstimator
from ._linear_base import LinearAttributesMixin
from ._monitoring import ControlLimitEstimator


def encode_labels(label_indices: Array, n_classes: int) -> Array:
    """Return an indicator column for each class, or for the second of two classes alone."""
    class_indices = [1] if n_classes == 2 else np.arange(n_classes)
    return (label_indices[:, None] == class_indices).astype(np.float64)


def has_latent_model(wrapper: Any) -> bool:
    """Return whether the wrapper's regressor has one model with scores. Local PLS has none."""
    regressor = wrapper.__dict__.get("regressor_", getattr(wrapper, "regressor", None))
    return regressor is None or isinstance(regressor, LatentEstimator)


def _require_latent_model(method: Callable[..., Any]) -> Any:
    return available_if(has_latent_model)(method)


class RegressorWrapper(LinearAttributesMixin, LatentEstimator):
    """Exposes the scores, diagnostics and loadings of the fitted `regressor_`."""

    regressor_: Any

    def __sklearn_is_fitted__(self) -> bool:
        return "regressor_" in self.__dict__

    def _get_regressor(self) -> Any:
        try:
            return self.regressor_
        except AttributeError:
            raise self._make_not_fitted_error() from None

    def _get_latent_regressor(self) -> LatentEstimator:
        regressor = self._get_regressor()
        if not isinstance(regressor, LatentEstimator):
            raise AttributeError(f"{type(regressor).__name__} has no single set of components.")
        return regressor

    def _get_fitted_model(self) -> Any:
        return self._get_latent_regressor()._get_fitted_model()

    def _get_limit_estimator(self) -> ControlLimitEstimator:
        return self._get_latent_regressor()._get_limit_estimator()

    def _validate_fitted_state(self) -> None:
        regressor = self._get_regressor()
        regressor._validate_fitted_state()
        if regressor.n_features_in_ != self.n_features_in_:
            raise ValueError(f"regressor_ does not have {self.n_features_in_} features.")

    @property
    def n_components_(self) -> int:  # type: ignore[override]
        """The number of components extracted."""
        return self._get_fitted_model().n_components


# Assigned afterwards, because scikit-learn's `set_output` wrapper would discard the condition.
for _name in (
    "transform",
    "fit_transform",
    "get_feature_names_out",
    "residual",
    "compute_q_residuals",
    "hotelling_t2",
    "control_limits",
):
    setattr(RegressorWrapper, _name, _require_latent_model(getattr(LatentEstimator, _name)))
