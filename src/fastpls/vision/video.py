"""Reads and writes video files. Requires the `video` extra."""

import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from .._io.atomic import open_atomic
from .._utils.validation import Array, import_extra
from .pixels import MAX_PIXELS, orient_pixels

_DEFAULT_FRAME_RATE = 25
_OUTPUT_TIME_BASE = Fraction(1, 90_000)  # The MPEG clock, which the usual frame rates divide.
# The declared duration of an intact file can exceed its packets by codec delays and by the last
# frame. A larger shortfall is a truncation.
_DURATION_TOLERANCE_SECONDS = 0.1
_DURATION_TOLERANCE_FRAMES = 2
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")  # The object's GUID.
_MAX_ASF_HEADER_BYTES = 2**20
_EXTENSION_PROBE_SCORE = 50  # FFmpeg's score for a format that only the file extension suggests.


class Frame(NamedTuple):
    """A decoded video frame.

    Attributes
    ----------
    time : float
        Seconds since the first frame. It increases strictly.
    pixels : ndarray of shape (height, width, 3)
        uint8 RGB.

    Examples
    --------
    >>> time, pixels = Frame(0.04, np.zeros((48, 64, 3), np.uint8))
    """

    time: float
    pixels: Array


class _IntegrityCheck:
    """Collects the evidence, packet by packet, that a file is corrupt or truncated."""

    def __init__(self, container: Any, stream: Any) -> None:
        self.container, self.stream = container, stream
        self.error_count = 0
        # Over all streams, as the container's duration is. Audio priming starts before 0.
        self.start_time = self.end_time = 0.0
        self.last_frame_time: float | None = None
        self.max_frame_interval = 0.0

    def add_packet(self, packet: Any) -> None:
        timestamp = packet.pts if packet.pts is not None else packet.dts
        if timestamp is None:
            return
        time_base = float(packet.time_base)
        time = timestamp * time_base
        self.start_time = min(self.start_time, time)
        self.end_time = max(self.end_time, time + (packet.duration or 0) * time_base)
        if packet.stream_index == self.stream.index and packet.dts is not None:
            time = packet.dts * time_base
            if self.last_frame_time is not None:
                self.max_frame_interval = max(self.max_frame_interval, time - self.last_frame_time)
            self.last_frame_time = time

    def _get_declared_duration(self) -> float:
        if self.container.format.name == "avi":
            # FFmpeg scales the duration of a truncated AVI file to its size, but not this count.
            return self.stream.frames * float(self.stream.time_base)
        if self.container.duration_estimation_method == "stream":
            return (self.container.duration or 0) / 1e6
        return 0

    def _get_declared_size(self) -> int:
        if self.container.format.name == "asf" and os.path.isfile(self.container.name):
            # FFmpeg discards the duration of a truncated ASF file, and does not report its size.
            with open(self.container.name, "rb") as file:
                properties = file.read(_MAX_ASF_HEADER_BYTES).partition(_ASF_FILE_PROPERTIES)[2]
            return int.from_bytes(properties[24:32], "little")
        entries = self.stream.index_entries
        return entries[-1].pos + entries[-1].size if len(entries) else 0

    def describe_error(self) -> str | None:
        """Return the defect of the file, or None. Call it after the last packet."""
        duration = self._get_declared_duration()
        tolerance = max(
            _DURATION_TOLERANCE_SECONDS, _DURATION_TOLERANCE_FRAMES * self.max_frame_interval
        )
        if self.end_time - self.start_time + tolerance < duration:
            return f"is truncated: it ends at {self.end_time:.2f} s of {duration:.2f} s"
        file_size, declared_size = self.container.size or 0, self._get_declared_size()
        if 0 < file_size < declared_size:
            return f"is truncated: it has {file_size:,} of {declared_size:,} bytes"
        if self.error_count:
            return f"is corrupt: {self.error_count} of its packets could not be fully decoded"
        return None


def _get_display_orientation(frame: Any) -> dict[str, Any]:
    """Return the arguments of `orient_pixels` for the frame's display matrix.

    The matrix maps the stored (x, y) to (a x + c y, b x + d y).
    """
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else struct.unpack_from("5i", bytes(matrix))
    transpose = abs(b) > abs(a)
    x_factor, y_factor = (c, b) if transpose else (a, d)
    return {
        "transpose": transpose,
        "row_step": -1 if y_factor < 0 else 1,
        "column_step": -1 if x_factor < 0 else 1,
    }


