"""Writes a matrix as a sum of Pauli strings."""

import numpy as np

from ketstream._types import Array

_NAMES = "IXYZ"
# Row p holds what each entry of a 2 x 2 matrix M contributes to Pauli p's coefficient, tr(P M) / 2.
_CONTRIBUTIONS = np.array([[1, 0, 0, 1], [0, 1, 1, 0], [0, 1j, -1j, 0], [1, 0, 0, -1]]) / 2


def _on_each_qubit(transform: Array, entries: Array) -> Array:
    for _ in range(entries.ndim):
        entries = np.tensordot(entries, transform, (0, 1))
    return entries


def pauli_terms(matrix: Array) -> list[tuple[complex, str]]:
    """Each coefficient, with one of I, X, Y and Z for each qubit, the most significant first.

    A term is left out only if its coefficient is within the rounding error of the entries that it
    was summed from. So the result doesn't depend on the matrix's scale.
    """
    qubits = len(matrix).bit_length() - 1
    # One axis for each qubit, over its row's bit and its column's bit.
    order = [axis for qubit in range(qubits) for axis in (qubit, qubits + qubit)]
    entries = matrix.reshape((2,) * 2 * qubits).transpose(order).reshape((4,) * qubits)
    coefficients = _on_each_qubit(_CONTRIBUTIONS, entries)
    rounding = np.finfo(float).eps / 2 * _on_each_qubit(abs(_CONTRIBUTIONS), abs(entries))
    return [
        (complex(coefficients[tuple(index)]), "".join(_NAMES[each] for each in index))
        for index in np.argwhere(abs(coefficients) > rounding).tolist()
    ]
