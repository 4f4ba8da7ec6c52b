import re
import subprocess
import sys

import pytest

from scripts.local_server import ROOT


def output_of(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.check_output(command, text=True)


def last_number(name, *arguments):
    return float(output_of(name, *arguments).split()[-1])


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


@pytest.mark.parametrize(
    ("name", "figure", "bounds"),
    [
        ("born_machine.py", r"([\d.]+)% of samples", (90, 100)),
        ("differential_equation.py", r"within ([\d.]+)", (0, 0.02)),
    ],
)
def test_measuring_examples_learn_as_in_pennylane(server, name, figure, bounds):
    pytest.importorskip("pennylane")
    said = output_of(name, server.unix)
    ours, theirs = map(float, re.findall(figure, said))
    assert bounds[0] < ours < bounds[1]
    assert ours == pytest.approx(theirs, rel=0.02)
    assert float(said.split()[-1]) < 1e-9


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


def test_a_hundred_qubits_learn_and_ten_end_as_with_a_state_vector(server):
    pytest.importorskip("pennylane")
    said = output_of("hundred_qubits.py", server.unix)
    assert float(re.search(r"100 qubits.*accuracy ([\d.]+)", said)[1]) > 0.9
    assert float(said.split()[-1]) < 1e-8
