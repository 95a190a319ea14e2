"""The training samples of one stage, and the passes over the images that produce them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._kernels.vision.steps import Step
from ..._utils.validation import Array
from ..hog import Descriptor
from ..images import Progress, map_images

# Stages with layers have millions of samples, whose features are stored as uint8. A feature vector
# has length 1, and this is the number of levels in the root mean square of its values.
_LEVELS_PER_RMS = 32


def quantize_features(features: Array) -> Array:
    """Return rows of non-negative features of length 1 as uint8."""
    levels = features * (_LEVELS_PER_RMS * features.shape[1] ** 0.5) + 0.5
    return np.minimum(levels, 255, out=levels).astype(np.uint8)


def dequantize_features(features: Array) -> Array:
    """Return float32 features, from either those or the result of `quantize_features`."""
    if features.dtype != np.uint8:
        return features
    return features * np.float32(1 / (_LEVELS_PER_RMS * features.shape[1] ** 0.5))


@dataclass(frozen=True, eq=False)
class StageSamples:
    """One row for each window: the faces first, then any negative samples.

    Attributes
    ----------
    features : ndarray of shape (n_samples, n_features)
        float32 or, for a stage with layers, the result of `quantize_features`.
    targets : ndarray of shape (n_samples, n_outputs)
    target_scale : ndarray of shape (n_outputs,)
        The errors of the outputs that count as equal.
    flip_signs : ndarray of shape (n_outputs,) or None
        The effect of a horizontal flip on each target. None trains without flips.
    angles : ndarray of shape (n_samples, n_angles)
        The true pose in degrees, or NaN for a negative sample.
    corrections : ndarray of shape (n_faces, 0, 4 or 4 + n_angles)
        From each face window to its true state; see `compute_corrections`.
    """

    features: Array
    targets: Array
    target_scale: Array
    flip_signs: Array | None
    angles: Array
    corrections: Array


@dataclass(eq=False)
class CascadeSet:
    """Images, and the states (n_images, n_copies) that the steps so far produce on them."""

    images: Sequence[Any]
    states: Array
    bgr: bool = False
    progress: Progress = None
    n_applied_steps: int = 0

    def describe_windows(
        self,
        steps: Sequence[Step],
        descriptor: Descriptor,
        windows: Array,
        from_cascade: Array,
        *,
        rotated: bool,
        out: Array,
    ) -> None:
        """Apply the new `steps` to `states`, and describe `windows`, in one pass over the images.

        `windows` (n_images, n_windows) is first overwritten by `states` where `from_cascade` is
        set, which must be in its first n_copies columns. `out` receives one row of features for
        each window, quantized if it is uint8.
        """
        new_steps, n_shared = (
            steps[self.n_applied_steps :],
            min(windows.shape[1], self.states.shape[1]),
        )
        features = out.reshape(*windows.shape, out.shape[1])
        # Rows of floats are copied much faster than records.
        window_values = windows.view(np.float64).reshape(*windows.shape, -1)[:, :n_shared]
        state_values = self.states.view(np.float64).reshape(*self.states.shape, -1)[:, :n_shared]
        mask, extractor = from_cascade[:, :n_shared, None], descriptor.compiled

        def process_image(index: int, pixels: Array) -> None:
            for step in new_steps:
                step.update_states(pixels, self.states[index], bgr=self.bgr)
            np.copyto(window_values[index], state_values[index], where=mask[index])
            rows = extractor.describe_states(pixels, windows[index], bgr=self.bgr, rotated=rotated)
            features[index] = quantize_features(rows) if out.dtype == np.uint8 else rows

        map_images(process_image, self.images, self.progress)
        self.n_applied_steps = len(steps)
