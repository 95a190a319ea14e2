"""A PLS projection and an RBF kernel regressor that are exactly equivariant to a flip.

A horizontal flip swaps features in pairs. The sums of the pairs (even features) are unchanged,
and their differences (odd features) change sign. Projecting each kind separately gives scores
z = (z_even, z_odd), and each landmark l stands for itself and its mirror image l'. Even outputs
are linear in k(z, l) + k(z, l'), and odd outputs in k(z, l) - k(z, l').

This is the model that training on flipped copies, with twice the landmarks, would approach. It
has half the weights, and needs no second evaluation for the flipped window.
"""

from dataclasses import dataclass

import numpy as np

from .._kernels.vision.regressors import (
    CompiledLayer,
    Int8Matrix,
    LayeredRegressor,
    LayerSequence,
    ParityBlock,
    Regressor,
    SymmetricRegressor,
)
from .._utils.frozen import FrozenModel
from .._utils.validation import Array


@dataclass(frozen=True, eq=False)
class QuantizedMatrix(FrozenModel):
    """A matrix stored as int8 `values` times one float32 scale for each row."""

    values: Array
    row_scales: Array

    @classmethod
    def from_dense(cls, matrix: Array) -> QuantizedMatrix:
        """Round each row to 255 levels."""
        row_scales = np.maximum(np.abs(matrix).max(axis=1) / 127, 1e-30).astype(np.float32)
        return cls(np.rint(matrix / row_scales[:, None]).astype(np.int8), row_scales)

    def to_dense(self) -> Array:
        """Return the float32 matrix."""
        return self.values * self.row_scales[:, None]

    def compile(self) -> Int8Matrix:
        return Int8Matrix(self.values, self.row_scales)


@dataclass(frozen=True, eq=False)
class RectifierLayer(FrozenModel):
    """Pairs of mirrored filters, which are applied to each patch of the inputs and rectified.

    With u = even (left + right) + intercept and v = odd (left - right), the outputs of a patch are
    max(u + v, 0) and then max(u - v, 0). A flip swaps them in pairs, as it does the inputs.

    Attributes
    ----------
    input_indices : ndarray of shape (n_patches, 2, n_pairs), int32
        The left and the right inputs of each patch.
    even, odd : QuantizedMatrix of shape (n_filters, n_pairs)
    intercept : ndarray of shape (n_filters,)
    flip_order : ndarray of shape (n_patches * 2 * n_filters,)
        The permutation of the outputs that a flip causes.
    """

    input_indices: Array
    even: QuantizedMatrix
    odd: QuantizedMatrix
    intercept: Array
    flip_order: Array

    def compile(self) -> CompiledLayer:
        matrices = self.even.compile(), self.odd.compile()
        return CompiledLayer(self.input_indices, *matrices, self.intercept)


def compile_layers(layers: tuple[RectifierLayer, ...], n_inputs: int) -> LayerSequence:
    """Return the layers as one map of `n_inputs` features."""
    return LayerSequence(tuple(layer.compile() for layer in layers), n_inputs)


@dataclass(frozen=True, eq=False)
class ParityMap(FrozenModel):
    """The even or the odd half of a SymmetricKernelMap.

    Attributes
    ----------
    projection : QuantizedMatrix of shape (n_scores, n_feature_pairs)
    projection_intercept : ndarray of shape (n_scores,)
    landmarks : QuantizedMatrix of shape (n_landmarks, n_scores)
    coef : ndarray of shape (n_rows, n_landmarks)
        One row for each output of this parity. Any further rows serve the residual, as in
        KernelMap.
    intercept : ndarray of shape (n_rows,)
    """

    projection: QuantizedMatrix
    projection_intercept: Array
    landmarks: QuantizedMatrix
    coef: Array
    intercept: Array

    def compile(self, n_outputs: int) -> ParityBlock:
        return ParityBlock(
            self.projection.compile(),
            self.projection_intercept,
            self.landmarks.compile(),
            self.coef,
            self.intercept,
            n_outputs,
        )


@dataclass(frozen=True, eq=False)
class SymmetricKernelMap(FrozenModel):
    """Maps features through any layers, then both halves, with k(z, l) = exp(-|z - l|^2)."""

    even: ParityMap
    odd: ParityMap
    layers: tuple[RectifierLayer, ...] = ()

    def compile(self, flip_order: Array, flip_signs: Array) -> Regressor:
        if not self.layers:
            return self._compile_halves(flip_order, flip_signs)
        return LayeredRegressor(
            compile_layers(self.layers, len(flip_order)),
            self._compile_halves(self.layers[-1].flip_order, flip_signs),
        )

    def _compile_halves(self, flip_order: Array, flip_signs: Array) -> SymmetricRegressor:
        n_odd_outputs = int(np.count_nonzero(flip_signs < 0))
        landmarks = np.hstack([self.even.landmarks.to_dense(), self.odd.landmarks.to_dense()])
        return SymmetricRegressor(
            self.even.compile(len(flip_signs) - n_odd_outputs),
            self.odd.compile(n_odd_outputs),
            np.einsum("ij,ij->i", landmarks, landmarks),
            flip_order,
            flip_signs,
        )
