import pytest

from fastpls.datasets import BoxTable


@pytest.fixture
def load_rows(tmp_path):
    def load_rows(*rows):
        (tmp_path / "boxes.csv").write_text("\n".join(rows))
        return BoxTable(tmp_path / "boxes.csv")

    return load_rows


def test_longest_matching_name_is_used(tmp_path, load_rows):
    table = load_rows("file,x,y,w,h", "a.jpg,1,0,9,9", r"one\a.jpg,2,0,9,9", "one/a.jpg,3,0,9,9")
    assert table.boxes_for("set/one/a.jpg")[:, 0].tolist() == [2, 3]
    assert table.boxes_for(tmp_path / "a.jpg")[:, 0].tolist() == [1]
    assert table.boxes_for("ba.jpg").shape == (0, 4)


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("x1,y1,x2,y2", "10,20,40,60"),
        ("x0,y0,x1,y1", "10,20,40,60"),
        ("Left,Top,Right,Bottom", "10,20,40,60"),
        ("width,height,xmin,ymin,xmax,ymax", "640,480,10,20,40,60"),
        ("x1,y1,w,h", "10,20,30,40"),
        ("bbox_left,bbox_top,bbox_width,bbox_height", "10,20,30,40"),
        ("x,y,w,h,x1,y1,x2,y2,score", "10,20,30,40,15,30,35,30,0.9"),
    ],
)
def test_box_layouts(load_rows, header, values):
    table = load_rows(f"file,{header}", f"a.jpg,{values}")
    assert table.boxes_for("a.jpg").tolist() == [[10, 20, 30, 40]]


def test_boxes_are_grouped_by_frame(load_rows):
    rows = ["a.mp4,2,1,0,9,9", "b.mp4,2,2,0,9,9", "a.mp4,0,3,0,9,9", "a.mp4,2.0,4,0,9,9", "a.mp4,5"]
    boxes_by_frame = load_rows("file,frame,x,y,w,h", *rows).get_boxes_by_frame("a.mp4")
    x_by_frame = {frame: boxes[:, 0].tolist() for frame, boxes in boxes_by_frame.items()}
    assert x_by_frame == {0: [3], 2: [1, 4], 5: []}


def test_file_column_is_optional_with_frames(load_rows):
    assert list(load_rows("frame,x,y,w,h", "3,1,2,9,9").get_boxes_by_frame("any.mp4")) == [3]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["x,y,w,h", "1,2,9,9"], "Missing: file"),
        (["file,x1,y1,x2", "a,1,2,9"], "Missing: y2"),
        (["file,x1,y1,x2,y2", "a,10,20,5,30"], "line 2: x2 and y2 must be greater than x1 and y1"),
        (["file,x,y,w,h", "a,0.1,0.2,0.3,0.3"], "must be in pixels"),
        (["file,frame,x,y,w,h", "a,1.5,1,2,9,9"], "line 2: frame must be an integer"),
        (["file,frame,x,y,w,h", "a,-1,1,2,9,9"], "line 2: frame must be an integer"),
    ],
)
def test_error_names_its_cause(load_rows, rows, message):
    with pytest.raises(ValueError, match=message):
        load_rows(*rows)
