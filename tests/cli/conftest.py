import csv
import io
from dataclasses import dataclass

import pytest
from PIL import Image

from fastpls.cli import main


@dataclass
class CommandResult:
    status: int
    stdout: str
    stderr: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.stdout)))


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys, portrait):
    """Run a command in a temporary directory that contains face.png."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "restores-sys-path")
    Image.fromarray(portrait[:256, :350]).save("face.png", compress_level=1)

    def run_cli(*arguments):
        return CommandResult(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return run_cli
