"""Reads observables from text, from matrices, from Qiskit and from PennyLane."""

import functools
import hashlib
import itertools
import re
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ketstream._errors import prefixed
from ketstream._inputs.frameworks import is_a
from ketstream._operations import matrices
from ketstream._operations.keys import Keyed, NoKey, key_of
from ketstream._operations.pennylane_observables import terms_of_operator
from ketstream._operations.terms import (
    MAX_FACTORS,
    MAX_TERMS,
    Reading,
    Term,
    check_counts,
    check_real,
    invalid,
    number,
)
from ketstream._types import Array
from ketstream._versions import check_version
from ketstream.v1 import encoder_pb2 as pb

# A SparsePauliOp's equal terms are merged before they are counted, if it has at most this many.
_MAX_UNMERGED_TERMS = 16 * MAX_TERMS
# So many lists of observables are kept as they were read.
_MOST_KNOWN = 64

_FACTOR = re.compile(r"([IXYZ])(?:_?(\d{1,9})|\((\d{1,9})\))", re.IGNORECASE | re.ASCII)
# An I with no qubit is the identity, but "2i" would be meant as an imaginary number.
_TERM = re.compile(
    r"\s*(?P<sign>[+-]?)\s*(?P<number>(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)?"
    rf"(?P<factors>(?:[\s*@]*(?:{_FACTOR.pattern}|(?!(?<=[\d.])(?-i:i))I\b))*)\s*",
    re.IGNORECASE | re.ASCII,
)


class Observables(Keyed):
    """A list of observables that has been read. It may stand for that list in a later call."""

    def __init__(self, serialized: bytes, size: int, values: Array | None, is_plain: bool) -> None:
        # A batch's header with only these.
        self.serialized = serialized
        self.size = size
        # The batch's array of matrices, which has one row, or None.
        self.matrices = values
        # Whether all terms are Pauli strings, which every server takes.
        self.is_plain = is_plain

    def key(self) -> Hashable:
        return self.serialized, self.matrix_digest

    @functools.cached_property
    def matrix_digest(self) -> bytes:
        return b"" if self.matrices is None else hashlib.sha256(self.matrices.data).digest()


class SumOf(Keyed):
    """One observable that is the sum of others, of any kinds."""

    def __init__(self, parts: Iterable[object]) -> None:
        self.parts = tuple(parts)

    def key(self) -> Hashable:
        return key_of(self.parts)


def on_each_qubit(paulis: str, qubits: int) -> tuple[str, ...]:
    return tuple(f"{pauli}{qubit}" for qubit in range(qubits) for pauli in paulis)


def _from_text(text: str) -> Iterator[Term]:
    if len(text) > MAX_FACTORS:
        # One term could take long to match. Each letter is a factor, but for a term's lone I.
        check_counts(0, sum(map(text.count, "IXYZixyz")) - MAX_TERMS)
    at = 0
    while at == 0 or at < len(text):
        term = _TERM.match(text, at)
        if not (term and (term["number"] or term["factors"]) and (term["sign"] or at == 0)):
            raise invalid(
                f"can't read {text[:200]!r}; give each Pauli its qubit, as in 'X0 Z1 - 0.5 Y2'"
            )
        factors = _FACTOR.findall(term["factors"])
        yield Term(
            float(term["sign"] + (term["number"] or "1")),
            "".join(pauli for pauli, _, _ in factors).upper(),
            [int(plain or bracketed) for _, plain, bracketed in factors],
        )
        at = term.end()


def _from_qiskit(operator: Any, qubits: int) -> Iterable[Term]:
    check_version("qiskit")
    if operator.num_qubits != qubits:
        raise invalid(f"it has {operator.num_qubits} qubits, but the state has {qubits}")
    if (
        is_a(operator, "qiskit.quantum_info", "SparsePauliOp")
        and operator.size > _MAX_UNMERGED_TERMS
    ):
        check_counts(operator.size)
    if is_a(operator, "qiskit.quantum_info", "SparseObservable"):
        check_counts(operator.num_terms)
        listed = operator.to_sparse_list()
        # Projectors on the eigenstates of X and Y have no letters in the protocol.
        if any(set(letters) & set("+-rl") for letters, _, _ in listed):
            check_counts(sum(2 ** sum(each not in "XYZ" for each in term[0]) for term in listed))
            listed = operator.as_paulis().to_sparse_list()
        return [Term(coefficient, letters, places) for letters, places, coefficient in listed]
    sparse = sys.modules["qiskit.quantum_info"].SparsePauliOp(operator)
    # Qiskit's simplify would take NaN for 0. Terms that aren't real may cancel in it.
    if sparse.coeffs.dtype != object and not np.isfinite(sparse.coeffs).all():
        raise invalid("a coefficient is not a finite number")
    sparse = sparse.simplify(atol=0, rtol=0)
    check_counts(sparse.size, int(np.count_nonzero(sparse.paulis.x | sparse.paulis.z)))
    return [
        Term(coefficient, paulis, places) for paulis, places, coefficient in sparse.to_sparse_list()
    ]


