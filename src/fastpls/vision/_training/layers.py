"""Trains a stage's rectifier layers, together with its projection and its kernel's landmarks.

A linear projection adds the features of an occluder to every score. Rectified filters on small
patches can ignore them, so the visible part of the face still determines the scores.

Activations have the shape (n_features, n_samples), so that gathering features copies whole rows.
Arrays that come in pairs are ordered (even, odd); see vision/symmetric.py.
"""

from collections.abc import Sequence

import numpy as np

from ..._utils.validation import Array
from ..hog import PatchLayout, list_patches
from ..recipes import StageRecipe
from ..symmetric import QuantizedMatrix, RectifierLayer
from .landmarks import Adam, Pair, compute_gradients, iterate_batches
from .samples import dequantize_features

_N_CALIBRATION_SAMPLES = 4096
_WEIGHT_DECAY = 0.1
# Adam's initial step sizes.
_PATCH_STEP, _DENSE_STEP, _PROJECTION_STEP = 0.008, 0.0015, 0.0003
_LANDMARK_STEP, _COEF_STEP = 0.005, 0.02
# The initial standard deviation of a filter's response, and the norms of the kernel's points.
_RESPONSE_STD, _SCORE_NORM, _LANDMARK_NORM = 0.7, 0.4, 0.6
_EIGENVALUE_FLOOR = 0.1  # Of the preconditioner, relative to the mean eigenvalue.
_MIN_VARIANCE = 1e-12


def make_dense_layout(flip_order: Array) -> PatchLayout:
    """Return the layout of one patch that holds every feature."""
    return PatchLayout(np.arange(len(flip_order))[None], flip_order, np.zeros(1, int))


def _fold_inputs(inputs: Array, input_indices: Array) -> Pair:
    """Return the sums and the differences (n_patches, n_pairs, n_samples) of the feature pairs."""
    left, right = inputs[input_indices[:, 0]], inputs[input_indices[:, 1]]
    return left + right, np.subtract(left, right, out=left)


def _compute_preconditioner(centered: Array) -> Array:
    """Return a symmetric matrix that halves the log spread of the inputs' eigenvalues.

    HOG features are strongly correlated, which slows gradient descent. Its outputs have variance 1.
    """
    rows = centered.swapaxes(1, 2).reshape(-1, centered.shape[1]).astype(np.float64)
    eigenvalues, vectors = np.linalg.eigh(rows.T @ rows / len(rows))
    eigenvalues = np.maximum(eigenvalues, _MIN_VARIANCE)
    gains = (eigenvalues + _EIGENVALUE_FLOOR * eigenvalues.mean()) ** -0.25
    gains /= np.sqrt(np.mean(gains**2 * eigenvalues))
    return np.asarray((vectors * gains) @ vectors.T, np.float32)


class TrainableLayer:
    """A RectifierLayer in float32. `parameters` holds its even and odd weights, and its intercept.

    They apply to inputs that are centered and, in a layer of several patches, preconditioned.
    """

    def __init__(
        self, layout: PatchLayout, n_filters: int, inputs: Array, rng: np.random.Generator
    ) -> None:
        left = np.flatnonzero(np.arange(len(layout.flip_order)) <= layout.flip_order)
        self.input_indices = layout.indices[:, [left, layout.flip_order[left]]].astype(
            np.int32, "C"
        )
        outputs = np.arange(len(layout.indices) * 2 * n_filters, dtype=np.int32)
        self.flip_order = outputs.reshape(-1, 2, n_filters)[layout.partners, ::-1].ravel()
        even, odd = _fold_inputs(inputs, self.input_indices)
        self.mean = even.mean(axis=(0, 2))
        self.preconditioners: list[Array] = []
        if len(layout.indices) > 1:
            self.preconditioners = [*map(_compute_preconditioner, (even - self.mean[:, None], odd))]
        weights = rng.normal(0, _RESPONSE_STD / np.sqrt(len(left)), (2, n_filters, len(left)))
        self.parameters = [*weights.astype(np.float32), np.zeros(n_filters, np.float32)]

    def _precondition(self, matrices: Sequence[Array]) -> Sequence[Array]:
        if not self.preconditioners:
            return matrices
        return list(map(np.matmul, matrices, self.preconditioners, strict=True))

    def load_weights(self, layer: RectifierLayer) -> None:
        """Continue from `layer`, if it has this layer's shape."""
        weights = [layer.even.to_dense(), layer.odd.to_dense()]
        if weights[0].shape == self.parameters[0].shape and np.array_equal(
            layer.input_indices, self.input_indices
        ):
            intercept = layer.intercept + weights[0] @ self.mean
            for parity, preconditioner in enumerate(self.preconditioners):
                weights[parity] = weights[parity] @ np.linalg.inv(preconditioner)
            self.parameters = [*weights, intercept]

    def quantize(self) -> RectifierLayer:
        """Return the layer with 8-bit weights."""
        even, odd = map(QuantizedMatrix.from_dense, self._precondition(self.parameters[:2]))
        intercept = self.parameters[2] - even.to_dense() @ self.mean
        return RectifierLayer(self.input_indices, even, odd, intercept, self.flip_order)

    def compute_outputs(self, inputs: Array) -> Array:
        """Return the activations, and keep what `compute_gradients` needs."""
        self._folded = _fold_inputs(inputs, self.input_indices)
        weights = self._precondition(self.parameters[:2])
        even, odd = map(np.matmul, weights, self._folded, strict=True)
        even += (self.parameters[2] - weights[0] @ self.mean)[:, None]
        outputs = np.empty((len(even), 2, *even.shape[1:]), even.dtype)
        np.add(even, odd, out=outputs[:, 0])
        np.subtract(even, odd, out=outputs[:, 1])
        self._is_active = outputs > 0
        outputs *= self._is_active
        return outputs.reshape(-1, inputs.shape[1])

    def compute_gradients(self, output_slopes: Array) -> list[Array]:
        """Return the gradients of `parameters`. `output_slopes` is overwritten."""
        slopes = output_slopes.reshape(self._is_active.shape)
        slopes *= self._is_active
        self._slopes = slopes[:, 0] + slopes[:, 1], slopes[:, 0] - slopes[:, 1]
        intercept = self._slopes[0].sum(axis=0).sum(axis=1)
        even, odd = (
            (slope @ folded.swapaxes(1, 2)).sum(axis=0)
            for slope, folded in zip(self._slopes, self._folded, strict=True)
        )
        even -= intercept[:, None] * self.mean
        return [*self._precondition([even, odd]), intercept]

    def compute_input_slopes(self) -> Array:
        """Return the slopes of a dense layer's inputs, after `compute_gradients`."""
        even, odd = (self.parameters[parity].T @ self._slopes[parity][0] for parity in (0, 1))
        slopes = np.empty((2 * len(even), even.shape[1]), even.dtype)
        slopes[self.input_indices[0, 0]] = even + odd
        slopes[self.input_indices[0, 1]] = np.subtract(even, odd, out=even)
        return slopes


