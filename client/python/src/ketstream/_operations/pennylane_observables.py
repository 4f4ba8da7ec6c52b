"""Reads a PennyLane operator's terms. It imports no PennyLane, which the caller has loaded."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from ketstream._inputs.constants import refuse_trainable
from ketstream._inputs.frameworks import is_a, unwrap
from ketstream._operations.matrices import most_expanded, product_of, terms_of_matrix
from ketstream._operations.terms import (
    IF_TRAINABLE,
    NotHermitian,
    Reading,
    Term,
    check_counts,
    check_real,
    invalid,
    number,
)
from ketstream._versions import check_version

# PennyLane is asked to work out a dense matrix on up to this many wires, which takes 256 MiB.
_MAX_COMPUTED_WIRES = 12


def _qubits_of(wires: Iterable[int], reading: Reading) -> list[int]:
    return [reading.qubits - 1 - wire if reading.reverses else int(wire) for wire in wires]


def _whole(operator: Any, reading: Reading) -> list[Term]:
    """The operator as one matrix."""
    qubits = _qubits_of(operator.wires, reading)
    if is_a(operator, "pennylane.ops.qubit.observables", "StateVectorProjector"):
        return terms_of_matrix(operator.data[0], qubits, reading, is_vector=True)
    if is_a(operator, "pennylane", "Hermitian"):
        return terms_of_matrix(operator.data[0], qubits, reading)
    is_dense = operator.has_matrix and len(qubits) <= _MAX_COMPUTED_WIRES
    if not (qubits and (is_dense or operator.has_sparse_matrix)):
        raise invalid(
            f"{operator.name} is not made of Pauli strings, projectors and given matrices, and has "
            f"no sparse matrix, and no dense one on up to {_MAX_COMPUTED_WIRES} wires"
        )
    try:
        given = operator.matrix() if is_dense else operator.sparse_matrix()
    except Exception as error:  # A class of the user's own may raise anything.
        raise invalid(f"{operator.name} gives no matrix: {error}") from error
    return terms_of_matrix(given, qubits, reading)


def _times(left: list[Term], right: list[Term]) -> list[Term]:
    """The product of two sums on different qubits."""
    check_counts(len(left) * len(right))
    return [
        Term(
            number(a.coefficient) * number(b.coefficient),
            a.letters + b.letters,
            [*a.qubits, *b.qubits],
            product_of(a.factor, b.factor),
        )
        for a, b in itertools.product(left, right)
    ]


def _by_parts(operator: Any, reading: Reading) -> Iterable[Term]:
    if (sentence := operator.pauli_rep) is not None:
        check_counts(len(sentence))
        return (
            Term(coefficient, "".join(word.values()), _qubits_of(word, reading))
            for word, coefficient in sentence.items()
        )
    check_counts(len(getattr(operator, "operands", ())))
    if len(operator.wires) <= min(most_expanded(reading), 2):
        return _whole(operator, reading)
    if is_a(operator, "pennylane.ops.qubit.observables", "BasisStateProjector"):
        bits = "".join(str(int(bit)) for bit in np.asarray(unwrap(operator.data[0])))
        return [Term(1, bits, _qubits_of(operator.wires, reading))]
    if is_a(operator, "pennylane.ops", "SProd"):
        return _times([Term(operator.scalar)], list(_by_parts(operator.base, reading)))
    if is_a(operator, "pennylane.ops", "Sum"):
        return itertools.chain.from_iterable(_by_parts(each, reading) for each in operator.operands)
    if is_a(operator, "pennylane.ops", "Prod") and not operator.has_overlapping_wires:
        return functools.reduce(_times, (list(_by_parts(each, reading)) for each in operator))
    return _whole(operator, reading)


def terms_of_operator(operator: Any, reading: Reading) -> Iterable[Term]:
    check_version("pennylane")
    for wire in operator.wires:
        if not (isinstance(wire, int | np.integer) and 0 <= wire < reading.qubits):
            raise invalid(
                f"it has the wire {wire!r}, but the state's are 0 to {reading.qubits - 1}"
            )
    if operator.pauli_rep is not None:
        return _by_parts(operator, reading)
    # PyTorch calls this with gradients off, so a matrix wouldn't show that it needs one.
    refuse_trainable(operator, IF_TRAINABLE)
    try:
        terms = []
        for term in _by_parts(operator, reading):
            terms.append(term)
            check_counts(len(terms))
        check_real(number(term.coefficient) for term in terms)
    except NotHermitian:
        if not is_a(operator, "pennylane.ops", "Sum", "SProd", "Prod"):
            raise
        return _whole(operator, reading)
    return terms