class Video(ExitStack):
    """A context manager that iterates over the RGB frames of a video, as a player displays them.

    Rotation, mirroring and the pixel aspect ratio are applied. If the file is corrupt or
    truncated, iteration yields every decodable frame and then raises a ValueError.

    Parameters
    ----------
    path : str or path-like
        A video or an animated image, in any format that FFmpeg reads.

    Attributes
    ----------
    length : int or None
        The number of frames, if the file declares it.
    rate : Fraction
        The nominal number of frames per second.

    Examples
    --------
    >>> import numpy as np, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     with open_video_writer(f"{directory}/clip.mp4", 25) as write_frame:
    ...         write_frame(np.zeros((48, 64, 3), np.uint8))
    ...     with Video(f"{directory}/clip.mp4") as video:
    ...         print([frame.shape for frame in video])
    [(48, 64, 3)]
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self._path = Path(path)
        self._av = import_extra("av", "video")

    def __enter__(self) -> Self:
        try:
            # The whitelist keeps a playlist in the file from opening network connections.
            options = {"protocol_whitelist": "file"}
            container = self._av.open(str(self._path.absolute()), options=options)
        except self._av.FFmpegError as error:
            raise ValueError(f"Cannot read the video {self._path}: {error.strerror}") from None
        self._container = self.enter_context(container)
        self._stream = container.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            self.close()
            raise ValueError(f"{self._path} has no video stream that can be decoded.")
        self.length: int | None = self._stream.frames or None
        rate = self._stream.guessed_rate or _DEFAULT_FRAME_RATE
        self.rate = Fraction(rate.numerator, rate.denominator)
        return self

    def __iter__(self) -> Iterator[Array]:
        return (frame.pixels for frame in self.read_frames())

    def _demux_packets(self, integrity: _IntegrityCheck) -> Iterator[Any]:
        """Yield the packets of the video stream, then None, which flushes the decoder."""
        try:
            for packet in self._container.demux():
                integrity.add_packet(packet)
                if packet.size and packet.stream_index == self._stream.index:
                    yield packet
        except self._av.FFmpegError:
            integrity.error_count += 1
        yield None

    def _decode_frames(self) -> Iterator[Any]:
        integrity = _IntegrityCheck(self._container, self._stream)
        frame_count = 0
        for packet in self._demux_packets(integrity):
            try:
                frames = self._stream.decode(packet)
            except self._av.FFmpegError:
                integrity.error_count += 1
                continue
            is_corrupt = packet is not None and packet.is_corrupt
            integrity.error_count += is_corrupt or any(frame.is_corrupt for frame in frames)
            frame_count += len(frames)
            yield from frames
        if error := integrity.describe_error() or (not frame_count and "is empty"):
            raise ValueError(f"The video {self._path} {error}. {frame_count:,} frames were read.")

    def _convert_to_rgb(self, frame: Any) -> Array:
        width = max(round(frame.width * float(self._stream.sample_aspect_ratio or 1)), 1)
        if width * frame.height > MAX_PIXELS:
            raise ValueError(f"The video {self._path} has frames of over {MAX_PIXELS:,} pixels.")
        try:
            return frame.to_ndarray(format="rgb24", width=width, height=frame.height)
        except self._av.FFmpegError as error:
            raise ValueError(f"Cannot read the video {self._path}: {error.strerror}") from None

    def read_frames(self) -> Iterator[Frame]:
        """Iterate over the frames with their timestamps.

        Yields
        ------
        Frame
            The time in seconds since the first frame, and the RGB pixels.

        Examples
        --------
        >>> import numpy as np, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     with open_video_writer(f"{directory}/clip.mp4", 25) as write_frame:
        ...         for time in (0, 0.5):
        ...             write_frame(np.zeros((48, 64, 3), np.uint8), time)
        ...     with Video(f"{directory}/clip.mp4") as video:
        ...         print([frame.time for frame in video.read_frames()])
        [0.0, 0.5]
        """
        interval, time_base = 1 / float(self.rate), float(self._stream.time_base)
        time, offset = -interval, None
        rotation, orientation = None, {}
        for frame in self._decode_frames():
            # AVI stores only decoding times, from which FFmpeg derives unordered values of pts.
            ticks = frame.dts if self._container.format.name == "avi" else frame.pts
            stored_time = None if ticks is None else ticks * time_base
            if stored_time is not None and offset is not None and stored_time + offset > time:
                time = stored_time + offset
            else:  # The first frame, a missing timestamp, or a restart in a concatenated file.
                time += interval
                offset = offset if stored_time is None else time - stored_time
            if frame.rotation != rotation:
                rotation, orientation = frame.rotation, _get_display_orientation(frame)
            yield Frame(time, orient_pixels(self._convert_to_rgb(frame), **orientation))


def has_video_content(path: Path) -> bool:
    """Return whether FFmpeg recognizes a video by the file's content, whatever its extension."""
    try:
        with Video(path) as video:
            return video._container.probe_score > _EXTENSION_PROBE_SCORE
    except ValueError, ImportError:
        return False


class FrameWriter(Protocol):
    """Appends uint8 RGB pixels at `time` seconds, by default one frame after the last."""

    def __call__(self, pixels: Array, time: float | None = None) -> None: ...


@contextmanager
def open_video_writer(path: str | os.PathLike[str], rate: Fraction | int) -> Iterator[FrameWriter]:
    """Open an H.264 MP4 file of nominally `rate` frames per second, which is written atomically."""
    av = import_extra("av", "video")
    frame_ticks = max(round(1 / (rate * _OUTPUT_TIME_BASE)), 1)
    with open_atomic(path) as file, av.open(file, "w", format="mp4") as container:
        # With B-frames the muxer derives a wrong duration from variable timestamps.
        stream = container.add_stream("h264", rate, options={"preset": "veryfast", "bf": "0"})
        codec = stream.codec_context
        codec.time_base = stream.time_base = _OUTPUT_TIME_BASE
        last_ticks = -frame_ticks

        def write_frame(pixels: Array, time: float | None = None) -> None:
            nonlocal last_ticks
            if not codec.is_open:  # Chroma subsampling requires even sides.
                codec.height, codec.width = (side + side % 2 for side in pixels.shape[:2])
            ticks = last_ticks + frame_ticks if time is None else round(time / _OUTPUT_TIME_BASE)
            last_ticks = max(ticks, last_ticks + 1)
            frame = av.VideoFrame.from_ndarray(np.array(pixels, order="C"))
            frame.pts, frame.duration, frame.time_base = last_ticks, frame_ticks, _OUTPUT_TIME_BASE
            container.mux(stream.encode(frame))

        yield write_frame
        container.mux(stream.encode())
