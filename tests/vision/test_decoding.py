import io
import warnings

import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import PORTRAIT_BOX, run_python
from hypothesis import given
from hypothesis import strategies as st
from media_files import (
    truncate_file,
    write_16_bit_png,
    write_corrupt_avif,
    write_jpeg_with_corrupt_exif,
)
from PIL import ExifTags, Image, ImageOps

from fastpls import read_image
from fastpls.vision.decoding import _parse_exif_orientation
from fastpls.vision.images import ImageFiles, check_image

LUMA = [0.299, 0.587, 0.114]


@pytest.fixture(scope="module")
def pixels(portrait):
    return portrait[60:180:2, 150:310:2].copy()


def compute_mean_difference(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual.astype(float) - expected).mean()


def convert_to_mode(image, mode):
    if mode.startswith("I;16"):
        dtype = {"I;16B": ">u2", "I;16N": "=u2"}.get(mode, "<u2")
        return Image.frombytes(mode, image.size, np.asarray(image.convert("L"), dtype).tobytes())
    if mode in ("P", "PA"):
        return image.quantize().convert(mode)
    return image.convert({"La": "LA", "RGBa": "RGBA"}.get(mode, mode)).convert(mode)


@pytest.mark.parametrize("mode", [mode for mode in Image.MODES if mode != "1"])
def test_pillow_image_of_every_mode_gives_displayed_pixels(pixels, mode):
    actual = check_image(convert_to_mode(Image.fromarray(pixels), mode))
    assert compute_mean_difference(actual, pixels if actual.ndim == 3 else pixels @ LUMA) < 3


def test_bilevel_image_is_black_and_white():
    assert check_image(Image.fromarray(np.eye(2, dtype=bool))).tolist() == [[255, 0], [0, 255]]


def test_palette_image_gives_the_pose_of_its_colors(tmp_path, pretrained, portrait):
    palette_image = Image.fromarray(portrait).quantize()
    palette_image.save(tmp_path / "palette.png", transparency=bytes([255] * 255 + [200]))
    expected = pretrained.estimate(np.asarray(palette_image.convert("RGB")), PORTRAIT_BOX).angles
    with Image.open(tmp_path / "palette.png") as image:
        assert np.array_equal(pretrained.estimate(image, PORTRAIT_BOX).angles, expected)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(tmp_path, pixels, suffix, orientation):
    path, exif = tmp_path / f"image.{suffix}", Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save(path, exif=exif, speed=10)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert expected.shape[:2] == ((60, 80) if orientation < 5 else (80, 60))
    assert np.array_equal(read_image(path), expected)
    with Image.open(path) as image:
        assert np.array_equal(check_image(image), expected)
        assert np.array_equal(check_image(ImageOps.exif_transpose(image)), expected)


def test_xmp_orientation_is_applied(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "a.jpg", xmp=b'<x tiff:Orientation="6"/>')
    assert read_image(tmp_path / "a.jpg").shape == (80, 60, 3)


def test_jpeg_with_corrupt_exif_is_read_upright_without_warning(tmp_path, pixels):
    path = write_jpeg_with_corrupt_exif(tmp_path / "a.jpg", pixels)
    assert compute_mean_difference(read_image(path), pixels) < 4


@given(st.sampled_from([b"", b"II*\0\x08\0\0\0", b"MM\0*\0\0\0\x08"]), st.binary(max_size=60))
def test_exif_without_orientation_tag_gives_none(header, body):
    assert _parse_exif_orientation((header + body).replace(b"\x12", b"\0")) is None


@pytest.mark.parametrize("mode", ["CMYK", "L"])
def test_jpeg_color_spaces(tmp_path, pixels, mode):
    Image.fromarray(pixels).convert(mode).save(tmp_path / "a.jpg", quality=95)
    expected = pixels @ LUMA
    assert compute_mean_difference(read_image(tmp_path / "a.jpg", grey=True), expected) < 3
    expected = expected if mode == "L" else pixels
    assert compute_mean_difference(read_image(tmp_path / "a.jpg"), expected) < 4


@pytest.mark.parametrize("bit_depth", [8, 16])
def test_heic_is_read_upright(tmp_path, pixels, bit_depth):
    stored, exif = np.rot90(pixels), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    mode, stored = ("RGB", stored) if bit_depth == 8 else ("RGB;16", stored * np.uint16(257))
    path = tmp_path / "a.heic"
    pillow_heif.encode(mode, (60, 80), stored.tobytes(), path, quality=90, exif=exif.tobytes())
    assert compute_mean_difference(read_image(path), pixels) < 5
    with pytest.raises(ValueError, match=r"a\.heic"):
        read_image(truncate_file(path))


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    ("dtype", "white"), [("u1", 255), ("<u2", 65535), (">u2", 65535), ("f4", 1)]
)
def test_min_is_white_tiff_is_not_inverted(tmp_path, pixels, dtype, white, compression):
    expected = (pixels[..., 1] / 255 * white).astype(dtype)
    stored = (white - expected).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="miniswhite", compression=compression)
    assert np.allclose(read_image(tmp_path / "a.tif"), expected, rtol=0, atol=1e-6)


