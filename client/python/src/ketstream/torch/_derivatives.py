"""The client's calls and their gradients as nodes with a rule for each of PyTorch's transforms.

    node        backward                   forward mode                 vmap
    Values      Gradient                   the shift rule               more rows
    Gradient    the shift rule             Gradient and the shift rule  more rows
    Matrix      through its rows' Values   through those too            a call for each example

Every rule is made of these nodes and of PyTorch's own operations, so the transforms compose to any
order. A node takes frozen arguments, tables of rows, and flat weights or None.
"""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch

from ketstream._circuits.circuit import Circuit
from ketstream._circuits.derived import with_weights_in_rows
from ketstream._operations.shapes import check_width, table_shape
from ketstream._operations.weights import check_weight_shape, joined_rows
from ketstream._training.library import Library
from ketstream._training.shift_rule import ShiftRule
from ketstream.torch import _tensors
from ketstream.torch._arguments import Arguments
from ketstream.torch._transforms import check_backward, never_compiled, unvectorized


def _constant(array: Any, beside: Any) -> Any:
    dtype = beside.dtype if array.dtype.kind == "f" else None
    return torch.tensor(np.ascontiguousarray(array), dtype=dtype, device=beside.device)


_LIBRARY = Library(torch, _constant, torch.detach, torch.func.vjp, lambda a, b: a.to(b) @ b)


def table_of(call: Arguments, rows: Any) -> Any:
    leading, columns = table_shape(call.encoding, tuple(rows.shape))
    check_width(call.encoding, columns)
    return rows.reshape(math.prod(leading), columns)


def flat_weights(call: Arguments, weights: Any) -> Any:
    if weights is None or not isinstance(call.encoding, Circuit):
        return weights
    check_weight_shape(call.encoding, tuple(weights.shape))
    return weights.reshape(-1)


def _in_double(tensor: Any, rows: Any) -> Any:
    """Angles are worked out and shifted in double precision, as the engines' own are."""
    if tensor is None:
        return None
    return tensor.to(rows.device, torch.complex128 if tensor.is_complex() else torch.float64)


def _shifting(
    call: Arguments, rows: Any, weights: Any, tangents: Sequence[Any]
) -> tuple[ShiftRule, list[Any], list[Any]]:
    """The rule, its point and its tangents."""
    expansion = call.function_for(rows).expansion(rows.shape[1], rows.is_complex())
    own = call.of_circuit(expansion.circuit)

    def evaluate(z: Any) -> Any:
        result = Values.apply(own, z.flatten(0, 1), None)
        return _in_double(result.unflatten(0, z.shape[:2]), z)

    point = rows, rows.real.new_zeros(0) if weights is None else weights
    rule = ShiftRule(_LIBRARY, expansion, evaluate)
    moved = [_in_double(each, rows) for each in tangents]
    return rule, [_in_double(each, rows) for each in point], moved


def _tangent_of(
    call: Arguments, rows: Any, weights: Any, tangents: Sequence[Any], like: Any
) -> Any:
    """The tangent of the result `like`."""
    found = None
    if any(each is not None for each in tangents):
        rule, point, tangents = _shifting(call, rows, weights, tangents)
        found = rule.tangent(point, tangents)
    return torch.zeros_like(like) if found is None else found.to(like.dtype)


def _second_order(
    call: Arguments, rows: Any, weights: Any, cotangents: Any, *tangents: Any
) -> tuple[Any, ...]:
    """The tangents of the rows' gradient, of the weights' gradient and of the result."""
    rule, point, moved = _shifting(call, rows, weights, tangents)
    tangent, products = rule.tangent_and_hessian_product(point, moved, _in_double(cotangents, rows))
    found = [*(products or (None, None)), tangent]
    return tuple(
        None if own is None else torch.zeros_like(own) if each is None else each.to(own)
        for each, own in zip(found, (rows, weights, cotangents), strict=True)
    )


@contextlib.contextmanager
def _primals(context: Any) -> Iterator[list[Any]]:
    """A forward-mode rule's saved tensors, without the tangents that the rule is given.

    PyTorch turns forward mode off inside a rule, which would make a tangent's own tangent 0.
    """
    forward = torch.autograd.forward_ad
    with forward._set_fwd_grad_enabled(True):
        yield [
            each if each is None else forward.unpack_dual(each).primal
            for each in context.saved_tensors
        ]


def _examples(size: int, axes: Sequence[int | None], tensors: Sequence[Any]) -> list[Any]:
    """Each tensor with vmap's examples as its first dimension."""
    return [
        None
        if each is None
        else each.expand(size, *each.shape)
        if axis is None
        else each.movedim(axis, 0)
        for each, axis in zip(tensors, axes, strict=True)
    ]


