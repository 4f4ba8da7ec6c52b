import functools

import numpy as np
import pytest

import ketstream
from tests.support.circuits import layers, weights_for

jax = pytest.importorskip("jax")
kj = pytest.importorskip("ketstream.jax")
check_grads = pytest.importorskip("jax.test_util").check_grads

CIRCUIT = layers(3, 1)
X, Y = np.random.default_rng(0).normal(size=(2, 4, 3))
W = weights_for(CIRCUIT)


@pytest.fixture(autouse=True)
def in_double_precision():
    """Unlike JAX's context manager, this also holds on the threads that run callbacks."""
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture
def expect(client):
    return lambda x, w: kj.expect(client, x, CIRCUIT, observables=["Y0 X2", "Z1"], weights=w)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_check_grads(client, expect, wrap):
    for function, arguments in [
        (expect, (X, W)),
        (lambda x, w: kj.encode(client, x, CIRCUIT, weights=w), (X, W)),
        (lambda z: kj.encode(client, z, "amplitude", 2), (X + 1j * Y,)),
        (lambda w: kj.gram(client, X, CIRCUIT, weights=w), (W,)),
        (lambda x, y: kj.gram(client, x, "qiskit-zz", 3, against=y), (X / 9, Y[:2] / 9)),
    ]:
        check_grads(wrap(function), arguments, order=1, modes=["rev"], eps=1e-6)


def test_vmap(server, client, expect):
    many = np.stack([W, 2 * W])
    expected = [client.expect(X, CIRCUIT, observables=["Y0 X2", "Z1"], weights=w) for w in many]
    np.testing.assert_array_equal(jax.vmap(expect, (1, None))(X.T, W), expected[0])
    np.testing.assert_array_equal(jax.jit(jax.vmap(expect, (None, 0)))(X, many), expected)
    matrices = jax.vmap(lambda w: kj.gram(client, X, CIRCUIT, weights=w))(many)
    np.testing.assert_allclose(matrices[1], client.gram(X, CIRCUIT, weights=many[1]))

    def loss(w, x):
        return (expect(x, w) ** 2).sum()

    each = jax.vmap(jax.grad(loss), (None, 0))(W, X)
    np.testing.assert_allclose(each[2], jax.grad(loss)(W, X[2]), atol=1e-14)
    before = server.metric("encoded_batches_total")
    whole = jax.jit(jax.grad(lambda w: jax.vmap(loss, (None, 0))(w, X).sum()))(W)
    np.testing.assert_allclose(whole, each.sum(0), atol=1e-14)
    assert server.metric("encoded_batches_total") == before + 2
    np.testing.assert_allclose(
        jax.jacrev(expect, 1)(X, W).sum((0, 1)),
        jax.grad(lambda w: expect(X, w).sum())(W),
        atol=1e-14,
    )


def test_single_precision(expect):
    function = jax.value_and_grad(lambda x, w: expect(x, w).sum(), (0, 1))
    expected = jax.tree.map(np.asarray, function(X, W))
    jax.config.update("jax_enable_x64", False)
    results = jax.jit(function)(X, W)
    assert {each.dtype.name for each in jax.tree.leaves(results)} == {"float32"}
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), results, expected)


def test_other_derivatives_are_errors(expect):
    def loss(w):
        return expect(X, w).sum() + (w**3).sum()

    with pytest.raises(ketstream.Error, match="first derivatives only"):
        jax.grad(lambda w: jax.grad(loss)(w).sum())(W)
    with pytest.raises(ketstream.Error, match="first derivatives only"):
        jax.hessian(loss)(W)
    for derivative in [jax.jacfwd(loss), jax.jit(lambda w: jax.jvp(loss, [w], [w]))]:
        with pytest.raises(ketstream.Error, match="reverse mode only"):
            derivative(W)


def test_bad_weights_are_refused_while_tracing(expect):
    with pytest.raises(ketstream.InvalidInput, match=r"not an array of shape \(3, 2, 1\)"):
        jax.jit(expect)(X, W.T)
