"""Compares sharded programs with plain ones, on four host devices: ADDRESS [CASE...].

JAX counts its devices once, so this needs a process of its own.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import ketstream
import ketstream.jax as kj
from tests.support.circuits import layers, weights_for

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_enable_x64", True)

CLIENT, CIRCUIT = ketstream.Client(sys.argv[1]), layers(2, 1)
X, Y = np.random.default_rng(0).normal(size=(2, 8, 2))
W = weights_for(CIRCUIT)


def mesh_of(kind, **sizes):
    return jax.make_mesh(tuple(sizes.values()), tuple(sizes), axis_types=(kind,) * len(sizes))


MESH = mesh_of(AxisType.Auto, i=4)


def loss(x, w):
    """A sum over pairs of rows, so the losses of shards add up to that of the whole."""
    results = [
        kj.expect(CLIENT, x, CIRCUIT, observables=["Y0 X1", "Z1"], weights=w),
        jax.vmap(lambda row: kj.expect(CLIENT, row, CIRCUIT, observables="X0", weights=w))(x),
        kj.encode(CLIENT, x, CIRCUIT, weights=w).real,
        kj.expect(CLIENT, x, "qiskit-zz", observables="X0"),
        kj.gram(CLIENT, x, CIRCUIT, against=Y[:3], weights=w),
        kj.gram(CLIENT, Y[:3], CIRCUIT, against=x, weights=w),
        jax.vmap(lambda pair: kj.gram(CLIENT, pair, CIRCUIT, weights=w))(x.reshape(-1, 2, 2)),
    ]
    return sum((each**3).sum() for each in results)


def with_gradients(function):
    return jax.value_and_grad(function, (0, 1))


def summed(mesh=MESH, rows="i", **options):
    def on_device(x, w):
        return jax.lax.psum(loss(x, w), rows)

    return jax.shard_map(on_device, mesh=mesh, in_specs=(P(rows), P()), out_specs=P(), **options)


def rows_sharded():
    return jax.jit(with_gradients(summed()))(X, W)


def rows_sharded_eagerly():
    return with_gradients(summed())(X, W)


def unchecked():
    return jax.jit(with_gradients(summed(check_vma=False)))(X, W)


def gradient_inside():
    def on_device(x, w):
        value, gradients = with_gradients(loss)(x, w)
        return jax.lax.psum(value, "i"), gradients

    specs = P("i"), P()
    return jax.jit(jax.shard_map(on_device, mesh=MESH, in_specs=specs, out_specs=(P(), specs)))(
        X, W
    )


def rows_and_weights_on_their_own_axes():
    function = jax.shard_map(
        lambda x, w: jax.lax.psum(loss(x, w[0]), ("i", "j")) / 2,
        mesh=mesh_of(AxisType.Auto, i=2, j=2),
        in_specs=(P("i"), P("j")),
        out_specs=P(),
    )
    return jax.jit(with_gradients(lambda x, w: function(x, jnp.stack([w, w]))))(X, W)


def pmap():
    values, (of_rows, of_weights) = jax.pmap(with_gradients(loss), in_axes=(0, None))(
        X.reshape(4, 2, 2), W
    )
    return np.sum(values), (np.reshape(of_rows, X.shape), np.sum(of_weights, 0))


def sharded_jit():
    return jax.jit(with_gradients(loss))(jax.device_put(X, NamedSharding(MESH, P("i"))), W)


def sharded_eagerly():
    return with_gradients(loss)(jax.device_put(X, NamedSharding(MESH, P("i"))), W)


def explicit_axes(wrap=jax.jit):
    mesh = mesh_of(AxisType.Explicit, i=4)
    with getattr(jax, "set_mesh", getattr(jax.sharding, "use_mesh", None))(mesh):
        x = jax.device_put(X, NamedSharding(mesh, P("i")))
        return wrap(with_gradients(loss))(x, jnp.asarray(W))


def explicit_axes_eagerly():
    return explicit_axes(lambda function: function)


def explicit_shard_map():
    mesh = mesh_of(AxisType.Explicit, i=4)
    x, w = (jax.device_put(a, NamedSharding(mesh, s)) for a, s in [(X, P("i")), (W, P())])
    with getattr(jax, "set_mesh", getattr(jax.sharding, "use_mesh", None))(mesh):
        return jax.jit(with_gradients(summed(mesh)))(x, w)


def some_axes_manual():
    """Only a callback needs all of them to be."""
    if sys.argv[1] == "local":
        mesh = mesh_of(AxisType.Auto, i=2, j=2)
        return jax.jit(with_gradients(summed(mesh, axis_names={"i"})))(X, W)
    with pytest.raises(ketstream.InvalidInput, match="all of the mesh's axes are manual"):
        jax.jit(summed(mesh_of(AxisType.Auto, i=2, j=2), axis_names={"i"}))(X, W)
    return EXPECTED


if __name__ == "__main__":
    EXPECTED = jax.tree.map(np.asarray, jax.jit(with_gradients(loss))(X, W))
    for name in sys.argv[2:]:
        found = jax.tree.leaves(globals()[name]())
        for own, expected in zip(found, jax.tree.leaves(EXPECTED), strict=True):
            np.testing.assert_allclose(own, expected, rtol=0, atol=1e-12, err_msg=name)
        print(name)
