"""What the primitives run, on JAX's arrays or, inside a compiled program, on NumPy's.

A call takes tables of rows and flat weights, and returns a list of arrays.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ketstream._inputs.frameworks import unwrap
from ketstream._training.function import Function
from ketstream._types import Array


def _gpu_of(array: Any) -> int | None:
    device, *others = [None] if isinstance(array, np.ndarray) else array.devices()
    return device.local_hardware_id if device and device.platform == "gpu" and not others else None


def _given(weights: Any) -> Any:
    return weights if weights.size else None


def beside(rows: Any, result: Any) -> Any:
    """The result where the rows are. It stays NumPy's if they are."""
    if not isinstance(result, np.ndarray):
        return jnp.from_dlpack(result)
    if isinstance(rows, np.ndarray):
        return result
    if isinstance(rows.sharding, jax.sharding.NamedSharding):
        return jax.device_put(
            result, jax.NamedSharding(rows.sharding.mesh, jax.sharding.PartitionSpec())
        )
    device, *others = rows.devices()
    # Only the caller may commit an array to a device, since that bars its use with any other's.
    return jax.device_put(result, device if rows.committed and not others else None)


def values(rows: Any, weights: Any, *, function: Function) -> list[Any]:
    template = function.template(_given(weights))
    return [beside(rows, function.values(template, rows, _gpu_of(rows)))]


def matrix(rows: Any, weights: Any, against: Any = None, *, function: Function) -> list[Any]:
    return [beside(rows, function.matrix(rows, against, _given(weights), _gpu_of(rows)))]


def gradient(
    rows: Any, weights: Any, cotangents: Any, *, function: Function, of_rows: bool
) -> list[Any]:
    """The weights' gradient and, if `of_rows`, the rows'."""
    template = function.template(_given(weights))
    shares = function.gradient(template, rows, cotangents, of_rows, _gpu_of(rows))
    first, *rest = [unwrap(share[0]) for share in shares]
    results = [beside(weights, sum(rest, first)[0].astype(weights.dtype))]
    if of_rows:
        join = np.concatenate if isinstance(rows, np.ndarray) else jnp.concatenate
        whole = join([beside(rows, share[1]) for share in shares])
        results.append(whole.astype(rows.dtype))
    return results


def for_each_example(
    call: Callable[..., list[Any]], kinds: Sequence[Any], arrays: Sequence[Array]
) -> list[Array]:
    """Makes a call for each index into the axes that vmap has put in front of all of the arrays.

    An array that an axis doesn't map has the size 1 there. `kinds` are the results' types.
    """
    depth = arrays[1].ndim - 1
    if not depth:
        return call(*arrays)
    examples = kinds[0].shape[:depth]
    operands = [np.broadcast_to(each, examples + each.shape[depth:]) for each in arrays]
    results = [np.empty(kind.shape, kind.dtype) for kind in kinds]
    for index in np.ndindex(examples):
        for result, own in zip(results, call(*(each[index] for each in operands)), strict=True):
            result[index] = own
    return results
