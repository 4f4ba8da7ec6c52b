"""Two published wide circuits, and a contraction that shares no method with the server's."""

import numpy as np

import ketstream
from ketstream._circuits import gates
from ketstream._circuits.gates import Gate, rotation
from ketstream._circuits.symbols import Symbol
from ketstream.v1 import encoder_pb2 as pb

_PAULIS = {
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
}
_FIXED = {"h": np.array([[1, 1], [1, -1]]) / 2**0.5, "cx": np.eye(4)[[0, 1, 3, 2]]}


def ising(x, gamma=0.1):
    """Yields each gate's name, its qubits, and any angle. It is from arXiv 2411.09336."""
    yield from (("h", [q], None) for q in range(len(x)))
    for _ in range(2):
        yield from (("Z", [q], gamma * x[q]) for q in range(len(x)))
        for q in range(len(x) - 1):
            yield "XX", [q, q + 1], gamma**2 * (1 - x[q]) * (1 - x[q + 1])


def ladder(x):
    """The same, from arXiv 2405.02630."""
    for q in range(len(x)):
        yield from [("h", [q], None), ("Z", [q], x[q]), ("Y", [q], x[q])]
    yield from (("cx", [q, q + 1], None) for q in range(len(x) - 1))
    yield from (("Z", [q], x[q]) for q in range(len(x)))


def linear_zz(x, reps):
    for _ in range(reps):
        for q in range(len(x)):
            yield from [("h", [q], None), ("Z", [q], 2 * x[q])]
        for q in range(len(x) - 1):
            yield "ZZ", [q, q + 1], 2 * (np.pi - x[q]) * (np.pi - x[q + 1])


def circuit_of(function, qubits):
    def gate(name, places, angle):
        if name == "cx":
            return Gate("x", places[1:], controls=places[:1])
        return Gate(name, places) if angle is None else rotation(name, places, angle)

    message = pb.Circuit(qubits=qubits, inputs=qubits)
    row = [Symbol("input", q) for q in range(qubits)]
    gates.add_gates(message, [gate(*each) for each in function(row)])
    return ketstream.Circuit(message)


def sites_of(function, row):
    """Applies each gate's whole matrix, and parts two qubits again by their singular values."""
    sites = [np.eye(2, 1, dtype=complex)[None]] * len(row)
    for name, places, angle in function(row):
        matrix = _FIXED.get(name)
        if matrix is None:
            pauli = np.kron(*map(_PAULIS.get, name)) if len(name) == 2 else _PAULIS[name]
            matrix = np.cos(angle / 2) * np.eye(len(pauli)) - 1j * np.sin(angle / 2) * pauli
        q = places[0]
        if len(places) == 1:
            sites[q] = matrix @ sites[q]
            continue
        left, right = len(sites[q]), sites[q + 1].shape[2]
        pair = matrix @ np.tensordot(sites[q], sites[q + 1], 1).reshape(left, 4, right)
        u, values, v = np.linalg.svd(pair.reshape(2 * left, 2 * right), full_matrices=False)
        kept = values > 1e-15 * values[0]
        sites[q] = u[:, kept].reshape(left, 2, -1)
        sites[q + 1] = (values[:, None] * v)[kept].reshape(-1, 2, right)
    return sites


def overlap(bra, ket, paulis=()):
    """`paulis` are pairs of a qubit and what acts on it."""
    acting, partial = dict(paulis), np.ones((1, 1))
    for q, (a, b) in enumerate(zip(bra, ket, strict=True)):
        b = _PAULIS[acting[q]] @ b if q in acting else b
        partial = np.tensordot(a.conj(), np.tensordot(partial, b, 1), ([0, 1], [0, 1]))
    return partial.item()


def matrix_of(function, rows, against):
    left, right = ([sites_of(function, row) for row in each] for each in (rows, against))
    return np.abs([[overlap(a, b) for b in right] for a in left]) ** 2
