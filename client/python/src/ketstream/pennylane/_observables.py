"""Reads a tape's observables for an engine, once for each list of them."""

from collections.abc import Hashable, Sequence
from typing import Any

import pennylane as qml

from ketstream._cache import BoundedCache
from ketstream._errors import InvalidInput, TooLarge
from ketstream._inputs.constants import leaves
from ketstream._operations.keys import NoKey, key_of
from ketstream._operations.observables import Observables, observables_of
from ketstream.pennylane._frameworks import is_variable
from ketstream.pennylane._simulation import Simulation

_PAULIS = frozenset([qml.X, qml.Y, qml.Z])

# The size is in bytes.
_known: BoundedCache[tuple[Observables | None]] = BoundedCache(256, 1 << 26)


def key_of_observable(observable: Any) -> Hashable:
    kind = type(observable)
    return (kind, observable.wires.labels) if kind in _PAULIS else key_of(observable)


def try_reading(
    simulation: Simulation, mapped: Sequence[object], has_shots: bool = False
) -> Observables | None:
    """For observables on the qubits' numbers. None if an engine can't measure one of them."""
    if any(map(is_variable, leaves(mapped))):
        return None
    try:
        return observables_of(mapped, "circuit", max(len(simulation.order), 1), has_shots)
    except (InvalidInput, TooLarge):
        return None


def read(
    simulation: Simulation, observables: Sequence[Any], has_shots: bool = False
) -> Observables | None:
    """As `try_reading`, for observables on the tape's wires."""
    try:
        key = simulation.order, has_shots, *map(key_of_observable, observables)
    except NoKey:
        key = None
    if key and (known := _known.get(key)):
        return known[0]
    found = try_reading(simulation, list(map(simulation.on_qubits, observables)), has_shots)
    if key and found:
        matrices = 0 if found.matrices is None else found.matrices.nbytes
        _known.put(key, (found,), len(found.serialized) + matrices)
    return found
