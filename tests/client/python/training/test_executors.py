"""The CPU has one executor for small circuits and one for the rest. Both must equal PennyLane."""

import importlib

import numpy as np
import pytest

import ketstream
from tests.support.circuits import layers, layers_states, pennylane_circuit, weights_for

SMALL = "Small: yes"


@pytest.mark.parametrize(("qubits", "is_small"), [(1, True), (3, True), (8, True), (9, False)])
def test_states_expectations_and_gradients_equal_pennylanes(client, qubits, is_small):
    qml, torch = pytest.importorskip("pennylane"), pytest.importorskip("torch")
    kt = importlib.import_module("ketstream.torch")
    rng, function = np.random.default_rng(qubits), pennylane_circuit(100 + qubits, qubits)
    circuit = ketstream.Circuit.from_pennylane(function, qubits, qubits, 6)
    assert (SMALL in client.explain(circuit)) == is_small
    # Five rows fill one vector, and leave most of another idle.
    x, w = (torch.tensor(rng.normal(size=each), requires_grad=True) for each in [(5, qubits), 6])
    observables = [qml.Z(0), qml.Y(qubits - 1) - 0.5 * qml.X(0)]

    @qml.qnode(qml.device("default.qubit", wires=qubits))
    def theirs(row):
        function(row, w)
        return qml.state(), *map(qml.expval, observables)

    def with_gradients(values):
        reals = torch.view_as_real(values).flatten(1) if values.is_complex() else values
        ramp = torch.linspace(-1, 2, reals.shape[1], dtype=torch.float64)
        return values, *torch.autograd.grad((ramp * reals).sum(), (x, w), retain_graph=True)

    states, *expectations = (torch.stack(each) for each in zip(*map(theirs, x), strict=True))
    for ours, expected in [
        (kt.encode(client, x, circuit, weights=w), states),
        (
            kt.expect(client, x, circuit, observables=observables, weights=w),
            torch.stack(expectations, 1),
        ),
    ]:
        torch.testing.assert_close(
            with_gradients(ours), with_gradients(expected), atol=1e-11, rtol=0
        )


@pytest.mark.parametrize(("depth", "is_small"), [(300, True), (600, False)])
def test_deep_circuit_is_right_on_both_sides_of_the_limit(client, depth, is_small):
    circuit = layers(2, depth)
    assert (SMALL in client.explain(circuit)) == is_small
    rows, weights = np.random.default_rng(0).normal(size=(7, 2)), weights_for(circuit)
    states = client.encode(rows, circuit, weights=weights)
    assert np.abs(states - layers_states(rows, weights)).max() < 1e-12
