"""Multinomial logistic calibration of a regressor's outputs, for several problems at once.

Arrays have the axes (problem, class or input, sample). With z the standardized outputs and a
constant 1, the logits are theta z. The prior on theta is normal. Its mean is the one-against-rest
discriminant of each output, and its deviation is proportional to that slope. So separable classes
get finite logits, and outputs without information give the class frequencies.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from .._utils.frozen import FrozenModel
from .._utils.validation import Array, check_real
from ._models import LatentModel

# Of a coefficient, relative to its slope. It is divided by sqrt(n_classes), as a logit sums them.
_PRIOR_RELATIVE_DEVIATION = 1.0
_AUXILIARY_RELATIVE_DEVIATION = 0.1
_INTERCEPT_DEVIATION = 10.0  # Keeps the logit of an absent class finite.
# Divided by sqrt(n). Held-out outputs of noise correlate negatively with the labels, and must
# not reverse the predictions.
_MIN_SLOPE = 0.05
_MAX_SLOPE = 3.0  # The discriminant is overconfident for classes that are not normal.
_MAX_NEWTON_STEPS = 100
_MAX_STEP_HALVINGS = 40
_TOLERANCE = 1e-3  # On the squared Newton decrement, in nats, before a last step that squares it.
_MAX_DIRECT_PARAMETERS = 160  # Above this, forming the Hessian costs more than iterating.
_MAX_HESSIAN_BLOCK_SIZE = 2**20


@dataclass(frozen=True, eq=False)
class LogitMap(FrozenModel):
    """Logits are outputs coef' + scores score_coef' + intercept.

    Probabilities are softmax(inverse_temperature logits).
    """

    coef: Array  # (n_classes, n_outputs)
    intercept: Array  # (n_classes,)
    inverse_temperature: float = 1.0
    score_coef: Array | None = None  # (n_classes, n_components)

    def compute_logits(self, outputs: Array) -> Array:
        """Return (n_samples, n_classes) for outputs (n_samples, n_outputs), without scores."""
        return outputs @ self.coef.T + self.intercept

    @cached_property
    def _composed_models(self) -> dict[LatentModel, LatentModel]:
        return {}

    def compose(self, model: LatentModel) -> LatentModel:
        """Return the model whose targets are the logits of `model`'s outputs. It is cached."""
        if model not in self._composed_models:
            loadings = model.y_loadings * model.y_scale @ self.coef.T
            self._composed_models[model] = replace(
                model,
                y_mean=self.compute_logits(model.y_mean),
                y_scale=np.ones(len(self.coef)),
                y_loadings=loadings if self.score_coef is None else loadings + self.score_coef.T,
            )
        return self._composed_models[model]

    def validate(self, n_classes: int, n_outputs: int) -> None:
        """Raise if a stored field has an invalid type or shape."""
        check_real("inverse_temperature", self.inverse_temperature)
        if (self.coef.shape, self.intercept.shape) != ((n_classes, n_outputs), (n_classes,)):
            raise ValueError(f"The logit map does not have {n_classes} x {n_outputs} coefficients.")


def compute_log_softmax(logits: Array, axis: int = -2) -> Array:
    """Return log probabilities. SciPy's function takes ten times as long on small arrays."""
    shifted = logits - logits.max(axis=axis, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=axis, keepdims=True))
    return shifted


