"""Fits a SymmetricKernelMap: a PLS projection and Nystroem kernel PLS for each parity.

Arrays that come in pairs are ordered (even, odd). An odd quantity has mean zero over the samples
and their mirror images, so its statistics are not centered and its maps have no intercept.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import svd
from scipy.linalg.lapack import dpstrf

from ..._utils.linalg import compute_squared_norms, multiply_transposed
from ..._utils.validation import Array
from ...pls._kernel_functions import Kernel
from ...pls._models import KernelModel
from ...pls._solvers.covariance import fit_from_statistics
from ...pls._solvers.nystroem import NystroemBasis
from ...pls._statistics import SufficientStatistics, compute_sufficient_statistics
from ..coding import ANGLE_FLIP_SIGNS
from ..recipes import StageRecipe
from ..symmetric import (
    ParityMap,
    QuantizedMatrix,
    RectifierLayer,
    SymmetricKernelMap,
    compile_layers,
)
from .landmarks import Pair, compute_kernel_features, optimize_landmarks
from .layers import train_layers
from .samples import StageSamples, dequantize_features
from .states import BOX_FLIP_SIGNS

_BLOCK_ROWS = 8192
_N_GAUSSIAN_TARGETS = 192  # For each parity.
_GAUSSIAN_TARGET_GAMMA = 2.0  # In units of 1 / the variance of the latent states.
_POSE_STD = 1.6  # Of the poses in the latent states, where each correction has about 1.
_OUTPUT_WEIGHT = 0.4  # Of the stage's own targets, relative to the Gaussian ones.
_PLS_COMPONENTS_PER_SCORE = 2
_INPUTS_PER_SCORE = 3  # The landmark optimization mixes this many PLS scores into each of its own.
# The ridge penalty, relative to a kernel feature's variance, covers float32 rounding in the sums.
_RIDGE = 1e-5
# The leading components suffice to recognize a face, and each costs as much as an output.
_MAX_RESIDUAL_COMPONENTS = 16
_AUXILIARY_ANGLE_SCALE = 20  # In degrees: the error that counts as much as a target's scale.
_MAX_LAYERED_KERNEL_SAMPLES = 150_000  # After layers, kernel PLS has few coefficients to fit.
_MIN_STD = 1e-6  # Replaces the standard deviation of a constant.
_MIN_PIVOT = 1e-4  # A landmark that the others span this closely would only magnify rounding.


def truncate_residual_basis(
    model: KernelModel, n_components: int = _MAX_RESIDUAL_COMPONENTS
) -> KernelModel:
    """Return the model with a residual that uses only its leading components."""
    rows = [*range(min(n_components, len(model.residual_coef) - 1)), -1]
    return replace(
        model,
        residual_coef=model.residual_coef[rows],
        residual_intercept=model.residual_intercept[rows],
    )


def _split_by_parity(rows: Array, flip_signs: Array) -> Pair:
    return rows[:, flip_signs > 0], rows[:, flip_signs < 0]


def _iterate_blocks(n_rows: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK_ROWS) for start in range(0, n_rows, _BLOCK_ROWS))


def _accumulate_statistics(
    get_block: Callable[[slice], tuple[Pair, Pair]], n_rows: int
) -> list[SufficientStatistics]:
    """Return the even and the odd statistics of the features and targets that `get_block` gives."""
    totals: list[SufficientStatistics] = []
    for rows in _iterate_blocks(n_rows):
        parts = [
            compute_sufficient_statistics(X, np.ascontiguousarray(Y, np.float32), None, np.float32)
            for X, Y in zip(*get_block(rows), strict=True)
        ]
        totals = (
            list(map(SufficientStatistics.merge_inplace, totals, parts, strict=True))
            if totals
            else parts
        )
    even, odd = totals
    # The same statistics with the opposite mean are those of the mirror images.
    return [even, odd.merge(replace(odd, mean=-odd.mean), 1)]


def _standardize_latent_states(samples: StageSamples) -> Pair:
    """Return each face sample's correction and pose, on comparable scales."""
    corrections, angles = samples.corrections, samples.angles[: len(samples.corrections)]
    angle_signs = ANGLE_FLIP_SIGNS[: angles.shape[1]]
    correction_signs = np.concatenate([BOX_FLIP_SIGNS, angle_signs])[: corrections.shape[1]]
    centered = angles - angles.mean(axis=0) * (angle_signs > 0)
    scaled = [
        corrections / np.maximum(corrections.std(axis=0), _MIN_STD),
        centered * (_POSE_STD / max(np.linalg.norm(angles.std(axis=0)), _MIN_STD)),
    ]
    flip_signs = np.concatenate([correction_signs, angle_signs])
    return _split_by_parity(np.hstack(scaled, dtype=np.float32), flip_signs)


