import os
import shlex
import sys

import pytest

from scripts.local_server import ROOT
from tests.support.pages import pages, program_of, run_page


def cases():
    for page in pages():
        name = str(page.relative_to(ROOT))
        if program_of(page):
            yield pytest.param(page, False, id=name, marks=pytest.mark.checkout)
        if program_of(page, has_gpu=True) != program_of(page):
            yield pytest.param(page, True, id=f"{name} with a GPU", marks=pytest.mark.gpu)


@pytest.mark.parametrize(("page", "has_gpu"), list(cases()))
def test_page_runs_from_top_to_bottom(page, has_gpu, tmp_path):
    if "csv" in program_of(page, has_gpu):
        pytest.importorskip("duckdb")
    # The checkout's package isn't installed, so nothing has made its command.
    command = tmp_path / "bin/ketstream"
    command.parent.mkdir()
    command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m ketstream "$@"\n')
    command.chmod(0o755)
    environment = os.environ | {"PATH": f"{command.parent}:{os.environ['PATH']}"}
    assert "Traceback" not in run_page(page, sys.executable, tmp_path, environment, has_gpu)
