"""Splits a tape's operations into their structure and the values of their parameters.

An operation is applied in the first of these ways that suits it:

    whole      Its gates are known as expressions in its parameters. That holds for most of
               PennyLane's gates and templates, and is tried once for each key.
    in parts   It has no matrix, so it is decomposed on each call, as default.qubit would do.
    constant   It is a small unitary matrix that no framework follows. Its values go into the key.
    opaque     PennyLane applies its matrix to the state, between two calls of an engine.

The operations between two opaque ones are a *segment*, which becomes one Circuit.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError

from ketstream._cache import BoundedCache
from ketstream._circuits import gates
from ketstream._circuits.pennylane_gates import Importer
from ketstream._circuits.pennylane_tracing import taking_symbols
from ketstream._circuits.symbols import symbols
from ketstream._errors import TooLarge
from ketstream._inputs.constants import constant_array, leaves
from ketstream._operations.keys import NoKey
from ketstream._types import Array
from ketstream.pennylane._checks import refuse_what_is_not_a_gate
from ketstream.pennylane._frameworks import is_variable
from ketstream.pennylane._keys import Parameter, key_of_operation, varying_parameters
from ketstream.v1 import encoder_pb2 as pb

# Gates that are always whole, have no options, and take only angles. Their keys are quick to make.
_PLAIN = frozenset(
    getattr(qml, name)
    for name in """
        X Y Z H S T SX SWAP ISWAP CNOT CY CZ CH CSWAP CCZ Toffoli Identity Barrier WireCut
        RX RY RZ Rot U1 U2 U3 PhaseShift GlobalPhase MultiRZ IsingXX IsingYY IsingZZ IsingXY
        CRX CRY CRZ CRot ControlledPhaseShift SingleExcitation DoubleExcitation
    """.split()  # noqa: SIM905
)
# A constant matrix on more wires would take hundreds of gates.
_MOST_MATRIX_WIRES = 3
# Symbols for more parameters than this, such as a large matrix's entries, aren't worth a try.
_MOST_SYMBOLS = 1 << 16


class Whole(NamedTuple):
    """How an operation's parameters go to its gates."""

    # Unlike the key by which this is found, this one doesn't depend on the size of the batch.
    key: Hashable
    parameters: tuple[Parameter, ...]
    # These include any work wires that the gates use.
    wires: tuple[Hashable, ...]


class Constant(NamedTuple):
    matrix: Array
    targets: tuple[Hashable, ...]
    controls: tuple[Hashable, ...]
    control_values: tuple[bool, ...]


@dataclass
class Segment:
    key: list[Hashable] = field(default_factory=list)
    # Each operation, with how it is applied. A plain gate has None.
    operations: list[tuple[Any, Whole | Constant | None]] = field(default_factory=list)
    # The varying parameters of all of them, in order.
    values: list[Any] = field(default_factory=list)

    def __add__(self, other: "Segment") -> "Segment":
        return Segment(
            self.key + other.key, self.operations + other.operations, self.values + other.values
        )


def with_parameters(op: Any, given: dict[int, Any]) -> Any:
    """A copy of the operation, with other values at some places of its data."""
    data = [given.get(place, each) for place, each in enumerate(op.data)]
    return qml.ops.functions.bind_new_parameters(op, data) if given else op


def _try_whole(op: Any, key: Hashable) -> Whole | None:
    parameters = varying_parameters(op)
    if sum(math.prod(shape) for _, _, shape in parameters) > _MOST_SYMBOLS or any(
        "complex" in qml.math.get_dtype_name(op.data[place]) for place, _, _ in parameters
    ):
        return None
    numbers = {wire: number for number, wire in enumerate(op.wires)}
    importer = Importer(lambda wires: [numbers.setdefault(each, len(numbers)) for each in wires])
    try:
        with taking_symbols():
            given = {place: symbols("weight", shape)[()] for place, _, shape in parameters}
            gates.add_gates(pb.Circuit(), importer.lower(with_parameters(op, given)))
    except TooLarge:
        raise
    except Exception:  # PennyLane fails in many ways where it needs a parameter's value.
        return None
    return Whole((key, parameters), parameters, tuple(numbers))


_tried: BoundedCache[tuple[Whole | None]] = BoundedCache(4096, 0)


def _whole(op: Any) -> Whole | None:
    try:
        key = key_of_operation(op)
    except NoKey:
        return None
    arrays = [(getattr(each, "shape", ()), getattr(each, "dtype", type(each))) for each in op.data]
    known = key, *arrays
    return (_tried.get(known) or _tried.put(known, (_try_whole(op, key),)))[0]


