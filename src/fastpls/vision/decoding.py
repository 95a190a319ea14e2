"""Decodes image files and Pillow images to arrays, as a viewer displays them.

Nothing here registers a Pillow plugin or changes a warning filter: both are process-wide state.
"""

import io
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, UnidentifiedImageError

from .._utils.validation import Array
from .pixels import MAX_PIXELS, orient_pixels

_JPEG_SIGNATURE = b"\xff\xd8\xff"
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow.
_GRAY_MODES = ("1", "L", "LA", "La")
# Pillow converts these modes to RGB only, or without a warning only, through another mode.
_INTERMEDIATE_MODES = {"La": "LA", "RGBa": "RGBA", "P": "RGBA", "LAB": "RGB", "HSV": "RGB"}
_WHITE_IS_ZERO = 0  # A value of the TIFF tag PhotometricInterpretation.
# EXIF orientation -> (transpose, row step, column step), applied in that order.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class _JpegFile(JpegImagePlugin.JpegImageFile):
    """A JPEG file whose EXIF block Pillow does not parse, so a corrupt one emits no warning."""

    def getexif(self) -> Image.Exif:
        return Image.Exif()


def _identify_image(file: IO[bytes]) -> Image.Image:
    signature = file.read(len(_JPEG_SIGNATURE))
    file.seek(0)
    if signature == _JPEG_SIGNATURE:
        return _JpegFile(file)
    try:
        return Image.open(file)
    except UnidentifiedImageError:
        import pillow_heif

        file.seek(0)
        if not pillow_heif.is_supported(file):
            raise ValueError("its format is not recognized") from None
        return pillow_heif.HeifImageFile(file)


@contextmanager
def translate_decoder_errors(name: object) -> Iterator[None]:
    """Raise a ValueError that names the image for any decoding error in the block."""
    try:
        yield
    except FileNotFoundError, PermissionError, MemoryError:
        raise
    except Exception as error:  # Decoders raise any type on corrupt data, even IndexError.
        raise ValueError(f"Cannot read the image {name}: {str(error).strip()}") from None


@contextmanager
def open_image(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    """Open an image file. A decoding error in the block becomes a ValueError that names `path`."""
    with translate_decoder_errors(path), open(path, "rb") as file:
        yield _identify_image(file if file.seekable() else io.BytesIO(file.read()))


def _parse_exif_orientation(exif: bytes) -> int | None:
    """Return the orientation in the first EXIF directory, even if other entries are corrupt."""
    data = exif.removeprefix(b"Exif\0\0")
    order = "<" if data.startswith(b"II") else ">"
    try:
        (start,) = struct.unpack_from(f"{order}I", data, 4)
        (entry_count,) = struct.unpack_from(f"{order}H", data, start)
        for offset in range(start + 2, start + 2 + 12 * entry_count, 12):
            tag, field_type, _, value = struct.unpack_from(f"{order}HHI4s", data, offset)
            if tag == ExifTags.Base.Orientation:
                is_long = field_type == 4
                return struct.unpack_from(order + ("I" if is_long else "H"), value)[0]
    except struct.error:  # The directory is truncated.
        pass
    return None


def _get_orientation(image: Image.Image) -> int:
    if orientation := _parse_exif_orientation(image.info.get("exif") or b""):
        return orientation
    metadata = Image.Image()  # Pillow also finds the orientation in XMP and in PNG text chunks.
    metadata.info = {key: value for key, value in image.info.items() if key != "exif"}
    return metadata.getexif().get(ExifTags.Base.Orientation, 1)


def _get_raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _has_16_bit_color(image: Image.Image) -> bool:
    tiles = getattr(image, "tile", None)
    if not tiles or image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "PPM":
        return tiles[0].codec_name == "ppm" and tiles[0].args[-1] == 65535
    return image.format in ("PNG", "TIFF") and _get_raw_mode(tiles[0])[-4:-1] == ";16"


def _decode_with_raw_modes(image: Any, raw_modes: list[str]) -> Array:
    """Decode the file of an unloaded image again, with another raw mode for each tile."""
    duplicate: Any = Image.open(image.fp)
    duplicate.seek(image.tell())
    for index, (tile, raw_mode) in enumerate(zip(duplicate.tile, raw_modes, strict=True)):
        if tile.codec_name == "ppm":
            duplicate.tile[index] = tile._replace(codec_name="raw", args=raw_mode)
        else:
            other_arguments = tile.args[1:] if isinstance(tile.args, tuple) else ()
            duplicate.tile[index] = tile._replace(args=(raw_mode, *other_arguments))
    return np.asarray(duplicate)


def _decode_16_bit_color(image: Any) -> Array:
    """Return uint16 pixels, where Pillow alone keeps only the high byte of each sample.

    Unpacking with the opposite byte order gives the low byte. For a compressed planar TIFF,
    Pillow ignores the raw mode, so the low byte repeats the high one.
    """
    raw_modes = ["RGB;16B"] if image.format == "PPM" else list(map(_get_raw_mode, image.tile))
    if raw_modes == ["LA;16B"]:  # Four bytes a pixel, of which the first two are the gray value.
        high, low = np.moveaxis(_decode_with_raw_modes(image, ["RGBA"])[..., :2], 2, 0)
    else:
        layouts = [raw_mode[:-1].replace("RGBa", "RGBA") for raw_mode in raw_modes]
        stored_order = raw_modes[0][-1].replace("N", sys.byteorder[0].upper())
        high, low = (
            _decode_with_raw_modes(image, [layout + order for layout in layouts])[..., :3]
            for order in ("LB" if stored_order == "L" else "BL")
        )
    return high.astype(np.uint16) << 8 | low


def _decode_pixels(image: Image.Image, *, grey: bool) -> Array:
    """Return RGB or 2-D pixels without alpha, in the stored orientation."""
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"it has over {MAX_PIXELS:,} pixels")
    if _has_16_bit_color(image):
        pixels = _decode_16_bit_color(image)
        if grey and pixels.ndim == 3:
            return (pixels @ _LUMA_WEIGHTS).round().astype(np.uint16)
        return pixels
    image.load()  # For a deferred decoding error, which np.asarray would replace with its own.
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)
        tags = getattr(image, "tag_v2", {})
        if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
            # Pillow inverts such files only up to 8 bits.
            return np.invert(pixels) if pixels.dtype.kind == "u" else max(pixels.max(), 1) - pixels
        return pixels
    mode = "L" if grey or image.mode in _GRAY_MODES else "RGB"
    for next_mode in (_INTERMEDIATE_MODES.get(image.mode, mode), mode):
        image = image if image.mode == next_mode else image.convert(next_mode)
    return np.asarray(image)


def decode_image(image: Image.Image, *, grey: bool = False) -> Array:
    """Return the displayed pixels of a Pillow image: (height, width, 3), or 2-D if gray.

    The EXIF orientation applies only to an image that was opened from a file. An image derived
    from one inherits the tag, although its owner may have rotated it already.
    """
    pixels = _decode_pixels(image, grey=grey)
    # Pillow's TIFF decoder applies the orientation itself.
    if not isinstance(image, ImageFile.ImageFile) or image.format == "TIFF":
        return pixels
    transpose, row_step, column_step = _ORIENTATIONS.get(_get_orientation(image), (False, 1, 1))
    return orient_pixels(pixels, transpose=transpose, row_step=row_step, column_step=column_step)
