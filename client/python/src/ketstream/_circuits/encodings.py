"""Each built-in encoding that has a gradient, as a circuit with the same states.

The shift rule needs the gates. The engines' own copy is in kernels/encodings/circuit_of.cc, and a
test holds these circuits against their states.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ketstream._circuits import gates
from ketstream._circuits.circuit import Circuit
from ketstream._circuits.gates import Gate, phase, rotation
from ketstream._circuits.symbols import Symbol
from ketstream._errors import InvalidInput
from ketstream.v1 import encoder_pb2 as pb


def _pairs(entanglement: Any, qubits: int) -> Sequence[Sequence[int]]:
    """The gates on pairs commute, so names that differ only in their order are equal."""
    if not isinstance(entanglement, str):
        return list(entanglement)
    if entanglement == "full":
        return list(itertools.combinations(range(qubits), 2))
    is_ring = entanglement in ("circular", "sca") and qubits > 2
    return [(k, (k + 1) % qubits) for k in range(qubits if is_ring else qubits - 1)]


def _gates(name: str, x: list[Symbol], qubits: int, options: Mapping[str, Any]) -> list[Gate]:
    hadamards = [Gate("h", [k]) for k in range(qubits)]
    singles = list(enumerate(x[:qubits]))
    pairs = _pairs(options.get("entanglement", "full" if name == "iqp" else ()), qubits)
    alpha, reps = options.get("alpha", 1), options.get("reps", 1)
    layer = [phase(alpha * value, [k]) for k, value in singles]
    match name:
        case "amplitude":
            return []
        case "angle":
            return [rotation("Y", [k], 2 * value) for k, value in singles]
        case "pennylane-angle":
            return [rotation(options["rotation"], [k], value) for k, value in singles]
        case "phase" | "qiskit-z":
            pass
        case "iqp" | "iqp-z":
            layer += [phase(value, pair) for pair, value in zip(pairs, x[qubits:], strict=True)]
            return hadamards + layer + hadamards
        case "pennylane-iqp":
            layer = [rotation("Z", [k], value) for k, value in singles]
            layer += [rotation("ZZ", [j, k], x[j] * x[k]) for j, k in pairs]
        case "qiskit-zz":
            for j, k in pairs:
                angle = alpha * (math.pi - x[j]) * (math.pi - x[k])
                layer += [rotation("ZZ", [j, k], angle), phase(angle / 2)]
        case _:
            raise InvalidInput(f"{name} has no derivatives", cause="no_derivative")
    return gates.power(hadamards + layer, reps)


def circuit_of(name: str, qubits: int, columns: int, options: Mapping[str, Any]) -> Circuit:
    """For an encoding that an engine has accepted. `options` are all that it has."""
    message = pb.Circuit(qubits=qubits, qubit0_is_high=name.startswith("pennylane"), inputs=columns)
    if name == "amplitude":
        pad = complex(options["pad_with"])
        message.amplitude_start.pad_with.CopyFrom(pb.Complex(real=pad.real, imag=pad.imag))
    row = [] if name == "amplitude" else [Symbol("input", k) for k in range(columns)]
    gates.add_gates(message, _gates(name, row, qubits, options))
    return Circuit(message)
