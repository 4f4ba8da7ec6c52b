"""The results of a tape that has no shots.

An engine gives expectations, variances and probabilities. For any other measurement it gives the
state, and PennyLane does the rest.
"""

from collections.abc import Sequence
from typing import Any

import pennylane as qml
from pennylane.devices.default_qubit import accepted_analytic_measurement
from pennylane.measurements import ExpectationMP, ProbabilityMP, VarianceMP

from ketstream._errors import InvalidInput
from ketstream._training.coefficients import Combinations
from ketstream.pennylane import _observables
from ketstream.pennylane._checks import refused
from ketstream.pennylane._frameworks import is_variable
from ketstream.pennylane._simulation import Simulation

_METHODS = {ExpectationMP: "expect", VarianceMP: "variance"}


def _of_observables(simulation: Simulation, method: str, observables: list[Any]) -> Any:
    """A column for each, or None if they need the state."""
    if known := _observables.read(simulation, observables):
        return simulation.batch.call(method, observables=[known])
    framework, for_variances = simulation.framework, method == "variance"
    sums = Combinations(list(map(simulation.on_qubits, observables)), is_variable)
    parts = sums.has_variables and _observables.try_reading(
        simulation, sums.measured(for_variances)
    )
    if not parts:
        return None
    values = simulation.batch.call(method, observables=[parts])
    try:
        return sums.combined(
            framework.xp, values, for_variances, lambda each: framework.arrays([each, values])[0]
        )
    except InvalidInput:  # A coefficient is complex, or broadcast.
        return None


def _from_state(simulation: Simulation, measurement: Any) -> Any:
    if not accepted_analytic_measurement(measurement):
        raise refused(measurement, has_shots=False)
    state = simulation.state
    tensor = simulation.as_tensor(state)
    return qml.devices.qubit.measure(simulation.on_qubits(measurement), tensor, state.ndim > 1)


def results(simulation: Simulation, measurements: Sequence[Any]) -> list[Any]:
    """Each has the rows of `simulation.state` as its first axis."""
    found: list[Any] = [None] * len(measurements)
    if simulation.is_one_circuit:
        places: dict[str, list[int]] = {}
        for place, each in enumerate(measurements):
            if type(each) in _METHODS and each.obs is not None:
                places.setdefault(_METHODS[type(each)], []).append(place)
            elif type(each) is ProbabilityMP and each.obs is None and simulation.order:
                of = [simulation.numbers[wire] for wire in each.wires] or None
                found[place] = simulation.batch.call("probabilities", of=of)
        for method, own in places.items():
            values = _of_observables(simulation, method, [measurements[at].obs for at in own])
            if values is not None:
                for place, column in zip(own, simulation.framework.columns(values), strict=True):
                    found[place] = column
    for place, each in enumerate(measurements):
        if found[place] is None:
            found[place] = _from_state(simulation, each)
        if type(each) not in _METHODS and simulation.start is not None:
            found[place] = simulation.framework.as_precise_as(
                found[place], simulation.start.data[0]
            )
    return found
