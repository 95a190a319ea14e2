import csv
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import PORTRAIT_BOX
from media_files import truncate_file, write_corrupt_avif, write_jpeg_with_corrupt_exif
from PIL import Image

from fastpls import read_image

BOX = ",".join(map(str, PORTRAIT_BOX))


def test_csv_and_json_agree_with_the_library(run_cli, pretrained):
    expected = pretrained.estimate(read_image("face.png"), PORTRAIT_BOX).angles[0]
    Path("boxes.csv").write_text("file,x1,y1,x2,y2\nface.png,178,74,270,174")
    assert run_cli("pose", "face.png", "--boxes", "boxes.csv", "-o", "out.json").status == 0
    csv_rows = run_cli("pose", "face.png", "--box", BOX).rows
    for (row,) in (csv_rows, json.loads(Path("out.json").read_text())):
        angles = [float(row[name]) for name in ("yaw", "pitch", "roll")]
        assert angles == pytest.approx(expected, abs=0.01)


def test_unreadable_files_are_named_and_the_others_processed(run_cli):
    pixels, directory = read_image("face.png"), Path("in")
    directory.mkdir()
    truncate_file(Path(shutil.copy("face.png", "in/truncated.png")))
    write_corrupt_avif(directory / "corrupt.avif", pixels)
    write_jpeg_with_corrupt_exif(directory / "exif.jpg", pixels)
    (directory / "text.jpg").write_text("hello")
    (directory / "document.pdf").write_text("hello")
    shutil.copy("face.png", "in/z.PNG")
    result = run_cli("pose", "in", "--box", BOX)
    assert (result.status, [row["file"] for row in result.rows]) == (1, ["in/exif.jpg", "in/z.PNG"])
    assert float(result.rows[0]["roll"]) == pytest.approx(float(result.rows[1]["roll"]), abs=1)
    for name in ("truncated.png", "corrupt.avif", "text.jpg", "document.pdf"):
        assert f"Cannot read the image in/{name}" in result.stderr


def test_image_without_a_face_has_an_empty_row(run_cli):
    Image.new("L", (99, 99)).save("blank.png")
    result = run_cli("pose", "blank.png", "face.png")
    assert (result.status, result.stdout.splitlines()[1]) == (0, "blank.png,,,,,,,,")
    assert json.loads(run_cli("pose", "blank.png", "--format", "json").stdout)[0]["yaw"] is None
    Path("boxes.csv").write_text(result.stdout)
    rows = run_cli("pose", "blank.png", "face.png", "--boxes", "boxes.csv").rows
    assert [bool(row["yaw"]) for row in rows[:2]] == [False, True]


def test_min_confidence_and_min_face_size_filter_rows(run_cli):
    def count_faces(*options):
        return sum(bool(row["yaw"]) for row in run_cli("pose", "face.png", *options).rows)

    boxes = ("--box", BOX, "--box", "300,20,40,40")
    assert (count_faces(*boxes), count_faces(*boxes, "--min-confidence", 0.5)) == (2, 1)
    assert count_faces(*boxes, "--no-align", "--min-face-size", 60) == 1
    assert (count_faces("--min-face-size", 60), count_faces("--min-face-size", 200)) == (1, 0)
    assert "--min-confidence must" in run_cli("pose", "face.png", "--min-confidence", 50).stderr


def test_detector_is_imported_from_the_working_directory(run_cli):
    Path("custom_detector.py").write_text(
        "def detect(image):\n"
        "    assert (image.dtype, image.shape[2]) == ('uint8', 3), 'not RGB'\n"
        f"    return [[{BOX}, 0.9]] if image.any() else None\n"
        "def fail(image):\n"
        "    raise KeyError('weights')\n"
    )
    Image.new("I;16", (99, 99)).save("blank.png")
    result = run_cli("pose", "face.png", "blank.png", "--detector", "custom_detector:detect")
    assert result.status == 0
    assert result.rows[0] == run_cli("pose", "face.png", "--box", BOX).rows[0]
    assert result.rows[1]["yaw"] == ""
    for name, message in [
        ("custom_detector:fail", "face.png: --detector custom_detector:fail raised KeyError"),
        ("custom_detector:absent", "Cannot load --detector"),
        ("custom_detector", "MODULE:FUNCTION"),
    ]:
        result = run_cli("pose", "face.png", "--detector", name)
        assert (result.status, message in result.stderr) == (1, True)
    del sys.modules["custom_detector"]


