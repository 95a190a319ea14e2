import csv
from pathlib import Path

import numpy as np
from PIL import Image

from fastpls import load


def test_trained_model_reproduces_its_labels(run_cli, labeled_csv):
    result = run_cli("train", labeled_csv, "--recipe", "paper", "-o", "model")
    assert (result.status, load("model").n_angles_) == (0, 1)
    assert "unseen people" in result.stdout
    rows = run_cli("pose", labeled_csv.parent, "--boxes", labeled_csv, "--model", "model").rows
    labels = csv.DictReader(labeled_csv.read_text().splitlines())
    expected = {row["file"]: float(row["yaw"]) for row in labels}
    errors = [float(row["yaw"]) - expected[Path(row["file"]).name] for row in rows]
    assert len(errors) == 60
    assert np.abs(errors).mean() < 3


def test_default_output_is_not_replaced(run_cli, labeled_csv):
    arguments = ("train", labeled_csv, "--recipe", "paper-linear", "--folds", 0)
    Path("pose.fastpls").write_text("old")
    result = run_cli(*arguments)
    assert (result.status, Path("pose.fastpls").read_text()) == (1, "old")
    assert "-o pose.fastpls" in result.stderr
    assert run_cli(*arguments, "-o", "pose.fastpls").status == 0
    assert load("pose.fastpls").n_angles_ == 1


def test_boxes_are_detected_if_labels_have_none(run_cli):
    lines, tilts = ["file,yaw", "blank.png,0"], range(-12, 13, 3)
    Image.new("L", (99, 99)).save("blank.png")
    with Image.open("face.png") as image:
        for tilt in tilts:
            image.rotate(tilt, center=(224, 124)).save(f"{tilt}.jpg")
            lines.append(f"{tilt}.jpg,{tilt}")
    Path("labels.csv").write_text("\n".join(lines))
    result = run_cli("train", "labels.csv", "--recipe", "paper-linear", "--folds", 0)
    assert "blank.png: no face found" in result.stderr
    assert f"trained on {len(tilts)} faces" in result.stderr
    rows = run_cli("pose", "9.jpg", "--model", "pose.fastpls", "--no-align").rows
    largest = max(rows, key=lambda row: float(row["width"]))
    assert abs(float(largest["yaw"]) - 9) < 2


def test_labels_in_radians_are_rejected(run_cli):
    Path("labels.csv").write_text(
        "file,x,y,w,h,yaw\nface.png,1,1,50,50,0.5\nface.png,9,9,50,50,-1.2"
    )
    result = run_cli("train", "labels.csv")
    assert (result.status, Path("pose.fastpls").exists()) == (1, False)
    assert "radians" in result.stderr
