"""Fitted PLS models: immutable sets of arrays that give predictions, scores and residuals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from .._kernels.maps import CompiledAffineMap, CompiledMap
from .._utils import cost_model, parallel
from .._utils.frozen import FrozenModel
from .._utils.linalg import (
    compute_orthonormal_rows,
    compute_squared_norms,
    multiply,
    multiply_transposed,
)
from .._utils.validation import Array, Matrix, as_strided_float_array, raise_invalid_values
from ._kernel_functions import Kernel
from ._maps import AffineMap, KernelMap, Map

type Output = Literal["targets", "scores"]
# "subspace" is the distance to the latent subspace (equations 24 and 31). "q" is |x - t P'|^2.
type Residual = Literal["subspace", "q"] | None
type Mapped = tuple[Array, Any]  # The outputs, and the residuals or None.

# Input that has to be converted is mapped in blocks, which bounds the temporary arrays.
_MAX_BLOCK_NS = 2e7
_MIN_BLOCK_SIZE = 512


@dataclass(frozen=True, eq=False)
class LatentModel(FrozenModel):
    """What linear and kernel models share. Components are rows."""

    is_float32: bool  # Whether X was float32.
    y_mean: Array  # (targets,)
    y_scale: Array  # (targets,)
    y_loadings: Array  # (components, targets), for targets divided by y_scale
    score_variance: Array  # (components,)
    x_explained_variance_ratio: Array  # (components,)
    y_explained_variance_ratio: Array  # (components,)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.is_float32 else np.float64)

    @property
    def n_components(self) -> int:
        return len(self.y_loadings)

    @cached_property
    def _compiled_maps(self) -> dict[tuple[Output, Any, Residual], CompiledMap]:
        return {}

    def get_compiled_map(self, output: Output, dtype: Any, residual: Residual) -> CompiledMap:
        """Return the cached map for dense samples of this dtype."""
        key = (output, dtype, residual)
        if key not in self._compiled_maps:
            with np.errstate(over="ignore", invalid="ignore"):
                self._compiled_maps[key] = self._compile_map(output, dtype, residual)
        return self._compiled_maps[key]

    def _compile_map(self, output: Output, dtype: Any, residual: Residual) -> CompiledMap:
        return self.build_map(output, dtype, residual=residual is not None).compiled

    def build_map(self, output: Output, dtype: Any, *, residual: bool = False) -> Map:
        """Return the arrays that give `output`, and optionally the subspace residual."""
        raise NotImplementedError

    def _estimate_map_ns(self, n_samples: int, output: Output, residual: Residual) -> float:
        raise NotImplementedError

    def _count_outputs(self, output: Output) -> int:
        return self.n_components if output == "scores" else len(self.y_mean)

    def _compose_output(self, output: Output, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """Convert an affine map that gives scores to one that gives `output`."""
        if output == "scores":
            return coef, intercept
        loadings = (self.y_loadings * self.y_scale).T
        return multiply(loadings, coef), loadings @ intercept + self.y_mean

    def _can_map_in_place(self, X: Matrix, dtype: Any) -> bool:
        return isinstance(X, np.ndarray) and X.dtype == dtype

    def _apply_block(self, X: Matrix, output: Output, dtype: Any, residual: Residual) -> Mapped:
        """Return the outputs and residuals of X. Every query of the model goes through here."""
        n_samples, n_threads = X.shape[0], 1
        if n_samples > 1:
            work_ns = self._estimate_map_ns(n_samples, output, residual)
            n_threads = parallel.choose_thread_count(work_ns)
        mapped = self.get_compiled_map(output, dtype, residual)(
            as_strided_float_array(X, dtype),
            residual is not None,
            as_float64=output == "targets",
            n_threads=n_threads,
        )
        return raise_invalid_values("X", X) if mapped is None else mapped

    def _apply(self, X: Matrix, output: Output, residual: Residual) -> Mapped:
        dtype = np.float32 if self.is_float32 and X.dtype == np.float32 else np.float64
        n_samples = X.shape[0]
        if n_samples <= _MIN_BLOCK_SIZE or self._can_map_in_place(X, dtype):
            return self._apply_block(X, output, dtype, residual)
        shape = (n_samples, self._count_outputs(output))
        values = np.empty(shape, dtype if output == "scores" else np.float64)
        residuals = np.empty(n_samples) if residual else None

        def fill_block(rows: slice) -> None:
            values[rows], block_residuals = self._apply_block(X[rows], output, dtype, residual)
            if residuals is not None:
                residuals[rows] = block_residuals

        work_ns = self._estimate_map_ns(n_samples, output, residual)
        block_size = max(_MIN_BLOCK_SIZE, n_samples * _MAX_BLOCK_NS / work_ns)
        with parallel.open_thread_pool(work_ns) as pool:
            list(pool.map_slices(fill_block, n_samples, block_size))
        return values, residuals

    def apply(self, X: Matrix, output: Output = "targets", *, residual: bool = False) -> Mapped:
        """Return the outputs of dense or CSR X, and its subspace residuals or None.

        Products are float32 if both X and the model are, and so are the scores. Targets and
        residuals are float64, so that a large mean of y does not cost precision.
        """
        return self._apply(X, output, "subspace" if residual else None)

    def compute_q_residuals(self, X: Matrix) -> Array:
        """Return |x - t P'|^2 in scaled units. For a kernel model it is the subspace residual."""
        return self._apply(X, "targets", "q")[1]

    def validate(self) -> None:
        """Raise an error if the shapes of the arrays are inconsistent."""
        for output in ("targets", "scores"):
            self._compile_map(output, self.dtype, "subspace")

    def compute_prediction_path(self, scores: Array) -> Array:
        """Return float64 predictions (components, samples, targets) from 1, 2, ... scores."""
        path = scores.T[:, :, None] * (self.y_loadings * self.y_scale)[:, None, :]
        np.cumsum(path, axis=0, out=path)
        path += self.y_mean
        return path


