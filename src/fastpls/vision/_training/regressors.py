"""Fits one stage of a pose model from its training samples."""

from collections.abc import Sequence

import numpy as np

from ..._utils.validation import Array
from ...pls._maps import AffineMap
from ...pls._models import LatentModel
from ...pls._solvers.linear import fit_linear
from ...pls._solvers.nystroem import fit_kernel_or_nystroem
from ..coding import ANGLE_FLIP_SIGNS
from ..model import RegressionStage
from ..recipes import StageRecipe
from ..symmetric import RectifierLayer
from .samples import StageSamples
from .symmetric import fit_layered_map, fit_symmetric_map, truncate_residual_basis

# Past this many samples, landmarks replace the exact kernel: their cost is linear in the samples.
_MAX_EXACT_SAMPLES = 16_000
_DEFAULT_LANDMARKS = 6000


def fit_model(recipe: StageRecipe, X: Array, Y: Array) -> LatentModel:
    """Fit the recipe's regressor, on features that are already projected if it projects."""
    if recipe.gamma is None:
        return fit_linear(X, Y, None, recipe.n_components, scale=False)
    gamma = recipe.gamma / (float(X.var(axis=0).sum()) or 1 if recipe.relative_gamma else 1)
    max_exact_samples = _MAX_EXACT_SAMPLES if recipe.n_landmarks is None else 0
    model = fit_kernel_or_nystroem(
        X,
        Y,
        None,
        recipe.n_components,
        gamma=gamma,
        max_exact_samples=max_exact_samples,
        n_landmarks=recipe.n_landmarks or _DEFAULT_LANDMARKS,
    )
    return model if len(X) <= max_exact_samples else truncate_residual_basis(model)


def _augment_with_flips(samples: StageSamples, flip_order: Array) -> tuple[Array, Array, Array]:
    """Return the features, targets and angles, followed by those of the mirror images."""
    X, Y, angles = samples.features, samples.targets, samples.angles
    if samples.flip_signs is None:
        return X, Y, angles
    both = np.empty((2, *X.shape), X.dtype)
    both[0] = X
    np.take(X, flip_order, axis=1, out=both[1], mode="clip")
    return (
        both.reshape(-1, X.shape[1]),
        np.vstack([Y, Y * samples.flip_signs]),
        np.vstack([angles, angles * ANGLE_FLIP_SIGNS[: angles.shape[1]]]),
    )


def _fit_projection(recipe: StageRecipe, X: Array, Y: Array, angles: Array) -> AffineMap:
    n_components = recipe.n_projection_components
    if recipe.ssmr is None:
        return fit_linear(X, Y, None, n_components, scale=False).build_map("scores", np.float32)
    from ...manifold.embedding import SSMRParams, fit_projection

    params, is_face = SSMRParams(n_components=n_components, **recipe.ssmr), ~np.isnan(angles[:, 0])
    return fit_projection(X[is_face], angles[is_face], None, params).build_map(np.float32)


def fit_stage(
    recipe: StageRecipe,
    samples: StageSamples,
    *,
    residual: bool,
    initial_layers: Sequence[RectifierLayer] = (),
) -> RegressionStage:
    """Fit a stage. With `residual`, it also gives each window's distance to its latent subspace."""
    flip_order = recipe.descriptor.mirror_order()
    if recipe.layer_sizes and samples.flip_signs is not None:
        layered_map = fit_layered_map(recipe, samples, initial_layers, residual=residual)
        return RegressionStage(recipe.descriptor, None, layered_map, samples.flip_signs)
    if recipe.symmetric and samples.flip_signs is not None:
        symmetric_map = fit_symmetric_map(recipe, samples, flip_order, residual=residual)
        return RegressionStage(recipe.descriptor, None, symmetric_map, samples.flip_signs)
    X, Y, angles = _augment_with_flips(samples, flip_order)
    projection = None
    if recipe.n_projection_components:
        projection = _fit_projection(recipe, X, Y, angles)
        if len(projection.coef):
            X = projection.compiled(X)[0]
        else:  # The targets are constant.
            projection = None
    regressor = fit_model(recipe, X, Y).build_map("targets", np.float32, residual=residual)
    return RegressionStage(recipe.descriptor, projection, regressor, samples.flip_signs)