def write_ppm(path, pixels):
    path.write_bytes(b"P6 80 60 65535\n" + pixels.astype(">u2").tobytes())


def write_tiff(**options):
    return lambda path, pixels: tifffile.imwrite(path, pixels, photometric="rgb", **options)


def write_planar_tiff(**options):
    write = write_tiff(planarconfig="separate", **options)
    return lambda path, pixels: write(path, np.moveaxis(pixels, 2, 0))


def test_compressed_planar_16_bit_tiff_keeps_8_bits(tmp_path, pixels):
    write_planar_tiff(compression="zlib")(tmp_path / "a.tif", pixels * np.uint16(257))
    assert np.array_equal(read_image(tmp_path / "a.tif") >> 8, pixels)


@pytest.mark.parametrize(
    "write",
    [
        write_16_bit_png,
        lambda path, pixels: write_16_bit_png(path, np.dstack([pixels, pixels[..., 0]])),
        write_ppm,
        write_tiff(),
        write_tiff(byteorder=">", rowsperstrip=7),
        write_tiff(compression="zlib", predictor=True),
        write_tiff(compression="zlib", byteorder=">", tile=(32, 32)),
        write_planar_tiff(),
    ],
)
def test_10_bit_values_in_16_bit_color_keep_every_bit(tmp_path, pixels, write):
    path, expected = tmp_path / "image", pixels * np.uint16(4) + np.uint16(3)
    write(path, expected)
    assert np.array_equal(read_image(path), expected)
    assert np.abs(read_image(path, grey=True) - expected @ LUMA).max() < 0.51
    with Image.open(path) as image:
        for _ in range(2):
            assert np.array_equal(check_image(image), expected)


def test_16_bit_gray_png_keeps_every_bit(tmp_path, pixels):
    expected = pixels[..., 0] * np.uint16(4)
    Image.fromarray(expected).save(tmp_path / "gray.png")
    write_16_bit_png(tmp_path / "alpha.png", np.dstack([expected, np.full_like(expected, 65535)]))
    for name in ("gray.png", "alpha.png"):
        assert np.array_equal(read_image(tmp_path / name), expected)


def test_corrupt_avif_raises_value_error_with_its_name(tmp_path, pixels):
    with pytest.raises(ValueError, match=r"Cannot read the image .*a\.avif"):
        read_image(write_corrupt_avif(tmp_path / "a.avif", pixels))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "gif"])
def test_truncated_image_raises_value_error_with_its_name(tmp_path, pixels, suffix):
    Image.fromarray(pixels).save(path := tmp_path / f"a.{suffix}")
    with pytest.raises(ValueError, match=rf"a\.{suffix}"):
        read_image(truncate_file(path))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "GIF"])
def test_mutated_file_gives_pixels_or_value_error(tmp_path, pixels, image_format):
    buffer, exif, rng = io.BytesIO(), Image.Exif(), np.random.default_rng(0)
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(pixels[:16, :16]).save(buffer, image_format, exif=exif, speed=10)
    for _ in range(40):
        content = np.frombuffer(buffer.getvalue(), np.uint8).copy()
        content[rng.integers(0, min(len(content), 300), 2)] = rng.integers(0, 8, 2)
        (tmp_path / "image").write_bytes(content)
        try:
            assert read_image(tmp_path / "image").ndim in (2, 3)
        except ValueError as error:
            assert str(tmp_path) in str(error)


def test_reading_on_threads_never_replaces_the_warning_filters(
    tmp_path, pretrained, portrait, monkeypatch
):
    Image.fromarray(portrait[:200, :300]).save(path := tmp_path / "a.jpg")
    filters, expected, observations = warnings.filters, list(warnings.filters), []
    load = Image.Image.load

    def record_filters(image):
        observations.append(warnings.filters is filters and filters == expected)
        return load(image)

    monkeypatch.setattr(Image.Image, "load", record_filters)
    pretrained.predict(ImageFiles([path] * 200), [PORTRAIT_BOX] * 200)
    assert len(observations) >= 200
    assert all(observations)
    assert warnings.filters == expected


@pytest.mark.slow
def test_heic_and_video_change_no_global_state(tmp_path, pixels):
    pillow_heif.encode("RGB", (80, 60), pixels.tobytes(), tmp_path / "a.heic")
    code = """
        import sys, warnings
        from PIL import Image, ImageFile
        from fastpls import read_image
        from fastpls.vision.video import Video, open_video_writer

        def get_state():
            extensions = dict(Image.registered_extensions())
            limits = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
            return extensions, list(Image.ID), limits, list(warnings.filters)

        expected = get_state()
        with open_video_writer(sys.argv[1] + "/a.mp4", 25) as write_frame:
            write_frame(read_image(sys.argv[1] + "/a.heic"))
        with Video(sys.argv[1] + "/a.mp4") as video:
            print(len(list(video)), get_state() == expected)
    """
    process = run_python(code, tmp_path)
    assert process.stdout.split() == ["1", "True"], process.stderr
