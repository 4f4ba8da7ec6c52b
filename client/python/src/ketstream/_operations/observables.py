"""Reads observables from text, from Qiskit and from PennyLane."""

import cmath
import functools
import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ketstream._errors import InvalidInput, TooLarge, prefixed
from ketstream._inputs.constants import constant_array, refuse_trainable
from ketstream._inputs.frameworks import is_a, unwrap
from ketstream._operations.pauli_matrix import pauli_terms
from ketstream._versions import check_version
from ketstream.v1 import encoder_pb2 as pb

# For all of one call's observables together. "X0 Z1 - Y2" has two terms and three factors.
_MAX_TERMS = 16_384
_MAX_FACTORS = 524_288
# A SparsePauliOp's equal terms are merged before they are counted, if it has at most this many.
_MAX_UNMERGED_TERMS = 16 * _MAX_TERMS
# A matrix on this many wires can have _MAX_TERMS terms.
_MAX_MATRIX_WIRES = 7
# An imaginary part up to this fraction of an observable's largest coefficient is rounding error.
_ROUNDING = 1e-12

_IF_TRAINABLE = (
    "make each term an observable of its own and multiply the results by the coefficients, "
    "or detach them"
)

_FACTOR = re.compile(r"([IXYZ])(?:_?(\d{1,9})|\((\d{1,9})\))", re.IGNORECASE | re.ASCII)
# An I with no qubit is the identity, but "2i" would be meant as an imaginary number.
_TERM = re.compile(
    r"\s*(?P<sign>[+-]?)\s*(?P<number>(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)?"
    rf"(?P<factors>(?:[\s*@]*(?:{_FACTOR.pattern}|(?!(?<=[\d.])(?-i:i))I\b))*)\s*",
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


def _check_counts(terms: int, factors: int = 0) -> None:
    if terms > _MAX_TERMS or factors > _MAX_FACTORS:
        limit = f"{_MAX_TERMS} terms" if terms > _MAX_TERMS else f"{_MAX_FACTORS} Pauli factors"
        raise TooLarge(f"the observables have more than the limit of {limit}", cause="too_large")


def on_each_qubit(paulis: str, qubits: int) -> tuple[str, ...]:
    return tuple(f"{pauli}{qubit}" for qubit in range(qubits) for pauli in paulis)


def _from_text(text: str) -> Iterator[Term]:
    if len(text) > _MAX_FACTORS:
        # One term could take long to match. Each letter is a factor, but for a term's lone I.
        _check_counts(0, sum(map(text.count, "IXYZixyz")) - _MAX_TERMS)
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
    check_version("qiskit")
    if operator.num_qubits != qubits:
        raise _invalid(f"it has {operator.num_qubits} qubits, but the state has {qubits}")
    if (
        is_a(operator, "qiskit.quantum_info", "SparsePauliOp")
        and operator.size > _MAX_UNMERGED_TERMS
    ):
        _check_counts(operator.size)
    sparse = sys.modules["qiskit.quantum_info"].SparsePauliOp(operator)
    # Qiskit's simplify would take NaN for 0. Terms that aren't real may cancel in it.
    if sparse.coeffs.dtype != object and not np.isfinite(sparse.coeffs).all():
        raise _invalid("a coefficient is not a finite number")
    sparse = sparse.simplify(atol=0, rtol=0)
    _check_counts(sparse.size, int(np.count_nonzero(sparse.paulis.x | sparse.paulis.z)))
    return [
        (coefficient, paulis, places) for paulis, places, coefficient in sparse.to_sparse_list()
    ]


def _from_matrix(operator: Any) -> Iterator[tuple[complex, dict[Any, str]]]:
    """The coefficients of a PennyLane operator's matrix, each with the Paulis of its wires."""
    wires = operator.wires
    if len(wires) > _MAX_MATRIX_WIRES or not (operator.has_matrix or operator.has_sparse_matrix):
        raise _invalid(
            f"{operator.name} is neither a sum of Pauli strings nor a matrix on up to "
            f"{_MAX_MATRIX_WIRES} wires"
        )
    try:
        given = operator.matrix() if operator.has_matrix else operator.sparse_matrix()
    except Exception as error:  # A class of the user's own may raise anything.
        raise _invalid(f"{operator.name} gives no matrix: {error}") from error
    matrix = constant_array(given, _IF_TRAINABLE)
    if matrix.shape != (1 << len(wires),) * 2:
        raise _invalid(f"its matrix has the shape {matrix.shape}, on {len(wires)} qubits")
    if not np.isfinite(matrix).all():
        raise _invalid("an entry of its matrix is not a finite number")
    for coefficient, paulis in pauli_terms(matrix):
        yield coefficient, {w: p for w, p in zip(wires, paulis, strict=True) if p != "I"}


def _from_pennylane(operator: Any, qubits: int, reverses: bool) -> Iterator[Term]:
    check_version("pennylane")
    sentence = operator.pauli_rep
    _check_counts(len(getattr(operator, "operands", ()) if sentence is None else sentence))
    for wire in operator.wires:
        if not (isinstance(wire, int | np.integer) and 0 <= wire < qubits):
            raise _invalid(f"it has the wire {wire!r}, but the state's are 0 to {qubits - 1}")
    if sentence is None:
        # PyTorch calls this with gradients off, so the matrix wouldn't show that it needs one.
        refuse_trainable(operator, _IF_TRAINABLE)
        terms: Iterable[tuple[Any, Any]] = _from_matrix(operator)
    else:
        terms = zip(sentence.values(), sentence, strict=True)
    for coefficient, word in terms:
        places = [qubits - 1 - wire if reverses else wire for wire in word]
        yield coefficient, "".join(word.values()), places


def _from_dict(given: Mapping[Any, Any]) -> Iterator[Term]:
    _check_counts(len(given))
    for text, coefficient in given.items():
        if not isinstance(text, str):
            raise _invalid(f"a dict's keys must be text such as 'X0 Z1', not {type(text).__name__}")
        factor = _number(coefficient)
        for own, paulis, places in _from_text(text):
            yield own * factor, paulis, places


def _terms_of(given: Any, qubits: int, reverses: bool) -> Iterable[Term]:
    if isinstance(given, str):
        return _from_text(given)
    if is_a(given, "qiskit.quantum_info", "SparsePauliOp", "Pauli"):
        return _from_qiskit(given, qubits)
    if is_a(given, "pennylane.operation", "Operator"):
        return _from_pennylane(given, qubits, reverses)
    if isinstance(given, Mapping):
        return _from_dict(given)
    raise _invalid(
        "it must be text such as 'X0 Z1', a dict of those and their coefficients, a SparsePauliOp "
        f"or a PennyLane operator, not {type(given).__name__}"
    )


def _number(coefficient: Any) -> complex:
    if not isinstance(coefficient, float | complex | int):
        refuse_trainable(coefficient, _IF_TRAINABLE)
        coefficient = unwrap(coefficient)
    try:
        value = complex(coefficient)
    except OverflowError:
        raise _invalid("a coefficient is too large for float64") from None
    except (RuntimeError, TypeError, ValueError):
        raise _invalid(f"the coefficient {coefficient!r:.200} is not a number") from None
    if not cmath.isfinite(value):
        raise _invalid(f"the coefficient {coefficient} is not a finite number")
    return value


def _check_hermitian(coefficients: list[complex]) -> None:
    largest = max((abs(each.real) for each in coefficients), default=0)
    for each in coefficients:
        if abs(each.imag) > _ROUNDING * largest:
            raise _invalid(f"the coefficient {each} is not real, so it is not Hermitian")


def _read(each: Iterable[object], qubits: int, reverses: bool) -> Observables:
    header, terms, factors = pb.Batch(), 0, 0
    for number, given in enumerate(each):
        added, coefficients = header.observables.add().terms, []
        with prefixed(f"observable {number}: "):
            for coefficient, paulis, places in _terms_of(given, qubits, reverses):
                terms, factors = terms + 1, factors + len(paulis)
                _check_counts(terms, factors)
                coefficients.append(_number(coefficient))
                added.add(coefficient=coefficients[-1].real, paulis=paulis, qubits=places)
            _check_hermitian(coefficients)
        # An observable with no terms counts as one.
        terms += not coefficients
    _check_counts(terms)
    if not header.observables:
        raise _invalid("there must be at least one observable")
    return Observables(header.SerializeToString(), len(header.observables))


_read_texts = functools.lru_cache(maxsize=64)(_read)


def as_list(given: Any) -> tuple[object, ...]:
    """One observable counts as a list of one."""
    if type(given) in (list, tuple) and len(given) <= _MAX_TERMS:
        return tuple(given)
    if isinstance(given, np.ndarray):
        given = np.atleast_1d(given)
    elif not isinstance(given, (list, tuple, Iterator)):
        if not is_a(given, "qiskit.quantum_info", "PauliList"):
            return (given,)
        _check_counts(len(given))
    each = tuple(itertools.islice(given, _MAX_TERMS + 1))
    _check_counts(len(each))
    return each


def observables_of(given: object, encoding: str, qubits: int) -> Observables:
    each = as_list(given)
    # These two have qubit 0 as their lowest bit, and PennyLane has wire 0 as its highest.
    reverses = encoding in ("amplitude", "basis")
    if all(type(one) is str for one in each):
        return _read_texts(each, qubits, reverses)
    return _read(each, qubits, reverses)