def _compute_total_variance(centered: Pair) -> float:
    return sum(float(compute_squared_norms(part).mean()) for part in centered)


def _build_projection_targets(
    samples: StageSamples, flip_signs: Array, rng: np.random.Generator
) -> Pair:
    """Return the stage's targets, extended by Gaussians of the joint correction and pose.

    The appearance of an offset depends on the pose. A projection fitted to the offsets alone would
    keep only their average effect, and too few directions for the kernel to separate the poses.
    """
    states, n_faces = _standardize_latent_states(samples), len(samples.corrections)
    centers = rng.choice(n_faces, min(_N_GAUSSIAN_TARGETS, n_faces), replace=False)
    gamma = _GAUSSIAN_TARGET_GAMMA / max(_compute_total_variance(states), _MIN_STD)
    states = (np.float32(gamma**0.5) * states[0], np.float32(gamma**0.5) * states[1])
    gaussians = compute_kernel_features(states, (states[0][centers], states[1][centers]))
    gaussian_std = np.sqrt(sum(part[:_BLOCK_ROWS].var(axis=0).sum() for part in gaussians))
    weight = _OUTPUT_WEIGHT * max(gaussian_std, _MIN_STD) / np.sqrt(len(flip_signs))
    padding = ((0, len(samples.targets) - n_faces), (0, 0))
    even, odd = (
        np.hstack([outputs, np.pad(extension, padding)], dtype=np.float32)
        for outputs, extension in zip(
            _split_by_parity(samples.targets * (weight / samples.target_scale), flip_signs),
            gaussians,
            strict=True,
        )
    )
    return even, odd


def _fit_pls_projection(statistics: SufficientStatistics, n_scores: int) -> tuple[Array, Array]:
    """Return a projection (n_scores, n_features) to scores of variance 1, and their importance.

    The scores are the principal components of a larger PLS model's predictions, and the
    importance of each is the standard deviation of the targets that it explains.
    """
    n_components = _PLS_COMPONENTS_PER_SCORE * n_scores
    model = fit_from_statistics(
        statistics, n_components, scale=False, itemsize=4, product_itemsize=4
    )
    if not model.n_components:
        return np.zeros((1, statistics.n_features)), np.zeros(1)
    score_std = np.sqrt(model.score_variance)[:, None]
    axes, singular_values, _ = svd(model.y_loadings * score_std, full_matrices=False)
    return axes[:, :n_scores].T @ (model.rotations / score_std), singular_values[:n_scores]


class _FoldedFeatures:
    """The sums and the differences of the features that a flip swaps, formed only in blocks."""

    def __init__(self, X: Array, flip_order: Array) -> None:
        self.X = X
        self.left = np.flatnonzero(np.arange(len(flip_order)) <= flip_order)
        self.right = flip_order[self.left]

    def get_rows(self, rows: slice) -> Pair:
        left, right = (np.take(self.X[rows], side, axis=1) for side in (self.left, self.right))
        return left + right, np.subtract(left, right, out=left)

    def project(self, matrices: Sequence[Array]) -> tuple[Pair, Pair]:
        """Return the scores of each parity, and the intercepts that center them."""
        n_even = len(matrices[0])
        unfolded = np.zeros((n_even + len(matrices[1]), self.X.shape[1]), np.float32)
        unfolded[:, self.left] = np.vstack(matrices)
        unfolded[:, self.right] += np.vstack([matrices[0], -matrices[1]])
        even, odd = np.split(multiply_transposed(self.X, unfolded), [n_even], axis=1)
        intercept = -even.mean(axis=0, dtype=np.float64).astype(np.float32)
        return (even + intercept, odd.copy()), (intercept, np.zeros(odd.shape[1], np.float32))


