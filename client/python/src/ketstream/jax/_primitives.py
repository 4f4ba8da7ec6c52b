"""A call and its gradient as JAX's primitives, on a table of rows and flat weights.

With custom_vjp instead, the gradient of a vmap would take one call for each example.
"""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ketstream._errors import InvalidInput
from ketstream._inputs.frameworks import unwrap
from ketstream._training import Function, second_derivative

values = Primitive("ketstream_values")
# It is linear in the tangents that follow the rows and the weights, and is only ever transposed.
_tangent = Primitive("ketstream_tangent")
# It gives the weights' gradient and, if `of_rows`, the rows'.
_gradient = Primitive("ketstream_gradient")
_gradient.multiple_results = True


def gpu_of(array: Any) -> int | None:
    device, *others = [None] if isinstance(array, np.ndarray) else array.devices()
    return device.local_hardware_id if device and device.platform == "gpu" and not others else None


def given(weights: Any) -> Any:
    return weights if weights.size else None


def beside(rows: Any, result: Any) -> Any:
    """The result on the rows' device. It stays NumPy's if they are."""
    if not isinstance(result, np.ndarray):
        return jnp.from_dlpack(result)
    if isinstance(rows, np.ndarray):
        return result
    device, *others = rows.devices()
    return jax.device_put(result, None if others else device)


def on_host(call: Callable[..., Any], result: object, *arrays: Any) -> Any:
    """Calls with NumPy's arrays, since JAX's own work could deadlock in a callback."""

    def callback(*own: Any) -> Any:
        return call(*(each if each is None else np.asarray(each) for each in own))

    return jax.pure_callback(callback, result, *arrays, vmap_method="sequential")


def _run_values(rows: Any, weights: Any, *, function: Function) -> Any:
    template = function.template(given(weights), rows.shape[1])
    return beside(rows, function.values(template, rows, gpu_of(rows)))


def _run_gradient(
    rows: Any, weights: Any, cotangents: Any, *, function: Function, of_rows: bool
) -> list[Any]:
    # JAX's cotangents are the conjugates of the server's.
    template = function.template(given(weights), rows.shape[1])
    shares = function.gradient(template, rows, cotangents.conj(), of_rows, gpu_of(rows))
    first, *rest = [unwrap(share.weights) for share in shares]
    results = [beside(weights, sum(rest, first)[0].astype(_real_like(weights)))]
    if of_rows:
        join = np.concatenate if isinstance(rows, np.ndarray) else jnp.concatenate
        results.append(
            join([beside(rows, share.rows) for share in shares]).conj().astype(rows.dtype)
        )
    return results


def _real_like(weights: Any) -> Any:
    return jnp.result_type(weights.dtype, float)


def _values_shape(rows: Any, weights: Any, *_: Any, function: Function, **__: Any) -> Any:
    template = function.template(given(np.zeros(weights.shape)), rows.shape[1])
    return jax.core.ShapedArray((rows.shape[0], template.state_size[0]), template.state_type)


def _gradient_shapes(rows: Any, weights: Any, _: Any, *, of_rows: bool, **__: Any) -> list[Any]:
    of_weights = jax.core.ShapedArray(weights.shape, _real_like(weights))
    return [of_weights, *([jax.core.ShapedArray(rows.shape, rows.dtype)] if of_rows else [])]


def _define(primitive: Primitive, run: Callable[..., Any], shapes: Callable[..., Any]) -> None:
    def eagerly(*arrays: Any, **parameters: Any) -> Any:
        return run(*map(jnp.asarray, arrays), **parameters)

    def compiled(*arrays: Any, **parameters: Any) -> Any:
        result = shapes(*arrays, **parameters)
        return on_host(functools.partial(run, **parameters), result, *arrays)

    primitive.def_impl(eagerly)
    primitive.def_abstract_eval(shapes)
    mlir.register_lowering(primitive, mlir.lower_fun(compiled, primitive.multiple_results))


def _values_tangent(primals: Any, tangents: Any, *, function: Function) -> tuple[Any, Any]:
    moved = tuple(type(each) is not ad.Zero for each in tangents)
    present = [each for each in tangents if type(each) is not ad.Zero]
    return (
        values.bind(*primals, function=function),
        _tangent.bind(*primals, *present, function=function, moved=moved),
    )


def _transpose(
    cotangents: Any, rows: Any, weights: Any, *_: Any, function: Function, moved: tuple[bool, bool]
) -> list[Any]:
    of_weights, *of_rows = _gradient.bind(
        rows, weights, ad.instantiate_zeros(cotangents), function=function, of_rows=moved[0]
    )
    return [None, None, *of_rows, *([of_weights] if moved[1] else [])]


def _one_by_one(primitive: Primitive, arrays: Any, axes: Any, parameters: dict[str, Any]) -> Any:
    mapped = [
        None if axis is None else jnp.moveaxis(each, axis, 0)
        for each, axis in zip(arrays, axes, strict=True)
    ]

    def one(own: list[Any]) -> Any:
        merged = [each if mine is None else mine for each, mine in zip(arrays, own, strict=True)]
        return primitive.bind(*merged, **parameters)

    return jax.lax.map(one, mapped)


def _map_values(arrays: Any, axes: Any, *, function: Function) -> tuple[Any, int]:
    if axes[1] is not None:
        return _one_by_one(values, arrays, axes, {"function": function}), 0
    rows = jnp.moveaxis(arrays[0], axes[0], 0)
    result = values.bind(jax.lax.collapse(rows, 0, 2), arrays[1], function=function)
    return result.reshape(*rows.shape[:2], result.shape[1]), 0


def _map_gradient(arrays: Any, axes: Any, **parameters: Any) -> tuple[Any, list[int]]:
    """The server adds the weights' gradient up over a call's rows, so each example has a call."""
    results = _one_by_one(_gradient, arrays, axes, parameters)
    return results, [0] * len(results)


def _forward_mode(*_: Any, **__: Any) -> NoReturn:
    raise InvalidInput(
        "Ketstream gives first derivatives only, and in reverse mode only: use grad, vjp or jacrev",
        cause="no_derivative",
    )


def _second_derivative(*_: Any, **__: Any) -> NoReturn:
    raise second_derivative()


_define(values, _run_values, _values_shape)
_define(_gradient, _run_gradient, _gradient_shapes)
_tangent.def_impl(_forward_mode)
_tangent.def_abstract_eval(_values_shape)
mlir.register_lowering(_tangent, _forward_mode)
ad.primitive_jvps.update(
    {values: _values_tangent, _tangent: _second_derivative, _gradient: _second_derivative}
)
ad.primitive_transposes[_tangent] = _transpose
batching.primitive_batchers[values] = _map_values
batching.primitive_batchers[_gradient] = _map_gradient
batching.primitive_batchers[_tangent] = _forward_mode
