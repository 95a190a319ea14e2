"""Runs the Python examples of each page in order, and checks links and the API page."""

import inspect
import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fastpls

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The examples that release 0.1.0 documented must keep running.
RELEASED_EXAMPLES = sorted(ROOT.glob("tests/released_examples/*/*.md"))
RUNNABLE_PAGES = [page for page in PAGES + RELEASED_EXAMPLES if "```python" in page.read_text()]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*lowest at max_components")
@pytest.mark.parametrize("page", RUNNABLE_PAGES, ids=lambda page: f"{page.parent.name}-{page.stem}")
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    if not find_spec("onnxruntime"):  # It has no wheel for Python 3.15.
        blocks = [block for block in blocks if "import onnxruntime" not in block]
    exec(compile("\n".join(blocks), page, "exec"), {})
    plt.close("all")


def test_link_targets_exist():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def format_signature(function):
    """Return the parameters as the API page shows them: with defaults, without annotations."""
    signature = inspect.signature(function)
    parameters = [item.replace(annotation=item.empty) for item in signature.parameters.values()]
    text = str(inspect.Signature(parameters)).replace("'", '"')
    return function.__name__ + re.sub(r"<function (\w+) at \w+>", r"\1", text)


def test_api_page_has_every_public_name_and_the_true_signatures():
    text = (ROOT / "docs" / "api.md").read_text()
    for name in fastpls.__all__:
        value = getattr(fastpls, name)
        if inspect.ismodule(value):
            assert not [member for member in value.__all__ if member not in text]
        else:
            assert format_signature(value) in text


@pytest.mark.slow
def test_threaded_pipeline_example_prints_frames_in_order(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["threaded_pipeline.py"])
    runpy.run_path(str(ROOT / "examples" / "threaded_pipeline.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert [line.split(":")[0] for line in lines] == [f"frame {i}" for i in range(12)]
    assert all("[[" in line for line in lines)
