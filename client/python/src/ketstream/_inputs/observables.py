"""Reads observables from text, from Qiskit and from PennyLane."""

import functools
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ketstream._errors import InvalidInput, TooLarge, prefixed
from ketstream._inputs.frameworks import is_a, unwrap
from ketstream.v1 import encoder_pb2 as pb

_MAX_TERMS = 16_384
# A matrix on this many wires can have that many terms.
_MAX_MATRIX_WIRES = 7

_FACTOR = re.compile(r"([IXYZ])(?:_?(\d{1,9})|\((\d{1,9})\))", re.IGNORECASE | re.ASCII)
_TERM = re.compile(
    r"\s*(?P<sign>[+-]?)\s*(?P<number>(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)?"
    rf"(?P<factors>(?:[\s*@]*(?:{_FACTOR.pattern}|I\b))*)\s*",
    re.IGNORECASE | re.ASCII,
)

# A coefficient, its Paulis, and their qubits.
Term = tuple[Any, str, Iterable[int]]


class Observables(NamedTuple):
    # A batch's header with only these.
    serialized: bytes
    size: int


def _invalid(message: str) -> InvalidInput:
    return InvalidInput(message, cause="bad_observable")


def on_each_qubit(paulis: str, qubits: int) -> tuple[str, ...]:
    return tuple(f"{pauli}{qubit}" for qubit in range(qubits) for pauli in paulis)


def _from_text(text: str) -> Iterator[Term]:
    at = 0
    while at == 0 or at < len(text):
        term = _TERM.match(text, at)
        if not (term and (term["number"] or term["factors"]) and (term["sign"] or at == 0)):
            raise _invalid(
                f"can't read {text[:200]!r}; give each Pauli its qubit, as in 'X0 Z1 - 0.5 Y2'"
            )
        factors = _FACTOR.findall(term["factors"])
        yield (
            float(term["sign"] + (term["number"] or "1")),
            "".join(pauli for pauli, _, _ in factors).upper(),
            [int(plain or bracketed) for _, plain, bracketed in factors],
        )
        at = term.end()


def _from_qiskit(operator: Any, qubits: int) -> Iterable[Term]:
    if operator.num_qubits != qubits:
        raise _invalid(f"it has {operator.num_qubits} qubits, but the state has {qubits}")
    sparse = sys.modules["qiskit.quantum_info"].SparsePauliOp(operator)
    # Terms that aren't real may cancel.
    terms = sparse.simplify(atol=0, rtol=0).to_sparse_list()
    return [(coefficient, paulis, places) for paulis, places, coefficient in terms]


def _from_pennylane(operator: Any, qubits: int, reverses: bool) -> Iterator[Term]:
    qml = sys.modules["pennylane"]
    for wire in operator.wires:
        if not (isinstance(wire, int | np.integer) and 0 <= wire < qubits):
            raise _invalid(f"it has the wire {wire!r}, but the state's are 0 to {qubits - 1}")
    if (sentence := operator.pauli_rep) is None:
        if len(operator.wires) > _MAX_MATRIX_WIRES or not operator.has_matrix:
            raise _invalid(
                f"{operator.name} is neither a sum of Pauli strings nor a matrix on up to "
                f"{_MAX_MATRIX_WIRES} wires"
            )
        sentence = qml.pauli_decompose(
            unwrap(operator.matrix()), wire_order=operator.wires, pauli=True, check_hermitian=False
        )
    for word, coefficient in sentence.items():
        places = [qubits - 1 - wire if reverses else wire for wire in word]
        yield coefficient, "".join(word.values()), places


def _terms_of(given: Any, qubits: int, reverses: bool) -> Iterable[Term]:
    if isinstance(given, str):
        return _from_text(given)
    if is_a(given, "qiskit.quantum_info", "SparsePauliOp", "Pauli"):
        return _from_qiskit(given, qubits)
    if is_a(given, "pennylane.operation", "Operator"):
        return _from_pennylane(given, qubits, reverses)
    if isinstance(given, Mapping) and all(isinstance(key, str) for key in given):
        return [
            (own * _real(coefficient), paulis, places)
            for text, coefficient in given.items()
            for own, paulis, places in _from_text(text)
        ]
    raise _invalid(
        "it must be text such as 'X0 Z1', a dict of those and their coefficients, a SparsePauliOp "
        f"or a PennyLane operator, not {type(given).__name__}"
    )


def _real(coefficient: Any) -> float:
    number = unwrap(coefficient)
    try:
        value = complex(number)
    except (OverflowError, RuntimeError, TypeError, ValueError):
        raise _invalid(f"the coefficient {coefficient!r} is not a number") from None
    if abs(value.imag) > 1e-12 * max(abs(value.real), 1):
        raise _invalid(f"the coefficient {value} is not real, so it is not Hermitian")
    return value.real


def _read(each: Iterable[object], qubits: int, reverses: bool) -> Observables:
    header, total = pb.Batch(), 0
    for number, given in enumerate(each):
        terms = header.observables.add().terms
        with prefixed(f"observable {number}: "):
            for coefficient, paulis, places in _terms_of(given, qubits, reverses):
                terms.add(coefficient=_real(coefficient), paulis=paulis, qubits=places)
        if (total := total + max(len(terms), 1)) > _MAX_TERMS:
            message = f"the observables have more than the limit of {_MAX_TERMS} terms"
            raise TooLarge(message, cause="too_large")
    if not header.observables:
        raise _invalid("there must be at least one observable")
    return Observables(header.SerializeToString(), len(header.observables))


_read_texts = functools.lru_cache(maxsize=64)(_read)


def as_list(given: Any) -> tuple[object, ...]:
    """One observable counts as a list of one."""
    is_list = isinstance(given, list | tuple | np.ndarray | Iterator)
    return tuple(given) if is_list or is_a(given, "qiskit.quantum_info", "PauliList") else (given,)


def observables_of(given: object, encoding: str, qubits: int) -> Observables:
    each = as_list(given)
    # These two have qubit 0 as their lowest bit, and PennyLane has wire 0 as its highest.
    reverses = encoding in ("amplitude", "basis")
    if all(type(one) is str for one in each):
        return _read_texts(each, qubits, reverses)
    return _read(each, qubits, reverses)
