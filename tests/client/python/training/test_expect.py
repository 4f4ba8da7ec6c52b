import subprocess
import sys

import numpy as np
import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.circuits import layers, layers_states, weights_for

ROWS = np.array([[0.1, 0.7], [0.4, -0.3]])
Z0, Z1 = np.cos(2 * ROWS).T
X0, X1 = np.sin(2 * ROWS).T


@pytest.mark.parametrize(
    ("observable", "expected"),
    [
        ("Z0", Z0),
        ("x0 z1", X0 * Z1),
        ("X0Z1", X0 * Z1),
        ("-Z(1) + 2.5e-1 * X(0) @ X(1) - 3", -Z1 + X0 * X1 / 4 - 3),
        ("I", [1, 1]),
        ({"Z0": 2, "X1 - Y0": -1}, 2 * Z0 - X1),
        ({}, [0, 0]),
    ],
)
def test_text_and_dicts(client, observable, expected):
    values = client.expect(ROWS, "angle", 2, observables=observable)
    np.testing.assert_allclose(values, np.transpose([expected]), atol=1e-14)


@pytest.mark.parametrize(
    ("observables", "words"),
    [
        (["Z0", "ZZ"], "observable 1: can't read 'ZZ'"),
        (["Z0 2"], "can't read"),
        ([""], "can't read"),
        (["Z0 +"], "can't read"),
        (["Z2"], "observable 0: it names qubit 2"),
        (["X0 Z0"], "qubit 0 twice"),
        (["1e999 Z0"], "not a finite number"),
        ([{"Z0": 1j}], "not Hermitian"),
        ([{"Z0": None}], "not a number"),
        ([3], "not int"),
        (None, "not NoneType"),
        ([], "at least one"),
    ],
)
def test_bad_observable_is_named(client, observables, words):
    with pytest.raises(ketstream.InvalidInput, match=words) as raised:
        client.expect(ROWS, "angle", 2, observables=observables)
    assert raised.value.cause == "bad_observable"


def test_limit_on_terms(client):
    most = client.describe().limits.max_pauli_terms
    values = client.expect(ROWS, "angle", 2, observables=["Z1"] * most, dtype="complex64")
    assert (values.shape, values.dtype) == ((2, most), np.float32)
    np.testing.assert_allclose(values[:, -1], Z1, atol=1e-6)
    with pytest.raises(ketstream.TooLarge, match=str(most)):
        client.expect(ROWS, "angle", 2, observables=["Z1"] * (most + 1))


def test_equals_qiskit(client):
    info = pytest.importorskip("qiskit.quantum_info")
    from qiskit.circuit.library import zz_feature_map

    rng = np.random.default_rng(0)
    rows, circuit = rng.normal(size=(3, 4)), zz_feature_map(4)
    labels = ["".join(rng.choice(list("IXYZ"), 4)) for _ in range(9)]
    observables = [info.SparsePauliOp(labels, rng.normal(size=9)), info.Pauli("-XIYZ")]
    states = [info.Statevector(circuit.assign_parameters(row)) for row in rows]
    expected = [[state.expectation_value(each).real for each in observables] for state in states]
    for encoding in ["qiskit-zz", ketstream.Circuit.from_qiskit(circuit)]:
        values = client.expect(rows, encoding, 4, observables=observables)
        np.testing.assert_allclose(values, expected, atol=1e-12)
    with pytest.raises(ketstream.InvalidInput, match="2 qubits, but the state has 4"):
        client.expect(rows, "qiskit-zz", 4, observables=info.Pauli("ZZ"))


@pytest.mark.parametrize(
    ("encoding", "template", "row"),
    [
        ("pennylane-iqp", "IQPEmbedding", [0.3, 0.9, -0.4]),
        ("pennylane-basis", "BasisEmbedding", [1, 0, 0]),
        ("basis", "BasisEmbedding", 4),
        ("amplitude", "AmplitudeEmbedding", np.arange(8) * 1j ** np.arange(8) / 140**0.5),
    ],
)
def test_equals_pennylane(client, encoding, template, row):
    qml = pytest.importorskip("pennylane")
    matrix = np.random.default_rng(0).normal(size=(4, 8)).view(complex)
    observables = [
        qml.Z(0),
        qml.Hamiltonian([0.5, -2], [qml.X(0) @ qml.Y(2), qml.Z(1)]),
        qml.Hermitian(matrix + matrix.conj().T, [2, 0]),
        qml.Projector([1], [0]),
        qml.Hadamard(1) @ qml.Z(2),
    ]

    @qml.qnode(qml.device("default.qubit", wires=3))
    def theirs():
        getattr(qml, template)(row, range(3))
        return [qml.expval(each) for each in observables]

    values = client.expect(row, encoding, 3, observables=observables)
    np.testing.assert_allclose(values, [theirs()], atol=1e-12)
    with pytest.raises(ketstream.InvalidInput, match="wire 'a'"):
        client.expect(row, encoding, 3, observables=qml.Z("a"))


def test_states_beyond_the_budget_and_a_bad_row_among_them(device):
    circuit = layers(14, 1, "arccos")
    weights, rows = weights_for(circuit), np.random.default_rng(0).uniform(-1, 1, (200, 14))
    flags = f"--devices={device}", "--host_memory=8MiB", "--device_memory=8MiB"
    with LocalServer(*flags) as server, ketstream.Client(server.tcp) as client:
        values = client.expect(rows, circuit, observables="Z0", weights=weights)
        squares = np.abs(layers_states(np.arccos(rows[-3:]), weights)) ** 2
        np.testing.assert_allclose(values[-3:, 0], 2 * squares[:, : 1 << 13].sum(1) - 1, atol=1e-12)
        rows[177, 2] = 1.2
        with pytest.raises(ketstream.InvalidInput, match=r"row 177: arccos\(1.2\)"):
            client.expect(rows, circuit, observables="Z0", weights=weights)


def test_command(server, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)

    def run(*words):
        command = [sys.executable, "-m", "ketstream", "expect", "rows.npy", "--encoding=angle"]
        command += ["--server", server.tcp, *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "2 expectations on 2 qubits" in run("-o", "z.npy").stderr
    np.testing.assert_allclose(np.load(tmp_path / "z.npy"), np.transpose([Z0, Z1]))
    run("-o", "x.csv", "--observables", "X0, X1\n- Z0")
    header, *lines = (tmp_path / "x.csv").read_text().splitlines()
    assert header == "X0,X1 - Z0"
    np.testing.assert_allclose(np.loadtxt(lines, delimiter=","), np.transpose([X0, X1 - Z0]))
    assert "can't read 'ZZ'" in run("-o", "bad.csv", "--observables=ZZ").stderr
    assert not (tmp_path / "bad.csv").exists()
