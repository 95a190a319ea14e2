"""scikit-learn's `score` methods, with the check for masked values that its metrics lack."""

from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin

from .._utils.validation import reject_masked_values


class CheckedRegressorMixin(RegressorMixin):
    """A `RegressorMixin` whose `score` rejects masked values."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the coefficient of determination R² of the predictions.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Samples.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            True targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the errors.

        Returns
        -------
        float
            R², averaged over the targets.

        Examples
        --------
        >>> from fastpls import PLSRegression
        >>> round(PLSRegression(1).fit([[0], [1], [2]], [1, 3, 5]).score([[3], [4]], [7, 9]), 6)
        1.0
        """
        reject_masked_values("y", y)
        reject_masked_values("sample_weight", sample_weight)
        return super().score(X, y, sample_weight)


class CheckedClassifierMixin(ClassifierMixin):
    """A `ClassifierMixin` whose `score` rejects masked values."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of the predictions.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Samples.
        y : array-like of shape (n_samples,)
            True class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the samples.

        Returns
        -------
        float
            The fraction of correct predictions.

        Examples
        --------
        >>> from fastpls import PLSClassifier
        >>> model = PLSClassifier().fit([[0], [1], [2], [7], [8], [9]], list("aaabbb"))
        >>> model.score([[3], [6]], ["a", "b"])
        1.0
        """
        reject_masked_values("y", y)
        reject_masked_values("sample_weight", sample_weight)
        return super().score(X, y, sample_weight)