def _fit_embedding(
    recipe: StageRecipe, samples: StageSamples, features: _FoldedFeatures, flip_signs: Array
) -> tuple[list[Array], Pair]:
    """Return the projections to the kernel's space, in which gamma is 1, and the landmarks."""
    rng, n_scores = np.random.default_rng(0), recipe.n_projection_components // 2
    targets = _build_projection_targets(samples, flip_signs, rng)
    all_statistics = _accumulate_statistics(
        lambda rows: (features.get_rows(rows), (targets[0][rows], targets[1][rows])),
        len(samples.features),
    )
    n_inputs = n_scores * (_INPUTS_PER_SCORE if recipe.n_epochs else 1)
    matrices, importances = zip(
        *(_fit_pls_projection(statistics, n_inputs) for statistics in all_statistics), strict=True
    )
    inputs, _ = features.project(matrices)
    # A score's variance starts in proportion to its importance. They sum to the recipe's gamma.
    unit = (recipe.gamma or 1) / (sum(values[:n_scores].sum() for values in importances) or 1)
    even, odd = (np.diag(np.sqrt(unit * v))[:, :n_scores].astype(np.float32) for v in importances)
    chosen = rng.permutation(len(samples.features))[: recipe.n_landmarks]
    landmarks = (inputs[0][chosen] @ even, inputs[1][chosen] @ odd)
    scaled_targets = (samples.targets / samples.target_scale).astype(np.float32)
    outputs = _split_by_parity(scaled_targets, flip_signs)
    optimize_landmarks(inputs, outputs, (even, odd), landmarks, recipe.n_epochs, rng)
    return [even.T @ matrices[0], odd.T @ matrices[1]], landmarks


def _factor_landmark_gram(gram: Array) -> tuple[Array, Array]:
    """Return the indices of well-conditioned landmarks, and their Gram matrix's Cholesky factor."""
    factor, order, rank, _ = dpstrf(gram.astype(np.float64), tol=_MIN_PIVOT, lower=True)
    if rank == 0 or gram.diagonal().max() < _MIN_PIVOT:
        return np.zeros(1, int), np.ones((1, 1))
    return order[:rank] - 1, np.tril(factor[:rank, :rank])


