"""Random observables in the forms that people write."""

import numpy as np


def hermitian(rng, qubits):
    matrix = rng.normal(size=(1 << qubits, 2 << qubits)).view(complex)
    return (matrix + matrix.conj().T) / 2 ** (qubits / 2 + 1)


def unit_vector(rng, qubits):
    vector = rng.normal(size=2 << qubits).view(complex)
    return vector / np.linalg.norm(vector)


def pennylane_observables(rng, qubits):
    """Each kind of PennyLane's, on wires in any order, and their sums and products."""
    import pennylane as qml
    import scipy.sparse

    def wires(count=qubits):
        return rng.permutation(qubits)[: min(count, qubits)].tolist()

    def dense(on):
        return qml.Hermitian(hermitian(rng, len(on)), on)

    def vector(on):
        return qml.Projector(unit_vector(rng, len(on)), on)

    def bits(on):
        return qml.Projector(rng.integers(0, 2, len(on)), on)

    def thin(on):
        kept = np.triu(rng.random((1 << len(on),) * 2) < 0.1)
        return qml.SparseHamiltonian(
            scipy.sparse.csr_matrix(hermitian(rng, len(on)) * (kept | kept.T)), on
        )

    def paulis(on):
        return qml.prod(*[[qml.X, qml.Y, qml.Z][rng.integers(3)](wire) for wire in on])

    def pauli_sum(terms):
        return qml.dot(rng.normal(size=terms), [paulis(wires(2)) for _ in range(terms)])

    kinds = [dense, vector, bits, paulis]
    found = [kind(wires(count)) for kind in [*kinds, thin] for count in (1, 3, qubits)]
    found += [pauli_sum(4) + 2 * qml.I(0), pauli_sum(15), 3 * qml.I(0)]
    found.append(0.5 * dense(wires(4)) - bits(wires(3)) + pauli_sum(3) + vector(wires(3)))
    for first, second in rng.choice(kinds, (6 * (qubits > 1), 2)):
        on = wires(7)
        found.append(first(on[: len(on) // 2]) @ second(on[len(on) // 2 :]))
    # Its parts aren't Hermitian.
    fourier = qml.QFT(wires(3))
    return [*found, fourier + qml.adjoint(fourier)]
