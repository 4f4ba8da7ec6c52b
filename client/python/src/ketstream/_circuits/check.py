"""Checks that a circuit read from a file is well formed, so that an error can name the file.

The server checks every circuit again, and the limits too, in kernels/circuit/check.cc.
"""

import math

import numpy as np

from ketstream._circuits.starts import amplitudes_in
from ketstream._errors import bad_circuit
from ketstream.v1 import encoder_pb2 as pb

# How many operands each function has.
_OPERANDS = {
    **dict.fromkeys(["constant", "input", "weight"], 0),
    **dict.fromkeys(["add", "subtract", "multiply", "divide", "power"], 2),
    **dict.fromkeys(["negate", "sin", "cos", "tan", "arcsin", "arccos", "arctan"], 1),
    **dict.fromkeys(["exp", "log", "sqrt", "tanh", "abs", "sign"], 1),
}
_KINDS = "rotation", "matrix", "phase", "h", "x", "y", "z", "swap"


def check_qubits(qubits: object) -> None:
    if not (isinstance(qubits, int | np.integer) and 1 <= qubits <= 4096):
        raise bad_circuit(f"a circuit has 1 to 4096 qubits, not {qubits!r}")


def check_shapes(message: pb.Circuit) -> None:
    """The two fields that only clients read must agree with those that a server does."""
    if message.HasField("input_shape") and math.prod(message.input_shape.sizes) != message.inputs:
        raise bad_circuit(f"its input_shape doesn't have the {message.inputs} inputs")
    sizes = {each.name: math.prod(each.sizes) for each in message.weight_arrays}
    if len(sizes) < len(message.weight_arrays) or "" in sizes or 0 in sizes.values():
        raise bad_circuit("each array of weights needs a name of its own, and at least one value")
    if sizes and list(message.weight_shape) != [sum(sizes.values())]:
        raise bad_circuit(f"its weight_arrays need the weight_shape [{sum(sizes.values())}]")


def _node_fault(node: pb.Node, number: int, counts: dict[str, int]) -> str | None:
    """`counts` has the numbers of inputs and of weights, by the functions that read them."""
    function, operands = node.function, node.operands
    if function not in _OPERANDS:
        return f"unknown function {function!r:.100}; choose one of {', '.join(_OPERANDS)}"
    if len(operands) != _OPERANDS[function]:
        return f"{function} takes {_OPERANDS[function]} operands, not {len(operands)}"
    if operands and max(operands) >= number:
        return f"its operand {max(operands)} is not an earlier node"
    if node.value and function != "constant":
        return f'only a constant has a "value", and this is {function}'
    if not math.isfinite(node.value):
        return f"{node.value} is not a finite number"
    if node.index and function not in counts:
        return f'only an input or a weight has an "index", and this is {function}'
    if node.index >= counts.get(function, 1):
        return f"it reads {function} {node.index}, but there are only {counts[function]}"
    return None


def _matrix_fault(gate: pb.Gate) -> str | None:
    size, real, imag = 2 * len(gate.qubits), gate.matrix.real, gate.matrix.imag
    if size not in (2, 4):
        return f"a matrix acts on 1 or 2 qubits, not {len(gate.qubits)}"
    if len(real) != size**2 or len(imag) not in (0, size**2):
        return f"its matrix has {len(real)} real and {len(imag)} imaginary parts, not {size**2}"
    with np.errstate(all="ignore"):
        matrix = (np.array(real) + 1j * np.array(imag or 0)).reshape(size, size)
        error = np.abs(matrix @ matrix.conj().T - np.eye(size)).max()
    return None if error <= 1e-6 else "its matrix is not unitary"


def _gate_fault(gate: pb.Gate, qubits: int, nodes: int) -> str | None:
    kind, named = gate.kind, [*gate.qubits, *gate.controls, *gate.open_controls]
    if kind not in _KINDS:
        return f"unknown kind {kind!r:.100}; choose one of {', '.join(_KINDS)}"
    if max(named, default=0) >= qubits:
        return f"it names qubit {max(named)}, but the circuit's are 0 to {qubits - 1}"
    if len(set(named)) < len(named):
        return "it names a qubit twice"
    has_angle = kind in ("rotation", "phase")
    if gate.HasField("angle") != has_angle:
        return "it has no angle" if has_angle else "only a rotation or a phase has an angle"
    if has_angle and gate.angle >= nodes:
        return f"its angle is node {gate.angle}, but there are only {nodes}"
    if gate.paulis and kind != "rotation":
        return "only a rotation has paulis"
    if kind == "matrix":
        return _matrix_fault(gate)
    if gate.matrix.real or gate.matrix.imag:
        return "only a matrix gate has a matrix"
    if set(gate.paulis) - set("IXYZ"):
        return f"its paulis, {gate.paulis!r:.100}, are not all I, X, Y or Z"
    wanted = len(gate.paulis) if has_angle else 2 if kind == "swap" else 1
    if len(gate.qubits) != wanted:
        return f"it acts on {wanted} qubits, but names {len(gate.qubits)}"
    return None


def check_circuit(message: pb.Circuit) -> None:
    check_qubits(message.qubits)
    if not message.inputs:
        raise bad_circuit('a circuit has 1 or more "inputs"')
    if message.HasField("amplitude_start"):
        pad = message.amplitude_start.pad_with
        if not (math.isfinite(pad.real) and math.isfinite(pad.imag)):
            raise bad_circuit("pad_with must be a finite number")
        if (count := amplitudes_in(message)) > 1 << message.qubits:
            raise bad_circuit(f"{count} inputs don't fit the amplitudes of {message.qubits} qubits")
    weights = 1 if message.weight_shape else 0
    for size in message.weight_shape:
        weights = min(weights * size, 1 << 32)
    counts = {"input": message.inputs, "weight": weights}
    for number, node in enumerate(message.nodes):
        if fault := _node_fault(node, number, counts):
            raise bad_circuit(f"node {number}: {fault}")
    for number, gate in enumerate(message.gates):
        if fault := _gate_fault(gate, message.qubits, len(message.nodes)):
            raise bad_circuit(f"gate {number}: {fault}")
