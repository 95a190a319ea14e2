"""PoseResult, and the convention for angles."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from .._utils.validation import Array


def convert_angles_to_rotation(angles: Array) -> Any:
    """Return the SciPy Rotation for rows of yaw[, pitch[, roll]]. Missing angles count as 0.

    The camera's x is right, y down and z forward. A frontal head is the identity, and its nose
    points along -z.
    """
    from scipy.spatial.transform import Rotation

    all_angles = np.zeros((len(angles), 3))
    all_angles[:, : angles.shape[1]] = angles
    return Rotation.from_euler("YXZ", all_angles * [1, -1, 1], degrees=True)


def convert_rotation_to_angles(rotation: Any) -> Array:
    """Invert `convert_angles_to_rotation`, for pitches under 90 degrees."""
    return rotation.as_euler("YXZ", degrees=True) * [1, -1, 1]


@dataclass(eq=False, slots=True)
class PoseResult:
    """The estimates for one image, with one row for each face. Indexing selects faces.

    Parameters
    ----------
    angles : ndarray of shape (n_faces, n_angles)
        Yaw, pitch and roll in degrees. Positive yaw faces the image's left, positive pitch
        looks up, and positive roll is clockwise in the image.
    boxes : ndarray of shape (n_faces, 4)
        The aligned boxes, as (x, y, width, height).
    confidence : ndarray of shape (n_faces,)
        From 0 to 1. Under 0.5, the window probably holds no face or the pose is far off.
    residual : ndarray of shape (n_faces,)
        The squared distance of the final window to the model's latent subspace.
    track_ids : ndarray of shape (n_faces,) or None
        The identifier of each face's track, in results of MultiFaceTracker.
    states : ndarray of shape (n_faces,) or None
        The pipeline's internal state, from which `PoseEstimator.track` continues.

    Examples
    --------
    >>> import numpy as np
    >>> from fastpls import PoseResult
    >>> result = PoseResult(np.zeros((2, 3)), np.ones((2, 4)), np.array([0.9, 0.1]), np.zeros(2))
    >>> len(result[result.confidence > 0.5])
    1
    """

    angles: Array
    boxes: Array
    confidence: Array
    residual: Array
    track_ids: Array | None = None
    states: Array | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.angles)

    def __getitem__(self, index: Any) -> PoseResult:
        """Select faces. A single index gives a result of one row."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        arrays: list[Any] = [getattr(self, name) for name in _FIELD_NAMES]
        selected: list[Any] = [array if array is None else array[rows] for array in arrays]
        return PoseResult(*selected)

    @property
    def rotation(self) -> Any:
        """A `scipy.spatial.transform.Rotation` from head to camera axes, one for each face."""
        return convert_angles_to_rotation(self.angles)


_FIELD_NAMES = [attribute.name for attribute in fields(PoseResult)]
