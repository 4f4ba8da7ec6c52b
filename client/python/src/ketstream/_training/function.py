"""A call as a function of rows and weights, for the frameworks that differentiate it."""

import copy
import functools
from collections.abc import Mapping
from typing import Any, Literal

from numpy.typing import DTypeLike

from ketstream._circuits.circuit import Circuit
from ketstream._circuits.encodings import circuit_of
from ketstream._client import Client
from ketstream._deadline import Deadline, check_seconds
from ketstream._errors import InvalidInput
from ketstream._inputs.rows import as_rows
from ketstream._operations import operation
from ketstream._operations.catalogue import (
    OPTIONS,
    Encoding,
    Options,
    fewest_qubits,
    qubits_from_width,
)
from ketstream._operations.template import (
    MAX_QUBITS,
    MAX_WIDE_QUBITS,
    WEIGHTS_LATER,
    Template,
    most_qubits_for,
    state_type,
    template_for,
    with_weights,
)
from ketstream._operations.weights import naming_weights
from ketstream._pipeline.placement import check_engine
from ketstream._pipeline.transport import Result
from ketstream._training.shift_rule import Expansion, expansion_of
from ketstream.v1 import encoder_pb2 as pb

# "moments" is the method behind variances, whose result is that of the operation `moments`.
Method = Literal["encode", "expect", "moments", "probabilities", "gram"]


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
        self.client, self.method, self.encoding = client, method, encoding
        self._engine, self._timeout = own.pop("engine", ""), own.pop("timeout", None)
        check_engine(self._engine)
        check_seconds("timeout", self._timeout)
        is_gram = method == "gram"
        self._outlets = {name: own.pop(name, None) for name in ("out", "progress") if is_gram}
        observables = own.pop("observables") if method in ("expect", "moments") else ()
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

    def plain_options(self, of_encoding: bool = True) -> dict[str, Any]:
        """The options as they were read, without `out` and `progress`."""
        options: dict[str, Any] = {"engine": self._engine, "timeout": self._timeout}
        if read := self.unweighted.observables:
            options["observables"] = [read]
        if self.method == "probabilities":
            header = pb.Batch.FromString(self.unweighted.header)
            options["of"] = list(header.measured_qubits) or None
        return options | _options_in(self.unweighted._encoding) if of_encoding else options

    def of_circuit(self, circuit: Circuit) -> "Function":
        """The same call with another circuit. That of `gram` gives states."""
        method = "encode" if self.method == "gram" else self.method
        dtype, options = self.unweighted.state_type, self.plain_options(of_encoding=False)
        return Function(self.client, method, circuit, None, circuit.inputs, dtype, options)

    def expansion(self, columns: int, is_complex: bool) -> Expansion:
        """For the shift rule, on rows of this length and kind."""
        circuit = self.encoding
        if not isinstance(circuit, Circuit):
            circuit = _circuit_in(self.unweighted._encoding, columns)
        return expansion_of(circuit, is_complex, 1 if self.method in ("encode", "gram") else 2)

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
                f"a matrix's gradient takes up to {MAX_QUBITS} qubits, and this matrix of "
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


def _options_in(header: bytes) -> dict[str, Any]:
    """The options of a built-in encoding, as Python's own numbers, text and lists."""
    options = {}
    for field, value in pb.Batch.FromString(header).encoding.ListFields():
        if isinstance(value, pb.Complex):
            value = complex(value.real, value.imag)
        elif isinstance(value, pb.Entanglement):
            pairs = [[pair.first, pair.second] for pair in value.pairs]
            value = value.name if value.HasField("name") else pairs
        if field.name in Options.__annotations__:
            options[field.name] = value
    return options


@functools.lru_cache(maxsize=16)
def _circuit_in(header: bytes, columns: int) -> Circuit:
    encoding = pb.Batch.FromString(header).encoding
    options = OPTIONS.get(encoding.name, {}) | _options_in(header)
    return circuit_of(encoding.name, encoding.qubits, columns, options)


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
    of = options.pop("of") if method == "probabilities" else None
    most = MAX_WIDE_QUBITS if method in ("expect", "moments", "gram") else most_qubits_for(of)
    if isinstance(encoding, Circuit):
        options = {**options, "weights": WEIGHTS_LATER}
    elif qubits is None and isinstance(encoding, str):
        qubits = (fewest_qubits if method == "gram" else qubits_from_width)(encoding, columns, most)
    template = template_for(encoding, qubits, state_type(dtype, method != "encode"), options, most)
    if method == "probabilities":
        return template.probabilities(of)
    if method == "moments":
        return template.measuring(observables, operation.moments)
    return template.measuring(observables) if method == "expect" else template
