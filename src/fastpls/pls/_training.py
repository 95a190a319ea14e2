"""What an in-memory fit retains, so that control limits can be computed on first use."""

import copy
import weakref
from typing import Any, ClassVar, Self

import numpy as np

from .._utils.validation import Array, Matrix
from ._control_limits import ControlCalibration
from ._models import LatentModel
from ._sketch import SampleSketch, compute_effective_sample_count, is_large_sample

# X is referenced, never copied. Above these sizes the reference is weak.
MAX_RETAINED_BYTES = 2**26
MAX_RETAINED_BYTES_PER_PROCESS = 2**28  # An ensemble's members may each have their own X.
# A weakly referenced X is hashed during the fit, so only a fraction of its columns is read.
_MIN_HASHED_COLUMNS = 32
_MAX_COLUMN_STEP = 32
_PROBES_PER_AXIS = 6


def is_large_training_set(model: Any, sample_count: float) -> bool:
    """Return `is_large_sample` for the dimension of the space in which `model` was fitted."""
    dual_coef = getattr(model, "dual_coef", None)
    dimension = model.n_features if dual_coef is None else dual_coef.shape[1]
    return is_large_sample(sample_count, dimension, model.n_components)


def _get_referenced_bytes(X: Matrix) -> float:
    """Return the bytes that a reference to X keeps alive: infinite for an external buffer."""
    if not isinstance(X, np.ndarray):
        return sum(map(_get_referenced_bytes, (X.data, X.indices, X.indptr)))
    while isinstance(X.base, np.ndarray):
        X = X.base
    # The owner of a memory map or of shared memory must remain able to close it.
    return X.nbytes if X.base is None or isinstance(X.base, (bytes, bytearray)) else np.inf


def _read_probe(X: Matrix) -> bytes:
    """Return a grid of elements of X, which detects most in-place operations on it."""
    values = X if isinstance(X, np.ndarray) else X.data[:, None]
    n_rows, n_columns = values.shape
    return values[:: n_rows // _PROBES_PER_AXIS + 1, :: n_columns // _PROBES_PER_AXIS + 1].tobytes()


class MatrixReference:
    """A reference to the caller's X: strong within the memory budgets, otherwise weak."""

    __slots__ = ("_probe", "_strong", "_weak", "n_retained_bytes")
    # Not locked: a lost update only shifts the budget.
    _total_retained_bytes: ClassVar[list[float]] = [0]

    def __init__(self, X: Matrix) -> None:
        self.n_retained_bytes: float = 0
        self._weak, self._probe = weakref.ref(X), _read_probe(X)
        n_bytes, total = _get_referenced_bytes(X), self._total_retained_bytes
        if n_bytes <= MAX_RETAINED_BYTES and n_bytes + total[0] <= MAX_RETAINED_BYTES_PER_PROCESS:
            self._strong, self.n_retained_bytes = X, n_bytes
            total[0] += n_bytes

    def __del__(self) -> None:
        self._total_retained_bytes[0] -= self.n_retained_bytes

    def get_matrix(self) -> Matrix | None:
        """Return X, or None if it was freed or visibly modified."""
        X = self._weak()
        return X if X is not None and X.ndim == 2 and _read_probe(X) == self._probe else None


class TrainingRecord:
    """The training data of one fit. A pickle has row hashes in place of X.

    Attributes
    ----------
    parameters : dict
        The estimator's parameters during the fit.
    Y, sample_weight, groups : ndarray or None
        Copies. Y is None above MAX_RETAINED_BYTES.
    scores : ndarray or None
        The training scores, if the estimator stores them.
    public_scores : tuple of two ndarrays, or None
        `x_scores_` and `y_scores_`, once either is read. The caller may modify them.
    held_out_statistics : ndarray of shape (2, n_samples) or None
        T² and Q of the samples with non-zero weight, once they are computed.
    calibration : ControlCalibration or None
        Their limits.
    """

    _reference: MatrixReference | None = None
    _sketch: SampleSketch | None = None
    public_scores: tuple[Array, Array] | None = None
    held_out_statistics: Array | None = None
    calibration: ControlCalibration | None = None

    def __init__(
        self,
        model: LatentModel,
        data: tuple[Matrix, Array, Array | None],
        *,
        parameters: dict[str, Any],
        scores: Array | None,
        groups: Any,
    ) -> None:
        X, Y, sample_weight = data
        self.parameters, self.scores = parameters, scores
        self.Y = Y.copy() if Y.nbytes <= MAX_RETAINED_BYTES else None
        self.sample_weight = None if sample_weight is None else sample_weight.copy()
        self.groups = None if groups is None else np.unique(groups, return_inverse=True)[1].ravel()
        self.n_nonzero_weights = (
            len(Y) if sample_weight is None else int(np.count_nonzero(sample_weight))
        )
        self.sample_count = compute_effective_sample_count(len(Y), sample_weight)
        self.is_large = is_large_training_set(model, self.sample_count)
        self._reference = MatrixReference(X)
        if not (self.is_large or self._reference.n_retained_bytes):
            step = min(max(X.shape[1] // _MIN_HASHED_COLUMNS, 1), _MAX_COLUMN_STEP)
            step = step if isinstance(X, np.ndarray) else 1
            self._sketch = SampleSketch.from_data(X, sample_weight, step)

    def get_matrix(self) -> Matrix | None:
        """Return X if it is still available. The caller must verify it against the model."""
        return None if self._reference is None else self._reference.get_matrix()

    def get_sketch(self) -> SampleSketch:
        """Return the row hashes, computing them on first use."""
        if self._sketch is None:
            X = None if self.is_large else self.get_matrix()
            if X is None:
                return SampleSketch(self.sample_count)
            self._sketch = SampleSketch.from_data(X, self.sample_weight)
        return self._sketch

    def get_positive_weights(self) -> Array | None:
        """Return the weights of the samples in `held_out_statistics` and in the sketch."""
        return None if self.sample_weight is None else self.sample_weight[self.sample_weight > 0]

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_reference": None, "_sketch": self.get_sketch()}
        if self.scores is None and (self.is_large or not self.parameters.get("store_scores", True)):
            state |= dict.fromkeys(["Y", "sample_weight", "groups", "held_out_statistics"])
        return state

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = object.__new__(type(self))
        scores = copy.deepcopy((self.scores, self.public_scores), memo)
        vars(duplicate).update(vars(self), scores=scores[0], public_scores=scores[1])
        return duplicate
