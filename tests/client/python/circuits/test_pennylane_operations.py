"""PennyLane's operator arithmetic, powers, sparse data and repetitions, against default.qubit."""

import numpy as np
import pytest

import ketstream
from tests.support.circuits import check_pennylane, scrambled

qml = pytest.importorskip("pennylane")
sparse = pytest.importorskip("scipy.sparse")

X, Y, Z = qml.X, qml.Y, qml.Z
# Many of these angles are more than half a turn.
ROWS = np.random.default_rng(0).uniform(-9, 9, (4, 4))
UNITARY = np.linalg.qr(np.random.default_rng(1).normal(size=(8, 16)).view(complex))[0]


class Phase(qml.operation.Operation):
    """Its decomposition lacks the global phase of its matrix."""

    @staticmethod
    def compute_matrix(angle):
        return np.diag([1] * 7 + [np.exp(1j * angle)])

    @staticmethod
    def compute_decomposition(angle, wires):
        return [qml.ctrl(qml.PhaseShift(angle, wires[0]), wires[1:]), qml.GlobalPhase(angle)]


class FaithfulPhase(Phase):
    @staticmethod
    def compute_decomposition(angle, wires):
        return [qml.ctrl(qml.PhaseShift(angle, wires[0]), wires[1:])]


CASES = {
    "root of a phase": lambda x: qml.pow(qml.PhaseShift(x[0], 0), 0.5),
    "root of a rotation": lambda x: qml.pow(qml.PauliRot(x[0], "XIY", [0, 1, 2]), -0.3),
    "root of a controlled gate": lambda x: qml.pow(qml.CRY(x[0], [0, 1]), 1.5),
    "root by a generator": lambda x: qml.pow(qml.adjoint(qml.IsingXY(x[0], [0, 1])), 0.5),
    "root of an evolution": lambda x: qml.pow(qml.evolve(X(0) + Z(0), x[0]), 0.5),
    "value as an exponent": lambda x: [X(0) ** x[0], qml.pow(qml.PhaseShift(4.0, 1), x[1])],
    "values as base and exponent": lambda x: qml.pow(qml.RZ(x[0], 0), x[1]),
    "long power": lambda x: qml.pow(X(0), 2001),
    "value times an operator": lambda x: qml.exp(-1j * x[0] * X(0)),
    "operator times a value": lambda x: qml.exp(X(0) * x[0] / x[1] * 1j),
    "imaginary sum": lambda x: qml.exp(1j * x[0] * X(0) - 1j * x[1] * Z(1)),
    "value times a sum": lambda x: qml.exp(-1j * x[0] * (X(0) + Z(0))),
    "anti-Hermitian sum": lambda x: qml.exp(-1j * X(0) - 1j * Z(0), x[0]),
    "value plus an operator": lambda x: qml.evolve(x[1] - x[0] * X(0) + x[2] - x[3]),
    "dot": lambda x: qml.evolve(qml.dot(x, [X(0), Z(1), Y(2), Z(3) @ Z(1)]), x[0]),
    "product formula": lambda x: qml.TrotterProduct(qml.Hamiltonian(x[:2], [X(0), Z(0)]), 0.7, 3),
    "single precision": lambda x: qml.evolve(np.float32(0.3) * X(0), 0.7),
    "sparse matrix": lambda x: qml.QubitUnitary(sparse.csr_matrix(UNITARY), [0, 3, 1]),
    "sparse Hamiltonian": lambda x: qml.evolve(
        qml.SparseHamiltonian(sparse.csr_matrix(UNITARY + UNITARY.conj().T), [2, 0, 1]), x[0]
    ),
    "temporary AND": lambda x: qml.TemporaryAND([0, 1, 2], (0, 1)),
    "own class": lambda x: [Phase(0.4, [0, 1, 2]), FaithfulPhase(x[0], [0, 1, 2])],
}


