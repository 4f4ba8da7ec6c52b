"""A call as a function of rows and weights, for the frameworks that differentiate it."""

import copy
from collections.abc import Mapping
from typing import Any, Literal

from numpy.typing import DTypeLike

from ketstream._circuits.circuit import Circuit
from ketstream._client import Client
from ketstream._deadline import Deadline, check_seconds
from ketstream._errors import Error, InvalidInput
from ketstream._inputs.rows import as_rows
from ketstream._operations import operation
from ketstream._operations.catalogue import Encoding, fewest_qubits, qubits_from_width
from ketstream._operations.template import (
    MAX_QUBITS,
    MAX_WIDE_QUBITS,
    WEIGHTS_LATER,
    Template,
    state_type,
    template_for,
    with_weights,
)
from ketstream._operations.weights import naming_weights
from ketstream._pipeline.placement import check_engine
from ketstream._pipeline.transport import Result

Method = Literal["encode", "expect", "probabilities", "gram"]


def second_derivative() -> Error:
    return InvalidInput(
        "Ketstream gives first derivatives only, and this is a second one", cause="no_derivative"
    )


def forward_mode(remedy: str) -> Error:
    return InvalidInput(
        f"Ketstream gives first derivatives only, and in reverse mode only: use {remedy}",
        cause="no_derivative",
    )


def gradient_of(template: Template, weights: int, of_rows: bool) -> Template:
    """The template of the backward call, for a circuit with this many weights."""
    return template.computing(operation.gradient(template.operation, weights, of_rows))


class Function:
    """One of a client's methods, with all of its arguments but the rows and the weights.

    `options` are the method's keywords, such as `observables`. They are read once, here, so a
    caller may change them afterwards. Functions that compute the same thing are equal, which lets
    JAX reuse what it has compiled. In each method, `gpu` is where the arrays are.
    """

    def __init__(
        self,
        client: Client,
        method: Method,
        encoding: Encoding,
        qubits: int | None,
        columns: int,
        dtype: DTypeLike,
        options: Mapping[str, Any],
    ) -> None:
        if not isinstance(client, Client):
            raise InvalidInput(f"the first argument must be a Client, not {type(client).__name__}")
        own = dict(options)
        self.client, self.encoding = client, encoding
        self._engine, self._timeout = own.pop("engine", ""), own.pop("timeout", None)
        check_engine(self._engine)
        check_seconds("timeout", self._timeout)
        is_gram = method == "gram"
        self._outlets = {name: own.pop(name, None) for name in ("out", "progress") if is_gram}
        observables = own.pop("observables") if method == "expect" else ()
        self.unweighted = _template(method, encoding, qubits, columns, dtype, observables, **own)
        self._gram_options = copy.deepcopy(own) if is_gram and own else {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def content(self) -> tuple[object, ...]:
        """What it computes, as a key."""
        read = self.unweighted.observables
        return self.encoding, self.unweighted.header, read and read.matrix_digest

    def deadline(self) -> Deadline:
        """For a call that starts now."""
        return Deadline(self._timeout, self.client._settings.address)

    def template(self, weights: object) -> Template:
        return with_weights(self.unweighted, self.encoding, weights)

    def values(
        self, template: Template, rows: object, gpu: int | None, deadline: Deadline | None = None
    ) -> Result:
        """The method's result for each row, which for `gram` is its state."""
        deadline = deadline or self.deadline()
        gpu = self._shared(gpu, deadline)
        table = as_rows(rows, template.name, gpu)
        with naming_weights(self.encoding):
            return self.client._values(template, table, gpu, self._engine, deadline)

    def gradient(
        self,
        template: Template,
        rows: object,
        cotangents: object,
        of_rows: bool,
        gpu: int | None,
        deadline: Deadline | None = None,
    ) -> list[list[Result]]:
        """For each batch, its term of the weights' gradient and, if `of_rows`, its rows' gradient.

        The loss changes by Re(conj(g) dz) for a complex z, and that goes for both ends.
        """
        deadline = deadline or self.deadline()
        gpu = self._shared(gpu, deadline)
        arrays = [as_rows(each, "", gpu) for each in (rows, cotangents)]
        if type(arrays[0]) is not type(arrays[1]):
            arrays = [as_rows(each, "", None) for each in (rows, cotangents)]
        backward = gradient_of(template, template.weights, of_rows)
        return self.client._by_batch(backward, arrays, gpu, self._engine, deadline)

    def matrix(self, rows: object, against: object, weights: object, gpu: int | None) -> Result:
        gpu = self._shared(gpu, self.deadline())
        matrix: Result = self.client.gram(
            rows,
            self.encoding,
            self.unweighted.qubits,
            against=against,
            weights=weights,
            dtype=self.unweighted.state_type,
            device=None if gpu is None else f"cuda:{gpu}",
            engine=self._engine,
            timeout=self._timeout,
            **self._outlets,
            **self._gram_options,
        )
        return matrix

    def check_matrix_has_gradient(self) -> None:
        """A matrix may be far wider than the states from which its gradient is composed."""
        if self.unweighted.qubits > MAX_QUBITS:
            raise InvalidInput(
                f"gradients take up to {MAX_QUBITS} qubits, and this matrix of "
                f"{self.unweighted.name} has {self.unweighted.qubits}",
                cause="no_derivative",
            )

    def _key(self) -> tuple[object, ...]:
        call = self.client, self._engine, self._timeout, *map(id, self._outlets.values())
        return self.content(), *call

    def _shared(self, gpu: int | None, deadline: Deadline) -> int | None:
        if gpu is None:
            return None
        host = self.client._ready(self._engine, deadline)
        return gpu if host.shares_gpu(gpu, self._engine, deadline) else None


def _template(
    method: Method,
    encoding: Encoding,
    qubits: int | None,
    columns: int,
    dtype: DTypeLike,
    observables: tuple[object, ...],
    /,
    **options: Any,
) -> Template:
    most = MAX_WIDE_QUBITS if method in ("expect", "gram") else MAX_QUBITS
    of = options.pop("of") if method == "probabilities" else None
    if isinstance(encoding, Circuit):
        options = {**options, "weights": WEIGHTS_LATER}
    elif qubits is None and isinstance(encoding, str):
        qubits = (fewest_qubits if method == "gram" else qubits_from_width)(encoding, columns, most)
    template = template_for(encoding, qubits, state_type(dtype, method != "encode"), options, most)
    if method == "probabilities":
        return template.probabilities(of)
    return template.measuring(observables) if method == "expect" else template
