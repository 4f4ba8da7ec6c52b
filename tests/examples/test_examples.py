import subprocess
import sys

import pytest

from scripts.local_server import ROOT


def last_number(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return float(subprocess.check_output(command, text=True).split()[-1])


def test_classifier_learns(server, device):
    pytest.importorskip("torch")
    assert last_number("train_digits.py", server.unix, "cpu" if device == "cpu" else "cuda") > 0.9


@pytest.mark.parametrize("name", ["pennylane_state_prep.py", "qiskit_statevector.py"])
def test_circuit_gives_what_its_own_feature_map_does(server, name):
    pytest.importorskip(name.partition("_")[0])
    assert last_number(name, server.tcp) < 1e-12


def test_svm_predicts_as_with_qiskits_own_kernel(server):
    pytest.importorskip("qiskit_machine_learning")
    assert last_number("svm_breast_cancer.py", server.tcp) == 0
