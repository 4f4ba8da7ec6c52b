"""The client's calls as primitives of Autograd, which is PennyLane's own interface.

Rows are real here. Autograd's cotangent g of a complex z says that the loss changes by Re(g dz), so
it is the conjugate of an engine's.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp_argnums, primitive
from autograd.tracer import getval

from ketstream._circuits.circuit import Circuit
from ketstream._client import Client
from ketstream._training.coefficients import variances_from
from ketstream._training.function import Function, Method
from ketstream._training.library import Library
from ketstream._training.shift_rule import ShiftRule

Pullback = Callable[[Any], tuple[Any, ...]]


class _Numpy:
    """autograd.numpy, but for its `broadcast_to`, whose derivative can't add dimensions."""

    def __getattr__(self, name: str) -> Any:
        return getattr(anp, name)

    @staticmethod
    def broadcast_to(array: Any, shape: tuple[int, ...]) -> Any:
        return array + np.zeros(shape, array.dtype)


xp = _Numpy()


def _vjp(function: Callable[..., Any], *point: Any) -> tuple[Any, Pullback]:
    def on_tuple(arguments: Any) -> Any:
        result = function(*arguments)
        return autograd.tuple(result) if isinstance(result, tuple) else result

    pull_back, result = autograd.make_vjp(on_tuple)(autograd.tuple(point))
    return result, lambda given: pull_back(autograd.tuple(given) if type(given) is tuple else given)


_LIBRARY = Library(xp, lambda array, _: array, getval, _vjp, anp.matmul)


def _values(function: Function, rows: Any, weights: Any) -> Any:
    return function.values(function.template(weights if weights.size else None), rows, None)


def _gradient(function: Function, rows: Any, weights: Any, cotangents: Any, of_rows: bool) -> Any:
    """One flat array: the weights' gradient and then, if `of_rows`, the rows'."""
    template = function.template(weights if weights.size else None)
    (result,) = template.operation.arrays.outputs
    given = np.conj(cotangents) if np.dtype(result.dtype).kind == "c" else np.real(cotangents)
    shares = cast(Any, function.gradient(template, rows, given.astype(result.dtype), of_rows, None))
    by_rows = [share[1].ravel() for share in shares if of_rows]
    return np.concatenate([sum(share[0][0] for share in shares), *by_rows])


values, gradient = primitive(_values), primitive(_gradient)


def _separated(flat: Any, rows: Any, weights: Any, of_rows: bool) -> tuple[Any, Any]:
    """A result of `gradient` as the rows' part, or None, and the weights' part."""
    return flat[len(weights) :].reshape(rows.shape) if of_rows else None, flat[: len(weights)]


def _values_vjp(wanted: Sequence[int], _: Any, arguments: Any, __: Any) -> Pullback:
    function, rows, weights = arguments

    def pull_back(cotangents: Any) -> tuple[Any, ...]:
        flat = gradient(function, rows, weights, cotangents, 1 in wanted)
        found = None, *_separated(flat, rows, weights, 1 in wanted)
        return tuple(found[place] for place in wanted)

    return pull_back


def _gradient_vjp(wanted: Sequence[int], _: Any, arguments: Any, __: Any) -> Pullback:
    """The Hessian is symmetric, so a cotangent of the gradient serves as a tangent of the point."""
    function, rows, weights, cotangents, of_rows = arguments
    expansion = function.expansion(rows.shape[1], False)
    shifted = function.of_circuit(expansion.circuit)

    def evaluate(z: Any) -> Any:
        table = values(shifted, z.reshape((-1, z.shape[-1])), np.zeros(0))
        return table.reshape((*z.shape[:2], table.shape[1]))

    def pull_back(flat: Any) -> tuple[Any, ...]:
        tangent, products = ShiftRule(_LIBRARY, expansion, evaluate).tangent_and_hessian_product(
            (rows, weights), _separated(flat, rows, weights, of_rows), cotangents
        )
        if tangent is None:
            return tuple(np.zeros_like(getval(arguments[place])) for place in wanted)
        return tuple((None, products[0], products[1], tangent)[place] for place in wanted)

    return pull_back


defvjp_argnums(values, _values_vjp)
defvjp_argnums(gradient, _gradient_vjp)


def call(
    client: Client, name: str, rows: Any, circuit: Circuit, weights: Any, dtype: str, **options: Any
) -> Any:
    """The client's method of this name, with a result of two dimensions."""
    method = cast(Method, "moments" if name == "variance" else name)
    function = Function(client, method, circuit, None, circuit.inputs, dtype, options)
    flat = np.zeros(0) if weights is None else anp.ravel(weights).astype(float)
    result = values(function, rows.reshape((-1, rows.shape[-1])).astype(float), flat)
    return variances_from(xp, result, getval) if method == "moments" else result
