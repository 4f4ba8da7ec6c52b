"""An observable's matrices: which become Pauli strings, and how the others go to an engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ketstream._errors import TooLarge
from ketstream._inputs.constants import constant_array
from ketstream._inputs.frameworks import is_a
from ketstream._operations.pauli_matrix import pauli_terms
from ketstream._operations.terms import (
    IF_TRAINABLE,
    ROUNDING,
    Factor,
    NotHermitian,
    Reading,
    Term,
    invalid,
)
from ketstream._types import Array
from ketstream.v1 import encoder_pb2 as pb

# The float64 values of all of a call's matrices.
_MAX_VALUES = 1 << 31
# Diagonalising a matrix on more qubits would take many seconds.
_MAX_QUBITS_WITH_SHOTS = 10


def is_sparse(matrix: object) -> bool:
    return is_a(matrix, "scipy.sparse", "sparray", "spmatrix")


def most_expanded(reading: Reading) -> int:
    """A matrix on up to this many qubits is written as Pauli strings, of which it has up to 4^k.

    Those suit the executor for small circuits and chains, and a wide circuit may have no states.
    """
    if reading.has_shots:
        return 0
    return 2 if reading.qubits <= 16 else 3 if reading.qubits <= 24 else 7


def check_values(count: int) -> None:
    if count > _MAX_VALUES:
        message = f"the matrices have more than the limit of {_MAX_VALUES} real numbers"
        raise TooLarge(message, cause="too_large")


def dense(matrix: Any) -> Array:
    """For any of a Factor's three kinds."""
    if is_sparse(matrix):
        return np.asarray(matrix.toarray())
    return np.outer(matrix, matrix.conj()) if matrix.ndim == 1 else np.asarray(matrix)


def terms_of_matrix(
    given: Any, qubits: Sequence[int], reading: Reading, is_vector: bool = False
) -> list[Term]:
    """`qubits` are as in a Factor."""
    count = len(qubits) or reading.qubits
    shape = (1 << count,) * (1 if is_vector else 2)
    if tuple(np.shape(given)) != shape:
        raise invalid(f"its matrix has the shape {tuple(np.shape(given))}, on {count} qubits")
    if reading.has_shots and count > _MAX_QUBITS_WITH_SHOTS:
        raise invalid(
            f"with shots, a matrix or a projector on a vector has up to {_MAX_QUBITS_WITH_SHOTS} "
            f"qubits, and this has {count}"
        )
    check_values(3 * given.nnz if is_sparse(given) else 2 * shape[0] ** len(shape))
    if is_sparse(given):
        matrix = given.tocsr().astype(complex)
        matrix.sum_duplicates()
    else:
        matrix = constant_array(given, IF_TRAINABLE)
    if not np.isfinite(matrix.data if is_sparse(matrix) else matrix).all():
        raise invalid("an entry of its matrix is not a finite number")
    if qubits and count <= most_expanded(reading):
        return [
            Term(
                coefficient,
                paulis.replace("I", ""),
                [qubit for qubit, pauli in zip(qubits, paulis, strict=True) if pauli != "I"],
            )
            for coefficient, paulis in pauli_terms(dense(matrix))
        ]
    if not is_vector and abs(matrix - matrix.conj().T).max() > 2 * ROUNDING * abs(matrix).max():
        raise NotHermitian("its matrix is not Hermitian", cause="bad_observable")
    return [Term(1, factor=Factor(matrix, qubits))]


def product_of(first: Factor | None, second: Factor | None) -> Factor | None:
    """The Kronecker product of two factors on different qubits."""
    if first is None or second is None:
        return first or second
    qubits = [*first.qubits, *second.qubits]
    if first.matrix.ndim == second.matrix.ndim == 1:
        check_values(2 << len(qubits))
        return Factor(np.kron(first.matrix, second.matrix), qubits)
    import scipy.sparse  # Only PennyLane has such products, and it needs SciPy.

    check_values(
        2 << 2 * max(len(each.qubits) * (each.matrix.ndim == 1) for each in (first, second))
    )
    left, right = (
        each.matrix if is_sparse(each.matrix) else scipy.sparse.csr_array(dense(each.matrix))
        for each in (first, second)
    )
    check_values(3 * left.nnz * right.nnz)
    return Factor(scipy.sparse.kron(left, right, "csr"), qubits)


def _gershgorin(matrix: Any) -> tuple[float, float]:
    """A range that holds a Hermitian matrix's eigenvalues. For a diagonal one it is exact."""
    centres = matrix.diagonal().real
    radii = np.maximum(np.asarray(abs(matrix).sum(1)).ravel() - abs(centres), 0)
    return float((centres - radii).min()), float((centres + radii).max())


def pack(factor: Factor, reading: Reading, message: pb.Matrix) -> list[Array]:
    """Describes a factor in `message`, but for its offset, and returns its arrays of float64."""
    matrix = factor.matrix
    message.qubits.extend(factor.qubits)
    parts: list[Array]
    if reading.has_shots:
        eigenvalues, vectors = np.linalg.eigh(dense(matrix))
        message.form, parts = pb.MATRIX_FORM_SPECTRAL, [vectors.conj().T, eigenvalues]
        least, most = eigenvalues[0], eigenvalues[-1]
    elif matrix.ndim == 1:
        message.form, parts = pb.MATRIX_FORM_PROJECTOR, [matrix]
        squares = np.vdot(matrix, matrix).real
        least, most = 0, 1 if abs(squares - 1) < 1e-14 else squares
    else:
        least, most = _gershgorin(matrix)
        parts = [matrix]
        if is_sparse(matrix):
            parts = [matrix.data, matrix.indices, matrix.indptr]
        elif 4 * np.count_nonzero(matrix) < matrix.size:
            rows, columns = np.nonzero(matrix)
            parts = [matrix[rows, columns], columns, rows.searchsorted(np.arange(len(matrix) + 1))]
        if len(parts) > 1:
            message.form, message.entries = pb.MATRIX_FORM_SPARSE, len(parts[0])
            message.longest_row = np.diff(parts[2]).max()
    message.least, message.most = least, most
    return [each.ravel().view("<f8") if each.dtype.kind == "c" else each for each in parts]
