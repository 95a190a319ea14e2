import numpy as np
import pytest

from fastpls import PoseResult, draw_pose


def create_result(angles, box=(70, 70, 60, 60), track_ids=None):
    return PoseResult(np.array([angles]), np.array([box]), np.ones(1), np.zeros(1), track_ids)


@pytest.mark.parametrize(("angles", "direction"), [([60.0], [-1, 0]), ([0.0, 60], [0, -1])])
def test_nose_axis_follows_the_angle_convention(angles, direction):
    drawn = draw_pose(np.zeros((200, 200), np.uint8), create_result(angles))
    rows, columns = np.nonzero((drawn == (0x30, 0xA0, 0xFF)).all(axis=2))
    offset = np.array([columns.mean(), rows.mean()]) - 100
    assert offset / np.linalg.norm(offset) == pytest.approx(direction, abs=0.1)


def test_input_is_unchanged_and_output_is_rgb(portrait):
    result = create_result([10.0, 0, 0])
    expected = draw_pose(portrait, result)
    assert np.array_equal(draw_pose(portrait[..., ::-1], result, bgr=True), expected)
    assert np.array_equal(draw_pose(portrait, result[:0]), portrait)


def test_track_id_is_drawn_for_a_box_at_the_border():
    image, box = np.zeros((90, 90)), (60, 60, 60, 60)
    first, second = (draw_pose(image, create_result([0.0], box, np.array([i]))) for i in (1, 2))
    assert not np.array_equal(first, second)
