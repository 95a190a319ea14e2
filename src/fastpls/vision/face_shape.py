"""A mean 3D face, on which pose-indexed features are sampled.

The unit is the forehead-to-chin length and the origin is the center of the face box. The axes
are the camera's for a frontal head: x right, y down, z away from the camera.
"""

import numpy as np

from .._utils.validation import Array
from .result import convert_angles_to_rotation

EYE_CENTER = np.array([0.18, -0.2, 0.03])

_MIDLINE_POINTS = [
    (0.0, -0.24, -0.07),  # Nasion
    (0.0, 0.0, -0.19),  # Nose tip
    (0.0, 0.21, -0.09),  # Lips
    (0.0, 0.45, -0.02),  # Chin
]
_RIGHT_POINTS = [
    (0.11, -0.19, 0.02),  # Inner eye corner
    (0.26, -0.2, 0.06),  # Outer eye corner
    (0.2, -0.36, -0.02),  # Brow
    (0.11, 0.03, -0.06),  # Ala of the nose
    (0.16, 0.2, 0.0),  # Mouth corner
    (0.41, -0.08, 0.33),  # Tragus
    (0.31, 0.29, 0.2),  # Jaw
]
MEAN_FACE_POINTS = (*_MIDLINE_POINTS, *_RIGHT_POINTS, *((-x, y, z) for x, y, z in _RIGHT_POINTS))


def project_points(points: Array, angles: Array) -> Array:
    """Return the image offsets (n, 2) of head points (n, 3) at one yaw, pitch and roll."""
    return convert_angles_to_rotation(angles[None])[0].apply(points)[:, :2]