@pytest.mark.parametrize("output_directory", ["photos", "photos/drawn", "."])
def test_annotations_are_not_read_as_inputs(run_cli, output_directory):
    Path("photos").mkdir()
    shutil.copy("face.png", "photos/a.png")
    shutil.copy("face.png", "photos/yoga.pose.png")
    expected = run_cli("pose", "photos", "--box", BOX, "--draw", output_directory).rows
    assert len(expected) == 2
    assert read_image(f"{output_directory}/a.png.pose.png").shape == (256, 350, 3)
    assert run_cli("pose", "photos", "--box", BOX, "--draw", output_directory).rows == expected
    assert run_cli("pose", *sorted(Path("photos").glob("*.png")), "--box", BOX).rows == expected


@pytest.mark.parametrize("name", ["a;=1+1;.png", "a\t=1|=1 =1,=1.png", 'a";=1;".png', "=1+1.png"])
@pytest.mark.parametrize("separator", ",;\t| ")
def test_file_name_stays_text_under_any_separator(run_cli, name, separator):
    Path("face.png").rename(name)
    result = run_cli("pose", name, "--box", BOX)
    assert Path(result.rows[0]["file"]) == Path(name)
    _, cells = csv.reader(io.StringIO(result.stdout), delimiter=separator)
    assert name in cells[0]
    assert not any(cell.startswith("=") for cell in cells)


def test_input_and_existing_output_are_preserved_on_error(run_cli):
    Path("old.csv").write_text("old")
    content = Path("face.png").read_bytes()
    assert "also an input" in run_cli("pose", "face.png", "-o", "face.png").stderr
    assert "missing.png" in run_cli("pose", "missing.png", "-o", "old.csv").stderr
    Path("old.csv").chmod(0o444)
    assert "read-only" in run_cli("pose", "face.png", "-o", "old.csv").stderr
    assert (Path("face.png").read_bytes(), Path("old.csv").read_text()) == (content, "old")


@pytest.mark.slow
def test_output_to_redirected_stdout_is_appended(run_cli):
    arguments = ["pose", "face.png", "--box", BOX]
    Path("log").write_text("earlier\n")
    with open("log", "ab") as log:
        command = [sys.executable, "-m", "fastpls", *arguments, "-o", "/dev/stdout"]
        subprocess.run(command, stdout=log, check=True, timeout=300)
    assert Path("log").read_text() == "earlier\n" + run_cli(*arguments).stdout


def test_yunet_example_of_the_guide_runs_on_a_mock(run_cli, monkeypatch):
    guide = (Path(__file__).parents[2] / "docs" / "pose.md").read_text()
    Path("yunet.py").write_text(re.search(r"```py\n(.*?)```", guide, re.DOTALL)[1])
    cv2 = Mock(cvtColor=lambda image, code: image[..., ::-1])
    network = cv2.FaceDetectorYN.create.return_value
    network.detect.side_effect = [(1, np.float32([[*PORTRAIT_BOX, *range(11)]])), (1, None)]
    monkeypatch.setitem(sys.modules, "cv2", cv2)
    for expected in (run_cli("pose", "face.png", "--box", BOX).rows[0]["yaw"], ""):
        assert run_cli("pose", "face.png", "--detector", "yunet:detect").rows[0]["yaw"] == expected
    network.setInputSize.assert_called_with((350, 256))
    del sys.modules["yunet"]
