"""Rectifier layers: their gradients, their compiled form, and a stage that is fitted with them."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_close

from fastpls import PyramidHOG
from fastpls.vision._training.landmarks import compute_kernel_features
from fastpls.vision._training.layers import LayeredModel
from fastpls.vision._training.samples import StageSamples, dequantize_features, quantize_features
from fastpls.vision._training.symmetric import fit_layered_map
from fastpls.vision.face_shape import MEAN_FACE_POINTS
from fastpls.vision.hog import PoseIndexedHOG, list_patches
from fastpls.vision.recipes import StageRecipe, make_local_hog
from fastpls.vision.symmetric import compile_layers

DESCRIPTORS = [make_local_hog(6, 4, 24, 1), PoseIndexedHOG(MEAN_FACE_POINTS, bins=4)]
FLIP_SIGNS = np.array([-1.0, 1])


def make_recipe(descriptor):
    settings = {"n_projection_components": 8, "n_landmarks": 16, "layer_sizes": (5, 9, 7)}
    return StageRecipe(descriptor, 16, 0.8, n_epochs=25, **settings)


def make_features(descriptor, n_samples, rng):
    features = rng.random((n_samples, descriptor.n_features), np.float32)
    return features / np.linalg.norm(features, axis=1, keepdims=True)


def make_model(descriptor, initial_layers=(), seed=0):
    rng = np.random.default_rng(seed)
    features, targets = make_features(descriptor, 40, rng), rng.normal(size=(2, 40, 2))
    model = LayeredModel(make_recipe(descriptor), features, targets, initial_layers, rng)
    return model, features, targets


@pytest.mark.parametrize("descriptor", DESCRIPTORS)
def test_flip_maps_each_patch_to_its_partner(descriptor):
    indices, flip_order, partners = list_patches(descriptor)
    assert np.array_equal(descriptor.mirror_order()[indices], indices[partners][:, flip_order])


@pytest.mark.parametrize("descriptor", DESCRIPTORS)
def test_gradients_match_finite_differences(descriptor):
    (model, features, targets), rng = make_model(descriptor), np.random.default_rng(1)
    features = features.astype(float)
    model.kernel = [array + rng.normal(0, 0.1, array.shape) for array in model.kernel]
    for layer in model.layers:
        layer.parameters = [array.astype(float) for array in layer.parameters]

    def compute_loss():
        scores = list(map(np.matmul, model.fold_outputs(features), model.kernel[:2], strict=True))
        even, odd = compute_kernel_features(scores, model.kernel[2:4])
        outputs = np.array([even @ model.kernel[4] + model.kernel[6], odd @ model.kernel[5]])
        return np.sqrt((outputs - targets) ** 2 + 0.2**2).sum()

    gradients, loss = model.compute_gradients(features, targets), compute_loss()
    for parameter, gradient in zip(model.parameters, gradients, strict=True):
        step = 1e-8 * rng.normal(size=gradient.shape)
        parameter += step
        assert compute_loss() - loss == pytest.approx((gradient * step).sum(), rel=1e-3)
        parameter -= step


@pytest.mark.parametrize("descriptor", DESCRIPTORS)
def test_compiled_and_reloaded_layers_match_the_trainable_ones(descriptor):
    model, features, _ = make_model(descriptor)
    layers = tuple(layer.quantize() for layer in model.layers)
    sequence = compile_layers(layers, descriptor.n_features)
    outputs = sequence.transform(features)
    flipped = sequence.transform(features[:, descriptor.mirror_order()].copy())
    assert_close(flipped, outputs[:, layers[-1].flip_order], 1e-5)
    for candidate in (model, make_model(descriptor, layers, seed=1)[0]):
        even, odd = candidate.fold_outputs(features)
        even = even + candidate.mean
        assert_close(np.hstack([even + odd, even - odd]) / 2, outputs, 0.05)


def test_fit_learns_a_function_that_no_linear_map_gives():
    descriptor, rng = DESCRIPTORS[0], np.random.default_rng(0)
    order, (first, second) = descriptor.mirror_order(), make_features(descriptor, 2, rng) ** 4
    odd, even = rng.uniform(-1, 1, (2, 3000, 1))
    patterns = odd * (first - first[order]) + even * (second + second[order])
    features = (0.08 + 0.05 * patterns / np.abs(patterns).max()).astype(np.float32)
    targets, quantized = np.hstack([odd * even, np.abs(odd)]), quantize_features(features)
    assert_close(dequantize_features(quantized), features, 0.02)
    samples = StageSamples(
        quantized, targets, targets.std(axis=0), FLIP_SIGNS, odd, np.empty((3000, 0))
    )
    fitted = fit_layered_map(make_recipe(descriptor), samples, (), residual=True)
    outputs, residuals = fitted.compile(order, FLIP_SIGNS).predict(features)
    assert (np.abs(outputs - targets).mean(axis=0) < 0.2 * targets.std(axis=0)).all()
    assert residuals.shape == (3000,)


def test_invalid_layers_are_rejected():
    descriptor = DESCRIPTORS[0]
    first, second, _ = (layer.quantize() for layer in make_model(descriptor)[0].layers)
    for layers in [
        (replace(first, input_indices=first.input_indices + 1),),
        (replace(first, input_indices=first.input_indices - 1),),
        (replace(first, intercept=first.intercept[1:]),),
        (replace(first, odd=second.odd),),
        (second, second),
    ]:
        with pytest.raises(ValueError, match="do not match"):
            compile_layers(layers, descriptor.n_features)
    with pytest.raises(ValueError, match="Layers need"):
        list_patches(PyramidHOG())
    samples = StageSamples(*[np.ones((4, 2))] * 2, np.ones(2), FLIP_SIGNS, *[np.ones((4, 1))] * 2)
    with pytest.raises(ValueError, match="layer_sizes"):
        fit_layered_map(
            replace(make_recipe(descriptor), layer_sizes=(4,)), samples, (), residual=False
        )
