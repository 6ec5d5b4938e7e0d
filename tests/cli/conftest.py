import json
import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tilelang.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def tilelang(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds a copy of `programs`, and insists on its exit status."""
    shutil.copytree(Path(__file__).parent / "programs", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    monkeypatch.setattr(os, "environ", dict(os.environ))

    def run(command_line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(command_line))
        outcome = Outcome(stop.value.code or 0, *capsys.readouterr())
        assert outcome.status == status, outcome
        return outcome

    yield run
    sys.modules.pop("scale", None)
