import numpy as np
import pytest

from fastpls.vision.labels import check_angle_units

DEGREES = np.array([[-60.0, 10], [15, -20], [180, 0]])


@pytest.mark.parametrize("angles", [np.radians(DEGREES), np.radians(DEGREES % 360)])
def test_radians_are_rejected(angles):
    with pytest.raises(ValueError, match="radians"):
        check_angle_units(angles)


@pytest.mark.parametrize("angles", [DEGREES, DEGREES * [1, 0.01], [[0.0]], [[-2.0], [2]], [[-4.5]]])
def test_degrees_are_accepted(angles):
    assert check_angle_units(np.array(angles)) is None
