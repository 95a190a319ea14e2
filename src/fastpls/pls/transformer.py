"""PLSTransformer."""

from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from .._utils.validation import Array, check_choice
from ._inputs import check_features, check_labels
from ._wrapper import RegressorWrapper, encode_labels
from .linear import PLSRegression


def _is_categorical(y: Any) -> bool:
    if getattr(getattr(y, "dtype", None), "name", None) == "category":
        return True
    values = np.asarray(y)
    if values.dtype.kind == "O":
        return any(isinstance(value, str) for value in values.flat)
    return values.dtype.kind in "SUT"


class PLSTransformer(RegressorWrapper):
    """Supervised dimensionality reduction by PLS, for a Pipeline or a ColumnTransformer.

    `fit_transform` returns the scores of X alone, where `PLSRegression` returns a pair.

    Parameters
    ----------
    n_components : int, default=2
        The number of components. If the rank of X is lower, the fit stops there and warns.
    scale : bool, default=True
        Whether to scale the columns of X and y to unit variance. They are always centered.
    target_type : {"auto", "continuous", "classes"}, default="auto"
        "classes" replaces y by class indicators. "auto" does so for strings and pandas
        categoricals, and treats numbers as continuous.
    nan_policy : {"raise", "omit"}, default="raise"
        With "omit", NaN in X marks a missing value.

    Attributes
    ----------
    regressor_ : PLSRegression
        The fitted regression.
    x_weights_, x_loadings_, x_rotations_ : ndarray of shape (n_features, n_components_)
        As in `PLSRegression`.
    y_loadings_ : ndarray of shape (n_targets, n_components_)
        As in `PLSRegression`.
    vip_ : ndarray of shape (n_features,)
        Variable importance in projection.
    x_explained_variance_ratio_, y_explained_variance_ratio_ : ndarray of shape (n_components_,)
        The fraction of the variance that each component explains.
    n_components_ : int
        The number of components extracted.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names of X, if they are all strings.

    Examples
    --------
    >>> from fastpls import PLSTransformer
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.svm import SVC
    >>> X, y = load_wine(return_X_y=True)
    >>> pipeline = make_pipeline(PLSTransformer(2, target_type="classes"), SVC())
    >>> pipeline.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        scale: bool = True,
        target_type: str = "auto",
        nan_policy: str = "raise",
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.target_type = target_type
        self.nan_policy = nan_policy

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = self.nan_policy == "omit"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the components.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Training samples.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Targets or class labels.
        sample_weight : float or array-like of shape (n_samples,), default=None
            An integer weight is equivalent to that many copies of the sample.

        Returns
        -------
        self
            The fitted estimator. It is unchanged if the fit raises.

        Examples
        --------
        >>> from fastpls import PLSTransformer
        >>> PLSTransformer(1).fit([[0], [1], [2]], ["a", "a", "b"]).transform([[3]]).round(6)
        array([[2.]])
        """
        target_type = check_choice(
            "target_type", self.target_type, ("auto", "continuous", "classes")
        )
        regressor = PLSRegression(
            self.n_components, scale=self.scale, store_scores=False, nan_policy=self.nan_policy
        )
        with self._rollback_on_error():
            X = check_features(self, X, reset=True)
            if target_type == "classes" or (target_type == "auto" and _is_categorical(y)):
                classes, label_indices = check_labels(y, X.shape[0])
                y = encode_labels(label_indices, len(classes))
            self.regressor_ = regressor.fit(X, y, sample_weight)
        return self

    def inverse_transform(self, X: Any) -> Array:
        """Reconstruct samples from their scores.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components_)
            Scores.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The reconstruction, in the original units.

        Examples
        --------
        >>> from fastpls import PLSTransformer
        >>> PLSTransformer(1).fit([[0], [1], [2]], [1, 3, 5]).inverse_transform([[2]]).round(6)
        array([[3.]])
        """
        return self._reconstruct_features(X)
