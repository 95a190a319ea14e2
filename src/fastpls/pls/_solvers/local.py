"""The fitted state of local PLS: a standardized library, and the metric of its neighborhoods."""

from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Literal, Self

import numpy as np

from ..._kernels.methods.local import LocalFitter, find_largest_products
from ..._utils import parallel
from ..._utils.cost_model import VECTOR_NS_PER_VALUE, estimate_product_ns
from ..._utils.frozen import FrozenModel
from ..._utils.linalg import EPSILON, compute_squared_norms, multiply_transposed
from ..._utils.validation import Array, raise_invalid_values
from .._models import LinearModel

# A fit reads the neighbors' features in each component, or their Gram matrix: computed for each
# query, or copied from that of the whole library.
type Solver = Literal["samples", "local-gram", "shared-gram"]

_GATHER_NS_PER_VALUE = 0.6
_SELECTION_NS_PER_VALUE = 1
_MAX_GRAM_SAMPLES = 5000  # A Gram matrix then takes 200 MB.
_GRAM_BLOCK_ROWS = 192
_MAX_BLOCK_VALUES = 2**21  # Bounds the temporary arrays of one block of queries.
_MAX_QUERY_MAGNITUDE = 1e100  # In standardized units. Its products with the library stay finite.
MAX_DISTANCE_DECAY = 100  # Keeps every weight far above underflow.


def merge_duplicates(X: Array, Y: Array, sample_weight: Array | None) -> tuple[Array, Array, Array]:
    """Return the distinct rows of X that have weight, their mean targets and their total weights.

    This leaves every weighted fit unchanged. The order of the result depends only on the values.
    """
    X, weights = (
        np.ascontiguousarray(X),
        np.ones(len(X)) if sample_weight is None else sample_weight,
    )
    keys = X.view(np.dtype((np.void, X.shape[1] * X.itemsize))).ravel()
    order = np.argsort(keys, kind="stable")
    order = order[weights[order] > 0]
    X, Y, weights = X[order], Y[order], weights[order]
    starts = np.flatnonzero(np.append(True, np.any(X[1:] != X[:-1], axis=1)))
    if len(starts) == len(X):
        return X, Y, weights
    totals = np.add.reduceat(weights, starts)
    return X[starts], np.add.reduceat(Y * weights[:, None], starts) / totals[:, None], totals


def _compute_lower_gram(samples: Array) -> Array:
    """Return samples samples', of which only the lower triangle is set."""
    gram = np.empty((len(samples), len(samples)))
    for start in range(0, len(samples), _GRAM_BLOCK_ROWS):
        stop = start + _GRAM_BLOCK_ROWS
        gram[start:stop, :stop] = multiply_transposed(samples[start:stop], samples[:stop])
    return gram


def _get_unit_scale(values: Array) -> float:
    """Return the power of two that brings the largest magnitude near 1."""
    return float(np.ldexp(1.0, -np.frexp(max(values.max(), -values.min()))[1]))


