from pathlib import Path

import numpy as np
import pytest
from media_files import (
    corrupt_video_packet,
    create_heads,
    generate_visitor_paths,
    get_face_boxes,
    render_frame,
    truncate_file,
    write_video,
)
from PIL import Image

from fastpls.vision.video import Video

CENTERS = [(80, 80), (240, 80)]
BOXES = [",".join(map(str, box)) for box in get_face_boxes(CENTERS)]


@pytest.fixture(scope="module")
def frames():
    """Two faces that move down by one pixel a frame."""
    heads = create_heads()
    return [
        render_frame(zip(heads, np.add(CENTERS, (0, index)), strict=False), (320, 192))
        for index in range(20)
    ]


def get_center(row):
    return [float(row[a]) + float(row[b]) / 2 for a, b in (("x", "width"), ("y", "height"))]


def get_frames_and_faces(rows):
    """Return (frame, index in CENTERS) for each row that has a face."""
    return [(int(row["frame"]), int(get_center(row)[0] > 160)) for row in rows if row["x"]]


def test_each_person_has_one_id_when_one_leaves_and_another_enters(run_cli):
    heads, paths = create_heads(), list(generate_visitor_paths())
    clip = [render_frame((heads[person], c) for person, c in centers.items()) for centers in paths]
    result = run_cli("pose", write_video("clip.mp4", clip))
    pairs = set()
    for row in result.rows:
        distances = {
            person: np.hypot(*np.subtract(center, get_center(row)))
            for person, center in paths[int(row["frame"])].items()
        }
        assert min(distances.values()) < 32
        pairs.add((min(distances, key=distances.get), row["track_id"]))
    assert result.status == 0
    assert sorted(person for person, _ in pairs) == [0, 1, 2, 3]
    assert len({track_id for _, track_id in pairs}) == 4


def test_rows_and_annotation_keep_variable_timestamps(run_cli, frames):
    times = [0, 0.04, 0.5, 0.6, 1.3]
    write_video("clip.mp4", [*frames[:4], frames[0] * 0], times=times)
    result = run_cli("pose", "clip.mp4", "--draw", "drawn")
    expected = [(time, track_id, "0") for time in times[:4] for track_id in "01"] + [(1.3, "", "1")]
    assert [(float(row["time"]), row["track_id"], row["lost"]) for row in result.rows] == expected
    with Video("drawn/clip.mp4.pose.mp4") as video:
        assert [frame.time for frame in video.read_frames()] == pytest.approx(times)


@pytest.mark.parametrize("name", ["a.mts", "a.ts", "a.flv", "a.3gp", "a.gif", "a.png", "a.dat"])
def test_video_formats_are_read_as_video(run_cli, frames, name):
    if name in ("a.gif", "a.png"):
        first, *others = map(Image.fromarray, frames[:3])
        first.save(name, save_all=True, append_images=others, duration=40)
    else:
        write_video(name, frames[:3], format="matroska" if name == "a.dat" else None)
    result = run_cli("pose", name, "--box", BOXES[0])
    assert (result.status, get_frames_and_faces(result.rows)) == (0, [(0, 0), (1, 0), (2, 0)])


def test_single_frame_gif_is_an_image(run_cli, frames):
    Image.fromarray(frames[0]).save("a.gif")
    assert "frame" not in run_cli("pose", "a.gif", "--box", BOXES[0]).rows[0]


def test_corrupt_video_keeps_its_rows_and_annotation(run_cli, frames):
    corrupt_video_packet(write_video(Path("clip.mp4"), frames), 7)
    result = run_cli("pose", "clip.mp4", "--box", BOXES[0], "--draw", ".", "-o", "out.csv")
    assert (result.status, "clip.mp4 is corrupt" in result.stderr) == (1, True)
    assert len(Path("out.csv").read_text().splitlines()) == 1 + 19
    with Video("clip.mp4.pose.mp4") as video:
        assert len(list(video)) == 19


@pytest.mark.parametrize("name", ["clip.mkv", "clip.avi"])
def test_truncated_video_is_reported(run_cli, frames, name):
    result = run_cli("pose", truncate_file(write_video(Path(name), frames), 0.7))
    assert (result.status, f"{name} is truncated" in result.stderr) == (1, True)
    assert 0 < len(result.rows) < 40


def test_every_box_option_is_tracked(run_cli, frames):
    write_video("clip.mp4", frames[:2])
    rows = run_cli("pose", "clip.mp4", "--box", BOXES[0], "--box", BOXES[1]).rows
    assert get_frames_and_faces(rows) == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_each_box_applies_to_its_frame(run_cli, frames):
    write_video("clip.mp4", frames[:6])
    cells = [f"1,{BOXES[0]}", f"3,{BOXES[1]}", "4,,,,", f"5,{BOXES[0]}", f"5,{BOXES[1]}"]
    Path("boxes.csv").write_text("\nclip.mp4,".join(["file,frame,x,y,width,height", *cells]))
    rows = run_cli("pose", "clip.mp4", "--boxes", "boxes.csv").rows
    assert get_frames_and_faces(rows) == [(1, 0), (2, 0), (3, 1), (5, 0), (5, 1)]
    assert [row["track_id"] for row in rows] == ["", "0", "0", "1", "", "0", "1"]


def test_box_beyond_the_last_frame_is_reported(run_cli, frames):
    write_video("clip.mp4", frames[:2])
    Path("boxes.csv").write_text(f"frame,x,y,width,height\n1,{BOXES[0]}\n2,{BOXES[0]}")
    result = run_cli("pose", "clip.mp4", "--boxes", "boxes.csv")
    assert (result.status, "numbered from 0 to 1" in result.stderr) == (1, True)
    assert "needs a file column" in run_cli("pose", ".", "--boxes", "boxes.csv").stderr