def _carrying_weights(call: Arguments, rows: Any, weights: Any) -> tuple[Arguments, Any]:
    """The call and its one table, for (examples, rows, values) and (examples, weights)."""
    circuit, is_complex = cast(Circuit, call.encoding), rows.is_complex()
    own = _in_double(rows, rows), _in_double(weights, rows)[:, None]
    joined = joined_rows(torch, circuit, *own, is_complex)
    return call.of_circuit(with_weights_in_rows(circuit, is_complex)), joined.flatten(0, 1)


class _Node(torch.autograd.Function):  # type: ignore[misc]
    """The first input is the call, and the next `tensors` are saved."""

    @staticmethod
    def save(context: Any, call: Arguments, *tensors: Any) -> None:
        context.call = call
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)
        # The shift rule then passes over the gates that no tangent reaches.
        context.set_materialize_grads(False)


class Values(_Node):
    """States, expectations, moments or probabilities."""

    @staticmethod
    def forward(call: Arguments, rows: Any, weights: Any) -> Any:
        return _tensors.values(call.prepared_for(rows, weights), rows, weights)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        _Node.save(context, *inputs)
        context.result = output.shape, output.dtype

    @staticmethod
    @never_compiled
    def backward(context: Any, cotangents: Any) -> tuple[Any, ...]:
        rows, weights = context.saved_tensors
        of_rows, of_weights = context.needs_input_grad[1:]
        found = gradients(
            context.call, (of_rows, False, of_weights), cotangents, rows, None, weights
        )
        return None, *found[::2]

    @staticmethod
    def jvp(context: Any, _: Any, *tangents: Any) -> Any:
        with _primals(context) as (rows, weights):
            shape, dtype = context.result
            like = torch.zeros((), dtype=dtype, device=rows.device).expand(shape)
            return unvectorized(
                lambda *own: (_tangent_of(context.call, rows, weights, own, like),), *tangents
            )[0]

    @staticmethod
    def vmap(info: Any, axes: Any, call: Arguments, rows: Any, weights: Any) -> Any:
        each_rows, each_weights = _examples(info.batch_size, axes[1:], (rows, weights))
        if axes[2] is None:
            result = Values.apply(call, each_rows.flatten(0, 1), weights)
        else:
            result = Values.apply(*_carrying_weights(call, each_rows, each_weights), None)
        return result.unflatten(0, each_rows.shape[:2]), 0


class Gradient(_Node):
    """The gradients of the rows and of the weights. One that isn't `wanted` is None."""

    @staticmethod
    def forward(call: Arguments, rows: Any, weights: Any, cotangents: Any, wanted: Any) -> Any:
        prepared = call.prepared_for(rows, weights)
        return _tensors.value_gradients(prepared, wanted, cotangents, rows, weights, False)

    @staticmethod
    def setup_context(context: Any, inputs: Any, _: Any) -> None:
        _Node.save(context, *inputs[:4])
        context.wanted = inputs[4]

    @staticmethod
    @never_compiled
    def backward(context: Any, *given: Any) -> tuple[Any, ...]:
        """The Hessian is symmetric, so the gradients' cotangents serve as the point's tangents."""
        if all(each is None for each in given):
            return (None,) * 5
        rule = functools.partial(_second_order, context.call, *context.saved_tensors)
        found = zip(unvectorized(rule, *given), context.needs_input_grad[1:4], strict=True)
        return None, *(each if is_wanted else None for each, is_wanted in found), None

    @staticmethod
    def jvp(context: Any, _: Any, *tangents: Any) -> Any:
        call, wanted = context.call, context.wanted

        def rule(of_rows: Any, of_weights: Any, of_cotangents: Any) -> tuple[Any, ...]:
            terms = []
            if of_cotangents is not None:
                terms.append(Gradient.apply(call, rows, weights, of_cotangents, wanted))
            if of_rows is not None or of_weights is not None:
                terms.append(_second_order(call, rows, weights, cotangents, of_rows, of_weights))
            return tuple(sum(each[k] for each in terms) if wanted[k] else None for k in (0, 1))

        with _primals(context) as (rows, weights, cotangents):
            return unvectorized(rule, *tangents[:3])

    @staticmethod
    def vmap(info: Any, axes: Any, call: Arguments, *arguments: Any) -> Any:
        *tensors, wanted = arguments
        rows, weights, cotangents = _examples(info.batch_size, axes[1:4], tensors)
        counts, cotangents = rows.shape[:2], cotangents.flatten(0, 1)
        if axes[2] is None and not wanted[1]:
            of_rows, _ = Gradient.apply(call, rows.flatten(0, 1), tensors[1], cotangents, wanted)
            return (of_rows.unflatten(0, counts), None), (0, None)
        # Each example's gradient of the weights is the sum over its own rows.
        own, joined = _carrying_weights(call, rows, weights)
        both = Gradient.apply(own, joined, None, cotangents, (True, False))[0].unflatten(0, counts)
        of_weights, of_rows = both[..., : weights.shape[1]].sum(1), both[..., weights.shape[1] :]
        if rows.is_complex():
            of_rows = torch.complex(of_rows[..., ::2], of_rows[..., 1::2])
        found = (
            of_rows.to(rows) if wanted[0] else None,
            of_weights.to(weights) if wanted[1] else None,
        )
        return found, tuple(0 if each else None for each in wanted)


