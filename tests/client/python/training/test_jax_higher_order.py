"""Second derivatives, forward mode and vmap in JAX."""

import importlib

import numpy as np
import pytest

import ketstream
from tests.support.circuits import layers
from tests.support.derivative_cases import CASES, PennyLaneTwin

jax, qml = pytest.importorskip("jax"), pytest.importorskip("pennylane")
kj = importlib.import_module("ketstream.jax")
check_grads = pytest.importorskip("jax.test_util").check_grads
jnp = jax.numpy

CIRCUIT = layers(2, 1)
RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(3, 2)), RNG.normal(size=CIRCUIT.weight_shape)


@pytest.fixture(autouse=True)
def in_double_precision():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture
def local():
    return ketstream.Client("local")


def assert_close(found, expected, atol=1e-11):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 0, atol), found, expected)


@pytest.mark.parametrize("name", CASES)
def test_derivatives_of_both_orders_and_modes_and_their_maps(local, name):
    function, arrays = CASES[name](kj, local)
    tangents = [
        RNG.normal(size=each.shape) * (1 + 0.5j if np.iscomplexobj(each) else 1) for each in arrays
    ]

    def loss(*own):
        values = function(*own)
        return jnp.sin(values.real + 2 * values.imag).sum()

    gradient = jax.grad(loss, (0, 1))

    def along(found):
        return sum((a * b).real.sum() for a, b in zip(found, tangents, strict=True))

    @jax.jit
    def derivatives(*own):
        first, second = jax.jvp(gradient, own, tuple(tangents))
        return (
            (first, second),
            jax.jvp(loss, own, tuple(tangents))[1],
            jax.grad(lambda *own: along(gradient(*own)), (0, 1))(*own),
        )

    (first, second), forward, reverse_twice = derivatives(*arrays)
    assert_close(forward, along(first))
    assert_close(reverse_twice, second, 1e-10)
    ends = [[a + h * b for a, b in zip(arrays, tangents, strict=True)] for h in (1e-6, -1e-6)]
    # Three examples, of which the first two are a finite difference.
    examples = jax.jit(jax.vmap(gradient))(*map(np.stack, zip(*ends, arrays, strict=True)))
    assert_close(tuple(each[2] for each in examples), first)
    assert_close(tuple((each[0] - each[1]) / 2e-6 for each in examples), second, 1e-5)


def test_check_grads_eagerly(either):
    def function(x, w):
        return kj.expect(either, x, CIRCUIT, observables=["Z0", "Y1"], weights=w)

    check_grads(function, (X, W), order=2, modes=["fwd", "rev"], eps=1e-5)


def test_hessians_equal_pennylanes(local):
    twin = PennyLaneTwin(1, 2)
    expected = qml.jacobian(qml.grad(twin.theirs))(qml.numpy.array(twin.point))

    def ours(point):
        return twin.ours(kj, local, point)

    for outer, inner in [(jax.jacfwd, jax.jacrev), (jax.jacrev, jax.jacfwd), (jax.jacfwd,) * 2]:
        assert_close(jax.jit(outer(inner(ours)))(twin.point), np.asarray(expected), 1e-10)


def test_third_derivative_in_single_precision(local):
    jax.config.update("jax_enable_x64", False)
    circuit = ketstream.Circuit.from_pennylane(lambda x: qml.RX(x[0] ** 2, 0), 1, 1)
    third = jax.grad(
        jax.grad(jax.grad(lambda x: kj.expect(local, x[None], circuit, observables="Z0")[0]))
    )
    assert_close(
        jax.jit(third)(0.7), jax.grad(jax.grad(jax.grad(lambda x: jnp.cos(x**2))))(0.7), 1e-4
    )


def test_vmap_is_one_call(server, client):
    def loss(w, x):
        return (kj.expect(client, x, CIRCUIT, observables=["Z0", "Y1"], weights=w) ** 2).sum()

    def tangent(w, x):
        return jax.jvp(lambda w: loss(w, x), [w], [w])[1]

    sets = np.stack([W, 2 * W, -W])
    for function, calls in [(loss, 1), (jax.grad(loss), 2), (jax.grad(loss, 1), 2), (tangent, 2)]:
        for axes in [(None, 0), (0, None), (0, 0)]:
            w = sets if axes[0] == 0 else W
            before = server.metric("encoded_batches_total")
            found = np.asarray(jax.jit(jax.vmap(function, axes))(w, X))
            assert server.metric("encoded_batches_total") == before + calls
            k = 2
            assert_close(
                found[k], function(w[k] if axes[0] == 0 else w, X[k] if axes[1] == 0 else X)
            )


def test_derivative_by_the_rows_shifts_only_their_gates(server, client):
    circuit = layers(3, 4)
    x, w = RNG.normal(size=(5, 3)), RNG.normal(size=circuit.weight_shape)

    def loss(w):
        slope = jax.grad(lambda x: kj.expect(client, x, circuit, observables="Z0", weights=w).sum())
        return (slope(x) ** 2).sum()

    before = server.metric("encoded_vectors_total")
    jax.jit(jax.grad(loss))(w).block_until_ready()
    # After the slope, half of the 24 gates get two shifts each, and each row its own gradient.
    assert server.metric("encoded_vectors_total") - before == 5 * (1 + 2 * 12 + 1)


def test_what_has_no_derivative_is_an_error(local):
    for derivative in [jax.jacfwd, jax.jacrev]:
        with pytest.raises(ketstream.InvalidInput, match="pennylane-basis has no"):
            derivative(lambda x: kj.probabilities(local, x, "pennylane-basis"))(
                np.array([[1.0, 0]])
            )
