import numpy as np
import pytest
from helpers import PORTRAIT_BOX

from fastpls.vision.images import check_boxes, check_image, convert_to_rgb8, run_detector

YUNET_ROWS = np.arange(30, dtype=np.float32).reshape(2, 15) + 1


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        (None, []),
        ((), []),
        (np.empty((0, 15)), []),
        ((1, 2, 3, 4), [[1, 2, 3, 4]]),
        ([(1, 2, 3, 4, 0.9)], [[1, 2, 3, 4]]),
        (YUNET_ROWS, [[1, 2, 3, 4], [16, 17, 18, 19]]),
        (YUNET_ROWS[0], [[1, 2, 3, 4]]),
        (np.asfortranarray(YUNET_ROWS[:, :4], np.int32), [[1, 2, 3, 4], [16, 17, 18, 19]]),
    ],
)
def test_check_boxes_accepts_detector_output(boxes, expected):
    actual = check_boxes(boxes)
    assert (actual.tolist(), actual.shape[1], actual.flags.c_contiguous) == (expected, 4, True)


@pytest.mark.parametrize(
    "boxes", [5, (1, 2, 3), range(8), np.ones((2, 3)), (1, YUNET_ROWS), "abcd"]
)
def test_check_boxes_rejects_other_shapes(boxes):
    with pytest.raises(ValueError, match="boxes must be"):
        check_boxes(boxes)


def test_estimate_accepts_opencv_detector_results(pretrained, portrait):
    rows = np.float32([[*PORTRAIT_BOX, *range(11)]])
    expected = pretrained.estimate(portrait, PORTRAIT_BOX).angles
    assert np.array_equal(pretrained.estimate(portrait, lambda image: rows).angles, expected)
    assert len(pretrained.estimate(portrait, lambda image: None)) == 0


@pytest.mark.parametrize(("bgr", "rgb"), [([1, 2, 3], [3, 2, 1]), ([1, 2, 3, 4], [3, 2, 1, 4])])
def test_detector_receives_rgb(bgr, rgb):
    received = []
    run_detector(received.append, np.uint8([[bgr]]), bgr=True)
    assert received[0].tolist() == [[rgb]]


def test_check_image_does_not_copy_kernel_dtypes(portrait):
    for image in (portrait, portrait[::-1, ::2, ::-1], portrait / 255):
        assert check_image(image) is image


@pytest.mark.parametrize("image", ["a.png", None, np.ones(9), np.ones((3, 9, 9)), np.ones((0, 9))])
def test_check_image_rejects_non_images(image):
    with pytest.raises(ValueError, match="An image must"):
        check_image(image)


@pytest.mark.parametrize("values", [[0, 0.2, 1], [0, 204, 1020], [-1, -0.6, 1]])
def test_convert_to_rgb8_spans_the_range(values):
    assert convert_to_rgb8(np.array([values], float))[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_convert_to_rgb8_rejects_non_finite_values(value):
    with pytest.raises(ValueError, match="NaN or infinity"):
        convert_to_rgb8(np.array([[0, value]]))
