"""A feature map of the user's own."""

import itertools
import math
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from google.protobuf.message import DecodeError

from ketstream._circuits import qasm, text
from ketstream._circuits.check import check_qubits, check_shapes
from ketstream._circuits.starts import is_whole_row
from ketstream._errors import bad_circuit, prefixed
from ketstream._files.output import Replacement
from ketstream._files.table import bad_file
from ketstream._rpc.definition import Definition
from ketstream.v1 import encoder_pb2 as pb

# More symbols than this would take long to make, and no server could read them.
_MAX_SYMBOLS = 1 << 22
_MAX_PRINTED_LINES = 1000


def _shape(name: str, given: Any) -> tuple[int, ...]:
    try:
        shape = tuple(map(operator.index, given if np.iterable(given) else [given]))
    except TypeError:
        shape = (0,)
    if min(shape, default=1) < 1 or math.prod(shape) > _MAX_SYMBOLS or len(shape) > 32:
        raise bad_circuit(
            f"{name} must be a count or a shape, of 1 to {_MAX_SYMBOLS} values, not {given!r}"
        )
    return shape


def _weight_shapes(given: Any) -> tuple[int, ...] | dict[str, tuple[int, ...]] | None:
    if not isinstance(given, Mapping):
        return None if given is None else _shape("weights", given)
    shapes = {name: _shape(f"weights[{name!r}]", each) for name, each in given.items()}
    _shape("weights", sum(map(math.prod, shapes.values())))
    return shapes


def _parsed(message: object) -> pb.Circuit:
    if getattr(getattr(message, "DESCRIPTOR", None), "full_name", "") == "ketstream.v1.Circuit":
        message = cast(pb.Circuit, message).SerializeToString()
    if not isinstance(message, bytes):
        raise bad_circuit(
            f"Circuit takes the protocol's message or its bytes, not {type(message).__name__}; "
            "see from_qiskit, from_pennylane, from_qasm, from_json and load"
        )
    try:
        return pb.Circuit.FromString(message)
    except (DecodeError, UnicodeDecodeError):
        raise bad_circuit("the bytes are not a serialized circuit") from None


