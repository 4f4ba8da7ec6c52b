import signal
import warnings
from pathlib import Path

import numpy as np
import pytest

from ketstream._command import main


class Command:
    """Runs `ketstream` in an empty folder, and in this process, which saves starting one."""

    def __init__(self, capsys):
        self._capsys = capsys
        self.said = ""

    def _run(self, words):
        status = main([*words.split(), *["-o", "out.npy"] * (" -o " not in words)])
        self.said = self._capsys.readouterr().err
        return status

    def result(self, words):
        assert self._run(words) == 0, self.said
        return np.load("out.npy") if Path("out.npy").exists() else None

    def error(self, words):
        assert self._run(words) == 1, self.said
        assert self.said.count("\n") == 1
        return self.said


@pytest.fixture
def command(tmp_path, monkeypatch, capsys, server):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KETSTREAM_SERVER", server.tcp)
    # The command would leave its own handlers in the tests' process.
    monkeypatch.setattr(signal, "getsignal", lambda _: signal.SIG_IGN)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    return Command(capsys)