@pytest.mark.parametrize("name", CASES)
def test_equals_default_qubit(client, name):
    check_pennylane(client, scrambled(CASES[name]), 5, rows=ROWS)


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x: qml.pow(qml.Rot(*x[:3], 0), 0.5), "Rot has parameters.*power must be whole"),
        (lambda x: qml.pow(X(0), 1j), "not unitary"),
        (lambda x: qml.evolve(x[0] * X(0) + x[1] * Z(0)), "Pauli strings that commute"),
        (lambda x: qml.evolve(1e-9 * X(0) + 1e-9j * Z(0), 1e9), "not unitary"),
        (lambda x: Phase(x[0], [0, 1, 2]), "matrix.* differs from its decomposition"),
        (lambda x: qml.QubitDensityMatrix(np.eye(2) / 2, 0), "mixed state"),
        (lambda x: qml.TRX(x[0], 0), "doesn't act on qubits"),
        (lambda x: qml.RX(10**400, 0), r"\(RX\): a constant is too large"),
        (lambda x: qml.RX(x[0] * 10**5000, 0), "a constant is too large"),
        (lambda x: qml.RX(np.nan, 0), "nan is not a finite number"),
        (lambda x: qml.RX(None, 0), "a number, not NoneType"),
    ],
)
def test_refusal_is_named(function, text):
    with pytest.raises(ketstream.InvalidInput, match=text):
        ketstream.Circuit.from_pennylane(function, 3, 4)


def nested_powers(x):
    op = qml.Barrier(0)
    for _ in range(4):
        op = qml.pow(op, 10**30)


def test_repeating_no_gate_takes_no_work(client):
    circuit = ketstream.Circuit.from_pennylane(nested_powers, 1, 1)
    assert client.encode([[0.0]], circuit).tolist() == [[1, 0]]


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: qml.pow(qml.Identity(0), 10**12),
        lambda x: X(0) ** 10**400,
        lambda x: qml.pow(qml.Rot(x[0], 1, 2, 0), 10**9, lazy=False),
        lambda x: qml.ControlledSequence(qml.Rot(x[0], 1, 2, 0), range(1, 32)),
        lambda x: qml.QFT(range(4000)),
        lambda x: qml.pow(qml.pow(qml.RX(x[0], 0), 10**4), 10**4),
        lambda x: qml.TrotterProduct(X(0) + Z(0), x[0], n=10**12),
        lambda x: qml.TrotterProduct(X(0) + Z(0), x[0], order=60),
        lambda x: qml.TrotterProduct(X(0) + Z(0) + Y(0), x[0], n=900_000),
        lambda x: qml.ApproxTimeEvolution(2 * qml.Identity(0), x[0], 10**30),
        lambda x: qml.QDrift(X(0) + Z(0), x[0], n=10**10),
        lambda x: qml.IQPEmbedding(x, [0], n_repeats=10**10),
        lambda x: qml.AmplitudeAmplification(qml.H(0), Z(0), iters=10**10),
        lambda x: qml.trotterize(lambda time, wires: None, n=10**10)(x[0], wires=[0]),
    ],
)
def test_too_many_repetitions_are_refused(function):
    with pytest.raises(ketstream.TooLarge, match="more than"):
        ketstream.Circuit.from_pennylane(function, 4000, 1)


def test_operations_that_have_no_gates_are_counted(monkeypatch):
    class Nested(qml.operation.Operation):
        @staticmethod
        def compute_decomposition(depth, wires):
            return [Nested(depth - 1, wires) for _ in range(10 if depth else 0)]

    monkeypatch.setattr("ketstream._circuits.pennylane_tracing._MAX_OPERATIONS", 5000)
    assert not ketstream.Circuit.from_pennylane(lambda x: Nested(3, 0), 1, 1).to_message().gates
    with pytest.raises(ketstream.TooLarge, match="more than 5000"):
        ketstream.Circuit.from_pennylane(lambda x: Nested(4, 0), 1, 1)