def _fit_kernel_outputs(
    scores: Pair, landmarks: Pair, targets: Pair, n_components: int, *, residual: bool
) -> Iterator[tuple[Array, Array]]:
    """Yield the coefficients and the intercept of each parity."""
    # Half of each kernel feature is a kernel itself, and the two halves sum to the RBF kernel.
    grams = compute_kernel_features(landmarks, landmarks)
    factors = [_factor_landmark_gram(gram / 2) for gram in grams]

    def get_block(rows: slice) -> tuple[Pair, Pair]:
        features = compute_kernel_features((scores[0][rows], scores[1][rows]), landmarks)
        even, odd = (
            np.take(part, kept, axis=1) for part, (kept, _) in zip(features, factors, strict=True)
        )
        # One zero target stands in if a parity has none. NystroemBasis reads a second for the
        # explained variance, which is not used here.
        padded = [np.pad(part[rows], ((0, 0), (0, 2))) for part in targets]
        return (even, odd), (padded[0], padded[1])

    for parity, statistics in enumerate(_accumulate_statistics(get_block, len(scores[0]))):
        kept, factor = factors[parity]
        diagonal = np.einsum("ii->i", statistics.scatter)[: len(kept)]
        diagonal += _RIDGE * diagonal.mean()
        basis = NystroemBasis(Kernel(), np.zeros(1), np.zeros((len(kept), 1)), 2 * factor)
        model = basis.fit(statistics, n_components, is_float32=True)
        model = truncate_residual_basis(model, _MAX_RESIDUAL_COMPONENTS // 2)
        kernel_map = model.build_map("targets", np.float32, residual=residual)
        rows = np.delete(np.arange(len(kernel_map.coef)), targets[parity].shape[1])
        coef = np.zeros((len(rows), len(landmarks[0])), np.float32)
        coef[:, kept] = kernel_map.coef[rows]
        yield coef, (kernel_map.intercept[rows] * (parity == 0)).astype(np.float32)


def _fit_parity_maps(
    recipe: StageRecipe,
    samples: StageSamples,
    features: _FoldedFeatures,
    embedding: tuple[list[Array], Pair],
    *,
    residual: bool,
) -> tuple[ParityMap, ParityMap]:
    """Quantize the result of `_fit_embedding`, then fit kernel PLS, which absorbs the rounding."""
    (matrices, points), flip_signs = embedding, np.asarray(samples.flip_signs)
    projections = [QuantizedMatrix.from_dense(matrix) for matrix in matrices]
    landmarks = [QuantizedMatrix.from_dense(part) for part in points]
    scores, intercepts = features.project([projection.to_dense() for projection in projections])
    outputs = _fit_kernel_outputs(
        scores,
        (landmarks[0].to_dense(), landmarks[1].to_dense()),
        _split_by_parity(samples.targets / samples.target_scale, flip_signs),
        recipe.n_components,
        residual=residual,
    )
    halves = []
    for parity, (coef, intercept) in enumerate(outputs):
        (scale,) = _split_by_parity(samples.target_scale[None], flip_signs)[parity]
        coef[: len(scale)] *= scale[:, None]
        intercept[: len(scale)] *= scale
        halves.append(
            ParityMap(projections[parity], intercepts[parity], landmarks[parity], coef, intercept)
        )
    return halves[0], halves[1]


def _check_kernel_settings(recipe: StageRecipe) -> None:
    if recipe.gamma is None or not recipe.n_landmarks or recipe.n_projection_components < 2:
        raise ValueError("A symmetric stage needs gamma, n_landmarks and n_projection_components.")


def fit_symmetric_map(
    recipe: StageRecipe, samples: StageSamples, flip_order: Array, *, residual: bool
) -> SymmetricKernelMap:
    """Fit a map without layers."""
    _check_kernel_settings(recipe)
    features = _FoldedFeatures(samples.features, flip_order)
    embedding = _fit_embedding(recipe, samples, features, np.asarray(samples.flip_signs))
    return SymmetricKernelMap(
        *_fit_parity_maps(recipe, samples, features, embedding, residual=residual)
    )


def fit_layered_map(
    recipe: StageRecipe,
    samples: StageSamples,
    initial_layers: Sequence[RectifierLayer],
    *,
    residual: bool,
) -> SymmetricKernelMap:
    """Fit a map with layers, to quantized features. See `train_layers` for `initial_layers`."""
    _check_kernel_settings(recipe)
    # The pose is a further target of the layers, because an offset's appearance depends on it.
    angles = np.nan_to_num(samples.angles) / _AUXILIARY_ANGLE_SCALE
    targets = np.hstack([samples.targets / samples.target_scale, angles], dtype=np.float32)
    flip_signs = np.append(np.asarray(samples.flip_signs), ANGLE_FLIP_SIGNS[: angles.shape[1]])
    model = train_layers(
        recipe, samples.features, _split_by_parity(targets, flip_signs), initial_layers
    )
    layers = tuple(layer.quantize() for layer in model.layers)
    rows = np.random.default_rng(0).permutation(len(targets))[:_MAX_LAYERED_KERNEL_SAMPLES]
    sequence = compile_layers(layers, samples.features.shape[1])
    blocks = (samples.features[rows[block]] for block in _iterate_blocks(len(rows)))
    outputs = np.vstack([sequence.transform(dequantize_features(block)) for block in blocks])
    # The stored scores are centered on these samples, so the landmarks move with them.
    mean_output = outputs.mean(axis=0, dtype=np.float64).reshape(2, -1).sum(axis=0)
    even_mixing, odd_mixing, even_landmarks, odd_landmarks = model.kernel[:4]
    landmarks = even_landmarks - (mean_output - model.mean) @ even_mixing, odd_landmarks
    halves = _fit_parity_maps(
        recipe,
        replace(samples, targets=samples.targets[rows]),
        _FoldedFeatures(outputs, layers[-1].flip_order),
        ([even_mixing.T, odd_mixing.T], landmarks),
        residual=residual,
    )
    return SymmetricKernelMap(*halves, layers)
