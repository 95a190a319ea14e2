"""Generates image files, video files and clips for the tests."""

import io
import struct
import zlib
from fractions import Fraction

import av
import numpy as np
from helpers import PORTRAIT_BOX
from PIL import Image
from skimage import data


def write_video(path, frames, *, codec="h264", times=None, configure=None, **open_arguments):
    """Encode RGB frames at 25 per second, or at `times`. `configure` can modify the stream."""
    with av.open(str(path), "w", **open_arguments) as container:
        options = {"preset": "veryfast", "crf": "16", "g": "10"} if codec == "h264" else {}
        stream = container.add_stream(codec, 25, options=options)
        context = stream.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.bit_rate = 0 if codec == "h264" else 10**6
        context.time_base = Fraction(1, 25 if times is None else 1000)
        if configure is not None:
            configure(stream)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.array(pixels, order="C"))
            frame.pts = index if times is None else round(times[index] * 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def truncate_file(path, fraction=0.5):
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * fraction)])
    return path


def corrupt_video_packet(path, packet_index):
    """Overwrite the length field of one H.264 packet of an MP4 file."""
    with av.open(str(path)) as container:
        position = [packet.pos for packet in container.demux(video=0)][packet_index]
    with path.open("r+b") as file:
        file.seek(position)
        file.write(b"\x7f\xff\xff\xff")
    return path


def write_jpeg_with_corrupt_exif(path, pixels):
    """Store the image rotated, with orientation 6 and entries that point outside the block."""
    entries = [
        (0x010F, 2, 4000, 9000),
        (0x0112, 3, 1, 6 << 16),
        (0x011A, 5, 1, 9000),
        (0x8769, 4, 0xFB01, 76),
    ]
    directory = b"".join(struct.pack(">HHII", *entry) for entry in entries)
    exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, len(entries)) + directory + bytes(4)
    Image.fromarray(np.rot90(pixels)).save(path, quality=95, exif=exif)
    return path


def write_corrupt_avif(path, pixels):
    """Write a file whose primary item does not exist."""
    buffer = io.BytesIO()
    Image.fromarray(pixels[:32, :32]).save(buffer, "AVIF", speed=10)
    content = bytearray(buffer.getvalue())
    content[content.index(b"pitm") + 9] = 99
    path.write_bytes(content)
    return path


def write_16_bit_png(path, pixels):
    """Write 2, 3 or 4 channels, which Pillow cannot."""
    height, width, channel_count = pixels.shape
    color_type = {2: 4, 3: 2, 4: 6}[channel_count]
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, color_type, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


HEAD_SIDE, FACE_SIDE = 128, 64


def create_heads():
    """Return four heads that differ in appearance, each centered on a face of FACE_SIDE pixels.

    They derive from the one portrait that is installed, by tilting and mirroring.
    """
    portrait = Image.fromarray(data.astronaut())
    (x, y), radius = PORTRAIT_BOX[:2] + PORTRAIT_BOX[2:] / 2, 96
    heads = []
    for tilt, is_mirrored in [(0, False), (-16, True), (24, False), (-30, False)]:
        tilted = portrait.rotate(tilt, Image.Resampling.BILINEAR, center=(x, y))
        region = (x - radius, y - radius, x + radius, y + radius)
        head = np.asarray(tilted.resize((HEAD_SIDE, HEAD_SIDE), box=region))
        heads.append(head[:, ::-1] if is_mirrored else head)
    return heads


def render_frame(placed_heads, size=(480, 320)):
    """Paste (head, center) pairs in order, as discs on a smooth background."""
    gradient = np.add.outer(np.linspace(0, 40, size[1]), np.linspace(90, 130, size[0]))
    canvas = Image.fromarray(gradient.astype(np.uint8)).convert("RGB")
    radii = np.hypot(*(np.indices((HEAD_SIDE, HEAD_SIDE)) - HEAD_SIDE / 2))
    mask = Image.fromarray((np.clip((HEAD_SIDE / 2 - 6 - radii) / 8, 0, 1) * 255).astype(np.uint8))
    for head, center in placed_heads:
        corner = tuple(round(value - HEAD_SIDE / 2) for value in center)
        canvas.paste(Image.fromarray(head), corner, mask)
    return np.array(canvas)


def get_face_boxes(centers):
    return np.array(
        [(x - FACE_SIDE / 2, y - FACE_SIDE / 2, FACE_SIDE, FACE_SIDE) for x, y in centers]
    )


def get_box_centers(boxes):
    return boxes[:, :2] + boxes[:, 2:] / 2


def generate_visitor_paths(frame_count=50):
    """Yield {person: center} for each frame. Person 2 leaves, and person 3 enters there."""
    for index in range(frame_count):
        centers = {
            0: (80 + 2 * index, 80 + 10 * np.sin(index / 5)),
            1: (200 - 2 * index, 240),
            2: (380 + 8 * index, 150),
            3: (780 - 9 * index, 160),
        }
        yield {person: center for person, center in centers.items() if center[0] < 550}