def _constant(op: Any) -> Constant | None:
    controls, values, base = (), (), op
    if isinstance(op, qml.ops.Controlled):
        controls, values, base = op.control_wires.labels, tuple(op.control_values), op.base
    if not (base.has_matrix and 0 < len(base.wires) <= _MOST_MATRIX_WIRES):
        return None
    if any(map(is_variable, leaves(base))) or is_variable(given := base.matrix()):
        return None
    matrix, identity = constant_array(given), np.eye(1 << len(base.wires))
    # An engine takes the nearest unitary, where default.qubit applies the matrix as it stands.
    if matrix.shape != identity.shape or not abs(matrix @ matrix.conj().T - identity).max() < 1e-13:
        return None
    return Constant(matrix, base.wires.labels, controls, values)


def _as_rotation(op: Any) -> Any:
    """An evolution under one Pauli string with a trainable coefficient, as in a product formula."""
    if type(op) is not qml.ops.Evolution or len(op.base.pauli_rep or ()) != 1:
        return None
    ((word, coefficient),) = op.base.pauli_rep.items()
    angle = 2 * coefficient * op.param
    if not word or "complex" in qml.math.get_dtype_name(angle):
        return None
    return qml.PauliRot(angle, "".join(word.values()), list(word))


def _has_matrix(op: Any) -> bool:
    """A product has one too, but its factors are cheaper."""
    while isinstance(op, qml.ops.Controlled | qml.ops.Adjoint):
        op = op.base
    return not isinstance(op, qml.ops.Prod) and (op.has_matrix or op.has_sparse_matrix)


def _parts_of(op: Any) -> Sequence[Any]:
    """PennyLane's own decompositions of controlled operations can lose digits."""
    if isinstance(op, qml.ops.Controlled):
        return [
            qml.ops.ControlledOp(each, op.control_wires, op.control_values)
            for each in _parts_of(op.base)
        ]
    if isinstance(op, qml.ops.Adjoint):
        return [qml.ops.Adjoint(each) for each in reversed(_parts_of(op.base))]
    if op.has_decomposition:
        return op.decomposition()  # type: ignore[no-any-return]
    if rules := qml.list_decomps(type(op)):
        rule = qml.tape.make_qscript(next(iter(rules)))
        return rule(*op.data, wires=op.wires, **op.hyperparameters).operations  # type: ignore[no-any-return]
    raise DeviceError(
        f"Operator {op} not supported with ketstream.qubit and does not provide a decomposition."
    )


class Structure:
    """A tape's operations are `start`, segments[0], opaque[0], segments[1], and so on.

    `start` is a leading StatePrep or None. There is one more segment than opaque operations.
    """

    def __init__(self, operations: Sequence[Any]) -> None:
        self.start: Any = None
        self.segments = [Segment()]
        self.opaque: list[Any] = []
        if operations and isinstance(operations[0], qml.StatePrep):
            self.start, *operations = operations
        self._add(operations)

    def key(self) -> Hashable:
        """It leaves out what the opaque operations do, and has only their wires."""
        return (
            self.start and self.start.wires.labels,
            *[tuple(each.key) for each in self.segments],
            *[each.wires.labels for each in self.opaque],
        )

    def values(self) -> list[Any]:
        """Every array that the state may depend on."""
        found = [value for each in self.segments for value in each.values]
        if self.start is not None:
            found.append(self.start.data[0])
        return found + list(leaves(self.opaque)) if self.opaque else found

    def wires(self) -> Iterable[Hashable]:
        yield from () if self.start is None else self.start.wires
        for number, segment in enumerate(self.segments):
            for op, way in segment.operations:
                yield from way.wires if isinstance(way, Whole) else op.wires
            yield from self.opaque[number].wires if number < len(self.opaque) else ()

    def _add(self, operations: Iterable[Any]) -> None:
        for op in operations:
            segment, kind = self.segments[-1], type(op)
            if kind in _PLAIN:
                data = op.data
                dimensions = [getattr(each, "ndim", 0) for each in data]
                segment.key.append((kind, op.wires.labels, *dimensions))
                segment.operations.append((op, None))
                segment.values += data
            elif whole := _whole(op):
                segment.key.append(whole.key)
                segment.operations.append((op, whole))
                data = op.data
                segment.values += [data[place] for place, _, _ in whole.parameters]
            elif kind is not qml.Snapshot:
                with qml.QueuingManager.stop_recording():
                    self._add_other(op)

    def _add_other(self, op: Any) -> None:
        refuse_what_is_not_a_gate(op)
        if rotation := _as_rotation(op):
            self._add([rotation])
        elif not _has_matrix(op):
            self._add(_parts_of(op))
        elif not isinstance(op, qml.Projector) and (constant := _constant(op)):
            self.segments[-1].key.append((constant.matrix.tobytes(), *constant[1:]))
            self.segments[-1].operations.append((op, constant))
        else:
            self.opaque.append(op)
            self.segments.append(Segment())
