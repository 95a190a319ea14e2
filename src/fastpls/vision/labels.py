"""The names of the pose angles, and the validation of labels."""

import numpy as np

from .._utils.validation import Array

ANGLE_NAMES = ("yaw", "pitch", "roll")
_ROUNDING_MARGIN = 1.01  # Pi may have been rounded up to 3.15.


def check_angle_units(angles: Array) -> None:
    """Raise a ValueError if the labels are radians instead of degrees.

    They are taken for radians if all lie in [-pi, pi] or in [0, 2 pi], and not all are integers.
    """
    if not angles.size or (angles == angles.round()).all():
        return
    low, high, limit = angles.min(), angles.max(), np.pi * _ROUNDING_MARGIN
    if (-limit <= low and high <= limit) or (low >= 0 and high <= 2 * limit):
        raise ValueError(
            f"All angles lie between {low:.3g} and {high:.3g}, so they appear to be radians. "
            "Angles must be degrees: multiply them by 180 / pi."
        )