@dataclass(frozen=True, eq=False)
class LocalModel(FrozenModel):
    """A library of distinct samples, from which each query gets its own weighted PLS fit."""

    samples: Array  # (samples, features): (X - x_mean) x_inverse_scale, in the dtype of X
    targets: Array  # (samples, targets): (Y - y_mean) / y_scale
    sample_weight: Array  # (samples,)
    x_mean: Array
    x_inverse_scale: Array
    y_mean: Array
    y_scale: Array
    projection: Array  # (dimensions, features): from `samples` to unit-variance global scores
    n_components: int
    min_components: int
    n_neighbors: int
    distance_decay: float

    @classmethod
    def from_global_model(
        cls,
        model: LinearModel,
        data: tuple[Array, Array, Array | None],
        *,
        n_dimensions: int,
        n_components: int,
        min_components: int,
        n_neighbors: int,
        distance_decay: float,
    ) -> Self:
        """Return the library of `data`, with the scaling and the scores of a fit to all of it."""
        X, Y, sample_weight = data
        samples, targets, weights = merge_duplicates(X, Y - model.y_mean, sample_weight)
        centered = np.subtract(samples, model.x_mean, out=samples if X.itemsize == 8 else None)
        centered *= model.x_inverse_scale
        targets /= model.y_scale
        x_unit, y_unit = _get_unit_scale(centered), _get_unit_scale(targets)
        deviations = np.sqrt(model.score_variance[:n_dimensions, None]) * x_unit
        n_components = min(n_components, model.n_components)
        return cls(
            samples=np.multiply(centered, x_unit, out=samples),
            targets=np.ascontiguousarray(targets * y_unit),
            sample_weight=weights / weights.max(),
            x_mean=model.x_mean,
            x_inverse_scale=model.x_inverse_scale * x_unit,
            y_mean=model.y_mean,
            y_scale=model.y_scale / y_unit,
            projection=model.rotations[:n_dimensions] / deviations,
            n_components=n_components,
            min_components=min(min_components, n_components),
            n_neighbors=min(n_neighbors, len(samples)),
            distance_decay=distance_decay,
        )

    @property
    def n_features(self) -> int:
        return len(self.x_mean)

    @cached_property
    def _search_matrix(self) -> Array:
        """Columns (2 t, -|t|^2), whose product with a query's (s, 1) is |s|^2 - |s - t|^2."""
        scores = multiply_transposed(self.projection, self.samples)
        return np.vstack([2 * scores, -compute_squared_norms(scores.T)])

    @cached_property
    def _noise_variance(self) -> float:
        """The variance that rounding X to its dtype adds along any direction, at most."""
        offsets = (self.x_mean * self.x_inverse_scale)[self.projection.any(axis=0)]
        mean_square = np.mean(compute_squared_norms(self.samples), dtype=np.float64)
        magnitude = (mean_square + np.sum(offsets**2)) / min(self.n_neighbors, self.n_features)
        return float(EPSILON[self.samples.itemsize] ** 2 * magnitude)

    def _select_solver(self, n_queries: int) -> tuple[Solver, float]:
        """Return the fastest solver for this many queries, and its time for one of them."""
        (n, p), k = self.samples.shape, self.n_neighbors
        sweep_ns = VECTOR_NS_PER_VALUE * (self.n_components + len(self.y_mean) - 1) * k
        gather_ns = _GATHER_NS_PER_VALUE * k
        times: dict[Solver, float] = {"samples": (gather_ns + sweep_ns) * p}
        if k <= _MAX_GRAM_SAMPLES:
            times["local-gram"] = (
                gather_ns * p + (estimate_product_ns(k, k, p, 8) + sweep_ns * k) / 2
            )
        if n <= _MAX_GRAM_SAMPLES:
            product_ns = estimate_product_ns(n / (2 * n_queries) + 1, n, p, 8)
            times["shared-gram"] = product_ns + (gather_ns + sweep_ns) * k / 2
        return min(times.items(), key=itemgetter(1))

    def _standardize_queries(self, X: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            queries = np.subtract(X, self.x_mean, order="C")
            queries *= self.x_inverse_scale
        if not max(queries.max(), -queries.min()) < _MAX_QUERY_MAGNITUDE:
            raise_invalid_values("X", X)
        return queries

    def find_neighbors(self, queries: Array) -> tuple[Array, Array]:
        """Return the library indices and normalized weights of standardized queries' neighbors."""
        scores = np.ones((len(queries), len(self.projection) + 1))
        scores[:, :-1] = multiply_transposed(queries, self.projection)
        work_ns = len(queries) * len(self.samples) * _SELECTION_NS_PER_VALUE
        indices, weights = find_largest_products(
            scores, self._search_matrix, self.n_neighbors, parallel.choose_thread_count(work_ns)
        )
        weights -= weights.max(axis=1, keepdims=True)  # d_nearest^2 - d^2
        ranges = -weights.min(axis=1, keepdims=True)
        weights *= self.distance_decay / np.where(ranges, ranges, 1)
        np.exp(weights, out=weights)
        weights *= self.sample_weight[indices]
        weights /= weights.sum(axis=1, keepdims=True)
        return indices, weights

    def _predict(self, X: Array, combination: Array) -> Array:
        """Return combinations (samples, rows, targets) of the predictions for each count."""
        n_queries, n_targets = len(X), len(self.y_mean)
        result = np.zeros((n_queries, len(combination), n_targets))
        if self.n_components == 0:
            self._standardize_queries(X)
            return result + self.y_mean
        (solver, fit_ns), gram, library = self._select_solver(n_queries), None, self.samples
        if solver == "shared-gram":
            library = library.astype(np.float64, copy=False)
            gram = _compute_lower_gram(library)
        fitter = LocalFitter(
            self.samples,
            self.targets,
            self.n_components,
            self._noise_variance,
            gram=gram,
            multiplies_neighbors=solver == "local-gram",
        )
        width = max(self.n_features, self.n_neighbors, self.n_components * n_targets)
        block_size = max(_MAX_BLOCK_VALUES // max(width, 0 if gram is None else len(gram)), 1)
        for start in range(0, n_queries, block_size):
            queries = self._standardize_queries(X[start : start + block_size])
            query_gram = None if gram is None else multiply_transposed(queries, library)
            n_threads = parallel.choose_thread_count(len(queries) * fit_ns)
            path = fitter.predict_path(
                queries, query_gram, *self.find_neighbors(queries), n_threads
            )
            path = path.reshape(len(queries), self.n_components, n_targets)
            result[start : start + block_size] = np.einsum("ra,qam->qrm", combination, path)
        return result * self.y_scale + self.y_mean

    def predict(self, X: Array) -> Array:
        """Return the mean prediction of min_components to n_components components."""
        is_averaged = np.arange(1, self.n_components + 1) >= self.min_components
        return self._predict(X, is_averaged[None] / max(is_averaged.sum(), 1))[:, 0]

    def predict_path(self, X: Array) -> Array:
        """Return the predictions (components, samples, targets) of 1, 2, ... components."""
        return self._predict(X, np.eye(self.n_components)).transpose(1, 0, 2)

    def validate(self) -> None:
        """Raise an error if the arrays and settings are inconsistent."""
        (n, p), m = self.samples.shape, len(self.y_mean)
        shapes = {
            "targets": (n, m),
            "sample_weight": (n,),
            "x_mean": (p,),
            "x_inverse_scale": (p,),
            "y_mean": (m,),
            "y_scale": (m,),
            "projection": (len(self.projection), p),
        }
        for name, shape in shapes.items():
            if getattr(self, name).shape != shape:
                raise ValueError(f"{name} has shape {getattr(self, name).shape}, expected {shape}.")
        counts = self.min_components, self.n_components, self.n_neighbors
        if not (
            all(type(count) is int for count in counts)
            and 0 <= self.min_components <= self.n_components <= p
            and 0 < self.n_neighbors <= n
            and 0 <= self.distance_decay <= MAX_DISTANCE_DECAY
            and self.sample_weight.min() > 0
        ):
            raise ValueError("A count, distance_decay or sample_weight is out of range.")
        LocalFitter(self.samples, self.targets, 1, 0)
