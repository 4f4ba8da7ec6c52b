"""The calls and their gradients as JAX's primitives.

Each takes rows of the shape (..., rows, values) and then weights of the shape (..., weights). The
leading axes come from vmap. All of a primitive's operands have as many of them, and they broadcast.

With custom_vjp instead, the gradient of a vmap would take one call for each example.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ketstream._operations.operation import real_type
from ketstream._operations.template import Template
from ketstream._training import Function, forward_mode, gradient_of, second_derivative
from ketstream.jax import _callback, _calls, _custom, _meshes
from ketstream.v1 import encoder_pb2 as pb

values = Primitive("ketstream_values")
# A third operand has the rows for the matrix's columns. Without it the matrix is symmetric.
matrix = Primitive("ketstream_matrix")
# It is linear in the tangents that follow the rows and the weights, and is only ever transposed.
_tangent = Primitive("ketstream_tangent")
# It gives the weights' gradient and, if `of_rows`, the rows', for each index into the leading axes.
_gradient = Primitive("ketstream_gradient")
_gradient.multiple_results = True


def bind(primitive: Primitive, *arrays: Any, **parameters: Any) -> Any:
    return primitive.bind(*_meshes.alike(*arrays), **parameters)


# The results' types.


def _examples(*arrays: Any) -> tuple[int, ...]:
    """The shape to which the operands' leading axes broadcast."""
    depth = arrays[1].ndim - 1
    return np.broadcast_shapes(*(each.shape[:depth] for each in arrays)) if depth else ()


def _values_type(rows: Any, weights: Any, *_: Any, function: Function, **__: Any) -> list[Any]:
    (result,) = function.unweighted.operation.arrays.outputs
    shape = *_examples(rows, weights), rows.shape[-2], result.columns
    return [_meshes.result_type(rows, shape, result.dtype)]


def _matrix_type(rows: Any, weights: Any, *against: Any, function: Function) -> list[Any]:
    columns = (against[0] if against else rows).shape[-2]
    shape = *_examples(rows, weights, *against), rows.shape[-2], columns
    return [_meshes.result_type(rows, shape, real_type(function.unweighted.state_type))]


def _gradient_types(rows: Any, weights: Any, cotangents: Any, *, of_rows: bool, **_: Any) -> Any:
    examples = _examples(rows, weights, cotangents)
    return [
        _meshes.result_type(each, examples + each.shape[len(examples) :], each.dtype)
        for each in ([weights, rows] if of_rows else [weights])
    ]


# What a custom call computes.


def _values_template(*_: Any, function: Function) -> Template:
    return function.unweighted


def _matrix_template(rows: Any, _: Any, *against: Any, function: Function) -> Template:
    role = pb.ROLE_QUERY if against else pb.ROLE_SYMMETRIC
    return function.unweighted.gram(role, (against[0] if against else rows).shape[-2])


def _gradient_template(_: Any, weights: Any, __: Any, *, function: Function, of_rows: bool) -> Any:
    return gradient_of(function.unweighted, weights.shape[-1], of_rows)


def _define(
    primitive: Primitive,
    run: Callable[..., Any],
    types: Callable[..., Any],
    template_of: Callable[..., Template],
) -> None:
    def packed(results: Any) -> Any:
        return results if primitive.multiple_results else results[0]

    def eagerly(*operands: Any, **parameters: Any) -> Any:
        arrays, call = list(map(jnp.asarray, operands)), functools.partial(run, **parameters)
        if arrays[1].ndim == 1:
            return packed(call(*arrays))
        kinds = types(*map(jax.typeof, arrays), **parameters)
        results = _calls.for_each_example(call, kinds, list(map(np.asarray, arrays)))
        homes = (arrays[1], arrays[0]) if primitive is _gradient else arrays
        return packed(list(map(_calls.beside, homes, results)))

    def compiled(context: Any, *operands: Any, **parameters: Any) -> Any:
        function = parameters["function"]
        if runtime := _custom.runtime_for(context, function):
            template = template_of(*context.avals_in, **parameters)
            return _custom.emit(context, runtime, function, template, *operands)
        call, kinds = functools.partial(run, **parameters), context.avals_out
        return _callback.emit(
            context, operands, lambda *arrays: _calls.for_each_example(call, kinds, arrays)
        )

    primitive.def_impl(eagerly)
    primitive.def_abstract_eval(lambda *kinds, **parameters: packed(types(*kinds, **parameters)))
    # Each callback needs a channel of its own on a TPU. Older versions of JAX cache no lowering.
    has_cache = "cacheable" in inspect.signature(mlir.register_lowering).parameters
    mlir.register_lowering(primitive, compiled, **({"cacheable": False} if has_cache else {}))


# Derivatives.


def _is_zero(tangent: Any) -> bool:
    return type(tangent) is ad.Zero or tangent.dtype == jax.dtypes.float0


def _values_tangent(primals: Any, tangents: Any, *, function: Function) -> tuple[Any, Any]:
    result = values.bind(*primals, function=function)
    moved = tuple(not _is_zero(each) for each in tangents)
    if not any(moved):
        return result, jnp.zeros_like(result)
    present = [each for each in tangents if not _is_zero(each)]
    return result, _tangent.bind(*primals, *present, function=function, moved=moved)


