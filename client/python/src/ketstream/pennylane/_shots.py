"""The results of a tape that has shots.

An engine draws the outcomes, and PennyLane's measurements make their results from the bits. Those
that need the same basis on every wire that they share see the same shots.
"""

import itertools
import sys
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.measurements import ClassicalShadowMP, ExpectationMP, ShadowExpvalMP

from ketstream.pennylane import _observables
from ketstream.pennylane._simulation import Simulation


@dataclass
class _Basis:
    """Measurements, by their places in the tape, that see the same shots."""

    places: list[int] = field(default_factory=list)
    # The kinds of the gates that diagonalise each wire. A gate with parameters equals no other.
    kinds: dict[Hashable, list[object]] = field(default_factory=dict)
    gates: list[Any] = field(default_factory=list)


def _bases(measurements: dict[int, Any], all_wires: Sequence[Hashable]) -> list[_Basis]:
    bases: list[_Basis] = []
    for place, each in measurements.items():
        gates = each.diagonalizing_gates()
        kinds: dict[Hashable, list[object]] = {wire: [] for wire in each.wires or all_wires}
        for gate in gates:
            for wire in gate.wires:
                kinds[wire].append(object() if gate.data or len(gate.wires) > 1 else gate.name)
        suitable = (
            basis
            for basis in bases
            if all(basis.kinds.get(wire, own) == own for wire, own in kinds.items())
        )
        if (basis := next(suitable, None)) is None:
            bases.append(basis := _Basis())
        basis.places.append(place)
        basis.gates += [gate for gate in gates if gate.wires[0] not in basis.kinds]
        basis.kinds |= kinds
    return bases


def with_jax_keys(simulation: Simulation, tape: Any, keys: Sequence[Any]) -> list[Any]:
    """As `Sampling.results`, but drawn by JAX, which can trace that."""
    measurements, found = list(map(simulation.on_qubits, tape.measurements)), []
    for state, key in zip(simulation.split(simulation.state), keys, strict=True):
        own = qml.devices.qubit.measure_with_samples(
            measurements,
            simulation.as_tensor(state),
            tape.shots,
            is_state_batched=state.ndim > 1,
            prng_key=sys.modules["jax"].random.split(key)[1],
        )
        found.append(own if tape.shots.has_partitioned_shots else [own])
    return found


class Sampling:
    """`shots` has the count for each part of a shot vector, after any postselection."""

    def __init__(
        self, simulation: Simulation, shots: list[int], random: np.random.Generator
    ) -> None:
        self._simulation, self._shots, self._random = simulation, shots, random

    def results(self, measurements: Sequence[Any]) -> list[list[list[Any]]]:
        """By tape, then by part of the shot vector, and then by measurement."""
        found: dict[int, list[list[Any]]] = self._estimates(measurements)
        sampled = {}
        for place, each in enumerate(measurements):
            if isinstance(each, ClassicalShadowMP | ShadowExpvalMP):
                found[place] = [[self._shadow(each, shots) for shots in self._shots]]
            elif place not in found:
                sampled[place] = each
        for basis in _bases(sampled, self._simulation.order):
            wires = qml.wires.Wires(
                [each for each in self._simulation.order if each in basis.kinds]
            )
            by_tape = list(self._bits(basis.gates, wires))
            for place in basis.places:
                process = measurements[place].process_samples
                found[place] = [[process(bits, wires) for bits in parts] for parts in by_tape]
        in_order = [found[place] for place in range(len(measurements))]
        return [list(map(list, zip(*tape, strict=True))) for tape in zip(*in_order, strict=True)]

    def _estimates(self, measurements: Sequence[Any]) -> dict[int, list[list[Any]]]:
        """An engine estimates sums, and every expectation if no other result shows the shots."""
        means = {
            place: each.obs
            for place, each in enumerate(measurements)
            if type(each) is ExpectationMP and each.obs is not None
        }
        if len(means) < len(measurements):
            means = {place: each for place, each in means.items() if isinstance(each, qml.ops.Sum)}
        if not means or not all(self._shots):
            return {}
        if not (read := _observables.read(self._simulation, list(means.values()), True)):
            return {}
        batch, split = self._simulation.batch, self._simulation.split
        parts = [
            split(batch.call("expect", observables=[read], shots=shots, seed=self._random))
            for shots in self._shots
        ]
        return {
            place: [[values.T[column] for values in tape] for tape in zip(*parts, strict=True)]
            for column, place in enumerate(means)
        }

    def _bits(self, gates: list[Any], wires: Any) -> Iterator[list[Any]]:
        """For each tape and part of the shot vector, an array of (batch..., shots, wires)."""
        simulation, ends = self._simulation, [0, *itertools.accumulate(self._shots)]
        batch = simulation.followed_by(gates)
        of = [simulation.numbers[wire] for wire in wires] or None
        outcomes = batch.call("sample", of=of, shots=max(ends[-1], 1), seed=self._random)
        for own in simulation.split(outcomes):
            bits = own[..., None] >> np.arange(len(wires))[::-1] & 1
            yield [bits[..., first:end, :] for first, end in itertools.pairwise(ends)]

    def _shadow(self, measurement: Any, shots: int) -> Any:
        simulation = self._simulation
        wires = qml.wires.Wires(simulation.order)
        each = [
            measurement.process_state_with_shots(
                simulation.as_tensor(row), wires, shots, self._random
            )
            for row in np.atleast_2d(simulation.state)
        ]
        return np.stack(each) if simulation.state.ndim > 1 else each[0]
