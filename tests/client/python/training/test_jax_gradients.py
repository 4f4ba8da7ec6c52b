import functools
import importlib
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import ketstream
from scripts.local_server import ROOT
from tests.support.circuits import layers, weights_for
from tests.support.tools import run

jax = pytest.importorskip("jax")
kj = importlib.import_module("ketstream.jax")
check_grads = pytest.importorskip("jax.test_util").check_grads

CIRCUIT = layers(3, 1)
X, Y = np.random.default_rng(0).normal(size=(2, 4, 3))
W = weights_for(CIRCUIT)


@pytest.fixture(autouse=True)
def in_double_precision():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture
def client(either):
    """A compiled program reaches "local" by a custom call, and a server by a callback."""
    return either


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
    np.testing.assert_allclose(jax.vmap(expect, (1, None))(X.T, W), expected[0], 0, 1e-15)
    np.testing.assert_allclose(jax.jit(jax.vmap(expect, (None, 0)))(X, many), expected, 0, 1e-15)
    matrices = jax.vmap(lambda w: kj.gram(client, X, CIRCUIT, weights=w))(many)
    np.testing.assert_allclose(matrices[1], client.gram(X, CIRCUIT, weights=many[1]))

    def loss(w, x):
        return (expect(x, w) ** 2).sum()

    each = jax.vmap(jax.grad(loss), (None, 0))(W, X)
    np.testing.assert_allclose(each[2], jax.grad(loss)(W, X[2]), atol=1e-14)
    before = server.metric("encoded_batches_total")
    whole = jax.jit(jax.grad(lambda w: jax.vmap(loss, (None, 0))(w, X).sum()))(W)
    np.testing.assert_allclose(whole, each.sum(0), atol=1e-14)
    assert server.metric("encoded_batches_total") == before + 2 * (server.tcp in repr(client))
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


def test_bad_weights_are_refused_while_tracing(expect):
    with pytest.raises(ketstream.InvalidInput, match=r"not an array of shape \(3, 2, 1\)"):
        jax.jit(expect)(X, W.T)


def run_python(*words, **options):
    """In a new process, whose JAX has only the CPU."""
    paths = os.pathsep.join([str(ROOT), *sys.path])
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": paths}
    return run(sys.executable, *words, env=environment, timeout=200, **options)


@pytest.mark.parametrize(
    "cases",
    [
        "rows_sharded gradient_inside rows_and_weights_on_their_own_axes pmap sharded_jit "
        "explicit_axes some_axes_manual",
        pytest.param(
            "rows_sharded_eagerly unchecked sharded_eagerly explicit_axes_eagerly "
            "explicit_shard_map",
            marks=pytest.mark.long,
        ),
    ],
    ids=["compiled", "others"],
)
@pytest.mark.parametrize("is_local", [False, True], ids=["server", "local"])
def test_sharded_programs_equal_plain_ones(server, is_local, cases):
    program = Path(__file__).with_name("jax_on_devices.py")
    address = "local" if is_local else server.unix
    assert run_python(program, address, *cases.split()).split() == cases.split()


def test_jit_of_large_arrays_on_one_core(server):
    """JAX's pool of threads is as large as the cores that the process has when it starts."""
    program = """
import os, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax, numpy as np, ketstream, ketstream.jax as kj
client = ketstream.Client(sys.argv[1])
x = np.random.default_rng(0).uniform(1, 2, (256, 784)).astype(np.float32)
gradient = jax.grad(lambda x: (kj.expect(client, x, "amplitude", observables="Z0") ** 2).sum())
compiled = jax.jit(gradient)
results = [compiled(x + step).block_until_ready() for step in range(30)]
print(np.allclose(results[0], gradient(x), atol=1e-9))
"""
    assert run_python("-c", program, server.unix).strip() == "True"


def all_three(client, x, w):
    return [
        kj.expect(client, x, CIRCUIT, observables=["Y0 X2", "Z1"], weights=w),
        kj.encode(client, x, CIRCUIT, weights=w).imag,
        kj.gram(client, x, CIRCUIT, weights=w),
        kj.gram(client, Y, CIRCUIT, against=x, weights=w),
    ]


def test_gradients_of_nested_maps_and_loops_equal_those_of_single_calls(client):
    tables, many = np.stack([X, Y, X + Y]), np.stack([W, 2 * W])

    def loss(x, w):
        return sum((each**3).sum() for each in all_three(client, x, w))

    def total(function):
        return jax.jit(jax.grad(lambda x, w: function(x, w).sum(), (0, 1)))(tables, many)

    def scanned(x, w):
        def step(carry, table):
            return carry + jax.lax.map(functools.partial(jax.checkpoint(loss), table), w), None

        return jax.lax.scan(step, np.zeros(2), x)[0]

    one = jax.jit(jax.grad(loss, (0, 1)))
    each = [np.array([[one(x, w)[at] for w in many] for x in tables]) for at in (0, 1)]
    rows_outside = functools.partial(jax.vmap, in_axes=(0, None))
    weights_outside = functools.partial(jax.vmap, in_axes=(None, 0))
    for found in [
        total(rows_outside(weights_outside(loss))),
        total(weights_outside(rows_outside(loss))),
        total(scanned),
    ]:
        np.testing.assert_allclose(found[0], each[0].sum(1), atol=1e-12)
        np.testing.assert_allclose(found[1], each[1].sum(0), atol=1e-12)
    found = jax.jit(rows_outside(weights_outside(jax.grad(loss, (0, 1)))))(tables, many)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-12), list(found), each)