@dataclass(frozen=True, eq=False)
class LinearModel(LatentModel):
    """Scores are ((x - x_mean) x_inverse_scale) rotations'."""

    x_mean: Array  # (features,)
    x_inverse_scale: Array  # (features,) 1 / deviation, 0 if constant; all ones if not scaled
    weights: Array  # (components, features)
    rotations: Array
    loadings: Array

    @property
    def n_features(self) -> int:
        return len(self.x_mean)

    @cached_property
    def basis(self) -> Array:
        """Orthonormal rows that span the loadings."""
        return compute_orthonormal_rows(self.loadings)

    def compute_vip(self) -> Array:
        """Return the variable importance in projection, whose squares average 1."""
        ratios = self.y_explained_variance_ratio
        fractions = ratios / (ratios.sum() or 1)
        squares = np.einsum("i,ij,ij->j", fractions, self.weights, self.weights)
        return np.sqrt(self.n_features * squares)

    def compute_affine_map(self, output: Output, center: Array) -> tuple[Array, Array]:
        """Return (coef, intercept) such that the output is (x - center) coef' + intercept."""
        coef, intercept = self._compose_output(output, self.rotations, np.zeros(self.n_components))
        coef = coef * self.x_inverse_scale
        return coef, intercept + np.einsum("ij,j->i", coef, center - self.x_mean)

    def build_map(self, output: Output, dtype: Any, *, residual: bool = False) -> AffineMap:
        center = self.x_mean.astype(dtype)
        coef, intercept = self.compute_affine_map(output, center)
        coef = np.ascontiguousarray(coef, dtype)
        if not residual:
            return AffineMap(center, coef, intercept)
        inverse_scale, basis = self.x_inverse_scale.astype(dtype), np.asarray(self.basis, dtype)
        return AffineMap(center, coef, intercept, inverse_scale, basis)

    def _compile_map(self, output: Output, dtype: Any, residual: Residual) -> CompiledMap:
        if residual != "q":
            return super()._compile_map(output, dtype, residual)
        affine = self.build_map(output, dtype)
        arrays = (self.x_inverse_scale, self.rotations, self.loadings)
        return CompiledAffineMap(
            affine.center,
            affine.coef,
            affine.intercept,
            *(np.ascontiguousarray(array, dtype) for array in arrays),
        )

    def _estimate_map_ns(self, n_samples: int, output: Output, residual: Residual) -> float:
        n_vectors = self._count_outputs(output) + (2 * self.n_components if residual else 0)
        itemsize = 4 if self.is_float32 else 8
        return cost_model.estimate_map_ns(n_samples, self.n_features, n_vectors, itemsize)

    def _apply_block(self, X: Matrix, output: Output, dtype: Any, residual: Residual) -> Mapped:
        if isinstance(X, np.ndarray):
            return super()._apply_block(X, output, dtype, residual)
        coef, intercept = self.compute_affine_map(output, np.zeros(self.n_features))
        with np.errstate(over="ignore", invalid="ignore"):
            values = multiply_transposed(X, coef) + intercept
            values = values.astype(dtype if output == "scores" else np.float64, copy=False)
            residuals = self._compute_sparse_residuals(X, residual) if residual else None
        if not all(np.isfinite(a).all() for a in (X.data, values, residuals) if a is not None):
            raise_invalid_values("X", X)
        return values, residuals

    def _compute_sparse_residuals(self, X: Matrix, residual: Residual) -> Array:
        """Expand the squares, so that X is never centered."""
        scaled, mean = X.multiply(self.x_inverse_scale).tocsr(), self.x_mean * self.x_inverse_scale

        def project(rows: Array) -> Array:
            return multiply_transposed(scaled, rows) - np.einsum("ij,j->i", rows, mean)

        coordinates = project(self.basis)
        squares = compute_squared_norms(scaled) - 2 * (scaled @ mean) + np.einsum("i,i", mean, mean)
        residuals = np.maximum(squares - compute_squared_norms(coordinates), 0)
        if residual == "q":  # t P' lies in the subspace, so the two distances are orthogonal.
            loadings = multiply_transposed(self.loadings, self.basis)
            coordinates -= multiply(project(self.rotations), loadings)
            residuals += compute_squared_norms(coordinates)
        return residuals


