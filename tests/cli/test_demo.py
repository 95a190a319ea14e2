import numpy as np
import pytest
from helpers import run_python

from fastpls import read_image


def test_demo_annotates_the_portrait(run_cli, portrait):
    result = run_cli("demo")
    assert (result.status, result.stdout[:3]) == (0, "yaw")
    assert 0 < np.mean(read_image("fastpls-demo.png") != portrait) < 0.05


@pytest.mark.slow
def test_demo_and_pose_need_no_extra_and_no_scikit_learn(tmp_path):
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["av", "matplotlib", "dask", "onnx", "pandas", "sklearn"]))
        from fastpls.cli import main
        sys.exit(main(["demo"]) or main(["pose", "fastpls-demo.png", "--draw", "out"]))
    """
    process = run_python(code, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
