"""Leaves out a circuit's leading resets and final measurements, and refuses any others.

A reset of a qubit that is still 0 does nothing, and a circuit's state is the one before its final
measurements. An importer puts a marker among its gates for each reset and measurement.
"""

from collections.abc import Iterable

from ketstream._circuits.gates import Gate, Qubits
from ketstream._errors import Error, bad_circuit

_MARKERS = ("measure", "reset")


def markers(kind: str, qubits: Qubits, label: str = "") -> list[Gate]:
    """`kind` is "measure" or "reset". An error about one starts with its label."""
    return [Gate(kind, [qubit], label=label) for qubit in qubits]


def refuse_markers(gates: Iterable[Gate]) -> None:
    """For gates that are about to be controlled, inverted or raised to a power."""
    for each in gates:
        if each.kind in _MARKERS:
            raise bad_circuit(f"{each.kind} is not a unitary gate")


def _not_final(marker: Gate, later: Gate) -> Error:
    what = "a reset" if later.kind == "reset" else later.label
    return bad_circuit(
        f"{marker.label}: qubit {marker.qubits[0]} is measured before {what} uses it, and only "
        "final measurements can be left out"
    )


def without_ends(gates: Iterable[Gate], started: Iterable[int] = ()) -> list[Gate]:
    """`started` are qubits that don't start as 0."""
    used, kept = set(started), []
    measured: dict[int, Gate] = {}
    for gate in gates:
        qubits = *gate.qubits, *gate.controls, *gate.open_controls
        if gate.kind == "measure":
            measured.setdefault(qubits[0], gate)
        elif measured and (earlier := measured.keys() & qubits):
            raise _not_final(measured[min(earlier)], gate)
        elif gate.kind != "reset":
            used.update(qubits)
            kept.append(gate)
        elif qubits[0] in used:
            raise bad_circuit(
                f"{gate.label}: qubit {qubits[0]} is reset after it has been used, and only "
                "leading resets can be left out"
            )
    return kept
