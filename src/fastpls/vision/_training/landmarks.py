"""The symmetric RBF kernel, and the optimization of its landmarks and of its metric.

Random landmarks cover the scores poorly, and the kernel's isotropic distance gives irrelevant
scores as much weight as useful ones. Stochastic gradient descent on the stage's own error moves
the landmarks and mixes the scores. The output coefficients that it finds are discarded: kernel PLS
fits them afterwards. This lowers the error more than four times the landmarks would.

Arrays that come in pairs are ordered (even, odd); see vision/symmetric.py.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ..._utils.validation import Array

type Pair = tuple[Array, Array]

_BATCH_SIZE = 256
_WARMUP_STEPS = 30
_HUBER_DELTA = 0.2  # In units of the targets' scale. Larger errors count linearly.
# Adam's initial step sizes, which decay linearly to 0.
_MIXING_STEP, _LANDMARK_STEP, _COEF_STEP = 0.003, 0.01, 0.02
_MOMENT_DECAY, _SQUARE_DECAY = 0.9, 0.99
_EPSILON = 1e-7
# Added to each gradient, so that an inactive filter's sums do not decay to slow subnormal numbers.
_MIN_GRADIENT = 1e-15


def compute_kernel_features(points: Pair, landmarks: Pair) -> Pair:
    """Return k(z, l) + k(z, l') and k(z, l) - k(z, l'), for k(z, l) = exp(-|z - l|^2).

    Each is (n_points, n_landmarks), and l' is l with its odd part negated.
    """
    even, odd = (2 * points[0]) @ landmarks[0].T, (2 * points[1]) @ landmarks[1].T
    even -= sum(np.einsum("ij,ij->i", part, part)[:, None] for part in points)
    even -= sum(np.einsum("ij,ij->i", part, part) for part in landmarks)
    flipped = np.exp(even - odd)
    direct = np.exp(np.add(even, odd, out=even), out=even)
    return np.add(direct, flipped, out=odd), np.subtract(direct, flipped, out=direct)


class Adam:
    """Updates parameters in place, with a short warm-up and a linear decay over `n_steps`.

    A parameter also shrinks by its entry of `weight_decays` times its current step size.
    """

    def __init__(
        self,
        parameters: list[Array],
        step_sizes: list[float],
        n_steps: int,
        weight_decays: Sequence[float] = (),
    ) -> None:
        self.parameters, self.step_sizes, self.n_steps = parameters, step_sizes, n_steps
        self.weight_decays = weight_decays or [0] * len(parameters)
        # Sums with decaying weights. Means would cost another pass over each array.
        self.moments = [np.zeros_like(parameter) for parameter in parameters]
        self.squares = [np.zeros_like(parameter) for parameter in parameters]
        self.step = 0

    def apply_gradients(self, gradients: list[Array]) -> None:
        """Take one step. `gradients` is overwritten."""
        self.step += 1
        schedule = min(self.step / _WARMUP_STEPS, 1) * (1 - self.step / self.n_steps)
        gain = (1 - _MOMENT_DECAY) * ((1 - _SQUARE_DECAY**self.step) / (1 - _SQUARE_DECAY)) ** 0.5
        for index, gradient in enumerate(gradients):
            moment, square = self.moments[index], self.squares[index]
            step_size = schedule * self.step_sizes[index]
            gradient += _MIN_GRADIENT
            moment *= _MOMENT_DECAY
            moment += gradient
            square *= _SQUARE_DECAY
            square += np.square(gradient, out=gradient)
            update = np.sqrt(square, out=gradient)
            update += _EPSILON
            np.divide(moment, update, out=update)
            update *= step_size * gain
            self.parameters[index] -= update
            if self.weight_decays[index]:
                self.parameters[index] *= 1 - step_size * self.weight_decays[index]


def iterate_batches(n_samples: int, n_epochs: int, rng: np.random.Generator) -> Iterator[Array]:
    """Yield the sample indices of each step, in a new random order for each epoch."""
    for _ in range(n_epochs):
        yield from np.array_split(rng.permutation(n_samples), -(-n_samples // _BATCH_SIZE))


def compute_gradients(
    parameters: list[Array], inputs: Pair, targets: Pair
) -> tuple[list[Array], Pair]:
    """Return the gradients of the summed pseudo-Huber loss of a batch, and its scores' slopes.

    `parameters` holds the pairs of mixing matrices, landmarks and coefficients, then the even
    outputs' intercept.
    """
    mixing, landmarks, coef = (tuple(parameters[start : start + 2]) for start in (0, 2, 4))
    scores = (inputs[0] @ mixing[0], inputs[1] @ mixing[1])
    even, odd = compute_kernel_features(scores, (landmarks[0], landmarks[1]))
    errors = (even @ coef[0] + parameters[6] - targets[0], odd @ coef[1] - targets[1])
    slopes = [error / np.sqrt(error * error + _HUBER_DELTA**2) for error in errors]
    even_slope, odd_slope = slopes[0] @ coef[0].T, slopes[1] @ coef[1].T
    # The slopes with respect to 2 z_even . l_even - |z|^2 - |l|^2, and to 2 z_odd . l_odd.
    exponent_slopes = (even_slope * even + odd_slope * odd, even_slope * odd + odd_slope * even)
    row_sums = exponent_slopes[0].sum(axis=1)[:, None]
    column_sums = exponent_slopes[0].sum(axis=0)[:, None]
    parts = list(zip(scores, landmarks, exponent_slopes, strict=True))
    score_slopes = [2 * (slope @ points - row_sums * z) for z, points, slope in parts]
    gradients = [
        *(x.T @ slope for x, slope in zip(inputs, score_slopes, strict=True)),
        *(2 * (slope.T @ z - column_sums * points) for z, points, slope in parts),
        even.T @ slopes[0],
        odd.T @ slopes[1],
        slopes[0].sum(axis=0),
    ]
    return gradients, (score_slopes[0], score_slopes[1])


def optimize_landmarks(
    inputs: Pair,
    targets: Pair,
    mixing: Pair,
    landmarks: Pair,
    n_epochs: int,
    rng: np.random.Generator,
) -> None:
    """Improve `mixing` and `landmarks` in place. The kernel's points are `inputs @ mixing`.

    All arrays are float32. `inputs` and `targets` have a scale of about 1.
    """
    coef = [np.zeros((len(landmarks[0]), part.shape[1]), np.float32) for part in targets]
    parameters = [*mixing, *landmarks, *coef, targets[0].mean(axis=0)]
    step_sizes = [*[_MIXING_STEP] * 2, *[_LANDMARK_STEP] * 2, *[_COEF_STEP] * 3]
    batches = list(iterate_batches(len(inputs[0]), n_epochs, rng))
    optimizer = Adam(parameters, step_sizes, len(batches))
    for rows in batches:
        batch = (inputs[0][rows], inputs[1][rows]), (targets[0][rows], targets[1][rows])
        optimizer.apply_gradients(compute_gradients(parameters, *batch)[0])
