"""Keys by which a cache finds a call's arguments again.

A caller may change a list, a dict or an operator between two calls. So a key is a copy of all that
Ketstream reads from an argument, and never the argument's identity. It has each number's type too,
since `reps=2.0` is an error although 2.0 == 2.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

import numpy as np

from ketstream._circuits.circuit import Circuit
from ketstream._inputs.frameworks import is_a
from ketstream._operations.terms import MAX_TERMS

# Arguments of these types can't change between two calls, as a list or a tensor can.
CONSTANT_TYPES = frozenset(
    [str, int, float, complex, type, type(None), np.int64, np.float64]
    + [type(np.dtype(each)) for each in ("f4", "f8", "c8", "c16")]
)
_CONSTANTS = CONSTANT_TYPES | {np.float32, np.complex128}
# A larger array would make a cache large.
_MOST_ARRAY_BYTES = 1 << 20
_are_texts = frozenset([str]).issuperset
_are_floats = frozenset([float, np.float64]).issuperset


class NoKey(Exception):
    """Only reading the argument in full tells what it means, as with a tensor or a subclass."""


class Keyed(ABC):
    """An argument of the package's own, which knows its key."""

    @abstractmethod
    def key(self) -> Hashable: ...


def key_of(value: Any) -> Hashable:
    kind: Any = type(value)
    if kind is tuple or kind is list:
        return (kind, *value) if _are_texts(map(type, value)) else (kind, *map(key_of, value))
    if kind in _CONSTANTS:
        return kind, value
    if kind is Circuit:
        return kind, value._definition.digest
    if kind is dict and len(value) <= MAX_TERMS:
        if _are_texts(map(type, value)) and _are_floats(map(type, value.values())):
            return kind, *value, *value.values()
        return kind, *map(key_of, value), *map(key_of, value.values())
    if kind is np.ndarray and value.dtype.kind in "biufc" and value.nbytes <= _MOST_ARRAY_BYTES:
        return kind, value.dtype, value.shape, value.tobytes()
    if is_a(value, "pennylane.operation", "Operator"):
        return kind, *_parts_of_operator(value)
    if is_a(value, "qiskit.quantum_info", "SparsePauliOp"):
        paulis = value.paulis
        return kind, *map(key_of, (paulis.x, paulis.z, paulis.phase, value.coeffs))
    if isinstance(value, Keyed):
        return kind, value.key()
    if is_a(value, "torch", "dtype"):
        return kind, value
    raise NoKey


def _parts_of_operator(operator: Any) -> tuple[Hashable, ...]:
    kind, wires = type(operator), operator.wires.labels
    # The wires' types count, since 1.0 and True are no wires although they equal 1.
    own = *wires, *map(type, wires)
    if (terms := operator.pauli_rep) is not None and len(terms) <= MAX_TERMS:
        return own, *[tuple(word.items()) for word in terms], *map(key_of, terms.values())
    name = kind.__name__ if terms is None and kind.__module__.startswith("pennylane.") else ""
    if name in ("Hermitian", "BasisStateProjector", "StateVectorProjector"):
        (array,) = operator.data
        return own, key_of(np.asarray(array) if isinstance(array, np.ndarray) else array)
    if name == "SProd":
        return key_of(operator.scalar), key_of(operator.base)
    if name in ("Sum", "LinearCombination", "Prod"):
        return tuple(map(key_of, operator.operands))
    raise NoKey
