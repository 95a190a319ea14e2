import numpy as np
import pytest
from PIL import Image

from fastpls.datasets import load_labels

CLEAN = (
    "file,x,y,width,height,yaw,pitch,person\na.png,1.5,2,30,40,-15,7.25,07\nb c.png,5,6,7,8,0,0,8\n"
)


@pytest.fixture
def load_text(tmp_path):
    for name, value in (("a.png", 200), ("b c.png", 0)):
        Image.new("L", (9, 9), value).save(tmp_path / name)

    def load_text(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return load_labels(tmp_path / "labels.csv")

    return load_text


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace("1.5", "1,5").replace("7.25", "7,25"),
        "Faces, March\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        CLEAN.replace("file", "File Name").replace("yaw", "YAW (deg)").replace("-15", "−15°"),
        CLEAN.replace("07", "7.0") + CLEAN.splitlines()[0],
        CLEAN.replace("x,y,width,height", "x1,y1,x2,y2")
        .replace("30,40", "31.5,42")
        .replace("7,8", "12,14"),
    ],
)
def test_label_file_variants_give_the_same_faces(load_text, text):
    faces = load_text(text)
    assert [path.name for path in faces.images.paths] == ["a.png", "b c.png"]
    assert faces.boxes.tolist() == [[1.5, 2, 30, 40], [5, 6, 7, 8]]
    assert faces.angles.tolist() == [[-15, 7.25], [0, 0]]
    assert faces.subjects.tolist() == ["7", "8"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("width", "x2", "Missing: width"),
        ("yaw", "angle", "Missing: yaw"),
        ("pitch", "pan", "more than one column for 'yaw'"),
        ("pitch", "roll", "roll but no pitch"),
        ("1.5", '"1,234"', "line 2: x is '1,234', which is ambiguous"),
        ("1.5", "1,5", "line 2: it has more cells"),
        ("1.5", "", "line 2: 'x' is empty"),
        ("7.25", "nan", "line 2: pitch is 'nan'"),
        ("7.25", "", "line 2: 'pitch' is empty"),
        ("-15", "345", "line 2: angles must be degrees"),
        ("-15,7.25", "-0.26,0.13", r"labels\.csv: .* radians"),
        ("yaw", "yaw_rad", "yaw in radians"),
        ("pitch", "Pitch (radians)", "pitch in radians"),
        (",7,8", ",0,8", "line 3: width and height"),
        ("b c", "c", "line 3: there is no image"),
        ("b c.png,5,6,7,8", "a.png,,,,", "line 3: a.png has several faces"),
    ],
)
def test_error_names_its_cause(load_text, old, new, message):
    with pytest.raises(ValueError, match=message):
        load_text(CLEAN.replace(old, new))


def test_file_name_in_another_unicode_form_is_found(tmp_path, load_text):
    Image.new("L", (9, 9)).save(tmp_path / "zoe\u0301.png")
    assert load_text("file,yaw\nzo\u00e9.png,10").images[0].shape == (9, 9)


def test_other_encoding_is_rejected(load_text):
    with pytest.raises(ValueError, match="not UTF-8"):
        load_text(CLEAN, "utf-16")


def test_only_missing_boxes_are_detected(load_text):
    faces = load_text(CLEAN.replace("1.5,2,30,40", ",,,"))
    faces = faces.detect_missing_boxes(lambda image: [(0, 0, 2, 2, 0.9), (1, 1, 6, 6, 0.8)])
    assert faces.boxes.tolist() == [[1, 1, 6, 6], [5, 6, 7, 8]]


def test_image_without_a_detection_is_dropped(load_text):
    faces = load_text("file,width,height,yaw,person\nb c.png,9,9,10,x\na.png,9,9,20,y")
    assert np.isnan(faces.boxes).all()
    faces = faces.detect_missing_boxes(lambda image: (1, 1, 6, 6) if image.any() else None)
    assert [path.name for path in faces.images.paths] == ["a.png"]
    assert (faces.angles.tolist(), faces.subjects.tolist()) == ([[20]], ["y"])
