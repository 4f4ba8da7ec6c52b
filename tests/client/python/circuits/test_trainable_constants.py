"""A tensor that is being trained is never frozen into a circuit or an observable."""

import numpy as np
import pytest

import ketstream
from tests.support.circuits import check_pennylane, layers, weights_for

qml = pytest.importorskip("pennylane")


class Captures(qml.operation.Operation):
    """Its value shows only once it is decomposed."""

    def __init__(self, value):
        self.value = value
        super().__init__(wires=0)

    def decomposition(self):
        return [qml.pow(qml.X(0), self.value)]


# Each takes the row, and a captured vector of two ones.
PLACES = {
    "angle": lambda x, p: qml.RX(p[0], 0),
    "derived angle": lambda x, p: qml.RX(2 * p[0], 0),
    "times a value": lambda x, p: qml.RX(p[0] * x[0], 0),
    "a value times": lambda x, p: qml.RX(x[0] * p[0], 0),
    "times the row": lambda x, p: qml.AngleEmbedding(p * x, [0, 1]),
    "the row times": lambda x, p: qml.AngleEmbedding(x * p, [0, 1]),
    "dot product": lambda x, p: qml.RX(x @ p, 0),
    "gate with a matrix": lambda x, p: qml.adjoint(qml.Rot(p[0], 0.1, 0.2, 0)),
    "template": lambda x, p: qml.BasicEntanglerLayers(p[None], [0, 1]),
    "matrix": lambda x, p: qml.QubitUnitary(qml.math.diag(p), 0),
    "state": lambda x, p: qml.StatePrep(p / 2**0.5, 0),
    "padding": lambda x, p: qml.AmplitudeEmbedding(x, [0, 1], pad_with=p[0]),
    "coefficient": lambda x, p: qml.evolve(qml.Hamiltonian(p, [qml.X(0), qml.Z(0)]), x[0]),
    "exponent": lambda x, p: qml.ctrl(qml.pow(qml.X(0), p[0]), 1),
    "own class": lambda x, p: Captures(p[0]),
}


def load(place, captured):
    return ketstream.Circuit.from_pennylane(lambda x: PLACES[place](x, captured), 2, 2)


@pytest.mark.parametrize("place", PLACES)
def test_captured_torch_parameter_is_refused(place):
    torch = pytest.importorskip("torch")
    parameter = torch.nn.Parameter(torch.ones(2, dtype=torch.float64))
    for mode in [torch.enable_grad, torch.no_grad, torch.inference_mode]:
        with mode(), pytest.raises(ketstream.InvalidInput, match="requires a gradient") as raised:
            load(place, parameter)
        assert raised.value.cause == "requires_gradient"


@pytest.mark.parametrize("place", PLACES)
def test_captured_jax_tracer_is_refused(place):
    jax = pytest.importorskip("jax")
    with pytest.raises(ketstream.InvalidInput, match="JAX is tracing"):
        jax.grad(lambda p: load(place, p))(np.ones(2))


@pytest.mark.parametrize("place", PLACES)
def test_captured_autograd_box_is_refused(place):
    with pytest.raises(ketstream.InvalidInput, match="Autograd is tracing"):
        qml.grad(lambda p: load(place, p))(qml.numpy.ones(2))


@pytest.mark.parametrize("place", sorted(set(PLACES) - {"padding"}))
def test_captured_constants_are_taken(client, place):
    torch = pytest.importorskip("torch")
    rows = [[0.3, 0.8]]
    expected = client.encode(rows, load(place, np.ones(2)))
    for constant in [torch.ones(2, dtype=torch.float64), qml.numpy.ones(2)]:
        np.testing.assert_allclose(client.encode(rows, load(place, constant)), expected, atol=1e-14)
    check_pennylane(client, lambda x: PLACES[place](x, np.ones(2)), 2, 2)


OBSERVABLES = {
    "matrix": lambda p: qml.Hermitian(qml.math.diag(p), 0),
    "scaled matrix": lambda p: qml.s_prod(p[0], qml.Hermitian(qml.math.diag(p), 0)),
}
ADVICE = "only the rows and the weights.* train the coefficients"


@pytest.mark.parametrize("form", OBSERVABLES)
def test_trainable_matrix_is_refused_in_torch(client, form):
    torch = pytest.importorskip("torch")
    import ketstream.torch

    observable = OBSERVABLES[form](torch.ones(2, requires_grad=True))
    with pytest.raises(ketstream.InvalidInput, match=ADVICE):
        ketstream.torch.expect(client, torch.ones(1, 1), "angle", 1, observables=observable)


@pytest.mark.parametrize("form", OBSERVABLES)
def test_trainable_matrix_is_refused_in_jax(client, form):
    jax = pytest.importorskip("jax")
    if not hasattr(jax.core, "is_concrete"):
        pytest.skip("PennyLane's Hermitian can't take a tracer of this JAX")
    import ketstream.jax

    circuit = layers(1)

    def loss(p):
        options = {"observables": OBSERVABLES[form](p), "weights": weights_for(circuit)}
        return ketstream.jax.expect(client, np.ones((1, 1)), circuit, **options).sum()

    for function in [jax.grad(loss), jax.jit(loss)]:
        with pytest.raises(ketstream.InvalidInput, match=ADVICE):
            function(np.ones(2))
