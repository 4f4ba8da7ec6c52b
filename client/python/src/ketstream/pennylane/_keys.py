"""Keys that hold all that an operation's gates depend on, other than the values of its parameters.

PennyLane's own `hash` won't do: it rounds numbers, and takes long arrays by their abridged text.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from ketstream._operations.keys import NoKey

# An operation with a larger array among its options is decomposed on each call instead.
_MOST_ARRAY_BYTES = 1 << 14
_SCALARS = frozenset([bool, int, float, complex, str, type(None)])
# These have their base's parameters, and no others.
_WRAPPERS = qml.ops.Controlled, qml.ops.Adjoint, qml.ops.Pow
# Evolutions under a Hamiltonian, each with the place of the time among its parameters. The others
# are the Hamiltonian's coefficients, on which its gates depend, so those are part of the key.
_TIME_OF = {
    qml.ApproxTimeEvolution: -1,
    qml.CommutingEvolution: 0,
    qml.ops.Evolution: 0,
    qml.TrotterProduct: -1,
}


class Parameter(NamedTuple):
    # Its index in `op.data`.
    place: int
    is_broadcast: bool
    # For one row.
    shape: tuple[int, ...]


def _check_is_pennylanes(kind: type) -> None:
    """A class of the user's own may keep anything anywhere."""
    if not kind.__module__.startswith("pennylane."):
        raise NoKey


def _constant(value: Any, takes_operators: bool = False) -> Hashable:
    kind = type(value)
    if kind in _SCALARS:
        return value  # type: ignore[no-any-return]
    if kind is qml.wires.Wires:
        return value.labels  # type: ignore[no-any-return]
    if kind in (tuple, list, range):
        return tuple([_constant(each, takes_operators) for each in value])
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind in "biufc" and value.nbytes <= _MOST_ARRAY_BYTES:
            return value.dtype, value.shape, value.tobytes()
    elif isinstance(value, type):
        _check_is_pennylanes(value)
        return value
    elif takes_operators and isinstance(value, qml.operation.Operator):
        _check_is_pennylanes(kind)
        parts = value.data, getattr(value, "operands", ()), list(value.hyperparameters.values())
        return kind, value.wires.labels, _constant(parts, True)
    raise NoKey


def key_of_operation(op: Any) -> Hashable:
    """Raises NoKey if the operation holds other operations or functions, or is drawn at random."""
    kind, options = type(op), op.hyperparameters
    _check_is_pennylanes(kind)
    if isinstance(op, _WRAPPERS):
        others = [value for name, value in options.items() if name != "base"]
        return kind, key_of_operation(op.base), _constant(others)
    if isinstance(op, qml.ops.CompositeOp) or options.get("seed", 0) is None:
        raise NoKey
    return kind, op.wires.labels, *options, _constant(list(options.values()), kind in _TIME_OF)


def varying_parameters(op: Any) -> tuple[Parameter, ...]:
    """Those that the key leaves out. PennyLane raises here if they don't suit the operation."""
    has_batch, data = op.batch_size is not None, op.data
    while isinstance(op, _WRAPPERS):
        op = op.base
    if type(op) in _TIME_OF:
        dimensions = {_TIME_OF[type(op)] % len(data): 0}
    else:
        dimensions = dict(enumerate(op.ndim_params if has_batch else map(qml.math.ndim, data)))
    found = []
    for place, own in dimensions.items():
        shape = tuple(qml.math.shape(data[place]))
        is_broadcast = has_batch and len(shape) > own
        found.append(Parameter(place, is_broadcast, shape[is_broadcast:]))
    return tuple(found)