def _overlaps(call: Arguments, rows: Any, against: Any, weights: Any) -> tuple[Any, Any, Any]:
    """The states L and R, and O = L R^H, of which the matrix is |O|^2."""
    call.function_for(rows).check_matrix_has_gradient()
    left = Values.apply(call.of_states(), rows, weights)
    right = (
        left
        if against is None
        else Values.apply(call.of_states(), against.to(rows.device), weights)
    )
    return left, right, left @ right.mH


def _off_diagonal(matrix: Any) -> Any:
    """A symmetric matrix's diagonal is constant. In sqrt(1 - K), its cotangent is infinite."""
    return torch.where(torch.eye(len(matrix), dtype=torch.bool, device=matrix.device), 0, matrix)


def _matrix_gradients(
    call: Arguments, wanted: Any, rows: Any, against: Any, weights: Any, cotangents: Any
) -> tuple[Any, Any, Any]:
    """For K's cotangent G and M = 2 G * O, the cotangent of L is M R, and that of R is M^H L."""
    left, right, overlaps = _overlaps(call, rows, against, weights)
    factors = (
        2 * (_off_diagonal(cotangents + cotangents.T) if against is None else cotangents) * overlaps
    )
    found: list[Any] = [None, None]
    of_weights = []
    for side, table in enumerate((rows, against)):
        if table is not None and (wanted[side] or wanted[2]):
            product = factors.mH @ left if side else factors @ right
            own = wanted[side], wanted[2]
            found[side], term = Gradient.apply(
                call.of_states(), table, weights, product.to(table.device), own
            )
            of_weights.append(term)
    return found[0], found[1], sum(of_weights) if wanted[2] else None


class Matrix(_Node):
    """The host's own Gram matrix, so its values are the same under every transform."""

    @staticmethod
    def forward(call: Arguments, rows: Any, against: Any, weights: Any) -> Any:
        return _tensors.matrix(call.function_for(rows), rows, against, weights)

    @staticmethod
    def setup_context(context: Any, inputs: Any, _: Any) -> None:
        _Node.save(context, *inputs)

    @staticmethod
    @never_compiled
    def backward(context: Any, cotangents: Any) -> tuple[Any, ...]:
        wanted = context.needs_input_grad[1:]
        return None, *gradients(context.call, wanted, cotangents, *context.saved_tensors)

    @staticmethod
    def jvp(context: Any, _: Any, *tangents: Any) -> Any:
        states = context.call.of_states()

        def rule(of_rows: Any, of_against: Any, of_weights: Any) -> tuple[Any]:
            moved = _tangent_of(states, rows, weights, (of_rows, of_weights), left)
            half = 2 * (overlaps.conj() * (moved @ right.mH)).real
            if against is None:
                return (_off_diagonal(half + half.T),)
            moved = _tangent_of(states, against, weights, (of_against, of_weights), right)
            return (half + 2 * (overlaps.conj() * (left @ moved.to(left.device).mH)).real,)

        with _primals(context) as (rows, against, weights):
            left, right, overlaps = _overlaps(context.call, rows, against, weights)
            return unvectorized(rule, *tangents)[0]

    @staticmethod
    def vmap(info: Any, axes: Any, call: Arguments, *tensors: Any) -> Any:
        each = _examples(info.batch_size, axes[1:], tensors)
        results = [
            Matrix.apply(call, *(None if own is None else own[number] for own in each))
            for number in range(info.batch_size)
        ]
        return torch.stack(results), 0


def gradients(
    call: Arguments, wanted: Sequence[bool], cotangents: Any, *tensors: Any
) -> tuple[Any, ...]:
    """The gradients of the rows, `against` and the weights, which may have any of their shapes.

    They can be differentiated again, and the cotangents may be batched.
    """
    if cotangents is None or not any(wanted):
        return None, None, None
    check_backward(cotangents)
    rows, against, weights = tensors
    x, w = table_of(call, rows), flat_weights(call, weights)

    def rule(given: Any) -> tuple[Any, ...]:
        if call.method == "gram":
            y = None if against is None else table_of(call, against)
            found = _matrix_gradients(call, wanted, x, y, w, given)
        else:
            given = given.reshape(len(x), given.shape[-1])
            of_rows, of_weights = Gradient.apply(call, x, w, given, (wanted[0], wanted[2]))
            found = of_rows, None, of_weights
        pairs = zip(found, tensors, strict=True)
        return tuple(None if each is None else each.reshape(own.shape) for each, own in pairs)

    return unvectorized(rule, cotangents)
