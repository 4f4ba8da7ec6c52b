"""The package as users install it, outside the checkout and with no extras."""

import os
import subprocess
import sys

import pytest

import ketstream
from scripts.local_server import ROOT, LocalServer
from tests.support.tools import copy_as_repository

pytestmark = pytest.mark.checkout

USE = """
import importlib.resources, numpy, ketstream
assert (importlib.resources.files("ketstream") / "py.typed").is_file()
numpy.save("in.npy", [[3, 4]])
print(ketstream.Client(ADDRESS).encode(ketstream.read("in.npy"), "amplitude", 1).real.tolist())
for action in [
    lambda: ketstream.read("a.csv"),
    lambda: ketstream.read("a.parquet"),
    lambda: ketstream.read("a.pt"),
    lambda: __import__("ketstream.torch"),
    lambda: __import__("ketstream.sklearn"),
    lambda: __import__("ketstream.qiskit"),
    lambda: ketstream.Client(ADDRESS).encode(1, "basis", 1, device="cuda"),
    lambda: ketstream.Client("local").describe(),
]:
    try:
        action()
    except ketstream.MissingExtra as error:
        print(str(error).split()[-1])
"""


@pytest.fixture
def run(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # What is installed finds neither the toolchain nor the checkout's server.
    bare = {"PATH": "/nonexistent"}
    return lambda *command: subprocess.check_output(
        command, cwd=tmp_path, env=bare if command[0].startswith("venv") else environment, text=True
    )


def build(kind, run, folder):
    """Returns what pip is given."""
    if kind != "git":
        run("uv", "build", "--quiet", f"--{kind}", "--out-dir", folder, ROOT / "client/python")
        return next(folder.glob("ketstream-*"))
    return f"ketstream @ {copy_as_repository(folder)}#subdirectory=client/python"


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_install(tmp_path, run, kind):
    run("uv", "venv", "--quiet", "--python", sys.executable, "venv")
    # The wheel gets the oldest dependencies that it allows.
    resolution = "lowest-direct" if kind == "wheel" else "highest"
    package = build(kind, run, tmp_path / "source")
    run("uv", "pip", "install", "--quiet", "--python", "venv", "--resolution", resolution, package)
    with LocalServer("--devices=cpu") as server:
        output = run("venv/bin/python", "-c", f"ADDRESS = {server.unix!r}{USE}").splitlines()
        words = ["encode", "in.npy", "--encoding=amplitude", "-q", "-o", "out.npy"]
        run("venv/bin/ketstream", *words, "--server", server.tcp)
    extras = ["csv", "arrow", "torch", "torch", "sklearn", "qiskit", "cuda", "server"]
    assert output == ["[[0.6, 0.8]]", *[f"'ketstream[{extra}]'" for extra in extras]]
    assert (tmp_path / "out.npy").stat().st_size == 128 + 32
    assert run("venv/bin/ketstream", "--version") == f"{ketstream.__version__}\n"


@pytest.mark.parametrize(
    "python",
    ["3.10", *(pytest.param(f"3.{minor}", marks=pytest.mark.long) for minor in range(11, 15))],
)
def test_all_extras_can_be_installed_together(tmp_path, run, python):
    (tmp_path / "wanted.txt").write_text(f"{build('wheel', run, tmp_path / 'source')}[all]")
    pinned = run("uv", "pip", "compile", "--quiet", f"--python-version={python}", "wanted.txt")
    assert "\nqiskit==" in pinned
    assert ("\npennylane==" in pinned) == (python != "3.10")


def test_versions_agree(client):
    assert client.describe().version == ketstream.__version__


def test_package_folders_have_the_repositorys_licence():
    for folder in ["client/python", "server/python"]:
        assert (ROOT / folder / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()