class LayeredModel:
    """Trainable layers, then the parameters of `compute_gradients`, which `kernel` holds."""

    def __init__(
        self,
        recipe: StageRecipe,
        features: Array,
        targets: Pair,
        initial_layers: Sequence[RectifierLayer],
        rng: np.random.Generator,
    ) -> None:
        """Initialize from a sample of float features, and from the `initial_layers` that fit."""
        activations, layout = features.T, list_patches(recipe.descriptor)
        self.layers: list[TrainableLayer] = []
        for index, n_filters in enumerate(recipe.layer_sizes):
            layer = TrainableLayer(layout, n_filters, activations, rng)
            if index < len(initial_layers):
                layer.load_weights(initial_layers[index])
            self.layers.append(layer)
            activations = layer.compute_outputs(activations)
            layout = make_dense_layout(layer.flip_order)
        direct, flipped = np.split(activations, 2)
        self.mean = (direct + flipped).mean(axis=1)
        n_scores, n_landmarks = recipe.n_projection_components // 2, recipe.n_landmarks or 1
        variance = max(2 * float(activations.var(axis=1).mean()), _MIN_VARIANCE)
        score_std = _SCORE_NORM / np.sqrt(2 * n_scores * len(direct) * variance)
        parameters = [
            *rng.normal(0, score_std, (2, len(direct), n_scores)),
            *rng.normal(0, _LANDMARK_NORM / np.sqrt(2 * n_scores), (2, n_landmarks, n_scores)),
            *(np.zeros((n_landmarks, part.shape[1])) for part in targets),
            targets[0].mean(axis=0),
        ]
        self.kernel = [parameter.astype(features.dtype) for parameter in parameters]

    @property
    def parameters(self) -> list[Array]:
        return [*(array for layer in self.layers for array in layer.parameters), *self.kernel]

    def fold_outputs(self, features: Array) -> Pair:
        """Return the centered even outputs and the odd outputs of the last layer, as rows."""
        activations = np.ascontiguousarray(features.T)
        for layer in self.layers:
            activations = layer.compute_outputs(activations)
        direct, flipped = np.split(activations, 2)
        return (direct + flipped - self.mean[:, None]).T, (direct - flipped).T

    def compute_gradients(self, features: Array, targets: Pair) -> list[Array]:
        """Return the gradients of `parameters` for one batch."""
        gradients, score_slopes = compute_gradients(
            self.kernel, self.fold_outputs(features), targets
        )
        even, odd = (self.kernel[parity] @ score_slopes[parity].T for parity in (0, 1))
        slopes = np.vstack([even + odd, even - odd])
        for layer in reversed(self.layers):
            gradients = layer.compute_gradients(slopes) + gradients
            if layer is not self.layers[0]:
                slopes = layer.compute_input_slopes()
        return gradients


def train_layers(
    recipe: StageRecipe, features: Array, targets: Pair, initial_layers: Sequence[RectifierLayer]
) -> LayeredModel:
    """Fit a model to quantized `features` and float32 `targets` with a scale of about 1."""
    if len(recipe.layer_sizes) < 2 or min(recipe.layer_sizes) < 1 or recipe.n_epochs < 1:
        raise ValueError(
            "A stage with layers needs 2 or more positive layer_sizes and n_epochs >= 1, got "
            f"{recipe.layer_sizes} and {recipe.n_epochs}."
        )
    rng, n_dense_layers = np.random.default_rng(0), len(recipe.layer_sizes) - 1
    sample = dequantize_features(features[rng.permutation(len(features))[:_N_CALIBRATION_SAMPLES]])
    model = LayeredModel(recipe, sample, targets, initial_layers, rng)
    step_sizes = [_PATCH_STEP] * 3 + [_DENSE_STEP] * 3 * n_dense_layers
    step_sizes += [_PROJECTION_STEP] * 2 + [_LANDMARK_STEP] * 2 + [_COEF_STEP] * 3
    decays = [_WEIGHT_DECAY, _WEIGHT_DECAY, 0] * len(model.layers) + [_WEIGHT_DECAY] * 2 + [0] * 5
    batches = list(iterate_batches(len(features), recipe.n_epochs, rng))
    optimizer = Adam(model.parameters, step_sizes, len(batches), decays)
    for rows in batches:
        batch_targets = targets[0][rows], targets[1][rows]
        optimizer.apply_gradients(
            model.compute_gradients(dequantize_features(features[rows]), batch_targets)
        )
    return model
