"""Decides which wires a tape's state has, and in which order."""

import copy
from collections.abc import Hashable
from typing import Any

import pennylane as qml
from pennylane.devices.default_qubit import stopping_condition
from pennylane.exceptions import WireError

from ketstream._cache import BoundedCache
from ketstream.pennylane._structure import Structure

# The wire of each qubit, the most significant first.
Order = tuple[Hashable, ...]

_orders: BoundedCache[tuple[Order]] = BoundedCache(256, 1 << 20)


def check_wires(wires: Any, device_wires: Any) -> None:
    if any(map(qml.math.is_abstract, wires)):
        raise WireError("Cannot run circuit(s) on ketstream.qubit as abstract wires are present.")
    if device_wires and (others := set(wires) - set(device_wires)):
        raise WireError(
            "Cannot run circuit(s) on ketstream.qubit as they contain wires not found on the "
            f"device: {others}"
        )


def is_on_all_wires(measurement: Any) -> bool:
    return measurement.obs is None and not measurement.wires


def default_order(tape: Any) -> Order:
    """The order of default.qubit's own state, which shows on a device that has no wires."""
    numbers = set(range(len(tape.op_wires)))
    if set(tape.op_wires) != numbers:
        (tape,), _ = qml.devices.preprocess.decompose(tape, stopping_condition)
    used = tape.op_wires.labels
    measured = tuple(wire for wire in tape.wires if wire not in used)
    standard = tuple(range(len(used) + len(measured)))
    return standard if {*used} == numbers and {*used, *measured} == {*standard} else used + measured


def with_named_wires(tape: Any, device_wires: Any) -> Any:
    """A copy of the tape, in which the measurements of all wires list them."""
    measurements = list(tape.measurements)
    for place, each in enumerate(measurements):
        if is_on_all_wires(each):
            measurements[place] = copy.copy(each)
            measurements[place]._wires = device_wires or qml.wires.Wires(default_order(tape))
    return tape.copy(measurements=measurements)


def order_of(tape: Any, structure: Structure, device_wires: Any) -> Order:
    """As in default.qubit, a wire that nothing touches or measures has no qubit."""
    measured = tuple([each.wires.labels or each.obs is None for each in tape.measurements])
    key = structure.key(), measured, device_wires and device_wires.labels
    if known := _orders.get(key):
        return known[0]
    used = dict.fromkeys([*structure.wires(), *tape.wires])
    check_wires(used, device_wires)
    first: Any = ()
    if any(map(is_on_all_wires, tape.measurements)):
        first = device_wires or default_order(tape)
    elif device_wires:
        first = [wire for wire in device_wires if wire in used]
    elif all(type(wire) is int for wire in used):
        first = sorted(used)
    order = tuple(dict.fromkeys([*first, *used]))
    return _orders.put(key, (order,), sum(len(each.key) for each in structure.segments))[0]