def _matrix_tangent(primals: Any, tangents: Any, *, function: Function) -> tuple[Any, Any]:
    """The matrix is the server's own, as without a gradient. Only its tangent is from the states.

    With the states L and R, K = |O|^2 for O = L R^H, so dK = 2 Re(conj(O) * (dL R^H + L dR^H)).
    """
    function.check_matrix_has_gradient()

    def states(at: int) -> tuple[Any, Any]:
        return _values_tangent(
            (primals[at], primals[1]), (tangents[at], tangents[1]), function=function
        )

    def overlaps(left: Any, right: Any) -> Any:
        return jnp.matmul(left, right.conj().mT, precision="highest")

    def through(at: int, moved: Any, own: Any, other: Any) -> Any:
        """The part of dK that comes from one side's states, with that side as the rows."""
        if _is_zero(tangents[at]) and _is_zero(tangents[1]):
            return None
        return 2 * (overlaps(own, other).conj() * overlaps(moved, other)).real

    left, of_left = states(0)
    if len(primals) == 2:
        half = through(0, of_left, left, left)
        # The diagonal is constant, so its cotangent is dropped. In sqrt(1 - K) that is infinite.
        diagonal = jnp.broadcast_to(jnp.eye(half.shape[-1], dtype=bool), half.shape)
        tangent = jnp.where(diagonal, 0, half + half.mT)
    else:
        right, of_right = states(2)
        by_rows, by_columns = through(0, of_left, left, right), through(2, of_right, right, left)
        if by_columns is None:
            tangent = by_rows
        else:
            tangent = by_columns.mT if by_rows is None else by_rows + by_columns.mT
    return matrix.bind(*primals, function=function), tangent


def _transpose(
    cotangents: Any, rows: Any, weights: Any, *_: Any, function: Function, moved: tuple[bool, bool]
) -> list[Any]:
    # JAX's cotangents are the conjugates of the engines'.
    cotangents = _conjugate(ad.instantiate_zeros(cotangents))
    of_weights, *of_rows = bind(
        _gradient, rows, weights, cotangents, function=function, of_rows=moved[0]
    )
    gradients = [(_conjugate(each), rows) for each in of_rows] + [(of_weights, weights)] * moved[1]
    return [None, None, *(_summed_to(each, operand.shape) for each, operand in gradients)]


def _conjugate(array: Any) -> Any:
    return array.conj() if jnp.iscomplexobj(array) else array


def _summed_to(gradient: Any, shape: tuple[int, ...]) -> Any:
    """Adds up the examples that shared an operand."""
    axes = [axis for axis, size in enumerate(shape) if size != gradient.shape[axis]]
    return gradient.sum(axes, keepdims=True) if axes else gradient


def _forward_mode(*_: Any, **__: Any) -> NoReturn:
    raise forward_mode("grad, vjp or jacrev")


def _second_derivative(*_: Any, **__: Any) -> NoReturn:
    raise second_derivative()


# vmap.


def _map_examples(primitive: Primitive, arrays: Any, axes: Any, **parameters: Any) -> Any:
    """Each example gets a call, since a call has one set of weights and adds up their gradient."""
    operands = [
        jnp.expand_dims(each, 0) if axis is None else jnp.moveaxis(each, axis, 0)
        for each, axis in zip(arrays, axes, strict=True)
    ]
    results = bind(primitive, *operands, **parameters)
    return results, [0] * len(results) if primitive.multiple_results else 0


def _map_values(arrays: Any, axes: Any, *, function: Function) -> Any:
    """Examples that share their weights become more rows of one call."""
    if axes[1] is not None:
        return _map_examples(values, arrays, axes, function=function)
    depth = arrays[1].ndim - 1
    rows = jnp.moveaxis(_meshes.gathered(arrays[0]), axes[0], depth)
    result = bind(values, jax.lax.collapse(rows, depth, depth + 2), arrays[1], function=function)
    return result.reshape(*result.shape[:depth], *rows.shape[depth:-1], result.shape[-1]), depth


_define(values, _calls.values, _values_type, _values_template)
_define(matrix, _calls.matrix, _matrix_type, _matrix_template)
_define(_gradient, _calls.gradient, _gradient_types, _gradient_template)
_tangent.def_impl(_forward_mode)
_tangent.def_abstract_eval(lambda *kinds, **parameters: _values_type(*kinds, **parameters)[0])
mlir.register_lowering(_tangent, _forward_mode)
ad.primitive_jvps[values] = _values_tangent
ad.primitive_jvps[matrix] = _matrix_tangent
ad.primitive_jvps[_tangent] = ad.primitive_jvps[_gradient] = _second_derivative
ad.primitive_transposes[_tangent] = _transpose
batching.primitive_batchers[values] = _map_values
batching.primitive_batchers[matrix] = functools.partial(_map_examples, matrix)
batching.primitive_batchers[_gradient] = functools.partial(_map_examples, _gradient)
batching.primitive_batchers[_tangent] = _forward_mode
