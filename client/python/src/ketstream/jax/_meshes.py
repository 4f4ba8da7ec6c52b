"""Gives a primitive's operands and results the types that JAX's meshes of devices call for."""

import importlib
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec


def _varying_axes(array: Any) -> frozenset[Any]:
    """The axes of shard_map's mesh along which devices hold different values."""
    kind = jax.typeof(array)
    # JAX 0.10 renamed this.
    axes = kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma
    return frozenset(axes)


def _vary(array: Any, axes: frozenset[Any]) -> Any:
    if not axes:
        return array
    if hasattr(jax.lax, "pcast"):  # Since JAX 0.8.2.
        return jax.lax.pcast(array, tuple(axes), to="varying")
    return jax.lax.pvary(array, tuple(axes))


def _replicated(kind: Any) -> Any:
    mesh = kind.sharding.mesh
    return NamedSharding(jax.sharding.get_abstract_mesh() if mesh.empty else mesh, PartitionSpec())


def gathered(array: Any) -> Any:
    """A call reads whole arrays, so their types must not be sharded along explicit axes."""
    kind = jax.typeof(array)
    if not any(kind.sharding.spec):
        return array
    # Early versions of JAX have it in another place.
    module = "jax.sharding" if hasattr(jax.sharding, "reshard") else "jax.experimental.shard"
    return importlib.import_module(module).reshard(array, _replicated(kind))


def alike(*arrays: Any) -> list[Any]:
    """The operands, each varying along all the axes that any of them does.

    The transpose of that cast is a sum over the devices. So weights that all devices share get the
    gradients of every device's rows.
    """
    own = [_varying_axes(each) for each in arrays]
    every = frozenset().union(*own)
    return [_vary(gathered(each), every - axes) for each, axes in zip(arrays, own, strict=True)]


def result_type(operand: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """An abstract array on the operand's mesh, which varies along the same axes."""
    return operand.update(shape=shape, dtype=dtype, weak_type=False, sharding=_replicated(operand))
