"""Lowers the operations of a PennyLane function to the protocol's gates."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ketstream._circuits import gates, synthesis
from ketstream._circuits.gates import Gate, Qubits, phase, rotation
from ketstream._circuits.pennylane_tracing import has_symbols, reason, trace
from ketstream._circuits.symbols import Symbol, symbols
from ketstream._errors import Error, bad_circuit, needs_extra, prefixed
from ketstream.v1 import encoder_pb2 as pb

with needs_extra("pennylane", "a PennyLane function"):
    import pennylane as qml

_FIXED = {qml.Hadamard: "h", qml.X: "x", qml.Y: "y", qml.Z: "z", qml.SWAP: "swap"}
_ABOUT = {
    **{qml.RX: "X", qml.RY: "Y", qml.RZ: "Z", qml.MultiRZ: "Z"},
    **{qml.IsingXX: "X", qml.IsingYY: "Y", qml.IsingZZ: "Z"},
}
_TURNS = {qml.S: 1 / 4, qml.T: 1 / 8}
_NOTHING = qml.Identity, qml.Barrier, qml.WireCut, qml.Snapshot
# The simulators take these by their matrices, and their decompositions are inexact.
_LITERAL = qml.QubitUnitary, qml.DiagonalQubitUnitary, qml.SpecialUnitary, qml.ops.Pow


class _Importer:
    def __init__(self, qubits: int) -> None:
        self._qubits = qubits

    def places(self, wires: Any) -> list[int]:
        for wire in wires:
            if not (isinstance(wire, int | np.integer) and 0 <= wire < self._qubits):
                raise bad_circuit(
                    f"the wires are 0 to {self._qubits - 1}, so there is no wire {wire!r}"
                )
        return [int(wire) for wire in wires]

    def all_of(self, operations: Any) -> list[Gate]:
        result: list[Gate] = []
        for each in operations:
            result += self.lower(each)
            gates.check_count(len(result))
        return result

    def lower(self, op: Any) -> list[Gate]:
        kind, qubits = type(op), self.places(op.wires)
        if kind in _FIXED:
            return [Gate(_FIXED[kind], qubits)]
        if kind in _ABOUT:
            return [rotation(_ABOUT[kind] * len(qubits), qubits, op.data[0])]
        if kind is qml.PauliRot:
            return [rotation(op.hyperparameters["pauli_word"], qubits, op.data[0])]
        if kind in (qml.PhaseShift, qml.U1):
            return [phase(op.data[0], qubits)]
        if kind in _TURNS:
            return [phase(2 * math.pi * _TURNS[kind], qubits)]
        if kind is qml.GlobalPhase:
            return [phase(-op.data[0])]
        if kind in _NOTHING:
            return []
        if isinstance(op, qml.ops.Controlled):
            return gates.controlled(
                self.lower(op.base), self.places(op.control_wires), op.control_values
            )
        if isinstance(op, qml.ops.Adjoint):
            return gates.inverse(self.lower(op.base))
        if isinstance(op, qml.ops.Pow) and not has_symbols(op.z) and op.z == int(op.z):
            return gates.power(self.lower(op.base), int(op.z))
        if isinstance(op, qml.ops.Exp):
            return self._evolution(op, 1j * op.coeff, qubits)
        if isinstance(op, qml.BasisState) and has_symbols(op.data):
            return _bits(op.data[0], qubits)
        if kind is qml.SelectPauliRot:
            return _selected(op.hyperparameters["rot_axis"], op.data[0], qubits)
        return self._other(op, qubits)

    def _other(self, op: Any, qubits: Qubits) -> list[Gate]:
        if isinstance(op, qml.ops.MidMeasure | qml.ops.Conditional):
            raise bad_circuit("a circuit can't measure, reset or branch on a measurement")
        if isinstance(op, qml.operation.Channel):
            raise bad_circuit("a circuit can't have noise")
        symbolic = has_symbols([op.data, *op.hyperparameters.values()])
        if isinstance(op, qml.StatePrep) and symbolic:
            raise bad_circuit("amplitudes must be the whole row, and come first")
        literal = isinstance(op, _LITERAL) or not op.has_decomposition
        if (
            op.has_matrix
            and not symbolic
            and len(qubits) <= (synthesis.MAX_MATRIX_QUBITS if literal else 2)
        ):
            return synthesis.unitary(op.matrix(), qubits, "it")
        if not op.has_decomposition and op.has_generator:
            generator = functools.partial(qml.matrix, op.generator(), op.wires)
            return synthesis.evolution([], -op.data[0], qubits, generator, "it")
        if not op.has_decomposition and (rules := qml.list_decomps(type(op))):
            rule = qml.tape.make_qscript(next(iter(rules)))
            return self.all_of(rule(*op.data, wires=op.wires, **op.hyperparameters).operations)
        if not op.has_decomposition or (symbolic and isinstance(op, _LITERAL[:3])):
            raise bad_circuit("it has no gates whose angles are expressions in its parameters")
        return self.all_of(op.decomposition())

    def _evolution(self, op: Any, time: Any, qubits: Qubits) -> list[Gate]:
        terms = [
            (dict(zip(self.places(word), word.values(), strict=True)), factor)
            for word, factor in (op.base.pauli_rep or {}).items()
        ]
        matrix = functools.partial(op.base.matrix, op.wires)
        return synthesis.evolution(terms, time, qubits, matrix, "it")


def _selected(axis: str, angles: Any, qubits: Qubits) -> list[Gate]:
    """The last qubit is turned by the angle whose index the others hold."""
    *controls, target = qubits
    return [
        gates.controlled([rotation(axis, [target], angle)], controls, values)[0]
        for angle, values in zip(
            angles, itertools.product([0, 1], repeat=len(controls)), strict=True
        )
    ]


def _bits(bits: Any, qubits: Qubits) -> list[Gate]:
    if np.shape(bits) != (len(qubits),):
        raise bad_circuit("it needs one bit for each wire")
    result = []
    for bit, qubit in zip(bits, qubits, strict=True):
        # The root is out of its domain unless the value is 0 or 1, so the server refuses others.
        angle = math.pi * (bit + np.sqrt(-abs(bit * (bit - 1))))
        result += [rotation("X", [qubit], angle), phase(angle / 2)]
    return result


def _is_row(values: Any, inputs: int) -> bool:
    """Whether they are the row's values in order, perhaps all divided by one root."""
    if np.shape(values) != (inputs,) or not all(isinstance(each, Symbol) for each in values):
        return False
    if all(each.function == "divide" for each in values):
        root = values[0].operands[1]
        if root.function == "sqrt" and all(each.operands[1] is root for each in values):
            values = [each.operands[0] for each in values]
    return all((each.function, each.value) == ("input", i) for i, each in enumerate(values))


