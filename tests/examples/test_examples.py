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
    pytest.importorskip("qiskit" if "qiskit" in name else "pennylane_lightning")
    assert last_number(name, server.tcp) < 1e-12


@pytest.mark.parametrize("name", ["svm_breast_cancer.py", "projected_kernel_svm.py"])
def test_svm_predicts_as_with_qiskit(server, name):
    pytest.importorskip("qiskit_machine_learning")
    assert last_number(name, server.tcp) == 0


@pytest.mark.long
@pytest.mark.parametrize("name", ["reuploading_classifier.py", "kernel_alignment.py"])
def test_training_ends_as_in_pennylane(server, name):
    pytest.importorskip("pennylane")
    assert last_number(name, server.unix) < 1e-8


@pytest.mark.long
def test_dask_writes_the_matrix_of_its_states(server):
    pytest.importorskip("zarr")
    assert last_number("dask_gram.py", server.tcp) < 1e-12


def test_nystrom_features_separate_what_no_line_does(server):
    assert last_number("nystrom.py", server.unix) > 0.95