@dataclass(frozen=True, eq=False)
class KernelModel(LatentModel):
    """Scores are k(x - center, support_points) dual_coef' + dual_intercept.

    `residual_coef` and `residual_intercept` give the terms of the residual in the same way; see
    CompiledKernelMap.
    """

    kernel: Kernel
    center: Array  # (features,)
    support_points: Any  # (points, features), dense or CSR; None if the kernel is precomputed
    dual_coef: Array  # (components, points)
    dual_intercept: Array
    residual_coef: Array  # (up to components + 1, points)
    residual_intercept: Array

    @property
    def n_features(self) -> int:
        return len(self.center)

    def build_map(
        self, output: Output, dtype: Any, *, residual: bool = False, precomputed: bool = False
    ) -> KernelMap:
        """With `precomputed`, the map takes kernel values instead of samples."""
        coef, intercept = self._compose_output(output, self.dual_coef, self.dual_intercept)
        n_basis = -1
        if residual:
            coef = np.vstack([coef, self.residual_coef])
            intercept = np.hstack([intercept, self.residual_intercept])
            n_basis = len(self.residual_coef) - 1
        coef = np.ascontiguousarray(coef, dtype)
        if precomputed or not isinstance(self.support_points, np.ndarray):
            zeros = np.zeros(coef.shape[1], dtype)
            return KernelMap(Kernel("precomputed"), zeros, None, coef, intercept, n_basis)
        center, points = self.center.astype(dtype), np.ascontiguousarray(self.support_points, dtype)
        return KernelMap(self.kernel, center, points, coef, intercept, n_basis)

    def _estimate_map_ns(self, n_samples: int, output: Output, residual: Residual) -> float:
        n_features = 0 if self.support_points is None else self.n_features
        depth = n_features + self._count_outputs(output)
        itemsize = 4 if self.is_float32 else 8
        n_points = self.dual_coef.shape[1]
        return cost_model.estimate_kernel_map_ns(n_samples, n_points, depth, itemsize)

    @property
    def _has_sparse_points(self) -> bool:
        return not (self.support_points is None or isinstance(self.support_points, np.ndarray))

    def _can_map_in_place(self, X: Matrix, dtype: Any) -> bool:
        return super()._can_map_in_place(X, dtype) and not self._has_sparse_points

    def _apply_block(self, X: Matrix, output: Output, dtype: Any, residual: Residual) -> Mapped:
        if isinstance(X, np.ndarray) and not self._has_sparse_points:
            return super()._apply_block(X, output, dtype, residual)
        points, with_residual = self.support_points.astype(dtype, copy=False), residual is not None
        kernel_values, kernel_diagonal = self.kernel.compute_pairwise(X, self.center, points)
        kernel_map = self.build_map(output, dtype, residual=with_residual, precomputed=True)
        mapped = kernel_map.compiled(kernel_values, with_residual, as_float64=output == "targets")
        if mapped is None:
            raise_invalid_values("X", X)
        return mapped[0], np.maximum(mapped[1] + kernel_diagonal, 0) if with_residual else None


class FitResult[M: LatentModel](NamedTuple):
    """A model and the by-products of its fit.

    Attributes
    ----------
    model : LinearModel or KernelModel
    scores : ndarray of shape (n_samples, n_components) or None
        The training scores, in the model's dtype. None if the solver did not compute them;
        `model.apply(X, "scores")` then gives them in one pass.
    n_iter : list of int or None
        The NIPALS iterations of each component.
    """

    model: M
    scores: Array | None = None
    n_iter: list[int] | None = None
