"""Refuses what a simulator of pure states can't compute, by name."""

from typing import Any

import pennylane as qml
from pennylane.devices.default_qubit import accepted_sample_measurement
from pennylane.exceptions import DeviceError


def refuse_what_is_not_a_gate(op: Any) -> None:
    if isinstance(op, qml.operation.Channel | qml.QubitDensityMatrix):
        raise DeviceError(
            f"{op.name} is noise or a mixed state, and ketstream.qubit simulates only pure states; "
            "use default.mixed"
        )
    is_continuous = isinstance(op, qml.operation.CV) and not isinstance(op, qml.Identity)
    if is_continuous or ".qutrit." in type(op).__module__:
        raise DeviceError(f"{op.name} doesn't act on qubits, so ketstream.qubit can't apply it")


def refused(measurement: Any, has_shots: bool) -> Exception:
    how = "with finite shots" if has_shots else "for analytic simulation"
    return DeviceError(f"Measurement {measurement} not accepted {how} on ketstream.qubit.")  # type: ignore[no-any-return]


def check_tape(tape: Any) -> tuple[tuple[Any], Any]:
    """The device's only transform. All else waits for `execute`, where its outcome is cached."""
    for op in {type(each): each for each in tape.operations}.values():
        refuse_what_is_not_a_gate(op)
    has_shots = bool(tape.shots)
    for each in tape.measurements:
        is_exact = isinstance(each, qml.measurements.StateMeasurement)
        if not (accepted_sample_measurement(each) if has_shots else is_exact):
            raise refused(each, has_shots)
    return (tape,), qml.devices.preprocess.null_postprocessing
