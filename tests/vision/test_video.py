import contextlib
from fractions import Fraction

import av
import numpy as np
import pytest
from media_files import corrupt_video_packet, truncate_file, write_video
from PIL import Image

from fastpls.vision.video import Video, open_video_writer

FRAME_COUNT = 40
# The file name, and the arguments of write_video.
CONTAINERS = {
    "a.mp4": {"options": {"movflags": "faststart"}},
    "fragmented.mp4": {"options": {"movflags": "frag_keyframe+empty_moov"}},
    "a.mkv": {},
    "a.avi": {},
    "mpeg4.avi": {"codec": "mpeg4"},
    "a.flv": {},
    "a.wmv": {"codec": "wmv2"},
    "a.webm": {"codec": "libvpx"},
    "a.3gp": {},
    "a.mts": {},
    "a.ts": {"codec": "mpeg2video"},
    "a.mpg": {"codec": "mpeg1video"},
    "a.h264": {},
}


@pytest.fixture(scope="module")
def frames(portrait):
    return [portrait[60:156:2, 140 + i : 268 + i : 2] for i in range(FRAME_COUNT)]


def read_frames(path):
    with Video(path) as video:
        return list(video.read_frames())


def count_frames_before_error(path, message):
    frames = []
    with pytest.raises(ValueError, match=message), Video(path) as video:
        frames.extend(video)
    return len(frames)


def assert_similar(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(float) - expected).mean() < 9


@pytest.mark.parametrize("name", CONTAINERS)
def test_intact_video_gives_every_frame_with_its_time(tmp_path, frames, name):
    actual = read_frames(write_video(tmp_path / name, frames, **CONTAINERS[name]))
    assert [frame.time for frame in actual] == pytest.approx(np.arange(FRAME_COUNT) / 25, abs=1e-3)
    assert_similar(actual[-1].pixels, frames[-1])


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_display_matrix_is_applied(tmp_path, frames, degrees, is_mirrored):
    def configure(stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)

    actual = read_frames(write_video(tmp_path / "a.mp4", frames[:2], configure=configure))
    expected = np.rot90(frames[1], degrees // 90)
    assert_similar(actual[1].pixels, expected[:, ::-1] if is_mirrored else expected)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("degrees", [0, 90])
def test_pixel_aspect_ratio_is_applied_before_rotation(tmp_path, frames, name, degrees):
    degrees *= name == "a.mp4"

    def configure(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(degrees)

    squeezed = np.asarray(Image.fromarray(frames[0]).resize((32, 48)))
    actual = read_frames(write_video(tmp_path / name, [squeezed] * 2, configure=configure))
    assert_similar(actual[0].pixels, np.rot90(frames[0], degrees // 90))


def test_interlaced_video_is_read(tmp_path, frames):
    def configure(stream):
        stream.codec_context.options = {"flags": "+ildct+ilme"}

    path = write_video(tmp_path / "a.mts", frames[:4], configure=configure)
    with av.open(str(path)) as container:
        assert next(container.decode(video=0)).interlaced_frame
    assert_similar(read_frames(path)[3].pixels, frames[3])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_variable_timestamps_survive_reading_and_writing(tmp_path, frames, name):
    times = [0, 0.033, 0.066, 0.5, 1.0, 1.01, 4.0]
    with open_video_writer(tmp_path / "copy.mp4", 30) as write_frame:
        for frame in read_frames(write_video(tmp_path / name, frames[:7], times=times)):
            write_frame(frame.pixels, frame.time)
    assert [frame.time for frame in read_frames(tmp_path / "copy.mp4")] == pytest.approx(times)
    with av.open(str(tmp_path / "copy.mp4")) as container:
        assert container.duration / 1e6 == pytest.approx(4 + 1 / 30, abs=0.01)


def test_time_increases_across_concatenated_files(tmp_path, frames):
    path = write_video(tmp_path / "a.ts", frames[:16])
    path.write_bytes(path.read_bytes() * 2)
    times = []
    with Video(path) as video, contextlib.suppress(ValueError):  # The joint may be reported.
        times.extend(frame.time for frame in video.read_frames())
    assert times == pytest.approx(np.arange(32) / 25)


def test_frames_after_a_corrupt_packet_are_read(tmp_path, frames):
    path = corrupt_video_packet(write_video(tmp_path / "a.mp4", frames), 17)
    assert count_frames_before_error(path, r"a\.mp4 is corrupt") == FRAME_COUNT - 1


@pytest.mark.parametrize("name", list(CONTAINERS)[:8])
@pytest.mark.parametrize("fraction", [0.55, 0.85])
def test_truncated_video_gives_its_frames_and_an_error(tmp_path, frames, name, fraction):
    path = write_video(tmp_path / name, frames, **CONTAINERS[name])
    with av.open(str(path)) as container:
        packet = list(container.demux(video=0))[int(fraction * FRAME_COUNT)]
    path.write_bytes(path.read_bytes()[: packet.pos + packet.size // 2])
    assert 5 < count_frames_before_error(path, "is (truncated|corrupt)") < FRAME_COUNT


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.flv", "a.avi"])
def test_audio_that_outlasts_the_video_is_no_truncation(tmp_path, frames, name):
    with av.open(str(tmp_path / name), "w") as container:
        video = container.add_stream("h264", 25)
        audio = container.add_stream("aac", 8000, layout="mono")
        video.codec_context.height, video.codec_context.width = frames[0].shape[:2]
        for pixels in frames[:5]:
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels.copy())))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.float32), "fltp", "mono")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux([*video.encode(), *audio.encode(silence), *audio.encode()])
    assert len(read_frames(tmp_path / name)) == 5


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif"])
def test_animated_image_is_read_with_its_durations(tmp_path, frames, suffix):
    first, *others = map(Image.fromarray, frames[::15])
    path = tmp_path / f"a.{suffix}"
    first.save(path, save_all=True, append_images=others, duration=[100, 300, 2000], speed=10)
    actual = read_frames(path)
    assert [frame.time for frame in actual] == pytest.approx([0, 0.1, 0.4])
    assert_similar(actual[2].pixels, frames[30])


def test_unreadable_file_raises_value_error_with_its_name(tmp_path, frames):
    (tmp_path / "text.mp4").write_text("not a video")
    truncate_file(write_video(tmp_path / "no-index.mp4", frames))
    for name in ("text.mp4", "no-index.mp4", "missing.mp4"):
        assert count_frames_before_error(tmp_path / name, f"Cannot read the video .*{name}") == 0
