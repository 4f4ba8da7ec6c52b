"""The calls and their gradients as JAX's primitives, and how each is run.

Each takes a table of rows, and then flat weights. The operands of `matrix` may all have leading
axes too, which come from vmap and broadcast. _derivatives.py and _batching.py have their rules.

With custom_vjp instead, the gradient of a vmap would take one call for each example, and there
would be no forward mode.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from ketstream._operations.operation import real_type
from ketstream._operations.template import Template
from ketstream._training.function import Function, gradient_of
from ketstream.jax import _callback, _calls, _custom, _meshes
from ketstream.v1 import encoder_pb2 as pb

values = Primitive("ketstream_values")
# A third operand has the rows for the matrix's columns. Without it the matrix is symmetric.
matrix = Primitive("ketstream_matrix")
# A third operand has the cotangents. It gives the weights' gradient and, if `of_rows`, the rows'.
# Complex numbers in all three have the engines' convention, and are the conjugates of JAX's.
gradient = Primitive("ketstream_gradient")
gradient.multiple_results = True


def bind(primitive: Primitive, *arrays: Any, **parameters: Any) -> Any:
    return primitive.bind(*_meshes.alike(*arrays), **parameters)


# The results' types.


def _examples(*arrays: Any) -> tuple[int, ...]:
    """The shape to which the operands' leading axes broadcast."""
    depth = arrays[1].ndim - 1
    return np.broadcast_shapes(*(each.shape[:depth] for each in arrays)) if depth else ()


def values_type(rows: Any, *_: Any, function: Function, **__: Any) -> list[Any]:
    (result,) = function.unweighted.operation.arrays.outputs
    return [_meshes.result_type(rows, (rows.shape[0], result.columns), result.dtype)]


def _matrix_type(rows: Any, weights: Any, *against: Any, function: Function) -> list[Any]:
    columns = (against[0] if against else rows).shape[-2]
    shape = *_examples(rows, weights, *against), rows.shape[-2], columns
    return [_meshes.result_type(rows, shape, real_type(function.unweighted.state_type))]


def gradient_types(rows: Any, weights: Any, *_: Any, of_rows: bool, **__: Any) -> list[Any]:
    wanted = [weights, rows] if of_rows else [weights]
    return [_meshes.result_type(each, each.shape, each.dtype) for each in wanted]


# What a custom call computes.


def _values_template(*_: Any, function: Function) -> Template:
    return function.unweighted


def _matrix_template(rows: Any, _: Any, *against: Any, function: Function) -> Template:
    role = pb.ROLE_QUERY if against else pb.ROLE_SYMMETRIC
    return function.unweighted.gram(role, (against[0] if against else rows).shape[-2])


def _gradient_template(_: Any, weights: Any, __: Any, *, function: Function, of_rows: bool) -> Any:
    return gradient_of(function.unweighted, weights.shape[-1], of_rows)


def register_lowering(primitive: Primitive, rule: Callable[..., Any]) -> None:
    def lower(context: Any, *operands: Any, **parameters: Any) -> Any:
        # An eager shard_map makes each operand an input of its program, empty weights included.
        # The compiler of JAX 0.11.2 crashes if such a program reads an empty input.
        own = [
            mlir.ir_constant(np.zeros(kind.shape, kind.dtype)) if 0 in kind.shape else operand
            for operand, kind in zip(operands, context.avals_in, strict=True)
        ]
        return rule(context, *own, **parameters)

    # Each callback needs a channel of its own on a TPU. Older versions of JAX cache no lowering.
    has_cache = "cacheable" in inspect.signature(mlir.register_lowering).parameters
    mlir.register_lowering(primitive, lower, **({"cacheable": False} if has_cache else {}))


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
        return _calls.beside(arrays[0], results[0])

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
    register_lowering(primitive, compiled)


_define(values, _calls.values, values_type, _values_template)
_define(matrix, _calls.matrix, _matrix_type, _matrix_template)
_define(gradient, _calls.gradient, gradient_types, _gradient_template)
