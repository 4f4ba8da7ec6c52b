"""An engine has an executor for small circuits and one for the rest. Both must equal PennyLane."""

import importlib

import numpy as np
import pytest

import ketstream
from tests.support.circuits import layers, layers_states, pennylane_circuit, weights_for

SMALL = "Small: yes"


# From 9 to 12 qubits the choice goes by cost, and may differ between states and gradients.
@pytest.mark.parametrize("qubits", [1, 2, 3, 5, 8, 9, 10, 11, 12, 13])
def test_states_expectations_and_gradients_equal_pennylanes(client, qubits):
    qml, torch = pytest.importorskip("pennylane"), pytest.importorskip("torch")
    kt = importlib.import_module("ketstream.torch")
    rng, function = np.random.default_rng(qubits), pennylane_circuit(100 + qubits, qubits)
    circuit = ketstream.Circuit.from_pennylane(function, qubits, qubits, 6)
    assert 5 < qubits < 13 or (SMALL in client.explain(circuit)) == (qubits <= 5)
    # Five rows fill one vector, and leave most of another idle.
    x, w = (torch.tensor(rng.normal(size=each), requires_grad=True) for each in [(5, qubits), 6])
    observables = [qml.Z(0), qml.Y(qubits - 1) - 0.5 * qml.X(0)]
    of = rng.permutation(qubits)[:2].tolist()

    @qml.qnode(qml.device("default.qubit", wires=qubits))
    def theirs(row):
        function(row, w)
        return qml.state(), qml.probs(wires=of), *map(qml.expval, observables)

    def with_gradients(values):
        reals = torch.view_as_real(values).flatten(1) if values.is_complex() else values
        ramp = torch.linspace(-1, 2, reals.shape[1], dtype=torch.float64)
        return values, *torch.autograd.grad((ramp * reals).sum(), (x, w), retain_graph=True)

    states, probabilities, *expectations = map(torch.stack, zip(*map(theirs, x), strict=True))
    for ours, expected in [
        (kt.encode(client, x, circuit, weights=w), states),
        (kt.probabilities(client, x, circuit, of=of, weights=w), probabilities),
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
    assert ("Small:" in client.explain(circuit)) == is_small
    rows, weights = np.random.default_rng(0).normal(size=(7, 2)), weights_for(circuit)
    states = client.encode(rows, circuit, weights=weights)
    assert np.abs(states - layers_states(rows, weights)).max() < 1e-12


def test_choice_goes_by_the_gates_and_not_by_the_qubits_alone(client, device):
    """The tiles apply many diagonal gates at once, and the other executor one after another."""
    qml = pytest.importorskip("pennylane")

    def diagonals(x):
        for _ in range(3):
            qml.IQPEmbedding(x, range(10))

    assert "Small: no" in client.explain(ketstream.Circuit.from_pennylane(diagonals, 10, 10))
    assert device != "cpu" or SMALL in client.explain(layers(10))
