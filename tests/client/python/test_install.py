"""The package as users install it, outside the checkout and with no extras."""

import os
import shutil
import subprocess
import sys

import pytest

from scripts.local_server import ROOT, LocalServer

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
]:
    try:
        action()
    except ketstream.MissingExtra as error:
        print(str(error).split()[-1])
"""


@pytest.fixture
def run(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return lambda *command: subprocess.check_output(
        command, cwd=tmp_path, env=environment, text=True
    )


def build(kind, run, folder):
    """Returns what pip is given."""
    if kind != "git":
        run("uv", "build", "--quiet", f"--{kind}", "--out-dir", folder, ROOT / "client/python")
        return next(folder.glob("ketstream-*"))
    for name in run("git", "-C", ROOT, "ls-files", "-co", "--exclude-standard").splitlines():
        if name.startswith(("client/python/", "proto/", ".gitignore")):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in [["init", "--quiet"], ["add", "."], ["commit", "--quiet", "-m", "Copy"]]:
        run(*git, *words)
    return f"ketstream @ git+{folder.as_uri()}#subdirectory=client/python"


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
    extras = ["csv", "arrow", "torch", "torch", "sklearn", "qiskit", "cuda"]
    assert output == ["[[0.6, 0.8]]", *[f"'ketstream[{extra}]'" for extra in extras]]
    assert (tmp_path / "out.npy").stat().st_size == 128 + 32
    assert run("venv/bin/ketstream", "--version") == "0.1.0\n"
