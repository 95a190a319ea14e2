"""Cross-validation and repeated fits: the interface to the batched solvers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._kernels.batch.products import compute_sse_paths
from .._utils.validation import Array, Matrix
from ._batch.dataset import Dataset
from ._batch.problems import HeldOutFits, ModelSettings, Output, Problems
from ._batch.scheduler import solve_problems
from ._batch.single import fit_single
from ._models import LatentModel
from ._scaling import ColumnScaler, WeightSummary
from ._solvers.covariance import try_fit_covariance
from ._splitting import Folds

__all__ = [
    "Dataset",
    "HeldOutResult",
    "ModelSettings",
    "cross_validate",
    "cross_validate_dataset",
    "cross_validate_permutations",
    "fit_resamples",
    "refit_dataset",
]


def _compute_fit_errors(problems: Problems, fits: HeldOutFits) -> tuple[Array, Array]:
    """Return the problems of `fits`, and their weighted squared errors (fits, components, m)."""
    targets = problems.get_targets(fits.problems, fits.test_indices)
    residuals = np.subtract(targets, fits.y_mean[:, :, None], order="C")
    errors = compute_sse_paths(residuals, fits.scores, fits.y_loadings, fits.test_weights)
    errors *= problems.dataset.max_weight
    return fits.problems, errors


@dataclass(frozen=True, eq=False)
class HeldOutResult:
    """Every fold's model on its test rows. Row i of each array is for `rows[i]`."""

    problems: Problems
    parts: list[HeldOutFits]

    @property
    def folds(self) -> Folds:
        """The folds."""
        return self.problems.folds

    @property
    def rows(self) -> Array:
        """The test rows of all folds, concatenated."""
        return self.folds.test_indices

    def _concatenate(self, values: list[Array]) -> Array:
        """Convert one array (fits, max_test_rows, ...) for each part to one (rows, ...)."""
        folds = self.folds
        result = np.empty((len(self.rows), *values[0].shape[2:]))
        for fits, part_values in zip(self.parts, values, strict=True):
            positions = np.arange(part_values.shape[1])
            is_test_row = positions < folds.test_sizes[fits.problems, None]
            positions = positions + folds.test_offsets[fits.problems, None]
            result[positions[is_test_row]] = part_values[is_test_row]
        return result

    def predict(self, n_components: int) -> Array:
        """Return the predictions (rows, targets). They are constant past a fold's rank."""
        kept = np.s_[:, :n_components]
        return self._concatenate(
            [
                (
                    np.einsum("bah,bam->bmh", fits.scores[kept], fits.y_loadings[kept])
                    + fits.y_mean[:, :, None]
                ).transpose(0, 2, 1)
                for fits in self.parts
            ]
        )

    def compute_squared_errors(self) -> Array:
        """Return the weighted sums of squared errors, (folds, n_components, targets)."""
        problems = self.problems
        errors = np.empty(
            (len(problems.folds), problems.settings.n_components, problems.Y.shape[1])
        )
        for fits in self.parts:
            errors[fits.problems, : problems.n_components] = _compute_fit_errors(problems, fits)[1]
        errors[:, problems.n_components :] = errors[:, problems.n_components - 1, None]
        return errors

    @property
    def hotelling_t2(self) -> Array:
        """T² with all components."""
        return self._concatenate(
            [
                np.einsum("bah,bah,b->bh", fits.scores, fits.scores, fits.score_precision)
                for fits in self.parts
            ]
        )

    @property
    def q_residuals(self) -> Array:
        """Q with all components, if diagnostics were requested."""
        return self._concatenate([np.asarray(fits.q_residuals) for fits in self.parts])


def _validate_targets(dataset: Dataset, Y: Array) -> None:
    """Raise if any row of Y is invalid, whether or not it is in a training fold."""
    summary = WeightSummary.from_data(len(Y), dataset.sample_weight)
    ColumnScaler.from_targets(Y, dataset.sample_weight, summary, scale=False)


def cross_validate_dataset(
    dataset: Dataset, Y: Array, folds: Folds, settings: ModelSettings, output: Output = "scores"
) -> HeldOutResult:
    """Return `cross_validate` of a dataset, which keeps its dot products for other settings."""
    _validate_targets(dataset, Y)
    problems = Problems(dataset, Y, settings, output, folds, np.arange(len(folds)))
    return HeldOutResult(problems, list(solve_problems(problems, lambda fits: fits)))


def cross_validate(
    X: Matrix,
    Y: Array,
    sample_weight: Array | None,
    folds: Folds,
    settings: ModelSettings,
    *,
    diagnostics: bool = False,
) -> HeldOutResult:
    """Fit every training fold, and evaluate it on its test rows. `diagnostics` adds Q."""
    output: Output = "diagnostics" if diagnostics else "scores"
    return cross_validate_dataset(Dataset(X, sample_weight), Y, folds, settings, output)


def refit_dataset(dataset: Dataset, Y: Array, settings: ModelSettings) -> LatentModel:
    """Fit all rows, from the statistics that cross-validation left if they are accurate."""
    model = None
    if dataset.statistics is not None:
        model = try_fit_covariance(
            dataset.statistics,
            settings.n_components,
            scale=settings.scale,
            itemsize=dataset.X.itemsize,
        )
    return model or fit_single(dataset.X, Y, dataset.sample_weight, settings)


def cross_validate_permutations(
    dataset: Dataset,
    Y: Array,
    folds: Folds | list[Folds],
    permutations: Array,
    settings: ModelSettings,
) -> Iterator[tuple[Array, Array, Array]]:
    """Cross-validate Y[permutation] for each row of `permutations`: in shared or its own folds.

    Yields arrays over some fits: the permutation, the fold within it, and the squared errors
    (fits, components, targets). Counts of components that no fit can reach are left out.
    """
    _validate_targets(dataset, Y)
    permutations = np.ascontiguousarray(permutations)
    if isinstance(folds, Folds):
        fold_index, permutation_index = np.divmod(
            np.arange(len(folds) * len(permutations)), len(permutations)
        )
        weighting_index = fold_index
    else:
        fold_index = np.concatenate([np.arange(len(own)) for own in folds])
        permutation_index = np.repeat(np.arange(len(folds)), [len(own) for own in folds])
        folds, weighting_index = Folds.concatenate(folds), np.arange(len(fold_index))
    problems = Problems(
        dataset, Y, settings, "scores", folds, weighting_index, permutations, permutation_index
    )
    for indices, errors in solve_problems(problems, partial(_compute_fit_errors, problems)):
        yield permutation_index[indices], fold_index[indices], errors


def fit_resamples(
    dataset: Dataset, Y: Array, weightings: Folds | Array, settings: ModelSettings
) -> Iterator[tuple[Array, Array, Array]]:
    """Fit a linear model to each training fold, or for each row of sample weight multipliers.

    Yields arrays over some fits: the weighting, coef (fits, targets, features), and VIP.
    """
    _validate_targets(dataset, Y)
    problems = Problems(dataset, Y, settings, "coef", weightings, np.arange(len(weightings)))
    return solve_problems(problems, lambda fits: fits)
