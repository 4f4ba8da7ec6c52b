"""A staged library must share no name with the copy that its host process may have."""

import os
import shutil
from pathlib import Path

import pytest

from scripts import private_libraries
from tests.support.tools import run

pytestmark = pytest.mark.checkout

SOURCE = '#include <iostream>\nint main() { std::cout << std::string("ours") << std::endl; }\n'


def test_program_runs_with_its_renamed_library_and_asks_for_none_of_the_systems_versions(tmp_path):
    compiler, program = os.environ["CXX"], tmp_path / "program"
    (tmp_path / "program.cc").write_text(SOURCE)
    run(compiler, tmp_path / "program.cc", "-o", program)
    run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN", program)
    original = run(compiler, "-print-file-name=libstdc++.so.6").strip()
    library = Path(shutil.copy(original, tmp_path))
    assert "GLIBCXX_" in run(os.environ["READELF"], "--version-info", program)

    private_libraries.rename([library], [program, library], os.environ["NM"])

    assert run(program) == "ours\n"
    assert "libstdc++" not in run("ldd", program)
    needs = run(os.environ["READELF"], "--version-info", program)
    assert "GLIBCXX_" not in needs
    assert "GLIBC_" in needs
