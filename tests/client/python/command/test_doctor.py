import os
import subprocess
import sys

import numpy as np
import pytest

import ketstream
from ketstream._command import main
from tests.support import tools


def doctor(*words, **variables):
    kept = {name: each for name, each in os.environ.items() if name != "KETSTREAM_DEVICES"}
    command = [sys.executable, "-m", "ketstream", "doctor", *words]
    return subprocess.run(command, env=kept | variables, capture_output=True, text=True)


def test_checks_the_cpu_and_says_why_no_gpu_is_used():
    outcome = doctor(KETSTREAM_DEVICES="cpu")
    assert outcome.returncode == 0, outcome.stderr
    for words in [
        f"Ketstream {ketstream.__version__}, Python 3.",
        f"numpy {np.__version__}\n",
        "a state of 10 qubits is right to 1e-12\n    used for every call\n",
        "KETSTREAM_DEVICES names no GPU",
    ]:
        assert words in outcome.stdout


@pytest.mark.gpu
def test_checks_a_gpu_and_names_its_driver():
    outcome = doctor()
    assert outcome.returncode == 0, outcome.stderr
    assert ", driver " in outcome.stdout
    assert "is right to 1e-12\n    used for arrays on this GPU" in outcome.stdout
    assert "is right to 1e-12\n    used for small calls" in outcome.stdout


def test_checks_each_engine_of_a_server(server, client):
    outcome = doctor("--server", server.tcp)
    assert outcome.returncode == 0, outcome.stderr
    assert outcome.stdout.count("is right to") == len(client.describe().devices)


def test_wrong_state_is_a_fault(command, monkeypatch, capsys):
    encode = ketstream.Client.encode
    monkeypatch.setattr(ketstream.Client, "encode", lambda *a, **k: encode(*a, **k) + 1e-9)
    assert main(["doctor"]) == 1
    assert "FAILED: its state is wrong by 1.0e-09" in capsys.readouterr().out


def test_unsupported_framework_is_a_fault(tmp_path):
    record = tmp_path / "qiskit-1.4.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: qiskit\nVersion: 1.4.0\n")
    outcome = doctor(KETSTREAM_DEVICES="cpu", PYTHONPATH=f"{tmp_path}:{os.environ['PYTHONPATH']}")
    assert outcome.returncode == 1
    assert "qiskit 1.4.0; it should be qiskit>=2.5.2" in outcome.stdout


@pytest.mark.checkout
def test_gpu_with_an_old_driver_is_a_fault(tmp_path):
    (tmp_path / "driver.c").write_text("int cuDriverGetVersion(int* v) { *v = 12040; return 0; }")
    compiler = tools.TOOLCHAIN / "bin/x86_64-conda-linux-gnu-cc"
    tools.run(compiler, "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1", cwd=tmp_path)
    lister = tmp_path / "nvidia-smi"
    lister.write_text("#!/bin/sh\necho '0, Tesla T4, 15360 MiB, 7.5, 550.54.15'\n")
    lister.chmod(0o755)
    outcome = doctor(PATH=f"{tmp_path}:{os.environ['PATH']}", LD_LIBRARY_PATH=str(tmp_path))
    assert outcome.returncode == 1
    assert "0: Tesla T4, 15360 MiB, compute capability 7.5, driver 550.54.15" in outcome.stdout
    assert "needs driver 580 or later" in outcome.stdout
    assert "a GPU that can't be used" in outcome.stderr
