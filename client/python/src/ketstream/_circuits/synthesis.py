"""Exact gates for a matrix, a state or a Hamiltonian. Qubits are given the most significant first.

The frameworks' own decompositions of these lose digits, or approximate.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ketstream._circuits.gates import (
    Gate,
    Qubits,
    check_count,
    controlled,
    inverse,
    phase,
    rotation,
)
from ketstream._circuits.symbols import Symbol, apply, scalar
from ketstream._errors import bad_circuit
from ketstream._inputs.constants import constant_array
from ketstream._inputs.frameworks import is_a
from ketstream._types import Array

# A matrix on so many qubits takes up to 32,896 gates.
MAX_MATRIX_QUBITS = 8
# How far a matrix may be from unitary or Hermitian. One that was stored in single precision passes.
_MATRIX_TOLERANCE = 1e-6
# How far a state's norm may be from 1. PennyLane allows as much.
_NORM_TOLERANCE = 1e-5 + 1e-10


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
    rest = columns[np.ix_(order, order)]
    undoing: list[Gate] = []
    for column in range(len(rest)):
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
    """Gates for the unitary that is nearest to `matrix`, which must be close to one."""
    matrix = constant_array(matrix)
    identity = np.eye(1 << len(qubits))
    if matrix.shape != identity.shape:
        raise bad_circuit(f"{name} has a batch of parameters, where a circuit needs one of each")
    with np.errstate(all="ignore"):
        error = np.abs(matrix @ matrix.conj().T - identity).max()
    if not error <= _MATRIX_TOLERANCE:
        raise bad_circuit(f"{name} is not unitary")
    if len(qubits) in (1, 2):
        return [Gate("matrix", qubits, matrix=matrix)]  # The server corrects these.
    # Each Newton-Schulz step squares the error. An SVD would fill the zeros, which cost no gates.
    for _ in range(3 if error > 1e-14 else 0):
        matrix = (3 * identity - matrix @ matrix.conj().T) @ matrix / 2
    return _from_columns(matrix, qubits)


def state(vector: Any, qubits: Qubits) -> list[Gate]:
    """Prepares a dense or sparse vector of norm 1, on qubits that are all 0.

    The amplitudes are the leaves of a binary tree. Each inner node is one gate, which shares the
    node's amplitude between its two children where the earlier qubits spell the node's path.
    """
    size = 1 << len(qubits)
    is_sparse = is_a(vector, "scipy.sparse", "sparray", "spmatrix")
    vector = vector.tocsr().tocoo() if is_sparse else constant_array(vector)
    if np.prod(vector.shape) != size:
        raise bad_circuit("it has a batch of states, where a circuit needs one")
    indices = vector.col if is_sparse else np.flatnonzero(vector)
    values = vector.data.astype(complex) if is_sparse else vector.ravel()[indices]
    if not abs((norm := np.linalg.norm(values)) - 1) <= _NORM_TOLERANCE:
        raise bad_circuit(f"its state has the norm {norm:g}, and must have 1")
    check_count(len(values) - 1)
    indices, values = indices[values != 0], values[values != 0]
    result: list[Gate] = []
    for level in reversed(range(len(qubits))):
        parents, parent_of = np.unique(indices >> 1, return_inverse=True)
        check_count(len(result) + len(parents))
        children = np.zeros((len(parents), 2), complex)
        children[parent_of, indices & 1] = values
        indices, values = parents, np.hypot(*np.abs(children.T))
        for path, (a, b) in zip(parents.tolist(), children / values[:, None], strict=True):
            if b or a != 1:
                matrix = np.array([[a, -b.conjugate()], [b, a.conjugate()]])
                gate = Gate("matrix", [qubits[level]], matrix=matrix)
                result += controlled([gate], qubits[:level], _bits(path, level))
    return result[::-1]


def _all_commute(strings: Sequence[dict[int, str]]) -> bool:
    """Two Pauli strings commute if they have different Paulis on an even number of qubits.

    Sets of strings are the bits of integers, so one string is compared with all others at once.
    """
    users: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, string in enumerate(strings):
        for qubit, pauli in string.items():
            if pauli != "I":
                users[qubit][pauli].append(number)
    # For a qubit and a Pauli, the strings that have another Pauli there.
    differing = {}
    for qubit, by_pauli in users.items():
        for pauli in by_pauli if len(by_pauli) > 1 else ():
            members = np.zeros(len(strings), bool)
            for other in by_pauli.keys() - {pauli}:
                members[by_pauli[other]] = True
            differing[qubit, pauli] = int.from_bytes(np.packbits(members).tobytes(), "big")
    for string in strings:
        anticommuting = 0
        for factor in string.items():
            anticommuting ^= differing.get(factor, 0)
        if anticommuting:
            return False
    return True


def in_basis(vectors: Any, angles: Sequence[Any], qubits: Qubits, name: str) -> list[Gate]:
    """The unitary whose eigenvectors are the columns of `vectors`, with these eigenphases."""
    basis = unitary(vectors, qubits, name)
    return inverse(basis) + _phases(dict(enumerate(angles)), qubits) + basis


def product(*factors: Any) -> Any:
    """In double precision, whatever types the factors have. Any of them may be a symbol."""
    result: Any = 1
    for factor in map(scalar, factors):
        is_symbolic = isinstance(result, Symbol) or isinstance(factor, Symbol)
        result = apply("multiply", result, factor) if is_symbolic else result * factor
    return result


def evolution(
    terms: Sequence[tuple[dict[int, str], Any]],
    time: Any,
    qubits: Qubits,
    matrix: Callable[[], Any],
    name: str,
) -> list[Gate]:
    """exp(-i time H). H is the sum of Pauli strings with their factors, or else `matrix()`."""
    check_count(len(terms))
    if terms and _all_commute([paulis for paulis, _ in terms]):
        return [
            rotation("".join(paulis.values()), list(paulis), product(2, factor, time))
            for paulis, factor in terms
        ]
    if len(qubits) > MAX_MATRIX_QUBITS:
        raise bad_circuit(
            f"{name} has terms that don't commute, on more than {MAX_MATRIX_QUBITS} qubits; "
            "decompose it into a product formula first"
        )
    hamiltonian, time = constant_array(matrix()), scalar(time)
    # In exp(A), with A anti-Hermitian, the time and the matrix are both imaginary.
    if time.imaginary if isinstance(time, Symbol) else time.imag:
        hamiltonian, time = hamiltonian * 1j, product(time, -1j)
    if hamiltonian.ndim != 2:
        raise bad_circuit(f"{name} has a batch of parameters, where a circuit needs one of each")
    adjoint = hamiltonian.conj().T
    if not np.abs(hamiltonian - adjoint).max() <= _MATRIX_TOLERANCE * np.abs(hamiltonian).max():
        raise bad_circuit(f"{name} is not unitary")
    energies, vectors = np.linalg.eigh((hamiltonian + adjoint) / 2)
    return in_basis(vectors, [product(-each, time) for each in energies.tolist()], qubits, name)
