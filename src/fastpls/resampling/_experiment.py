"""An estimator with its data, prepared for batched fits or for refits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, assert_all_finite, get_tags, indexable
from sklearn.utils.validation import has_fit_parameter
from tqdm.auto import tqdm

from .._utils.validation import Array, Matrix, check_bool, reject_masked_values
from ..pls._classifier_base import BasePLSClassifier, encode_labels
from ..pls._folds import ModelSettings
from ..pls._inputs import check_features, check_labels, check_targets, is_dask
from ..pls._splitting import encode_groups
from ..pls.classifier import PLSClassifierCV
from ..pls.kernel import KernelPLS
from ..pls.linear import PLSRegression
from ..pls.opls import OPLSRegression
from ..pls.selection import KernelPLSCV, PLSRegressionCV

# Exact types: a subclass may fit another model.
BATCHED_TYPES = (PLSRegression, KernelPLS, PLSRegressionCV, KernelPLSCV, OPLSRegression)


def create_generator(random_state: Any) -> np.random.Generator:
    """Return the generator of a seed, or a wrapper of a generator."""
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise ValueError(
            "random_state must be a non-negative integer, a NumPy Generator or RandomState, or "
            f"None, got {random_state!r}."
        ) from error


@contextmanager
def track_progress(total: int, unit: str, progress: Any) -> Iterator[Callable[[float], Any]]:
    """Yield the function that advances a progress bar, which exists only if `progress`."""
    if not check_bool("progress", progress):
        yield lambda _: None  # Even a disabled bar starts tqdm's monitor thread.
        return
    with tqdm(total=total, unit=unit) as bar:
        yield bar.update


def get_final_step(estimator: Any) -> Any:
    """Return the last step of a Pipeline, or any other estimator itself."""
    return get_final_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def _get_groups_keyword(estimator: Any) -> str | None:
    """Return the keyword under which `fit` takes groups for its last step, if it does."""
    if not isinstance(estimator, Pipeline):
        return "groups" if has_fit_parameter(estimator, "groups") else None
    if get_config()["enable_metadata_routing"]:
        return "groups" if estimator.get_metadata_routing().consumes("fit", ["groups"]) else None
    keyword = _get_groups_keyword(estimator[-1])
    return keyword and f"{estimator.steps[-1][0]}__{keyword}"


@dataclass(frozen=True, eq=False)
class Experiment:
    """An unfitted estimator and validated data.

    Attributes
    ----------
    estimator : estimator
        A PLS classifier is replaced by its regressor, and `y` by the class indicators.
    X : array-like
        As the caller passed it, so that a Pipeline still sees a DataFrame.
    y : ndarray
        What `estimator` is fitted to.
    Y : ndarray of shape (n_samples, n_targets)
        The targets, or the class indicators.
    labels : ndarray of shape (n_samples,) or None
        The class indices, for a classifier.
    groups : ndarray of shape (n_samples,) or None
        The group indices.
    """

    estimator: Any
    X: Any
    y: Array
    Y: Array
    labels: Array | None
    groups: Array | None

    @classmethod
    def from_arguments(
        cls, estimator: Any, X: Any, y: Any, groups: Any, *, keeps_selection: bool = False
    ) -> Experiment:
        """Validate. With `keeps_selection`, PLSClassifierCV gives its selected regressor."""
        if isinstance(estimator, type) or not hasattr(estimator, "__sklearn_tags__"):
            raise ValueError(f"estimator must be a scikit-learn estimator, got {estimator!r}.")
        X = X.compute() if is_dask(X) else X
        reject_masked_values("X", X)
        if not np.ndim(X):
            raise ValueError(f"X must have one row for each sample, got {X!r}.")
        (X,), labels = indexable(X), None
        n_samples = X.shape[0] if hasattr(X, "shape") else len(X)
        if is_classifier(estimator):
            classes, labels = check_labels(y, n_samples)
            if len(classes) < 2:
                raise ValueError("y must contain at least 2 classes, got 1 class.")
            y, Y = classes[labels], encode_labels(labels, len(classes))
            if isinstance(estimator, BasePLSClassifier):
                regressor = estimator._build_regressor(len(classes))
                if keeps_selection and isinstance(estimator, PLSClassifierCV):
                    regressor = clone(estimator).fit(X, y, groups=groups).regressor_
                estimator, y = regressor, Y
        else:
            Y, is_1d = check_targets(y, n_samples)
            assert_all_finite(Y, input_name="y")
            y = Y[:, 0] if is_1d else Y
        groups = None if groups is None else encode_groups(groups, n_samples)
        return cls(estimator, X, y, Y, labels, groups)

    def take_rows(self, rows: Array, train: Array) -> Any:
        """Return these rows of X. A precomputed kernel keeps the columns `train`."""
        X = _safe_indexing(self.X, rows)
        is_pairwise = get_tags(self.estimator).input_tags.pairwise
        return _safe_indexing(np.asarray(X), train, axis=1) if is_pairwise else X

    def fit_clone(self, rows: Array | None = None, y: Array | None = None, **params: Any) -> Any:
        """Return a clone with these `params`, fitted to these rows of X and of `y`."""
        selected = slice(None) if rows is None else rows
        X, options = self.X if rows is None else self.take_rows(rows, rows), {}
        if self.groups is not None and (keyword := _get_groups_keyword(self.estimator)):
            options[keyword] = self.groups[selected]
        estimator = clone(self.estimator).set_params(**params)
        # This flag of a classifier's regressor is not a parameter, so `clone` drops it.
        if getattr(self.estimator, "_is_component_count_automatic", False):
            estimator._is_component_count_automatic = True
        return estimator.fit(X, (self.y if y is None else y)[selected], **options)

    def get_numeric_features(self) -> Matrix:
        """Return the numeric columns of X, or the row numbers if it has none."""
        if issparse(self.X):
            return self.X
        X = self.X.select_dtypes("number") if hasattr(self.X, "select_dtypes") else self.X
        try:
            values = np.asarray(X)
            values = values if values.dtype.kind == "f" else np.asarray(X, np.float64)
        except TypeError, ValueError:
            values = np.empty(0)
        if not values.size:
            values = np.arange(len(self.Y), dtype=np.float64)
        return values.reshape(len(self.Y), -1)

    def prepare_batch(self, fitted: Any) -> tuple[Matrix, ModelSettings] | None:
        """Return X and the settings that reproduce the predictions of refits, if there are any."""
        is_iterative = getattr(fitted, "solver", "auto") != "auto"
        has_landmarks = getattr(fitted, "n_landmarks", None) is not None
        if type(fitted) not in BATCHED_TYPES or is_iterative or has_landmarks:
            return None
        X, settings = check_features(fitted, self.X, reset=False), fitted._get_model_settings()
        if settings is None or (get_tags(fitted).input_tags.allow_nan and np.isnan(X.sum())):
            return None
        # A resample may have the rank for components that the fit to all rows lacks.
        if type(fitted) is OPLSRegression:
            return X, settings._replace(n_components=fitted._count_components(self.Y, None))
        return X, settings._replace(n_components=max(getattr(fitted, "n_components", 1), 1))
