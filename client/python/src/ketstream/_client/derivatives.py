"""The client's methods that give gradients and Jacobians."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import DTypeLike

from ketstream._circuits.circuit import Circuit
from ketstream._client.arranged import Arranged
from ketstream._client.base import BaseClient
from ketstream._deadline import Deadline
from ketstream._errors import InvalidInput, bad_rows, prefixed
from ketstream._inputs.rows import as_numbers
from ketstream._memory import new_array
from ketstream._operations import operation
from ketstream._operations.catalogue import Encoding, Options, lists_encodings, qubits_for
from ketstream._operations.shapes import Shape
from ketstream._operations.template import Template, most_qubits_for, state_type, template_for
from ketstream._operations.weights import naming_weights, sets_before, split_arrays
from ketstream._types import Array, wire_type

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True, eq=False)
class Derivatives:
    """What `Client.gradient` and `Client.jacobian` return.

    `rows` is None if there were none, or with `row_gradient=False`. `weights` is a dict if the
    weights were one, and is empty if there were none.
    """

    __module__ = "ketstream"

    rows: Any
    weights: Any


def _summed_to(array: Array, shape: Shape) -> Array:
    """The gradient of an array of this shape, from that of its broadcast copy."""
    if array.shape == shape:
        return array
    padded = (1,) * (array.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != array.shape[axis])
    return cast(Array, array.sum(axes).reshape(shape))


class _Differentiated:
    """A call's arrays, and the way back from its tables of derivatives to the caller's shapes."""

    def __init__(
        self, rows: object, encoding: Encoding, options: Mapping[str, Any], row_gradient: bool
    ) -> None:
        self.wants_rows = bool(row_gradient) and rows is not None
        rows = None if rows is None else as_numbers(rows)
        self.call = Arranged(rows, encoding, options, None)
        table = cast(Array, self.call.table)
        self.table = table if table.dtype.kind in "fc" else table.astype(float)
        self._rows, self._encoding, self._weights = rows, encoding, options.get("weights")
        # Weights that are in the rows get their derivatives there.
        self.of_rows = self.wants_rows or bool(self.call.sets)

    def template(
        self, qubits: int | None, dtype: DTypeLike, observables: object, of: object
    ) -> Template:
        if observables is not None and of is not None:
            raise InvalidInput("give observables or of, but not both", cause="bad_observable")
        call, most = self.call, most_qubits_for(observables, of)
        qubits = qubits_for(call.encoding, qubits, self.table, most)
        template = template_for(call.encoding, qubits, state_type(dtype, True), call.options, most)
        if observables is not None:
            return template.measuring(observables)
        return template if of is None else template.probabilities(of)

    def separated(self, by_weights: Array, by_rows: Array | None) -> tuple[Array, Array | None]:
        """Takes the weights' derivatives out of the rows', if the rows carried the weights."""
        count, in_pairs = getattr(self.call.encoding, "_weights_in_row", (0, False))
        if not count:
            return by_weights, by_rows
        assert by_rows is not None
        own = by_rows[..., count:]
        return by_rows[..., :count], own[..., ::2] + 1j * own[..., 1::2] if in_pairs else own

    def shaped_rows(self, flat: Array | None, front: Shape) -> Array | None:
        """From the dimensions `front` and then a flat row."""
        if flat is None or self._rows is None or not self.wants_rows:
            return None
        own = self._rows.shape[len(self.call.row_dimensions) :]
        kind = self._rows.dtype if self._rows.dtype.kind in "fc" else np.dtype(float)
        # A circuit with no inputs is sent one value for an empty row.
        return flat[..., : math.prod(own)].reshape(front + own).astype(wire_type(kind), copy=False)

    def shaped_weights(self, flat: Array, front: Shape | None) -> Any:
        """From (front..., weights). With None, the result has the very shapes of the weights."""
        given = self._weights
        if isinstance(given, Mapping):
            circuit = cast(Circuit, self._encoding)
            arrays = split_arrays(circuit, flat)
            if front is not None:
                return arrays
            return {name: _like(arrays[name], flat.ndim - 1, given[name]) for name in given}
        shape = (0,) if given is None else tuple(np.shape(cast(Any, given)))
        return flat.reshape(shape if front is None else front + shape[len(self.call.sets) :])


def _like(gradient: Array, depth: int, given: Any) -> Array:
    """One named array's gradient, whose first `depth` dimensions count all of the call's sets."""
    shape, own = tuple(np.shape(given)), gradient.shape[depth:]
    sets = sets_before(own, shape) or ()
    return _summed_to(gradient, sets + own).reshape(shape)


class Gradients(BaseClient):
    @lists_encodings
    def gradient(
        self,
        rows: object,
        encoding: Encoding,
        cotangents: object,
        qubits: int | None = None,
        *,
        observables: object = None,
        of: int | Iterable[int] | None = None,
        row_gradient: bool = True,
        dtype: DTypeLike = "complex128",
        engine: str = "",
        timeout: float | None = None,
        **options: "Unpack[Options]",
    ) -> Derivatives:
        """Returns a loss's gradient for the rows and the weights, each in its own shape.

        `cotangents` are the loss's gradient for the result of `expect` with `observables`, or of
        `probabilities` with `of`, and have that result's shape. With neither they are complex, and
        for the states. For a complex z, a gradient g says that the loss changes by Re(conj(g) dz).
        """
        deadline = Deadline(timeout, self._settings.address)
        own = _Differentiated(rows, encoding, options, row_gradient)
        forward, call = own.template(qubits, dtype, observables, of), own.call
        given = _cotangents(cotangents, call.leading, forward.operation.arrays.outputs[0])
        template = forward.computing(
            operation.gradient(forward.operation, forward.weights, own.of_rows)
        )
        with naming_weights(call.encoding):
            shares = self._by_batch(template, [own.table, given], None, engine, deadline)
        terms, *parts = (cast(tuple[Array, ...], each) for each in zip(*shares, strict=True))
        by_rows = _joined(parts[0]).reshape(*call.leading, own.table.shape[1]) if parts else None
        by_weights, by_rows = own.separated(sum(terms[1:], terms[0])[0], by_rows)
        if by_rows is not None:
            by_rows = _summed_to(by_rows, (*call.row_dimensions, by_rows.shape[-1]))
        by_weights = _summed_to(by_weights, (*call.sets, by_weights.shape[-1]))
        return Derivatives(
            own.shaped_rows(by_rows, call.row_dimensions), own.shaped_weights(by_weights, None)
        )

    @lists_encodings
    def jacobian(
        self,
        rows: object,
        encoding: Encoding,
        qubits: int | None = None,
        *,
        observables: object = None,
        of: int | Iterable[int] | None = None,
        row_gradient: bool = True,
        dtype: DTypeLike = "complex128",
        engine: str = "",
        timeout: float | None = None,
        **options: "Unpack[Options]",
    ) -> Derivatives:
        """Returns each row's derivatives of its expectations, or of the probabilities of `of`.

        The shape of `.rows` is (rows, outputs, inputs), and that of `.weights` is
        (rows, outputs, *weight_shape).
        """
        deadline = Deadline(timeout, self._settings.address)
        if observables is None and of is None:
            raise InvalidInput(
                "a Jacobian needs observables, or for probabilities the qubits `of`",
                cause="bad_observable",
            )
        own = _Differentiated(rows, encoding, options, row_gradient)
        forward, call, table = own.template(qubits, dtype, observables, of), own.call, own.table
        columns = table.shape[1] if own.of_rows else None
        template = forward.computing(
            operation.jacobian(forward.operation, forward.weights, columns)
        )
        front = *(call.leading or (1,)), forward.operation.arrays.outputs[0].columns
        # This refuses a result that no memory holds, before any of it is computed.
        new_array((*front, forward.weights + (columns or 0)), np.dtype(float))
        with naming_weights(call.encoding):
            shares = self._by_batch(template, [table], None, engine, deadline)
        by_weights, *by_rows = (_joined(each) for each in zip(*shares, strict=True))
        by_weights, flat_rows = own.separated(
            by_weights.reshape(*front, forward.weights),
            by_rows[0].reshape(*front, table.shape[1]) if by_rows else None,
        )
        return Derivatives(own.shaped_rows(flat_rows, front), own.shaped_weights(by_weights, front))


def _joined(parts: tuple[Any, ...]) -> Array:
    return cast(Array, parts[0] if len(parts) == 1 else np.concatenate(parts))


def _cotangents(given: object, leading: Shape, result: operation.NamedArray) -> Array:
    """As a table of the result's type."""
    with prefixed("cotangents: "):
        array = as_numbers(given)
    assert result.dtype is not None
    shape = *(leading or (1,)), result.columns
    if array.shape not in (shape, (*leading, result.columns)):
        raise bad_rows(
            f"the cotangents have the shape {array.shape}, but the {result.name} have {shape}"
        )
    if (array.dtype.kind == "c") != (result.dtype.kind == "c"):
        raise bad_rows(
            f"the cotangents of {result.name} must be real"
            if array.dtype.kind == "c"
            else "the cotangents of states must be complex; otherwise give observables or of"
        )
    return array.astype(result.dtype, copy=False).reshape(-1, result.columns)
