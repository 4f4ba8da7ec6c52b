"""Turns a tape with mid-circuit measurements or dynamic wires into tapes that have only gates."""

from collections.abc import Callable, Sequence
from typing import Any

import pennylane as qml
from pennylane.allocation import Allocate

from ketstream.pennylane._wires import check_wires, with_named_wires

_DYNAMIC = qml.ops.MidMeasure, Allocate


def is_dynamic(tape: Any) -> bool:
    return any(issubclass(kind, _DYNAMIC) for kind in set(map(type, tape.operations)))


def made_static(tape: Any, device_wires: Any) -> tuple[Sequence[Any], Callable[[Any], Any]]:
    """The tapes, and a function that gives the tape's result from theirs.

    A wire that is used again after its measurement takes a further one, which the device needn't
    have. So the wires are checked here, and the tapes must run with none of the device's.
    """
    resolve = qml.devices.preprocess.device_resolve_dynamic_wires
    (tape,), _ = resolve(tape, device_wires, allow_resets=False)
    check_wires(tape.wires, device_wires)
    return qml.defer_measurements(with_named_wires(tape, device_wires))  # type: ignore[no-any-return]
