from pathlib import Path

import pytest

from fastpls import read_image


@pytest.mark.slow
def test_yaw_only_labels_give_a_table_and_figures(run_cli, labeled_csv):
    result = run_cli("evaluate", labeled_csv, "--report", "report")
    line = next(line for line in result.stdout.splitlines() if line.startswith("paper "))
    assert result.status == 0
    assert all(0 < float(error) < 5 for error in line.split()[-2:])
    assert all(word in result.stdout for word in ("41-window bags", "pcr", "least-squares"))
    assert len([read_image(path) for path in Path("report").iterdir()]) == 8


def test_invalid_options(run_cli, labeled_csv):
    Path("boxes.csv").write_text("file,x,y,w,h\nother.png,1,1,9,9")
    assert "names none" in run_cli("evaluate", labeled_csv, "--boxes", "boxes.csv").stderr
    assert "--methods must be one of" in run_cli("evaluate", labeled_csv, "--methods", "x").stderr