def test_repeated_eager_calls_compile_nothing(client, caplog):
    def loss(w, x):
        return kj.expect(client, x, CIRCUIT, observables=[{"Z0": 2}], weights=w).sum()

    def step():
        jax.vmap(jax.grad(loss), (None, 0))(W, X)
        jax.vmap(lambda w: kj.gram(client, X, CIRCUIT, weights=w))(np.stack([W, W]))

    with jax.log_compiles():
        step()
        caplog.clear()
        step()
        assert "Compiling" not in caplog.text
        jax.jit(loss)(W, X)
        assert "Compiling" in caplog.text


def test_eager_vmap_raises_ketstreams_own_errors(expect):
    with pytest.raises(ketstream.InvalidInput, match="weight"):
        jax.vmap(expect, (None, 0))(X, np.stack([W, W * np.nan]))


def test_compiled_call_keeps_the_observables_that_it_was_traced_with(client):
    observable = {"Z0": 1.0}
    compiled = jax.jit(lambda x: kj.expect(client, x, "angle", observables=[observable]))
    first = np.asarray(compiled(X))
    observable["Z0"] = 2.0
    np.testing.assert_array_equal(compiled(X), first)
    np.testing.assert_allclose(kj.expect(client, X, "angle", observables=[observable]), 2 * first)


def test_double_precision_that_only_the_callers_thread_has(client):
    x = np.random.default_rng(0).uniform(1, 2, (256, 784))
    jax.config.update("jax_enable_x64", False)
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
        states = jax.jit(lambda x: kj.encode(client, x @ x.T, "amplitude"))(x)
        np.testing.assert_allclose(states, client.encode(x @ x.T, "amplitude"), rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_matrix_is_the_same_with_a_gradient(client, dtype):
    x = np.random.default_rng(0).normal(size=(30, 3)).astype(dtype)

    def distances(w):
        matrix = kj.gram(client, x, CIRCUIT, weights=w)
        return jax.numpy.sqrt(1 - matrix).sum(), matrix

    gradient, matrix = jax.jit(jax.grad(distances, has_aux=True))(W)
    np.testing.assert_array_equal(matrix, kj.gram(client, x, CIRCUIT, weights=W))
    step = 1e-6 * np.sign(W)
    ends = [np.sqrt(1 - client.gram(x, CIRCUIT, weights=W + each)).sum() for each in (step, -step)]
    np.testing.assert_allclose(2 * (gradient * step).sum(), ends[0] - ends[1], rtol=1e-3)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_is_kept(client, dtype):
    x, w = (jax.numpy.asarray(each, dtype) for each in (X, W))

    def loss(x, w):
        values, states, matrix, _ = all_three(client, x, w)
        return values.sum() + states.sum() + matrix.sum(), (values, matrix)

    function = jax.jit(jax.grad(loss, (0, 1), has_aux=True))
    found, expected = function(x, w), function(x.astype(float), w.astype(float))
    for own, exact in zip(*map(jax.tree.leaves, [found, expected]), strict=True):
        assert own.dtype == dtype
        np.testing.assert_allclose(own.astype(float), exact, atol=0.05, rtol=0.02)


def test_what_jax_would_change_silently_is_refused(client):
    jax.config.update("jax_enable_x64", False)
    for rows in [np.array([0, 2**32]), [0, 2**32], np.array([2.0**24, 2.0**24 + 1])]:
        with pytest.raises(ketstream.InvalidInput, match="set jax_enable_x64"):
            kj.gram(client, rows, "basis")
    with pytest.raises(ketstream.InvalidInput, match="row 1, column 0: the value is missing"):
        kj.encode(client, np.ma.masked_equal([[1, 2], [3, 4]], 3), "angle")
    for rows in [[[1, 2], [3]], "text", None, [jax.numpy.ones(2), jax.numpy.ones(3)]]:
        with pytest.raises(ketstream.InvalidInput):
            kj.encode(client, rows, "angle")


def test_tables_are_matched_by_name(client):
    table = pytest.importorskip("pandas").DataFrame(X, columns=list("abc"))
    matrix = kj.gram(client, table[list("cab")], "angle", against=table)
    np.testing.assert_allclose(matrix, client.gram(X, "angle"), atol=1e-14)


def test_traced_options_are_refused(client):
    with pytest.raises(ketstream.InvalidInput, match="rows and the weights"):
        jax.grad(lambda c: kj.gram(client, X, "qiskit-z", alpha=c).sum())(0.7)


def test_backward_pass_saves_no_empty_array(client):
    """JAX 0.11.2's compiler crashes if a shard_map saves one."""

    def values(x):
        return ketstream.jax.expect(client, x, "qiskit-zz", observables="X0")

    saved = jax.tree.leaves(jax.vjp(values, X)[1])
    assert saved
    assert all(each.size for each in saved)
