import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("FASTPLS_EXAMPLES", 60)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if "data_dir" in item.fixturenames:
            item.add_marker(pytest.mark.data)


@pytest.fixture
def sigint_handler():
    """Make SIGINT raise KeyboardInterrupt. A shell's background job starts with it ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(scope="session")
def data_dir():
    """The directory with pointing04/ and nir/. Once it is named, missing files are failures."""
    if not os.environ.get("FASTPLS_DATA"):
        pytest.skip("FASTPLS_DATA is not set")
    return Path(os.environ["FASTPLS_DATA"]).resolve()


@pytest.fixture(scope="session")
def pointing(data_dir):
    from fastpls.datasets import load_pointing04

    return load_pointing04(data_dir / "pointing04")


@pytest.fixture(scope="session")
def portrait():
    from skimage.data import astronaut

    image = astronaut()
    image.flags.writeable = False
    return image


@pytest.fixture(scope="session")
def pretrained():
    from fastpls import PoseEstimator

    return PoseEstimator.pretrained()


@pytest.fixture(scope="session")
def labeled_csv(tmp_path_factory):
    """Cartoon heads of three people, labeled with yaw alone."""
    from helpers import make_synthetic_faces
    from PIL import Image

    directory, lines = tmp_path_factory.mktemp("faces"), ["file,x,y,width,height,yaw,person"]
    for i, (image, box, angles) in enumerate(zip(*make_synthetic_faces(60, 1), strict=True)):
        Image.fromarray(image).save(directory / f"{i}.png")
        lines.append(",".join(map(str, [f"{i}.png", *box.round(2), angles[0].round(2), i % 3])))
    (directory / "labels.csv").write_text("\n".join(lines))
    return directory / "labels.csv"
