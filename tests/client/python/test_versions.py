"""The bounds on optional packages: the same in the extras as on import."""

import os
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

import ketstream
from ketstream._versions import SUPPORTED, check_version
from scripts.local_server import ROOT
from tests.support.tools import run

MANIFEST = ROOT / "client/python/pyproject.toml"


@pytest.mark.checkout
def test_extras_have_the_bounds_that_are_checked():
    requirements = re.findall(r'"([\w-]+)(?:\[\w+\])?(>=[^";]+)', MANIFEST.read_text())
    for bounds in SUPPORTED.values():
        stated = {name + range_ for name, range_ in requirements if name == bounds.distribution}
        assert stated == {str(bounds)}


@pytest.mark.parametrize(
    ("name", "version", "is_supported"),
    [
        ("qiskit", "2.5.1", False),
        ("qiskit", "2.5.2", True),
        ("qiskit", "2.6.10", True),
        ("qiskit", "2.7.0rc1", False),
        ("pennylane", "0.46.0-dev46", False),
        ("jax", "0.11.2", True),
        ("torch", "2.9.1+cu128", False),
        ("torch", "2.11.0+cu130", True),
    ],
)
def test_a_version_is_held_against_the_bounds(monkeypatch, name, version, is_supported):
    monkeypatch.setitem(sys.modules, name, SimpleNamespace(__version__=version))
    refusal = f"{name} {re.escape(version)} is installed.*pip install '{name}>="
    with nullcontext() if is_supported else pytest.raises(ketstream.MissingExtra, match=refusal):
        check_version.__wrapped__(name)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("qiskit", "ketstream.Circuit.from_qiskit(qiskit.QuantumCircuit(1))"),
        ("h5py", "ketstream.read('a.h5')"),
        ("duckdb", "ketstream.read('a.csv')"),
        pytest.param("torch", "ketstream.read('a.pt')", marks=pytest.mark.long),
    ],
)
def test_a_package_is_checked_before_it_is_used(name, use):
    pytest.importorskip(name)
    code = f"import ketstream, {name}; {name}.__version__ = '0.1'; {use}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert re.search(f"MissingExtra: .*{name} 0.1 is installed", result.stderr)


@pytest.mark.checkout
@pytest.mark.long
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("version", ["0.11.2", "0.12.2"])
def test_jax_functions_work_with_later_versions_than_the_pinned_one(tmp_path, version):
    packages = f"jax=={version}", f"jaxlib=={version}"
    run("uv", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path, *packages)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    found = run(sys.executable, "-c", "import jax; print(jax.__version__)", env=environment)
    assert found.strip() == version
    files = Path(__file__).parent.glob("training/test_jax_*.py")
    subprocess.check_call(
        [sys.executable, "-m", "pytest", "-q", "-m", "not gpu", *files], env=environment
    )
