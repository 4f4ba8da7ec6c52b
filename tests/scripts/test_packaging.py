"""What is built, installed and packed, used from outside the checkout."""

import os
import re
import shutil
import sys
import tomllib

import pytest

from scripts.local_server import ROOT, LocalServer
from tests.support.tools import TOOLCHAIN, run

pytestmark = pytest.mark.checkout


def test_demo():
    output = run(sys.executable, "-m", "scripts.demo", cwd=ROOT)
    assert f"ketstream_encoded_vectors_total {50 * 1797}" in output


def test_installed_library_is_found_with_find_package(tmp_path):
    run("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "prefix")
    build = tmp_path / "build"
    prefix = f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}"
    run("cmake", "-G", "Ninja", "-S", ROOT / "client/cpp/example", "-B", build, prefix)
    run("cmake", "--build", build)
    with LocalServer("--devices=cpu") as server:
        output = run(build / "example", server.unix)
    assert output.split() == ["(0.6,0)", "(0.8,0)", "(0.8,0)", "(0.6,0)"]


@pytest.mark.long
def test_bundle_runs_from_another_folder_with_its_own_libraries(tmp_path):
    run(sys.executable, "-m", "scripts.bundle", "default", cwd=ROOT)
    bundle = shutil.copytree(ROOT / "dist/bundle", tmp_path / "moved")
    assert "vectors a second" in run(bundle / "run", "demo", env={"PATH": os.environ["PATH"]})
    assert str(ROOT) not in run("ldd", *(bundle / "bin").iterdir())
    # A GPU host must be able to collect the tests, the manual's GPU blocks among them.
    collect = [sys.executable, "-m", "pytest", "--collect-only", "-qm", "gpu and not checkout"]
    environment = os.environ | {"KETSTREAM_BIN": str(bundle / "bin"), "PYTHONPATH": "python"}
    assert "python-client.md with a GPU" in run(*collect, cwd=bundle, env=environment)


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_plain_cmake_builds_without_cuda(tmp_path):
    # The tests' own environment lacks OpenBLAS's headers.
    cmake = [ROOT / "dev", "--environment=default", "cmake"]
    run(*cmake, "-G", "Ninja", "-S", ROOT, "-B", tmp_path, "-DKETSTREAM_CUDA=OFF")
    run(*cmake, "--build", tmp_path)
    assert "[  PASSED  ]" in run(tmp_path / "bin/ketstream-client-tests")


def test_server_wheel_declares_the_licence_of_all_that_it_holds():
    listing = (
        "from scripts import licences, stage\n"
        "libraries = stage.libraries_of([stage.ROOT / 'build/bin/ketstream-server'])\n"
        "print(*(each.licence for each in licences.packages_of(libraries)), sep='\\n')"
    )
    held = set(run(TOOLCHAIN / "bin/python", "-c", listing, cwd=ROOT).splitlines())
    manifest = tomllib.loads((ROOT / "server/python/pyproject.toml").read_text())
    assert len(held) > 3
    assert held <= set(manifest["project"]["license"].split(" AND "))


def test_no_test_is_skipped_when_one_of_our_own_modules_fails_to_import():
    pattern = re.compile(r"importorskip\(\s*.ketstream")
    assert [each for each in ROOT.glob("tests/**/*.py") if pattern.search(each.read_text())] == []
