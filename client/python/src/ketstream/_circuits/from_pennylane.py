"""Makes a circuit of a PennyLane function."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ketstream._circuits import gates, pennylane_states, synthesis
from ketstream._circuits.gates import Gate
from ketstream._circuits.pennylane_tracing import explained, taking_symbols, trace
from ketstream._circuits.symbols import Symbol, has_symbols, symbols
from ketstream._errors import bad_circuit, prefixed
from ketstream._inputs.constants import refuse_trainable
from ketstream.v1 import encoder_pb2 as pb

# isort: split
# These come second, since pennylane_tracing explains a missing or unsupported PennyLane.
import pennylane as qml

from ketstream._circuits import pennylane_qnodes
from ketstream._circuits.pennylane_gates import Importer


def _places(qubits: int, wires: Any) -> list[int]:
    for wire in wires:
        if not (isinstance(wire, int | np.integer) and 0 <= wire < qubits):
            raise bad_circuit(f"the wires are 0 to {qubits - 1}, so there is no wire {wire!r}")
    return [int(wire) for wire in wires]


def _add_operation(
    earlier: list[Gate], op: Any, importer: Importer, row: list[Symbol], message: pb.Circuit
) -> None:
    """Adds an operation's gates. A preparation of wires that are still 0 needs fewer, or none."""
    if isinstance(op, qml.StatePrep):
        refuse_trainable(op)
        places = importer.places(op.wires)
        starts = message.HasField("amplitude_start")
        if not (earlier or starts or has_symbols(op)):
            earlier += gates.labelled(synthesis.state(op.data[0], places), op.name)
            return
        columns = has_symbols(op) and pennylane_states.columns_of(op.data[0], row)
        if columns and not starts and gates.touched_by(earlier).isdisjoint(places):
            swaps = pennylane_states.amplitude_start(op, columns, places, message)
            earlier[:0] = gates.labelled(swaps, op.name)
            return
    earlier += gates.labelled(importer.lower(op), op.name)


def _operations(
    function: Callable[..., object], arguments: list[Any], named: dict[str, Any]
) -> list[Any]:
    node = function if isinstance(function, qml.QNode) else None
    if node is not None:
        pennylane_qnodes.check_device(node)
    with prefixed("the function can't be traced: "):
        tape = trace(functools.partial(function if node is None else node.func, **named), arguments)
    return list((tape if node is None else pennylane_qnodes.transformed(node, tape)).operations)


def lower(
    function: Callable[..., object],
    qubits: int,
    inputs: tuple[int, ...] | None,
    weights: tuple[int, ...] | dict[str, tuple[int, ...]] | None,
) -> pb.Circuit:
    message = pb.Circuit(qubits=qubits, qubit0_is_high=True, inputs=math.prod(inputs or ()))
    arguments = [] if inputs is None else [symbols("input", inputs)]
    # A list, since the function may change its array.
    row = [each for array in arguments for each in array.flat]
    if inputs is not None and len(inputs) != 1:
        message.input_shape.CopyFrom(pb.ArrayShape(sizes=inputs))
    named: dict[str, Any] = {}
    if isinstance(weights, dict):
        gates.name_weights(message, weights)
        starts = itertools.accumulate(map(math.prod, weights.values()), initial=0)
        named = {name: symbols("weight", shape, next(starts)) for name, shape in weights.items()}
    elif weights is not None:
        message.weight_shape.extend(weights or [1])
        arguments.append(symbols("weight", weights))
    importer = Importer(functools.partial(_places, qubits))
    lowered: list[Gate] = []
    with taking_symbols():
        for count, op in enumerate(_operations(function, arguments, named)):
            with (
                prefixed(f"operation {count} ({op.name}): "),
                explained("it can't be decomposed: "),
            ):
                _add_operation(lowered, op, importer, row, message)
            gates.check_count(len(lowered))
    gates.add_gates(message, lowered)
    return message
