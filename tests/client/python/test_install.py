"""The package as users install it, outside the checkout and with no extras."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

import ketstream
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
    return f"ketstream @ {repository(run, folder)}#subdirectory=client/python"


def repository(run, folder):
    """The URL of a copy. It has no symbolic link, which Windows would check out as text."""
    for name in run("git", "-C", ROOT, "ls-files", "-co", "--exclude-standard").splitlines():
        assert not (ROOT / name).is_symlink()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in [["init", "--quiet"], ["add", "."], ["commit", "--quiet", "-m", "Copy"]]:
        run(*git, *words)
    return f"git+{folder.as_uri()}"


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


def assert_first_example_gives_states(run):
    example = re.search(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text())[1]
    output = run("venv/bin/python", "-c", f"{example}\nprint(abs(states[0] @ states[0].conj()))")
    assert float(output.split()[-1]) == pytest.approx(1)
    assert run("venv/bin/ketstream", "serve", "--version").split()[1] == ketstream.__version__


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_wheels_are_all_that_the_first_example_needs(run):
    run(str(ROOT / "dev"), "wheels")
    (wheel,) = (ROOT / "dist").glob("ketstream_server-*-manylinux_2_28_x86_64.whl")
    assert wheel.stat().st_size < 100e6
    with zipfile.ZipFile(wheel) as package:
        assert {"libgrpc", "libopenblas", "libstdcxx", "openssl"} < {
            name.split("/")[2] for name in package.namelist() if "/licenses/" in name
        }
    run("uv", "venv", "--quiet", "--seed", "--python", sys.executable, "venv")
    (client,) = (ROOT / "dist").glob("ketstream-*.whl")
    run("uv", "pip", "install", "--quiet", "--python", "venv", f"{client}[server]", wheel)
    assert_first_example_gives_states(run)


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_pip_builds_and_installs_both_from_the_repository(run, tmp_path):
    run("uv", "venv", "--quiet", "--seed", "--python", sys.executable, "venv")
    pip = ["env", "KETSTREAM_CUDA_ARCHITECTURES=90", "venv/bin/pip", "install", "--quiet"]
    run(*pip, repository(run, tmp_path / "source"))
    assert_first_example_gives_states(run)
