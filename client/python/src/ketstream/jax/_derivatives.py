"""The primitives' derivatives, in both modes and to any order.

Two more primitives stand for derivatives that are linear in some tangents. JAX then either
transposes one, or runs it:

    primitive   is the tangent of                its transpose is   running it is
    tangent     values                           gradient           the shift rule
    hessian     gradient, for fixed cotangents   hessian            the shift rule over gradient

So reverse mode needs no shifts at all, and a second derivative in reverse mode shifts only the
gates that its cotangents reach. Each has the primal operands, and then the tangents of the rows
and of the weights. `moved` says which of those two it has.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir

from ketstream._circuits.circuit import Circuit
from ketstream._training.function import Function
from ketstream._training.library import Library
from ketstream._training.shift_rule import ShiftRule
from ketstream.jax import _primitives
from ketstream.jax._primitives import bind, gradient, matrix, values

tangent = Primitive("ketstream_tangent")
hessian = Primitive("ketstream_hessian")
hessian.multiple_results = True

Moved = tuple[bool, bool]

_LIBRARY = Library(
    jnp,
    lambda array, beside: jnp.asarray(array, beside.dtype if array.dtype.kind == "f" else None),
    jax.lax.stop_gradient,
    jax.vjp,
    functools.partial(jnp.matmul, precision="highest"),
)


def _conjugate(array: Any) -> Any:
    return array.conj() if jnp.iscomplexobj(array) else array


def _or_none(given: Any) -> Any:
    """None for a tangent or a cotangent that is known to be 0."""
    is_zero = given is None or type(given) is ad.Zero or given.dtype == jax.dtypes.float0
    return None if is_zero else given


def with_gaps(present: Sequence[Any], moved: Moved) -> list[Any]:
    """The tangents of the rows and of the weights, with None for one that hasn't moved."""
    rest = iter(present)
    return [next(rest) if each else None for each in moved]


def _has_weights(function: Function) -> bool:
    return isinstance(function.encoding, Circuit) and function.encoding._weight_count > 0


def real_weights(function: Function, operand: Any) -> Any:
    """The weights that a linear primitive's operand stands for."""
    return operand if _has_weights(function) else operand[..., :0]


def bind_linear(primitive: Primitive, primals: Any, tangents: Any, **parameters: Any) -> Any:
    """`tangents` are the rows' and the weights', of which one may be None."""
    # Reverse mode saves these primals for the backward pass, and JAX 0.11.2's compiler crashes if
    # a shard_map saves an empty array. So one unused number stands for no weights.
    if not _has_weights(parameters["function"]):
        primals = primals[0], jnp.zeros(1, primals[1].dtype), *primals[2:]
    moved = tuple(each is not None for each in tangents)
    present = [each for each in tangents if each is not None]
    return bind(primitive, *primals, *present, moved=moved, **parameters)


# Running the linear primitives.


def _widened(array: Any) -> Any:
    """In the widest precision that JAX has been given."""
    return None if array is None else array.astype(complex if jnp.iscomplexobj(array) else float)


def _shift_rule(function: Function, rows: Any) -> ShiftRule:
    expansion = function.expansion(rows.shape[1], jnp.iscomplexobj(rows))
    own = function.of_circuit(expansion.circuit)

    def evaluate(z: Any) -> Any:
        result = bind(values, jax.lax.collapse(z, 0, 2), jnp.zeros(0), function=own)
        return _widened(result.reshape(*z.shape[:2], result.shape[1]))

    return ShiftRule(_LIBRARY, expansion, evaluate)


def shifted_tangent(
    rows: Any, weights: Any, *present: Any, function: Function, moved: Moved
) -> Any:
    weights = real_weights(function, weights)
    point, tangents = (
        list(map(_widened, each)) for each in ([rows, weights], with_gaps(present, moved))
    )
    found = _shift_rule(function, rows).tangent(point, tangents)
    (result,) = function.unweighted.operation.arrays.outputs
    if found is None:
        return jnp.zeros_like(rows, result.dtype, (len(rows), result.columns))
    return found.astype(result.dtype)


def shifted_hessian(
    rows: Any,
    weights: Any,
    cotangents: Any,
    *present: Any,
    function: Function,
    moved: Moved,
    of_rows: bool,
) -> list[Any]:
    weights = real_weights(function, weights)
    point, tangents = (
        list(map(_widened, each)) for each in ([rows, weights], with_gaps(present, moved))
    )
    rule = _shift_rule(function, rows)
    products = rule.tangent_and_hessian_product(point, tangents, _widened(_conjugate(cotangents)))[
        1
    ]
    found = [
        jnp.zeros_like(own) if products is None else _conjugate(products[at]).astype(own.dtype)
        for at, own in [(1, weights), (0, rows)][: 1 + of_rows]
    ]
    return found


def define_by(primitive: Primitive, run: Callable[..., Any], types: Callable[..., Any]) -> None:
    """The primitive is `run`, which JAX can differentiate further by itself."""

    def jvp(primals: Any, tangents: Any, **parameters: Any) -> Any:
        moving = {at: each for at, each in enumerate(tangents) if _or_none(each) is not None}

        def of_moving(own: dict[int, Any]) -> Any:
            return run(*(own.get(at, each) for at, each in enumerate(primals)), **parameters)

        return jax.jvp(of_moving, [{at: primals[at] for at in moving}], [moving])

    primitive.def_impl(run)
    primitive.def_abstract_eval(types)
    _primitives.register_lowering(primitive, mlir.lower_fun(run, primitive.multiple_results))
    ad.primitive_jvps[primitive] = jvp


# Forward mode.


