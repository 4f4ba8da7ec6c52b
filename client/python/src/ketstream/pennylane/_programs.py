"""Makes a Circuit of a segment, and arranges the segment's values as its rows and weights.

Broadcast parameters are the row, and the others are the weights. Scalars come first in both,
since a framework stacks those in one step:

    row       | broadcast scalars | broadcast arrays | the amplitudes that it starts from |
    weights   | scalars           | arrays           |
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from ketstream._cache import BoundedCache
from ketstream._circuits import gates, synthesis
from ketstream._circuits.check import check_qubits
from ketstream._circuits.circuit import Circuit
from ketstream._circuits.pennylane_gates import Importer
from ketstream._circuits.pennylane_tracing import taking_symbols
from ketstream._circuits.starts import moved_to
from ketstream._circuits.symbols import symbols
from ketstream.pennylane._frameworks import Framework
from ketstream.pennylane._keys import varying_parameters
from ketstream.pennylane._structure import Constant, Segment, with_parameters
from ketstream.pennylane._wires import Order
from ketstream.v1 import encoder_pb2 as pb


class Start(NamedTuple):
    """The kind of amplitudes that a segment starts from. Its other wires start at 0."""

    wires: tuple[Hashable, ...]
    is_complex: bool
    # Otherwise the amplitudes must have the norm 1 already.
    normalises: bool


class _Columns:
    """The values that make up a row, or the weights. `shapes` has each by its place."""

    def __init__(self, shapes: dict[int, tuple[int, ...]]) -> None:
        self.shapes = shapes
        self.scalars = [place for place, shape in shapes.items() if not shape]
        self.arrays = [place for place, shape in shapes.items() if shape and 0 not in shape]
        self.size = sum(map(math.prod, shapes.values()))

    def symbols(self, function: str) -> dict[int, Any]:
        found, first = {}, 0
        for place in dict.fromkeys([*self.scalars, *self.arrays, *self.shapes]):
            found[place] = symbols(function, self.shapes[place], first)[()]
            first += math.prod(self.shapes[place])
        return found

    def each(self, values: Sequence[Any]) -> Iterator[Any]:
        return (values[place] for place in [*self.scalars, *self.arrays])

    def parts(self, xp: Any, values: Sequence[Any], leading: tuple[int, ...]) -> list[Any]:
        """Arrays of the shape (*leading, columns), to be joined."""
        parts = [xp.stack([values[place] for place in self.scalars], -1)] if self.scalars else []
        for place in self.arrays:
            array, shape = values[place], self.shapes[place]
            parts.append(array if len(shape) == 1 else array.reshape((*leading, math.prod(shape))))
        return parts


def _joined(xp: Any, parts: list[Any]) -> Any:
    return xp.concatenate(parts, -1) if len(parts) > 1 else parts[0] if parts else None


class Program:
    def __init__(self, segment: Segment, order: Order, start: Start | None) -> None:
        check_qubits(qubits := max(len(order), 1))
        self._start = start
        each = [
            () if isinstance(way, Constant) else way.parameters if way else varying_parameters(op)
            for op, way in segment.operations
        ]
        flat = list(enumerate(parameter for own in each for parameter in own))
        self._row = _Columns({at: shape for at, (_, in_row, shape) in flat if in_row})
        self._weights = _Columns({at: shape for at, (_, in_row, shape) in flat if not in_row})
        # One array of weights keeps its shape, which saves the framework a step each way.
        self._is_one_array = len(self._weights.shapes) == len(self._weights.arrays) == 1

        message = pb.Circuit(qubits=qubits, qubit0_is_high=True, inputs=self._row.size)
        if self._is_one_array:
            message.weight_shape.extend(*self._weights.shapes.values())
        elif self._weights.size:
            message.weight_shape.append(self._weights.size)
        numbers = {wire: number for number, wire in enumerate(order)}
        importer = Importer(lambda wires: [numbers[wire] for wire in wires])
        lowered: list[gates.Gate] = []
        if start:
            message.amplitude_start.first_column = self._row.size
            message.amplitude_start.in_pairs = start.is_complex
            message.amplitude_start.unit_rows = not start.normalises
            message.inputs += (1 + start.is_complex) << len(start.wires)
            lowered += moved_to(importer.places(start.wires), message)
        message.inputs = message.inputs or 1
        known = self._row.symbols("input") | self._weights.symbols("weight")
        in_order = (known[at] for at in range(len(known)))
        with taking_symbols():
            for (op, way), own in zip(segment.operations, each, strict=True):
                if isinstance(way, Constant):
                    inner = synthesis.unitary(way.matrix, importer.places(way.targets), op.name)
                    made = gates.controlled(
                        inner, importer.places(way.controls), way.control_values
                    )
                else:
                    given = {place: next(in_order) for place, _, _ in own}
                    made = importer.lower(with_parameters(op, given))
                lowered += gates.labelled(made, op.name)
                gates.check_count(len(lowered))
        gates.add_gates(message, lowered)
        self.circuit, self.size = Circuit(message), len(lowered) + len(segment.key)

    def arrays(
        self, framework: Framework, values: Sequence[Any], amplitudes: Any, is_alone: bool
    ) -> tuple[Any, Any]:
        """The rows, as (batch, columns) or without a batch as (columns,), and any weights.

        Those are one array unless the segment `is_alone` in its call, when a framework may defer.
        """
        xp = framework.xp
        values = framework.arrays(values if amplitudes is None else [*values, amplitudes])
        sizes = {len(values[place]) for place in self._row.shapes}
        if amplitudes is not None and amplitudes.ndim > 1:
            sizes.add(len(amplitudes))
        if len(sizes) > 1:
            raise ValueError(
                "The batch sizes of the quantum script operations do not match, they include "
                f"{min(sizes)} and {max(sizes)}."
            )
        leading = tuple(sizes)
        parts = self._row.parts(xp, values, leading)
        if self._start:
            own = values[-1]
            if self._start.is_complex:
                pairs = xp.stack([xp.real(own), xp.imag(own)], -1)
                own = pairs.reshape((*own.shape[:-1], 2 * own.shape[-1]))
            parts.append(
                own if own.ndim > len(leading) else xp.broadcast_to(own, (*leading, len(own)))
            )
        if self._is_one_array:
            weights = values[self._weights.arrays[0]]
        elif is_alone and (deferred := framework.deferred(self._weights.each(values))):
            weights = deferred
        else:
            weights = _joined(xp, self._weights.parts(xp, values, ()))
        return _joined(xp, parts) if parts else framework.unused_row(weights), weights


# The size is in gates, of which each takes about 200 bytes here.
programs: BoundedCache[Program] = BoundedCache(256, 1 << 20)


def program_for(segment: Segment, order: Order, start: Start | None) -> Program:
    key = order, start, *segment.key
    if known := programs.get(key):
        return known
    program = Program(segment, order, start)
    return programs.put(key, program, program.size)
