from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
import skimage.data
from helpers import run_python
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from fastpls import detect_faces, load, save
from fastpls.vision._training.detector.scenes import compute_iou
from fastpls.vision.detect import DETECTOR_FILE_NAME, load_pretrained_detector

FACE_BOX = np.array([179.0, 63.0, 90.0, 114.0])  # Forehead to chin, in the portrait.


def assert_faces_found(boxes, expected):
    expected = np.reshape(expected, (-1, 4))
    assert boxes.shape == expected.shape
    assert (np.diag(compute_iou(boxes, expected)) > 0.6).all()


def resize(pixels, scale):
    return np.asarray(ImageOps.scale(Image.fromarray(pixels), scale))


@pytest.mark.parametrize("scale", [0.3, 0.45, 0.7, 1, 2.3])
def test_face_is_found_at_any_scale(portrait, scale):
    assert_faces_found(detect_faces(resize(portrait, scale)), scale * FACE_BOX)


@pytest.mark.parametrize("angle", [-35, -15, 20, 35])
def test_rotated_face_is_found(portrait, angle):
    center = tuple(FACE_BOX[:2] + FACE_BOX[2:] / 2)
    image = Image.fromarray(portrait).rotate(angle, Image.Resampling.BICUBIC, center=center)
    assert_faces_found(detect_faces(image), FACE_BOX)


def test_faces_are_sorted_by_size_and_limited_by_min_size(portrait):
    image, expected = np.zeros((300, 640, 3), np.uint8), []
    for left, scale in [(120, 1), (440, 0.6), (0, 0.25)]:
        head = resize(portrait[40:200, 160:280], scale)
        image[: len(head), left : left + head.shape[1]] = head
        expected.append(scale * (FACE_BOX - [160, 40, 0, 0]) + [left, 0, 0, 0])
    for min_size, count in [(1e-3, 3), (20, 3), (45, 2), (80, 1), (150, 0), (1e300, 0)]:
        assert_faces_found(detect_faces(image, min_size=min_size), expected[:count])


def test_every_face_of_a_crowd_is_found(portrait):
    crowd = np.tile(resize(portrait[40:200, 144:304], 0.4), (7, 10, 1))
    assert len(detect_faces(crowd)) == 70


@pytest.mark.parametrize("crop", [np.s_[55:185, 165:285], np.s_[75:, 192:], np.s_[:165, :260]])
def test_face_at_the_border_is_found_and_clipped(portrait, crop):
    image = portrait[crop]
    ((x, y, width, height),) = detect_faces(image)
    assert 0 <= x < x + width <= image.shape[1] and 0 <= y < y + height <= image.shape[0]
    assert width > 60


@pytest.mark.parametrize("name", ["brick", "coffee", "grass", "page", "rocket"])
def test_photograph_without_people_has_no_face(name):
    assert detect_faces(getattr(skimage.data, name)()).shape == (0, 4)


@pytest.mark.parametrize(
    "convert",
    [
        lambda rgb: rgb / 255,
        lambda rgb: rgb.astype(np.float32) * 1e-20,
        lambda rgb: rgb.astype(np.uint16) * 257,
        lambda rgb: rgb.astype(np.int64),
        lambda rgb: rgb @ [0.299, 0.587, 0.114],
        lambda rgb: np.dstack([rgb, rgb[..., 0]]),
        np.asfortranarray,
        Image.fromarray,
    ],
)
def test_boxes_do_not_depend_on_the_pixel_format(portrait, convert):
    assert_allclose(detect_faces(convert(portrait)), detect_faces(portrait), atol=0.05)


def test_bgr_gives_the_boxes_of_rgb(portrait):
    bgr = portrait[..., ::-1].copy()
    assert_allclose(detect_faces(bgr, bgr=True), detect_faces(portrait), atol=0.05)
    assert not np.allclose(detect_faces(bgr)[:1], detect_faces(portrait), atol=0.05)


@given(
    st.integers(1, 90),
    st.integers(1, 90),
    st.sampled_from([(), (1,), (2,), (3,), (4,)]),
    st.sampled_from([0, 1e-40, 1, -255, 1e25]),
    st.one_of(st.none(), st.floats(1, 100)),
)
def test_noise_of_any_shape_and_range_has_no_face(height, width, channels, scale, min_size):
    image = scale * np.random.default_rng(height).random((height, width, *channels))
    assert detect_faces(image, min_size=min_size).shape == (0, 4)


@pytest.mark.parametrize("shape", [(1, 1), (1, 65536), (65536, 14), (3000, 4000, 3)])
def test_flat_image_has_no_face(shape):
    assert (
        detect_faces(np.full(shape, 200, np.uint8), min_size=None if shape[0] == 3000 else 16).size
        == 0
    )


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((40, 40)), {"min_size": 0}, "min_size"),
        (np.zeros((40, 40)), {"min_size": np.nan}, "min_size"),
        (np.zeros((40, 40)), {"min_size": (30, 30)}, "min_size"),
        (np.zeros((40, 40)), {"bgr": "no"}, "bgr"),
        (np.full((40, 40), np.nan), {}, "NaN"),
        (np.zeros((40, 0)), {}, "shape"),
        (np.broadcast_to(np.uint8(0), (60000, 60000)), {"min_size": 20}, "Increase min_size"),
    ],
)
def test_invalid_arguments_are_named(image, options, message):
    with pytest.raises(ValueError, match=message):
        detect_faces(image, **options)


def test_threads_get_the_serial_results(portrait):
    images = [portrait[offset:, offset:] for offset in range(12)]
    with ThreadPoolExecutor(4) as pool:
        for image, boxes in zip(images, pool.map(detect_faces, images), strict=True):
            assert_array_equal(boxes, detect_faces(image))


def test_detection_imports_neither_scikit_learn_nor_scikit_image():
    code = """
        import sys, numpy, fastpls
        fastpls.detect_faces(numpy.eye(64))
        print(sorted({"sklearn", "skimage"} & sys.modules.keys()))
    """
    assert run_python(code).stdout.strip() == "[]"


def test_model_file_is_small_and_survives_a_round_trip(portrait, tmp_path):
    assert len((files("fastpls.vision") / DETECTOR_FILE_NAME).read_bytes()) <= 1_500_000
    detector = load_pretrained_detector()
    save(detector, tmp_path / "copy.fastpls")
    actual = load(tmp_path / "copy.fastpls").score_faces(portrait, 32)
    assert_array_equal(np.column_stack(actual), np.column_stack(detector.score_faces(portrait, 32)))


def test_inconsistent_model_is_rejected(tmp_path):
    detector = load_pretrained_detector()
    stage = replace(detector.stages[0], coef=detector.stages[0].coef[1:])
    with pytest.raises(ValueError, match="coef must have"):
        save(replace(detector, stages=(stage,)), tmp_path / "invalid.fastpls")


def test_accuracy_on_the_test_split(data_dir):
    from bench.detection import evaluate_detector

    figures = evaluate_detector(data_dir)
    assert figures["recall"] >= 0.8
    assert figures["false positives per image"] <= 0.15
