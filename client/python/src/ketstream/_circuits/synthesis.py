"""Exact gates for a matrix, a state or a Hamiltonian. Qubits are given the most significant first.

The frameworks' own decompositions of these lose digits, or approximate.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ketstream._circuits.gates import Gate, Qubits, controlled, inverse, phase, rotation
from ketstream._errors import bad_circuit
from ketstream._types import Array

# A matrix on so many qubits takes up to 32,896 gates, and a state 65,536.
MAX_MATRIX_QUBITS = 8
MAX_STATE_QUBITS = 16


def _bits(index: int, count: int) -> list[int]:
    return [index >> bit & 1 for bit in reversed(range(count))]


def _phases(angles: dict[int, Any], qubits: Qubits) -> list[Gate]:
    """Each on the basis state of its index."""
    return [
        controlled([phase(angle)], qubits, _bits(index, len(qubits)))[0]
        for index, angle in angles.items()
    ]


def _from_columns(columns: Array, qubits: Qubits) -> list[Gate]:
    """Rotates neighbouring rows in Gray's order, which differ in one qubit, to a diagonal."""
    order = [index ^ index >> 1 for index in range(len(columns))]
    rest = columns[np.ix_(order, order[: columns.shape[1]])]
    undoing: list[Gate] = []
    for column in range(rest.shape[1]):
        for row in range(len(rest) - 1, column, -1):
            upper, lower = rest[row - 1 : row + 1, column]
            if abs(lower) < 1e-16:
                continue
            givens = np.array([[upper.conjugate(), lower.conjugate()], [-lower, upper]])
            givens /= np.hypot(abs(upper), abs(lower))
            rest[row - 1 : row + 1] = givens @ rest[row - 1 : row + 1]
            others, values = list(qubits), _bits(order[row], len(qubits))
            place = len(qubits) - (order[row] ^ order[row - 1]).bit_length()
            matrix = givens if values.pop(place) else givens[::-1, ::-1]
            gate = Gate("matrix", [others.pop(place)], matrix=matrix)
            undoing += controlled([gate], others, values)
    left = {order[i]: angle for i, angle in enumerate(np.angle(rest.diagonal()).tolist()) if angle}
    return _phases(left, qubits) + inverse(undoing)


def unitary(matrix: Any, qubits: Qubits, name: str) -> list[Gate]:
    matrix = np.array(matrix, complex)
    size = 1 << len(qubits)
    if matrix.shape != (size, size):
        raise bad_circuit(f"{name} has a batch of parameters, where a circuit needs one of each")
    if not np.allclose(matrix @ matrix.conj().T, np.eye(size), rtol=0, atol=1e-6):
        raise bad_circuit(f"{name} is not unitary")
    if len(qubits) in (1, 2):
        return [Gate("matrix", qubits, matrix=matrix)]
    return _from_columns(matrix, qubits)


def state(vector: Any, qubits: Qubits) -> list[Gate]:
    """For qubits that are all 0."""
    return _from_columns(np.array(vector, complex).reshape(-1, 1), qubits)


def _commute(first: dict[int, str], second: dict[int, str]) -> bool:
    return sum(second.get(qubit, pauli) != pauli for qubit, pauli in first.items()) % 2 == 0


def evolution(
    terms: Sequence[tuple[dict[int, str], Any]],
    time: Any,
    qubits: Qubits,
    matrix: Callable[[], Any],
    name: str,
) -> list[Gate]:
    """exp(-i time H). H is the sum of Pauli strings with their factors, or else `matrix()`."""
    across = [paulis for paulis, _ in terms if set(paulis.values()) - {"Z"}]
    if terms and all(_commute(a, b) for a, (b, _) in itertools.product(across, terms)):
        return [
            rotation("".join(paulis.values()), list(paulis), 2 * factor * time)
            for paulis, factor in terms
        ]
    if len(qubits) > MAX_MATRIX_QUBITS:
        raise bad_circuit(
            f"{name} has terms that don't commute, on more than {MAX_MATRIX_QUBITS} qubits; "
            "decompose it into a product formula first"
        )
    hamiltonian = np.array(matrix(), complex)
    if not np.allclose(hamiltonian, hamiltonian.conj().T):
        raise bad_circuit(f"{name} is not unitary")
    energies, vectors = np.linalg.eigh(hamiltonian)
    basis = unitary(vectors, qubits, name)
    angles = {index: -energy * time for index, energy in enumerate(energies.tolist())}
    return inverse(basis) + _phases(angles, qubits) + basis
