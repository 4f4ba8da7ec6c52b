"""Keys by which a cache finds a call's arguments again.

A caller may change a list, a dict or an operator between two calls. So a key is a copy of all that
Ketstream reads from an argument, and never the argument's identity. It has each number's type too,
since `reps=2.0` is an error although 2.0 == 2.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
import torch

from ketstream._circuits.circuit import Circuit
from ketstream._inputs.frameworks import is_a
from ketstream._operations.template import CONSTANT_TYPES

_CONSTANTS = CONSTANT_TYPES | {torch.dtype, np.float32, np.complex128}
_are_texts = frozenset([str]).issuperset


class NoKey(Exception):
    """Only reading the argument in full tells what it means, as with a tensor or a subclass."""


def key_of(value: Any) -> Hashable:
    kind: Any = type(value)
    if kind is tuple or kind is list:
        return (kind, *value) if _are_texts(map(type, value)) else (kind, *map(key_of, value))
    if kind in _CONSTANTS:
        return kind, value
    if kind is Circuit:
        return kind, value._definition.digest
    if kind is dict:
        return kind, *map(key_of, value), *map(key_of, value.values())
    if kind is np.ndarray and value.dtype.kind in "biufc":
        return kind, value.dtype, value.shape, value.tobytes()
    if is_a(value, "pennylane.operation", "Operator") and (terms := value.pauli_rep) is not None:
        words = [tuple(word.items()) for word in terms]
        return kind, *map(key_of, value.wires.labels), *words, *map(key_of, terms.values())
    if is_a(value, "qiskit.quantum_info", "SparsePauliOp"):
        paulis = value.paulis
        return kind, *map(key_of, (paulis.x, paulis.z, paulis.phase, value.coeffs))
    raise NoKey
