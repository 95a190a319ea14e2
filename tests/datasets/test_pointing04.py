import numpy as np
import pytest

from fastpls.datasets import load_pointing04


def test_copy_with_other_names_and_duplicates(tmp_path):
    names = ["B/personne02101+15-30", "A/person01100-90+0", "A/person01100-90+0 (1)"]
    for name in [*names, "Front/personne01146+0+0"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.jpg").touch()
        (tmp_path / f"{name}.txt").write_text("name.jpg\r\n\r\nFace\r\n100\r\n90\r\n40\r\n60\r\n")
    faces = load_pointing04(tmp_path)
    assert faces.angles.tolist() == [[0, -90], [-30, 15]]
    assert faces.subjects.tolist() == [1, 2]
    assert faces.boxes.tolist() == [[80, 60, 40, 60]] * 2
    (tmp_path / f"{names[0]}.txt").write_text("Face 1 2")
    with pytest.raises(ValueError, match="personne02101"):
        load_pointing04(tmp_path)


def test_full_database(pointing):
    assert (len(pointing), len(set(pointing.subjects))) == (2790, 15)
    assert len(np.unique(pointing.angles, axis=0)) == 93
    assert pointing.images[0].shape == (288, 384, 3)
    names = [path.name for path in pointing.images.paths]
    assert names == sorted(names)