def _values_jvp(primals: Any, tangents: Any, *, function: Function) -> tuple[Any, Any]:
    result, own = bind(values, *primals, function=function), list(map(_or_none, tangents))
    if all(each is None for each in own):
        return result, jnp.zeros_like(result)
    return result, bind_linear(tangent, primals, own, function=function)


def _gradient_jvp(primals: Any, tangents: Any, **parameters: Any) -> tuple[Any, Any]:
    *of_point, of_cotangents = map(_or_none, tangents)
    results, terms = bind(gradient, *primals, **parameters), []
    if of_cotangents is not None:
        terms.append(bind(gradient, *primals[:2], of_cotangents, **parameters))
    if any(each is not None for each in of_point):
        terms.append(bind_linear(hessian, primals, of_point, **parameters))
    if not terms:
        return results, list(map(jnp.zeros_like, results))
    return results, [functools.reduce(jnp.add, each) for each in zip(*terms, strict=True)]


def _tangent_of_matrix(function: Function, primals: Any, tangents: Any) -> Any:
    """For states L and R, K = |O|^2 with O = L R^H, so dK = 2 Re(conj(O) (dL R^H + L dR^H))."""

    def states(at: int) -> tuple[Any, Any]:
        return _values_jvp(
            (primals[at], primals[1]), (tangents[at], tangents[1]), function=function
        )

    def overlaps(left: Any, right: Any) -> Any:
        return jnp.matmul(left, right.conj().mT, precision="highest")

    def through(at: int, moved: Any, own: Any, other: Any) -> Any:
        """The part of dK that comes from one side's states, with that side as the rows."""
        if tangents[at] is None and tangents[1] is None:
            return None
        return 2 * (overlaps(own, other).conj() * overlaps(moved, other)).real

    left, of_left = states(0)
    if len(primals) == 2:
        half = through(0, of_left, left, left)
        # The diagonal is constant, so its cotangent is dropped. In sqrt(1 - K) that is infinite.
        diagonal = jnp.broadcast_to(jnp.eye(half.shape[-1], dtype=bool), half.shape)
        found = jnp.where(diagonal, 0, half + half.mT)
    else:
        right, of_right = states(2)
        by_rows, by_columns = through(0, of_left, left, right), through(2, of_right, right, left)
        if by_columns is None:
            found = by_rows
        else:
            found = by_columns.mT if by_rows is None else by_rows + by_columns.mT
    return found


def _matrix_jvp(primals: Any, tangents: Any, *, function: Function) -> tuple[Any, Any]:
    """The matrix is the host's own, as without a gradient. Only its tangent is from the states."""
    function.check_matrix_has_gradient()
    result = matrix.bind(*primals, function=function)
    rule, examples = functools.partial(_tangent_of_matrix, function), result.shape[:-2]
    for _ in examples:
        rule = jax.vmap(rule)
    operands = jax.tree.map(
        lambda each: jnp.broadcast_to(each, examples + each.shape[len(examples) :]),
        (list(primals), list(map(_or_none, tangents))),
    )
    return result, rule(*operands)


# Transposes. JAX's cotangents are the conjugates of the engines'.


def _of_moved(found: Sequence[Any], moved: Moved) -> list[Any]:
    """From the results of `gradient` or `hessian`, the cotangents of the tangents."""
    return [_conjugate(found[1 - at]) for at in (0, 1) if moved[at]]


def _as_tangents(cotangents: Sequence[Any]) -> list[Any]:
    """From the cotangents of those results, tangents of the rows and the weights."""
    of_weights, of_rows, *_ = *map(_or_none, cotangents), None
    return [None if each is None else _conjugate(each) for each in (of_rows, of_weights)]


def _transpose_tangent(
    cotangents: Any, rows: Any, weights: Any, *_: Any, function: Function, moved: Moved
) -> list[Any]:
    given = _conjugate(ad.instantiate_zeros(cotangents))
    weights = real_weights(function, weights)
    found = bind(gradient, rows, weights, given, function=function, of_rows=moved[0])
    return [None, None, *_of_moved(found, moved)]


def _transpose_gradient(
    cotangents: Any, rows: Any, weights: Any, _: Any, *, function: Function, of_rows: bool
) -> list[Any]:
    own = _as_tangents(cotangents)
    if all(each is None for each in own):
        return [None] * 3
    return [None, None, _conjugate(bind_linear(tangent, (rows, weights), own, function=function))]


def _transpose_hessian(
    cotangents: Any, *operands: Any, function: Function, moved: Moved, of_rows: bool
) -> list[Any]:
    own = _as_tangents(cotangents)
    if all(each is None for each in own):
        return [None] * len(operands)
    found = bind_linear(hessian, operands[:3], own, function=function, of_rows=moved[0])
    return [None, None, None, *_of_moved(found, moved)]


def _hessian_types(rows: Any, weights: Any, *_: Any, function: Function, **named: Any) -> list[Any]:
    own = weights if _has_weights(function) else weights.update(shape=(0,))
    return _primitives.gradient_types(rows, own, **named)


define_by(
    tangent, shifted_tangent, lambda *kinds, **named: _primitives.values_type(*kinds, **named)[0]
)
define_by(hessian, shifted_hessian, _hessian_types)
ad.primitive_jvps[values] = _values_jvp
ad.primitive_jvps[gradient] = _gradient_jvp
ad.primitive_jvps[matrix] = _matrix_jvp
ad.primitive_transposes[tangent] = _transpose_tangent
ad.primitive_transposes[gradient] = _transpose_gradient
ad.primitive_transposes[hessian] = _transpose_hessian
