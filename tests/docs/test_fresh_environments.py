"""The manual, followed in new environments outside the checkout, with the engines installed."""

import os
import shutil
import subprocess
import sys

import pytest

from scripts.local_server import ROOT
from tests.conftest import has_gpu
from tests.support.pages import run_page
from tests.support.tools import copy_as_repository, run

pytestmark = [pytest.mark.checkout, pytest.mark.long, pytest.mark.timeout(3600)]

FIRST_PAGES = [ROOT / "README.md", ROOT / "docs/getting-started.md"]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
# What a user's shell has: nothing of the checkout or of its toolchain.
OUTSIDE = {
    name: value
    for name, value in os.environ.items()
    if str(ROOT) not in value and not name.startswith(("PIXI_", "CONDA_", "KETSTREAM_"))
} | {"PATH": "/usr/local/bin:/usr/bin:/bin"}


@pytest.fixture(scope="module")
def wheels():
    """The client's and the server's."""
    subprocess.check_call([ROOT / "dev", "wheels"], env=OUTSIDE | {"PATH": os.environ["PATH"]})
    return [next(ROOT.glob(f"dist/{name}-*.whl")) for name in ["ketstream", "ketstream_server"]]


@pytest.fixture
def venv(tmp_path):
    yield tmp_path / "venv"
    # With PyTorch it has several gigabytes.
    shutil.rmtree(tmp_path / "venv", ignore_errors=True)


def install(venv, version, *requirements):
    """The interpreter comes from conda-forge."""
    home = run("pixi", "exec", f"--spec=python={version}", "printenv", "CONDA_PREFIX", cwd="/")
    run("uv", "venv", "--quiet", "--python", f"{home.strip()}/bin/python", venv)
    run("uv", "pip", "install", "--quiet", "--python", venv, *requirements)


def follow(venv, pages):
    environment = OUTSIDE | {"PATH": f"{venv}/bin:{OUTSIDE['PATH']}"}
    assert "No fault was found" in run(venv / "bin/ketstream", "doctor", env=environment)
    for number, page in enumerate(pages):
        (folder := venv.parent / str(number)).mkdir()
        run_page(page, venv / "bin/python", folder, environment)


def test_wheels_on_the_newest_python_with_the_newest_frameworks(wheels, venv):
    install(venv, "3.14", f"{wheels[0]}[all,server]", wheels[1])
    follow(venv, [*FIRST_PAGES, *TUTORIALS, ROOT / "docs/training.md"])


def test_wheels_on_the_oldest_python_which_has_no_pennylane(wheels, venv):
    install(venv, "3.10", f"{wheels[0]}[qiskit,server]", wheels[1])
    follow(venv, [ROOT / f"docs/tutorials/{name}.md" for name in ["kernel", "qiskit"]])


def test_wheels_with_the_oldest_frameworks(wheels, venv):
    from ketstream._versions import SUPPORTED

    # The oldest h5py works only with NumPy 1, and PennyLane needs NumPy 2.
    lowest = {each.distribution: each.lowest for each in SUPPORTED.values()} | {"h5py": "3.11"}
    oldest = [f"{name}=={version}" for name, version in lowest.items()]
    install(venv, "3.11", f"{wheels[0]}[all,server]", wheels[1], *oldest)
    follow(venv, [*FIRST_PAGES, *TUTORIALS, ROOT / "docs/training.md"])


def test_pip_builds_from_a_git_url_and_without_a_gpu_needs_no_cuda(venv, tmp_path):
    run("uv", "venv", "--quiet", "--seed", "--python", sys.executable, venv)
    wanted = f"ketstream[pennylane] @ {copy_as_repository(tmp_path / 'source')}"
    environment = OUTSIDE | {"PATH": f"{os.path.dirname(shutil.which('pixi'))}:{OUTSIDE['PATH']}"}
    run(venv / "bin/pip", "install", "--quiet", wanted, env=environment)
    (listing,) = venv.rglob("ketstream_server/licenses/PACKAGES.txt")
    assert ("nvidia-cuda-runtime" in listing.read_text()) == has_gpu()
    follow(venv, [ROOT / "docs/getting-started.md"])
