"""Runs the operations of one tape, or of several tapes of one structure as one batch."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pennylane as qml
import scipy.sparse
from pennylane.devices.qubit import apply_operation, create_initial_state

from ketstream._circuits.circuit import Circuit
from ketstream._circuits.derived import with_weights_in_rows
from ketstream.pennylane._frameworks import Framework, Target
from ketstream.pennylane._programs import Start, program_for
from ketstream.pennylane._structure import Segment, Structure
from ketstream.pennylane._wires import Order


def _amplitudes_of(preparation: Any) -> Any:
    given = preparation.data[0]
    return given.toarray()[0] if scipy.sparse.issparse(given) else given


def _is_complex(array: Any) -> bool:
    return "complex" in str(array.dtype)


class Batch:
    """A circuit with its rows and weights. Each call returns a result for each row.

    `segments` have one structure, and each has its `amplitudes` if there is a `start`. Several
    segments' rows come one after another, and bring their weights with them.
    """

    def __init__(
        self,
        target: Target,
        framework: Framework,
        order: Order,
        start: Start | None,
        segments: Sequence[Segment],
        amplitudes: Sequence[Any],
    ) -> None:
        self._target, self._framework = target, framework
        program = program_for(segments[0], order, start)
        self._circuit: Circuit = program.circuit
        each = [
            program.arrays(framework, segment.values, own, len(segments) == 1)
            for segment, own in zip(segments, amplitudes, strict=True)
        ]
        self._rows, self._weights = each[0]
        # The size of each segment's batch, or None for one that has no broadcast parameter.
        self.sizes = [len(rows) if rows.ndim > 1 else None for rows, _ in each]
        if len(each) > 1:
            self._join(each)

    def _join(self, each: list[tuple[Any, Any]]) -> None:
        xp, is_broadcast = self._framework.xp, self._rows.ndim > 1
        join = xp.concatenate if is_broadcast else xp.stack
        self._rows = join([rows for rows, _ in each])
        if self._weights is not None:
            sets = xp.stack([weights for _, weights in each]).reshape((len(each), -1))
            if is_broadcast:
                sets = sets[np.repeat(np.arange(len(each)), cast(list[int], self.sizes))]
            self._rows, self._weights = xp.concatenate([sets, self._rows], 1), None
            self._circuit = with_weights_in_rows(self._circuit, False)

    def call(self, method: str, **options: Any) -> Any:
        return self._framework.call(
            self._target, method, self._rows, self._circuit, self._weights, **options
        )


class Simulation:
    """The final states of tapes of one structure.

    There must be only one tape if it has opaque operations, or amplitudes whose norm isn't 1.
    """

    def __init__(
        self,
        target: Target,
        framework: Framework,
        order: Order,
        structures: Sequence[Structure],
        has_unit_start: bool = True,
    ) -> None:
        self.target, self.framework, self.order = target, framework, order
        self._structures = structures
        self.tapes, self.is_one_circuit = (
            len(structures),
            has_unit_start and not structures[0].opaque,
        )
        self._has_unit_start = has_unit_start
        self.start = structures[0].start
        self._kept: Any = None

    @functools.cached_property
    def numbers(self) -> dict[Any, int]:
        """Each wire's qubit."""
        return {wire: number for number, wire in enumerate(self.order)}

    def on_qubits(self, given: Any) -> Any:
        """An operator or a measurement, with the numbers of the qubits for its wires."""
        is_same = all(wire == self.numbers[wire] for wire in given.wires)
        return given if is_same else given.map_wires(self.numbers)

    @functools.cached_property
    def batch(self) -> Batch:
        """A circuit that ends in the final states."""
        if not self.is_one_circuit:
            return self._from_state(self.state, Segment())
        return self._from_start([each.segments[0] for each in self._structures])

    def followed_by(self, gates: Sequence[Any]) -> Batch:
        """As `batch`, with these gates at its end."""
        if not gates:
            return self.batch
        more = Structure(gates)
        if more.opaque:
            return self._from_state(functools.reduce(self._applied, gates, self.state), Segment())
        if not self.is_one_circuit:
            return self._from_state(self.state, more.segments[0])
        return self._from_start([each.segments[0] + more.segments[0] for each in self._structures])

    def split(self, values: Any) -> Sequence[Any]:
        """Each tape's part of an array that has a result for each row."""
        if self.tapes == 1:
            return [values]
        if None in (sizes := self.batch.sizes):
            return [values[number] for number in range(self.tapes)]
        ends = itertools.accumulate(cast(list[int], sizes), initial=0)
        return [values[first:end] for first, end in itertools.pairwise(ends)]

    def postselected(self) -> Any:
        """The probability that all postselections succeed, or None if there are none."""
        return None if self.is_one_circuit or self.state is None else self._kept

    @functools.cached_property
    def state(self) -> Any:
        """Of the shape (rows, amplitudes), or (amplitudes,) for one tape with no batch."""
        if not self.is_one_circuit:
            return self._through_opaque_operations()
        state = self.batch.call("encode")
        return state if self.order else state[..., :1]

    def as_tensor(self, state: Any) -> Any:
        """With an axis for each qubit, as PennyLane's own simulator has it."""
        return qml.math.reshape(state, (*state.shape[:-1], *[2] * len(self.order)))

    def _from_start(self, segments: Sequence[Segment]) -> Batch:
        start, amplitudes = None, [None] * len(segments)
        if self.start is not None:
            amplitudes = [_amplitudes_of(each.start) for each in self._structures]
            start = Start(self.start.wires.labels, _is_complex(amplitudes[0]), False)
        return Batch(self.target, self.framework, self.order, start, segments, amplitudes)

    def _from_state(self, state: Any, segment: Segment) -> Batch:
        """An engine normalises the state, so one with no finite norm above 0 is replaced."""
        xp = self.framework.xp
        (state,) = self.framework.arrays([state])
        norm = self._norm(state)
        usable = xp.where((norm > 0) & xp.isfinite(norm), state, 1)
        start = Start(self.order, _is_complex(usable), True)
        return Batch(self.target, self.framework, self.order, start, [segment], [usable])

    def _norm(self, state: Any) -> Any:
        xp = self.framework.xp
        return xp.sqrt((xp.real(state) ** 2 + xp.imag(state) ** 2).sum(-1))[..., None]

    def _through_opaque_operations(self) -> Any:
        (structure,) = self._structures
        first, *others = structure.segments
        if first.key and self._has_unit_start:
            state = self._from_start([first]).call("encode")
        else:
            start = structure.start and self.on_qubits(structure.start)
            tensor = create_initial_state(range(len(self.order)), start, self.framework.name)
            state = self._through(first, self._flat(tensor))
        for op, segment in zip(structure.opaque, others, strict=True):
            state = self._applied(state, op)
            if isinstance(op, qml.Projector):
                state = self._postselect(state)
            state = self._through(segment, state)
        return state

    def _through(self, segment: Segment, state: Any) -> Any:
        """The segment's gates on a state of any norm."""
        if not segment.key:
            return state
        return self._from_state(state, segment).call("encode") * self._norm(state)

    def _applied(self, state: Any, op: Any) -> Any:
        return self._flat(
            apply_operation(self.on_qubits(op), self.as_tensor(state), state.ndim > 1)
        )

    def _flat(self, tensor: Any) -> Any:
        batch = tensor.shape[: tensor.ndim - len(self.order)]
        return qml.math.reshape(tensor, (*batch, 1 << len(self.order)))

    def _postselect(self, state: Any) -> Any:
        """As in default.qubit, an outcome that can't occur gives NaN."""
        norm = self._norm(state)
        norm = norm * (norm > 1e-8)
        self._kept = norm[..., 0] ** 2 * (1 if self._kept is None else self._kept)
        return state / norm