class _Objective(NamedTuple):
    """The negative log posterior of each problem."""

    inputs: Array  # (problems, inputs, samples)
    targets: Array  # (classes, samples), one-hot
    weights: Array  # (problems, 1, samples)
    prior_mean: Array  # (problems, classes, inputs)
    prior_precision: Array  # (problems, 1, inputs)

    def evaluate(self, theta: Array) -> tuple[Array, Array]:
        """Return the values (problems,) and the probabilities."""
        log_probabilities = compute_log_softmax(theta @ self.inputs)
        loss = -np.einsum("bkn,kn,bn->b", log_probabilities, self.targets, self.weights[:, 0])
        penalty = (self.prior_precision * (theta - self.prior_mean) ** 2).sum(axis=(1, 2)) / 2
        return loss + penalty, np.exp(log_probabilities)

    def compute_gradient(self, theta: Array, probabilities: Array) -> Array:
        errors = (probabilities - self.targets) * self.weights
        return errors @ self.inputs.mT + self.prior_precision * (theta - self.prior_mean)

    def solve_directly(self, probabilities: Array, gradient: Array) -> Array:
        """Return the Newton steps from the Hessians: sum of w (diag(p) - p p') ⊗ z z'."""
        n_problems, n_classes, n_inputs = gradient.shape
        size = n_classes * n_inputs
        hessians, diagonal = np.zeros((n_problems, size, size)), np.arange(size)
        blocks = np.zeros((n_problems, size, n_inputs))
        block_length = max(_MAX_HESSIAN_BLOCK_SIZE // (n_problems * size), 64)
        for start in range(0, probabilities.shape[-1], block_length):
            samples = np.s_[..., start : start + block_length]
            inputs = self.inputs[samples] * np.sqrt(self.weights[samples])
            products = probabilities[samples][:, :, None] * inputs[:, None]
            products = products.reshape(n_problems, size, -1)
            hessians -= products @ products.mT
            blocks += products @ inputs.mT
        block_columns = diagonal[:, None] // n_inputs * n_inputs + np.arange(n_inputs)
        hessians[:, diagonal[:, None], block_columns] += blocks
        hessians[:, diagonal, diagonal] += np.tile(self.prior_precision[:, 0], n_classes)
        return np.linalg.solve(hessians, gradient.reshape(-1, size, 1)).reshape(gradient.shape)

    def solve_iteratively(self, index: int, probabilities: Array, gradient: Array) -> Array:
        """Return one problem's approximate Newton step, by preconditioned conjugate gradients."""
        inputs, precision = self.inputs[index], self.prior_precision[index]
        weighted = probabilities * self.weights[index]

        def multiply(vector: Array) -> Array:
            direction = vector.reshape(gradient.shape)
            changes = direction @ inputs
            changes -= (probabilities * changes).sum(axis=0)
            return ((weighted * changes) @ inputs.T + precision * direction).ravel()

        diagonal = ((weighted * (1 - probabilities)) @ (inputs * inputs).T + precision).ravel()
        hessian, preconditioner = (
            LinearOperator((gradient.size,) * 2, function, dtype=float)
            for function in (multiply, lambda vector: vector / diagonal)
        )
        step = cg(hessian, gradient.ravel(), rtol=1e-2, maxiter=100, M=preconditioner)[0]
        return step.reshape(gradient.shape)

    def compute_newton_steps(self, probabilities: Array, gradient: Array) -> Array:
        if gradient[0].size <= _MAX_DIRECT_PARAMETERS:
            return self.solve_directly(probabilities, gradient)
        problems = enumerate(zip(probabilities, gradient, strict=True))
        return np.array([self.solve_iteratively(index, *arrays) for index, arrays in problems])

    def minimize(self, theta: Array) -> Array:
        """Return the maximum a posteriori theta, by Newton's method with backtracking."""
        values, probabilities = self.evaluate(theta)
        for _ in range(_MAX_NEWTON_STEPS):
            gradient = self.compute_gradient(theta, probabilities)
            steps = self.compute_newton_steps(probabilities, gradient)
            if ((steps * gradient).sum(axis=(1, 2)) < _TOLERANCE + 1e-13 * values).all():
                return theta - steps
            for _ in range(_MAX_STEP_HALVINGS):
                new_values, probabilities = self.evaluate(theta - steps)
                if not (is_worse := new_values > values * (1 + 1e-12)).any():
                    break
                steps[is_worse] /= 2
            theta, values = theta - steps, new_values
        return theta


def _compute_prior(inputs: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
    """Return the prior mean of theta, and its standard deviation for each input."""
    n_classes = len(targets)
    n_outputs = 1 if n_classes == 2 else n_classes
    sums = (targets * weights) @ inputs.mT
    counts = sums[:, :, -1:]
    total = counts.sum(axis=1, keepdims=True)
    means = sums[:, :, :n_outputs] / np.where(counts, counts, 1)
    # The second term keeps the slope of separable classes moderate in a small sample.
    variances = 1 - (counts * means**2).sum(axis=1, keepdims=True) / total + n_classes / total
    own_class = np.eye(n_classes)[:, -n_outputs:]  # With two classes, the output is of the second.
    other_fractions = np.maximum(1 - counts / total, np.finfo(float).eps)
    separations = (own_class * means / other_fractions).sum(axis=1, keepdims=True)
    slopes = np.clip(separations / variances, _MIN_SLOPE / np.sqrt(total), _MAX_SLOPE)
    coef = (own_class - 1 / n_classes) * slopes
    midpoints = (own_class * means).sum(axis=1, keepdims=True) - separations / 2
    offsets = 0 if n_outputs > 1 else (coef * midpoints).sum(axis=2, keepdims=True)
    intercept = np.log(counts + 0.5) - offsets
    coef_deviations = _PRIOR_RELATIVE_DEVIATION / np.sqrt(n_classes) * slopes
    deviations = [coef_deviations, np.full_like(total, _INTERCEPT_DEVIATION)]
    if inputs.shape[1] == n_outputs + 1:
        return np.concatenate([coef, intercept], axis=2), np.concatenate(deviations, axis=2)
    deviations.insert(1, _AUXILIARY_RELATIVE_DEVIATION * slopes)
    mean = np.concatenate([coef, np.zeros_like(coef), intercept], axis=2)
    return mean, np.concatenate(deviations, axis=2)


def fit_logit_maps(
    outputs: Array,
    labels: Array,
    weights: Array,
    n_classes: int,
    initial: list[LogitMap] | None = None,
) -> list[LogitMap]:
    """Calibrate held-out outputs.

    Parameters
    ----------
    outputs : ndarray of shape (n_problems, n_samples, n_outputs)
        One output for two classes, otherwise one for each class. As many auxiliary outputs may
        follow, whose coefficients have the prior mean 0.
    labels : ndarray of shape (n_samples,)
        Class indices.
    weights : ndarray of shape (n_problems, n_samples)
        Sample counts, which set the strength of the data against the prior.
    n_classes : int
        The number of classes, including any that `labels` lacks.
    initial : list of LogitMap or None
        The solutions of similar problems, from which to start.
    """
    weights, outputs = weights[:, None], np.array(outputs.mT, np.float64, order="C")
    fractions = weights / weights.sum(axis=2, keepdims=True)
    means = outputs @ fractions.mT
    outputs -= means
    deviations = np.sqrt(outputs**2 @ fractions.mT)
    # Outputs are fractions of an indicator, so less variation than this is rounding error.
    inverse_deviations = np.where(deviations > 1e-10, 1 / np.maximum(deviations, 1e-10), 0)
    inputs = np.concatenate([outputs * inverse_deviations, np.ones_like(weights)], axis=1)
    targets = (labels == np.arange(n_classes)[:, None]).astype(np.float64)
    prior_mean, prior_deviations = _compute_prior(inputs, targets, weights)
    theta = prior_mean
    if initial is not None:
        coef = np.array([logit_map.coef for logit_map in initial])
        intercept = np.array([logit_map.intercept for logit_map in initial])[..., None]
        theta = np.concatenate([coef * deviations.mT, intercept + coef @ means], axis=2)
    theta = _Objective(inputs, targets, weights, prior_mean, prior_deviations**-2).minimize(theta)
    coef = theta[..., :-1] * inverse_deviations.mT
    intercept = theta[..., -1] - (coef @ means)[..., 0]
    return [LogitMap(*arrays) for arrays in zip(coef, intercept, strict=True)]
