"""The symmetric regressor: its compiled form, its fit, and its gradients."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import assert_close
from hypothesis import given
from hypothesis import strategies as st

from fastpls import PyramidHOG
from fastpls.vision._training.landmarks import compute_gradients
from fastpls.vision._training.samples import StageSamples
from fastpls.vision._training.symmetric import fit_symmetric_map
from fastpls.vision.recipes import StageRecipe
from fastpls.vision.symmetric import ParityMap, QuantizedMatrix, SymmetricKernelMap

FLIP_SIGNS = np.array([-1.0, 1, 1])


def compute_rbf(points, landmarks):
    return np.exp(-((points[:, None] - landmarks) ** 2).sum(axis=2))


def compute_parity_kernels(scores, landmarks):
    direct = compute_rbf(np.hstack(scores), np.hstack(landmarks))
    flipped = compute_rbf(np.hstack(scores), np.hstack([landmarks[0], -landmarks[1]]))
    return direct + flipped, direct - flipped


def make_parity_map(rng, shape, n_outputs):
    n_pairs, n_scores, n_landmarks = shape
    return ParityMap(
        QuantizedMatrix.from_dense(
            rng.normal(size=(n_scores, n_pairs)) / np.sqrt(4 * n_pairs * n_scores)
        ),
        rng.normal(0, 0.02, n_scores).astype(np.float32),
        QuantizedMatrix.from_dense(
            rng.normal(size=(n_landmarks, n_scores)) / np.sqrt(4 * n_scores)
        ),
        rng.uniform(0.5, 1, (n_outputs, n_landmarks)).astype(np.float32),
        rng.normal(size=n_outputs).astype(np.float32),
    )


@given(st.integers(1, 90), st.integers(1, 70), st.integers(1, 70))
def test_compiled_map_matches_the_formula(n_features, n_scores, n_landmarks):
    rng, shape = np.random.default_rng(0), ((n_features + 1) // 2, n_scores, n_landmarks)
    halves = make_parity_map(rng, shape, 2), make_parity_map(rng, shape, 1)
    X = rng.random((3, n_features), np.float32)
    left, right = X[:, : shape[0]], X[:, ::-1][:, : shape[0]]
    scores = [
        folded @ half.projection.to_dense().T + half.projection_intercept
        for folded, half in zip((left + right, left - right), halves, strict=True)
    ]
    kernels = compute_parity_kernels(scores, [half.landmarks.to_dense() for half in halves])
    even, odd = (K @ half.coef.T + half.intercept for K, half in zip(kernels, halves, strict=True))
    regressor = SymmetricKernelMap(*halves).compile(np.arange(n_features)[::-1], FLIP_SIGNS)
    assert_close(regressor.predict(X)[0], np.hstack([odd, even]), 5e-3)


def test_mismatched_arrays_are_rejected():
    rng = np.random.default_rng(0)
    even, odd = make_parity_map(rng, (4, 3, 5), 2), make_parity_map(rng, (4, 3, 5), 1)
    for invalid in [
        replace(odd, coef=odd.coef[:, :4].copy()),
        replace(odd, intercept=odd.intercept[:0]),
        replace(odd, projection=replace(odd.projection, row_scales=odd.projection.row_scales[:2])),
        make_parity_map(rng, (3, 3, 5), 1),
    ]:
        with pytest.raises(ValueError, match=r"match|one scale"):
            SymmetricKernelMap(even, invalid).compile(np.arange(8)[::-1], FLIP_SIGNS)
    with pytest.raises(ValueError, match="permutation"):
        SymmetricKernelMap(even, odd).compile(np.arange(8) + 1, FLIP_SIGNS)


def make_samples(n_samples, seed):
    """Return 24 features whose reversal negates the first of two latent variables."""
    rng = np.random.default_rng(seed)
    odd, even = rng.uniform(-1, 1, (2, n_samples, 1))
    position = np.linspace(-1.5, 1.5, 24)
    X = np.exp(-((position - odd) ** 2) * (2 + even)) + rng.normal(0, 0.02, (n_samples, 24))
    Y = np.hstack([10 * odd * even, 0.1 * np.cos(3 * odd), even])
    angles, no_corrections = np.hstack([odd, even]), np.empty((n_samples, 0))
    return StageSamples(X.astype(np.float32), Y, Y.std(axis=0), FLIP_SIGNS, angles, no_corrections)


def test_fit_is_accurate_and_exactly_equivariant():
    training, test, order = make_samples(3000, 0), make_samples(300, 1), np.arange(24)[::-1]
    recipe = StageRecipe(PyramidHOG(), 30, 0.8, n_projection_components=6, n_landmarks=12)
    errors = []
    for n_epochs in (0, 30):
        fitted = fit_symmetric_map(
            replace(recipe, n_epochs=n_epochs), training, order, residual=True
        )
        regressor = fitted.compile(order, FLIP_SIGNS)
        outputs, residuals = regressor.predict(test.features)
        errors.append(np.mean(np.abs(outputs - test.targets) / test.target_scale))
        flipped_outputs, flipped_residuals = regressor.predict(test.features[:, order].copy())
        assert_close(flipped_outputs * FLIP_SIGNS, outputs, 1e-5)
        assert_close(flipped_residuals, residuals, 1e-4)
        outliers = np.random.default_rng(0).random((50, 24), np.float32)
        assert np.median(regressor.predict(outliers)[1]) > 1.3 * np.median(residuals)
    assert errors[1] < min(0.12, 0.8 * errors[0])


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    inputs, targets = rng.normal(size=(2, 7, 4)), rng.normal(size=(2, 7, 2))
    shapes = [(4, 3), (4, 3), (5, 3), (5, 3), (5, 2), (5, 2), (2,)]
    parameters = [rng.normal(0, 0.3, shape) for shape in shapes]

    def compute_loss(values):
        even, odd = compute_parity_kernels(inputs @ np.array(values[:2]), values[2:4])
        errors = np.array([even @ values[4] + values[6], odd @ values[5]]) - targets
        return np.sqrt(errors**2 + 0.2**2).sum()

    for index, gradient in enumerate(compute_gradients(parameters, inputs, targets)[0]):
        step, shifted = 1e-7 * rng.normal(size=gradient.shape), list(parameters)
        shifted[index] = parameters[index] + step
        change = compute_loss(shifted) - compute_loss(parameters)
        assert change == pytest.approx((gradient * step).sum(), rel=1e-3)
