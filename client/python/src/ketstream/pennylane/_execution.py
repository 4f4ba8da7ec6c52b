"""Runs a batch of tapes. Those that differ only in their parameters' values go as one call."""

import sys
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pennylane.exceptions import DeviceError
from pennylane.measurements import (
    CountsMP,
    ExpectationMP,
    ProbabilityMP,
    SampleMP,
    StateMP,
    VarianceMP,
)

from ketstream._errors import InvalidInput
from ketstream._operations.keys import NoKey
from ketstream.pennylane import _exact, _preparing, _shots
from ketstream.pennylane._frameworks import NUMPY, Framework, Target, framework_of, is_variable
from ketstream.pennylane._observables import key_of_observable
from ketstream.pennylane._simulation import Simulation
from ketstream.pennylane._structure import Structure
from ketstream.pennylane._wires import Order, default_order, order_of, with_named_wires

_BATCHED_MEASUREMENTS = {CountsMP, ExpectationMP, ProbabilityMP, SampleMP, StateMP, VarianceMP}


def _key_of_measurement(each: Any) -> Hashable:
    if type(each) not in _BATCHED_MEASUREMENTS:
        raise NoKey
    if each.mv is None and each._eigvals is None and type(each) not in (CountsMP, SampleMP):
        try:
            return type(each), each.wires.labels if each.obs is None else key_of_observable(
                each.obs
            )
        except NoKey:
            pass
    return id(each)  # The tapes of a shift rule share their measurements.


def _groups(tapes: Sequence[Any], structures: dict[int, Structure]) -> list[list[int]]:
    """The numbers of the tapes that differ only in the values of their parameters."""
    if len(structures) == 1:
        return [list(structures)]
    groups: dict[Hashable, list[int]] = {}
    for number, structure in structures.items():
        tape, key = tapes[number], number
        if not structure.opaque:
            try:
                start = structure.start and (
                    structure.start.batch_size is None,
                    structure.start.data[0].dtype,
                )
                measured = tuple(map(_key_of_measurement, tape.measurements))
                key = structure.key(), start, measured, tape.shots  # type: ignore[assignment]
            except NoKey:
                pass
        groups.setdefault(key, []).append(number)
    return list(groups.values())


def _nested(by_measurement: Sequence[Any]) -> Any:
    return by_measurement[0] if len(by_measurement) == 1 else tuple(by_measurement)


def _keys_for(key: Any, count: int) -> list[Any]:
    """A key of JAX's for each tape, split as default.qubit splits them."""
    keys = []
    for _ in range(count):
        key, own = (None, None) if key is None else sys.modules["jax"].random.split(key)
        keys.append(own)
    return keys


class Execution(NamedTuple):
    target: Target
    # The framework of the results, if no parameter is an array of another.
    interface: Framework
    random: np.random.Generator
    # Whether a postselection leaves all of the shots.
    fills_shots: bool

    def results(self, tapes: Sequence[Any], device_wires: Any, prng_key: Any) -> tuple[Any, ...]:
        results: list[Any] = [None] * len(tapes)
        keys, structures = _keys_for(prng_key, len(tapes)), {}
        for number, tape in enumerate(tapes):
            if _preparing.is_dynamic(tape):
                static, joined = _preparing.made_static(tape, device_wires)
                results[number] = joined(self.results(static, None, keys[number]))
            else:
                structures[number] = Structure(tape.operations)
        for group in _groups(tapes, structures):
            tape, members = tapes[group[0]], [structures[number] for number in group]
            order = order_of(tape, members[0], device_wires)
            values = [value for each in members for value in each.values()]
            if tape.shots and prng_key is not None:
                # With its order of qubits, a key gives the very shots that default.qubit draws.
                tape = with_named_wires(tape, device_wires)
                order = tuple(dict.fromkeys([*default_order(tape), *order]))
            if tape.shots:
                framework = NUMPY if prng_key is None else framework_of(values, self.interface)
                if prng_key is None and any(map(is_variable, values)):
                    raise DeviceError(
                        "Finite shots are not supported with backprop on ketstream.qubit"
                    )
                simulation = Simulation(self.target, framework, order, members)
                found = self._sampled(simulation, tape, [keys[number] for number in group])
            else:
                framework = framework_of(values, self.interface)
                found = self._exact_for_any_norm(tape, framework, order, members)
            for number, result in zip(group, found, strict=True):
                results[number] = result
        return tuple(results)

    def _exact_for_any_norm(
        self, tape: Any, framework: Framework, order: Order, members: list[Structure]
    ) -> list[Any]:
        """default.qubit takes amplitudes such as [0.71, 0.71] as they are. An engine objects."""
        try:
            return self._exact(Simulation(self.target, framework, order, members), tape)
        except InvalidInput as error:
            if error.cause != "out_of_domain":
                raise
        alone = (Simulation(self.target, framework, order, [each], False) for each in members)
        return [self._exact(each, tape)[0] for each in alone]

    def _exact(self, simulation: Simulation, tape: Any) -> list[Any]:
        each = [simulation.split(own) for own in _exact.results(simulation, tape.measurements)]
        finish = simulation.framework.result
        return [_nested([finish(own[at]) for own in each]) for at in range(simulation.tapes)]

    def _sampled(self, simulation: Simulation, tape: Any, keys: Sequence[Any]) -> list[Any]:
        random, shots = self.random, list(tape.shots)
        kept = None if self.fills_shots else simulation.postselected()
        if keys[0] is not None and (kept is None or is_variable(kept)):
            found = _shots.with_jax_keys(simulation, tape, keys)
        else:
            if keys[0] is not None:
                random = np.random.default_rng(
                    np.array(sys.modules["jax"].random.key_data(keys[0]))
                )
                simulation.framework = NUMPY
            if kept is not None:
                if np.ndim(kept):
                    raise DeviceError(
                        "Cannot postselect with shots on a circuit with broadcasting."
                    )
                shots = random.binomial(shots, min(np.nan_to_num(float(kept)), 1)).tolist()
            elif self.fills_shots and np.any(simulation.postselected() == 0):
                raise RuntimeError(
                    "The probability of the postselected mid-circuit measurement outcome is 0, so "
                    "postselect_mode='fill-shots' has no shots to fill with."
                )
            found = _shots.Sampling(simulation, shots, random).results(tape.measurements)
        is_vector = tape.shots.has_partitioned_shots
        return [tuple(map(_nested, parts)) if is_vector else _nested(parts[0]) for parts in found]