def _from_dict(given: Mapping[Any, Any]) -> Iterator[Term]:
    check_counts(len(given))
    for text, coefficient in given.items():
        if not isinstance(text, str):
            raise invalid(f"a dict's keys must be text such as 'X0 Z1', not {type(text).__name__}")
        factor = number(coefficient)
        for term in _from_text(text):
            yield term._replace(coefficient=term.coefficient * factor)


def _is_matrix(given: object) -> bool:
    return isinstance(given, np.ndarray) and given.ndim == 2 and given.dtype.kind in "biufc"


def _terms_of(given: Any, reading: Reading) -> Iterable[Term]:
    if isinstance(given, str):
        return _from_text(given)
    if is_a(given, "qiskit.quantum_info", "SparsePauliOp", "Pauli", "SparseObservable"):
        return _from_qiskit(given, reading.qubits)
    if is_a(given, "qiskit.quantum_info", "Operator"):
        return matrices.terms_of_matrix(given.data, range(reading.qubits)[::-1], reading)
    if is_a(given, "pennylane.operation", "Operator"):
        return terms_of_operator(given, reading)
    if _is_matrix(given) or matrices.is_sparse(given):
        return matrices.terms_of_matrix(given, (), reading)
    if isinstance(given, Mapping):
        return _from_dict(given)
    if isinstance(given, SumOf):
        return itertools.chain.from_iterable(_terms_of(each, reading) for each in given.parts)
    raise invalid(
        "it must be text such as 'X0 Z1', a dict of those and their coefficients, a matrix, or an "
        f"operator of Qiskit or PennyLane, not {type(given).__name__}"
    )


def _read(each: Iterable[object], reading: Reading) -> Observables:
    header, terms, factors, is_plain = pb.Batch(), 0, 0, True
    values: list[Array] = []
    for count, given in enumerate(each):
        added, coefficients = header.observables.add().terms, []
        with prefixed(f"observable {count}: "):
            for coefficient, letters, places, factor in _terms_of(given, reading):
                terms, factors = terms + 1, factors + len(letters)
                check_counts(terms, factors)
                coefficients.append(number(coefficient))
                term = added.add(coefficient=coefficients[-1].real, paulis=letters, qubits=places)
                is_plain = is_plain and not (factor or "0" in letters or "1" in letters)
                if factor:
                    term.matrix.offset = header.matrix_values
                    values += (own := matrices.pack(factor, reading, term.matrix))
                    header.matrix_values += sum(map(len, own))
                    matrices.check_values(header.matrix_values)
            check_real(coefficients)
        # An observable with no terms counts as one.
        terms += not coefficients
    check_counts(terms)
    if not header.observables:
        raise invalid("there must be at least one observable")
    joined = np.concatenate(values, dtype="<f8")[None] if values else None
    return Observables(header.SerializeToString(), len(header.observables), joined, is_plain)


def as_list(given: Any) -> tuple[object, ...]:
    """One observable counts as a list of one."""
    if type(given) in (list, tuple) and len(given) <= MAX_TERMS:
        return tuple(given)
    if _is_matrix(given):
        return (given,)
    if isinstance(given, np.ndarray):
        given = np.atleast_1d(given)
    elif not isinstance(given, (list, tuple, Iterator)):
        if not is_a(given, "qiskit.quantum_info", "PauliList"):
            return (given,)
        check_counts(len(given))
    each = tuple(itertools.islice(given, MAX_TERMS + 1))
    check_counts(len(each))
    return each


_known: dict[Hashable, Observables] = {}


def observables_of(
    given: object, encoding: str, qubits: int, has_shots: bool = False
) -> Observables:
    each = as_list(given)
    if len(each) == 1 and type(each[0]) is Observables:
        return each[0]
    # These two have qubit 0 as their lowest bit, and PennyLane has wire 0 as its highest.
    reading = qubits, encoding in ("amplitude", "basis"), has_shots
    try:
        key = key_of(each), reading
    except (NoKey, RecursionError):
        return _read(each, Reading(*reading))
    if (found := _known.get(key)) is None:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        found = _known[key] = _read(each, Reading(*reading))
    return found
