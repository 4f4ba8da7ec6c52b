"""ketstream.torch and ketstream.jax take the shapes that Client's own methods do."""

import importlib
import io

import numpy as np
import pytest

import ketstream

torch, jax, qml = map(pytest.importorskip, ["torch", "jax", "pennylane"])
kt, kj = map(importlib.import_module, ["ketstream.torch", "ketstream.jax"])

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

RNG = np.random.default_rng(0)
GIVEN = ["Y1", "Z0 + X1"]


def gates(x, scale, layer):
    qml.AngleEmbedding(scale * x.ravel(), range(2))
    qml.BasicEntanglerLayers(layer, range(2))


NAMED = ketstream.Circuit.from_pennylane(gates, 2, (2, 1), {"scale": (), "layer": (1, 2)})
NO_INPUTS = ketstream.Circuit.from_pennylane(
    lambda w: gates(np.ones(2), w[0], w[None, 1:]), 2, 0, 3
)
CALLS = {
    "named": (
        NAMED,
        RNG.normal(size=(3, 2, 1)),
        {"scale": np.array(0.5), "layer": np.ones((1, 2))},
    ),
    "named sets": (
        NAMED,
        RNG.normal(size=(3, 2, 1)),
        {"scale": RNG.normal(size=(4, 1)), "layer": np.ones((1, 2))},
    ),
    "no rows": (NO_INPUTS, None, RNG.normal(size=3)),
    "no rows with sets": (NO_INPUTS, None, RNG.normal(size=(5, 3))),
    "empty rows": (NO_INPUTS, np.empty((5, 0)), RNG.normal(size=3)),
}


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients_equal_the_clients(either, name):
    circuit, rows, weights = CALLS[name]
    expected = either.expect(rows, circuit, observables=GIVEN, weights=weights)
    gradient = either.gradient(rows, circuit, 2 * expected, observables=GIVEN, weights=weights)
    expected = expected[0] if name == "no rows" else expected

    def loss(framework, x, w):
        values = framework.expect(either, x, circuit, observables=GIVEN, weights=w)
        return (values**2).sum(), values

    torch.compiler.reset()
    for function in [loss, torch.compile(loss, backend="aot_eager", fullgraph=True)]:
        x, w = jax.tree.map(lambda each: torch.tensor(each, requires_grad=True), (rows, weights))
        total, values = function(kt, x, w)
        total.backward()
        np.testing.assert_allclose(values.detach(), expected, atol=1e-14, strict=True)
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a.grad, b, atol=1e-13), w, gradient.weights
        )
    found, values = jax.jit(jax.grad(lambda w: loss(kj, rows, w), has_aux=True))(weights)
    np.testing.assert_allclose(values, expected.astype("f4"), atol=1e-5, strict=True)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), found, gradient.weights)


def test_sets_keep_their_precision_beside_narrow_rows(client):
    circuit, rows, weights = CALLS["named sets"]
    x, w = torch.tensor(rows).bfloat16(), jax.tree.map(torch.tensor, weights)
    expected = client.variance(x, circuit, observables=GIVEN, weights=weights)
    found = kt.variance(client, x, circuit, observables=GIVEN, weights=w, dtype="float64")
    np.testing.assert_allclose(found, expected, atol=1e-14)
    for method in [kt.expect, kt.variance]:
        assert method(client, x, circuit, observables=GIVEN, weights=w).dtype == torch.bfloat16
        assert (
            method(client, x.float(), circuit, observables=GIVEN, weights=w).dtype == torch.float32
        )


def test_layer_has_a_parameter_for_each_name(client):
    layer, x = kt.CircuitLayer(client, NAMED, GIVEN), torch.ones(3, 2, 1)
    assert {
        name: tuple(each.shape) for name, each in layer.named_parameters()
    } == NAMED.weight_shapes
    torch.save(layer, file := io.BytesIO())
    file.seek(0)
    assert torch.equal(torch.load(file, weights_only=False)(x), layer(x))
    assert torch.equal(torch.export.export(layer, (x,)).module()(x), layer(x))
    assert kt.CircuitLayer(client, NO_INPUTS)().shape == (2,)
    with pytest.raises(ketstream.InvalidInput, match="can't have the name 'circuit'"):
        kt.CircuitLayer(
            client, ketstream.Circuit.from_pennylane(lambda circuit: None, 1, 0, {"circuit": 1})
        )


def test_hamiltonians_coefficients_are_trained_as_in_pennylane(client):
    c = torch.tensor([0.3, -1.2, 0.7], dtype=torch.float64, requires_grad=True)
    row, terms = [0.4, 1.1], [qml.Z(0), qml.X(0) @ qml.Y(1), qml.Hermitian(np.diag([1.0, 3]), 1)]

    @qml.qnode(qml.device("default.qubit"))
    def theirs():
        qml.IQPEmbedding(row, range(2))
        return qml.expval(qml.Hamiltonian(c, terms))

    ours = kt.expect(client, row, "pennylane-iqp", observables=qml.Hamiltonian(c, terms))[0]
    torch.testing.assert_close(ours, theirs())
    torch.testing.assert_close(torch.autograd.grad(ours, c), torch.autograd.grad(theirs(), c))
    for given, words in [
        (qml.Hermitian(torch.diag(c[:2]), 0), "all else must be detached"),
        ({"Z0": c}, r"one real number, not torch.float64 of the shape \(3,\)"),
    ]:
        with pytest.raises(ketstream.InvalidInput, match=words):
            kt.expect(client, row, "pennylane-iqp", observables=given)