class Circuit:
    """Gates whose angles are expressions in a row's values and in weights. It never changes.

    It goes wherever an encoding's name does. Make one with `from_qiskit`, `from_pennylane`,
    `from_qasm` or `load`, or from the protocol's own message. `print` lists its gates.
    """

    # Pickles name the public place, so this module may move.
    __module__ = "ketstream"

    # For a circuit from `with_weights_in_rows`: how many of a row's values are weights, and whether
    # the others are pairs.
    _weights_in_row = 0, False

    def __init__(self, message: pb.Circuit | bytes) -> None:
        own = _parsed(message)
        check_qubits(own.qubits)
        check_shapes(own)
        start = own.amplitude_start
        # Version 2 added these, which a reader of version 1 would ignore. It refuses a 2.
        is_second = start.unit_rows or not is_whole_row(start)
        own.version = max(own.version, 2 if is_second else 1)
        self._head = own.qubits, own.inputs, tuple(own.weight_shape), len(own.gates)
        self._weight_count = math.prod(self.weight_shape)
        self._input_shape = tuple(own.input_shape.sizes) if own.HasField("input_shape") else None
        self._weight_shapes = {each.name: tuple(each.sizes) for each in own.weight_arrays}
        angles_read_rows = any(node.function == "input" for node in own.nodes)
        self._reads_rows = angles_read_rows or own.HasField("amplitude_start") or own.inputs > 1
        self._takes_complex = (
            own.HasField("amplitude_start") and is_whole_row(start) and not angles_read_rows
        )
        self._definition = Definition(own.SerializeToString())

    @classmethod
    def from_qiskit(cls, circuit: Any, weights: Any = None, *, inputs: Any = None) -> "Circuit":
        """Its states equal Qiskit's Statevector.

        `weights` are parameters, such as a ParameterVector, or a dict that gives several of those
        their names. The others are the row, in Qiskit's order, unless `inputs` lists them in
        another.
        """
        from ketstream._circuits import from_qiskit

        return cls(from_qiskit.lower(circuit, weights, inputs))

    @classmethod
    def from_pennylane(
        cls,
        function: Callable[..., object],
        qubits: int,
        inputs: int | Sequence[int] | None = None,
        weights: int | Sequence[int] | Mapping[str, int | Sequence[int]] | None = None,
    ) -> "Circuit":
        """Its states equal `qml.state()` after `function(x, w)`, or with no weights `function(x)`.

        `inputs` and `weights` are the sizes or shapes of x and w. With no inputs there is no x, and
        a dict of shapes gives the function an argument for each of its names. The function is
        called once, with arrays of symbols, on the wires 0 to `qubits` - 1. It may be a QNode,
        whose device and transforms are then followed, or refused by name.
        """
        from ketstream._circuits import from_pennylane

        check_qubits(qubits)
        has_none = inputs is None or (isinstance(inputs, int | np.integer) and inputs == 0)
        row = None if has_none else _shape("inputs", inputs)
        return cls(from_pennylane.lower(function, int(qubits), row, _weight_shapes(weights)))

    @classmethod
    def from_qasm(cls, text: str, weights: str | Sequence[str] | None = None) -> "Circuit":
        """From OpenQASM 2 or 3. Its states are ordered as Qiskit's are.

        `weights` names the inputs that are weights, in their order. A name may stand for an array,
        or for a family such as w0, w1 and w2. The other inputs are the row.
        """
        if not isinstance(text, str):
            raise bad_circuit(f"from_qasm takes a program's text, not {type(text).__name__}")
        names = [weights] if isinstance(weights, str) else () if weights is None else weights
        if not (isinstance(names, Sequence) and all(isinstance(each, str) for each in names)):
            raise bad_circuit(f"weights must be the names of inputs, not {weights!r:.100}")
        return cls(qasm.lower(text.removeprefix("\ufeff"), list(names), 0, "weights")[0])

    @classmethod
    def from_json(cls, json: str | bytes) -> "Circuit":
        return cls(text.from_json(json))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Circuit":
        with prefixed(f"{os.fspath(path)}: "):
            try:
                data = Path(os.path.expanduser(path)).read_bytes()
            except OSError as error:
                raise bad_file(error.strerror or str(error)) from error
            return cls.from_json(data)

    def to_json(self) -> str:
        return text.to_json(self.to_message())

    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON. The path has either all of it, or what it had before."""
        with Replacement(os.fspath(path)).draft() as file:
            file.write(self.to_json().encode())

    def to_message(self) -> pb.Circuit:
        return pb.Circuit.FromString(self._definition.serialized)

    @property
    def qubits(self) -> int:
        return self._head[0]

    @property
    def inputs(self) -> int:
        """How many values a row has. A circuit that needs none takes one, and ignores it."""
        return self._head[1]

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape that a row may have, besides a flat one."""
        return (self.inputs,) if self._input_shape is None else self._input_shape

    @property
    def weight_shape(self) -> tuple[int, ...]:
        """It is (0,) for a circuit without weights."""
        return self._head[2] or (0,)

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each named array of weights. It is empty if the weights have no names."""
        return dict(self._weight_shapes)

    def __repr__(self) -> str:
        weights = f", weights {self._weight_shapes or self.weight_shape}" if self._head[2] else ""
        sizes = f"{self.qubits} qubits, {self.inputs} inputs{weights}"
        return f"<Circuit of {sizes} and {self._head[3]} gates>"

    def __str__(self) -> str:
        lines = text.lines_of(self.to_message())
        shown = list(itertools.islice(lines, _MAX_PRINTED_LINES))
        return "\n".join([repr(self), *shown, *(["..."] if next(lines, None) else [])])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Circuit) and self._definition.digest == other._definition.digest

    def __hash__(self) -> int:
        return hash(self._definition.digest)

    def __reduce__(self) -> tuple[type["Circuit"], tuple[bytes]]:
        return Circuit, (self._definition.serialized,)

    def __deepcopy__(self, _: object) -> "Circuit":
        return self
