"""The protocol's gates, which importers make, and the message that holds them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ketstream._circuits.symbols import Angle, Symbol, as_symbol
from ketstream._errors import Error, TooLarge, bad_circuit
from ketstream._types import Array
from ketstream.v1 import encoder_pb2 as pb

# An importer stops at this many, which is well beyond what a server takes.
MAX_GATES = 1_000_000

Qubits = Sequence[int]


class Gate(NamedTuple):
    kind: str
    qubits: Qubits = ()
    angle: Angle | None = None
    paulis: str = ""
    matrix: Array | None = None
    controls: tuple[int, ...] = ()
    open_controls: tuple[int, ...] = ()
    label: str = ""


def rotation(paulis: str, qubits: Qubits, angle: Any) -> Gate:
    return Gate("rotation", qubits, angle, paulis)


def phase(angle: Any, qubits: Qubits = ()) -> Gate:
    """Where all of the qubits are 1."""
    return Gate("phase", angle=angle, controls=tuple(qubits))


def controlled(gates: Iterable[Gate], qubits: Qubits, values: Sequence[object]) -> list[Gate]:
    closed = tuple(qubit for qubit, value in zip(qubits, values, strict=True) if value)
    opened = tuple(qubit for qubit, value in zip(qubits, values, strict=True) if not value)
    return [
        each._replace(controls=closed + each.controls, open_controls=opened + each.open_controls)
        for each in gates
    ]


def inverse(gates: Sequence[Gate]) -> list[Gate]:
    return [
        each._replace(
            angle=None if each.angle is None else -each.angle,
            matrix=None if each.matrix is None else each.matrix.conj().T,
        )
        for each in reversed(gates)
    ]


def power(gates: list[Gate], times: int) -> list[Gate]:
    if not gates:
        return []
    check_count(len(gates) * abs(times))
    return (gates if times > 0 else inverse(gates)) * abs(times)


def permutation(pattern: list[int], qubits: Qubits) -> list[Gate]:
    """Place k gets the qubit that was at `pattern[k]`."""
    held, swaps = list(range(len(pattern))), []
    for place, wanted in enumerate(pattern):
        if (other := held.index(wanted)) != place:
            held[place], held[other] = wanted, held[place]
            swaps.append(Gate("swap", [qubits[place], qubits[other]]))
    return swaps


def touched_by(gates: Iterable[Gate]) -> set[int]:
    return {
        qubit for each in gates for qubit in (*each.qubits, *each.controls, *each.open_controls)
    }


def labelled(gates: Iterable[Gate], label: str) -> list[Gate]:
    return [each._replace(label=label) for each in gates]


def check_count(count: int) -> None:
    if count > MAX_GATES:
        raise TooLarge(f"the circuit has more than {MAX_GATES} gates", cause="too_large")


class _Nodes:
    """Numbers expressions, and gives equal ones the same node."""

    def __init__(self, message: pb.Circuit) -> None:
        self._nodes = message.nodes
        self._by_content: dict[tuple[str, float, tuple[int, ...]], int] = {}
        # Each entry keeps its symbol, so that no other gets the same id.
        self._by_id: dict[int, tuple[int, Symbol]] = {}

    def number_of(self, root: Symbol) -> int:
        """It doesn't recurse, since a long sum is nested deeper than Python allows."""
        pending = [root]
        while pending:
            symbol = pending[-1]
            if unknown := [each for each in symbol.operands if id(each) not in self._by_id]:
                pending += reversed(unknown)
            elif id(pending.pop()) not in self._by_id:
                self._by_id[id(symbol)] = self._add(symbol), symbol
        return self._by_id[id(root)][0]

    def _add(self, symbol: Symbol) -> int:
        function, value = symbol.function, symbol.value
        operands = tuple(self._by_id[id(each)][0] for each in symbol.operands)
        number = self._by_content.setdefault((function, value, operands), len(self._nodes))
        if number == len(self._nodes) and function == "constant":
            self._nodes.add(function=function, value=value)
        elif number == len(self._nodes):
            self._nodes.add(function=function, index=int(value), operands=operands)
        return number


def name_weights(message: pb.Circuit, shapes: Mapping[str, Sequence[int]]) -> None:
    """Makes the circuit's weights these arrays, one after another."""
    for name, shape in shapes.items():
        if not (isinstance(name, str) and name.isprintable()):
            raise bad_circuit(f"the name of an array of weights must be text, not {name!r:.100}")
        message.weight_arrays.add(name=name, sizes=shape)
    message.weight_shape[:] = [sum(map(math.prod, shapes.values()))] if shapes else []


def add_gates(message: pb.Circuit, gates: Iterable[Gate]) -> None:
    nodes = _Nodes(message)
    for gate in gates:
        added = message.gates.add(
            kind=gate.kind,
            qubits=gate.qubits,
            paulis=gate.paulis,
            controls=gate.controls,
            open_controls=gate.open_controls,
            label=gate.label.encode(errors="replace").decode(),
        )
        if gate.angle is not None:
            try:
                angle = as_symbol(gate.angle)
            except Error as error:
                error.args = (f"{gate.label}: {error}",)
                raise
            if angle.imaginary:
                raise bad_circuit(f"{gate.label} is not unitary: its angle is imaginary")
            added.angle = nodes.number_of(angle)
        if gate.matrix is not None:
            added.matrix.real.extend(gate.matrix.real.ravel().tolist())
            added.matrix.imag.extend(gate.matrix.imag.ravel().tolist())