def _amplitude_start(op: Any, places: list[int], message: pb.Circuit) -> list[Gate]:
    """The server fills the last qubits, so swaps then take the amplitudes to their wires."""
    pad, size = op.hyperparameters["pad_with"], 1 << len(places)
    if message.inputs > size or (pad is None and message.inputs < size):
        raise bad_circuit(
            f"its wires have {size} amplitudes, but the row has {message.inputs} values"
        )
    pad = complex(pad or 0) if message.inputs < size else 0j
    if pad and (len(places) < message.qubits or op.data[0][0].function != "input"):
        raise bad_circuit("it can pad only the row itself, on all wires, with anything but 0")
    message.amplitude_start.pad_with.CopyFrom(pb.Complex(real=pad.real, imag=pad.imag))
    spare = iter(range(message.qubits - len(places)))
    filled = dict(zip(places, range(message.qubits - len(places), message.qubits), strict=True))
    pattern = [filled[qubit] if qubit in filled else next(spare) for qubit in range(message.qubits)]
    return gates.permutation(pattern, range(message.qubits))


def _first(op: Any, importer: _Importer, message: pb.Circuit) -> list[Gate]:
    """The simulators set the state that a leading preparation has, and run no gates for it."""
    if not isinstance(op, qml.StatePrep):
        return importer.lower(op)
    places = importer.places(op.wires)
    if has_symbols(op.data) and _is_row(op.data[0], message.inputs):
        return _amplitude_start(op, places, message)
    if has_symbols(op.data) or len(places) > synthesis.MAX_STATE_QUBITS:
        return importer.lower(op)
    return synthesis.state(op.state_vector(), places)


def lower(
    function: Callable[..., object],
    qubits: int,
    inputs: tuple[int, ...],
    weights: tuple[int, ...] | None,
) -> pb.Circuit:
    message = pb.Circuit(qubits=qubits, qubit0_is_high=True, inputs=math.prod(inputs))
    arguments = [symbols("input", inputs)]
    if weights is not None:
        message.weight_shape.extend(weights or [1])
        arguments.append(symbols("weight", weights))
    importer = _Importer(qubits)
    lowered: list[Gate] = []
    with qml.QueuingManager.stop_recording():
        for count, op in enumerate(trace(function, arguments)):
            with prefixed(f"operation {count} ({op.name}): "):
                try:
                    own = importer.lower(op) if count else _first(op, importer, message)
                except Error:
                    raise
                except Exception as error:
                    raise bad_circuit(f"it can't be decomposed: {reason(error)}") from error
            lowered += gates.labelled(own, op.name)
            gates.check_count(len(lowered))
    gates.add_gates(message, lowered)
    return message
