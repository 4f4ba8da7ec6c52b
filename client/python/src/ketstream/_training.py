"""A call as a function of rows and weights, for the frameworks that differentiate it."""

from typing import Any

from numpy.typing import DTypeLike

from ketstream._client import Client
from ketstream._deadline import Deadline
from ketstream._errors import Error, InvalidInput
from ketstream._inputs.catalogue import Encoding, qubits_from_width
from ketstream._inputs.encoding import MAX_QUBITS, MAX_WIDE_QUBITS, Template, template_for
from ketstream._inputs.rows import as_rows
from ketstream._pipeline import whole
from ketstream._pipeline.gradient_sender import GradientSender, Share
from ketstream._pipeline.state_sender import States


def second_derivative() -> Error:
    return InvalidInput(
        "Ketstream gives first derivatives only, and this is a second one", cause="no_derivative"
    )


def table_shape(encoding: Encoding, shape: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
    """The dimensions that count an array's rows, and a row's length."""
    if not shape or (encoding == "basis" and shape[1:][-1:] != (1,)):
        return shape, 1
    return shape[:-1], shape[-1]


class Function:
    """It gives expectations, or with no observables states. `gpu` is where the arrays are."""

    def __init__(
        self,
        client: Client,
        encoding: Encoding,
        qubits: int | None,
        observables: tuple[object, ...] | None,
        dtype: DTypeLike,
        /,
        engine: str = "",
        timeout: float | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(client, Client):
            raise InvalidInput(f"the first argument must be a Client, not {type(client).__name__}")
        self.client, self.encoding, self.qubits = client, encoding, qubits
        self.observables, self.dtype, self.options = observables, dtype, options
        self.engine, self.timeout = engine, timeout

    def template(self, weights: object, columns: int) -> Template:
        options = {**self.options, "weights": weights}
        most = MAX_QUBITS if self.observables is None else MAX_WIDE_QUBITS
        qubits = self.qubits
        if qubits is None and isinstance(self.encoding, str):
            qubits = qubits_from_width(self.encoding, columns, most)
        template = template_for(self.encoding, qubits, self.dtype, options, most)
        return template if self.observables is None else template.measuring(self.observables)

    def values(self, template: Template, rows: object, gpu: int | None) -> States:
        deadline = self._deadline()
        gpu = self._shared(gpu, deadline)
        table = as_rows(rows, template.name, gpu)
        return self.client._run(template, table, gpu, self.engine, deadline)

    def gradient(
        self, template: Template, rows: object, cotangents: object, of_rows: bool, gpu: int | None
    ) -> list[Share]:
        """The loss changes by Re(conj(g) dz) for a complex z, and that goes for both ends."""
        deadline = self._deadline()
        gpu = self._shared(gpu, deadline)
        arrays = [as_rows(each, "", gpu) for each in (rows, cotangents)]
        if type(arrays[0]) is not type(arrays[1]):
            arrays = [as_rows(each, "", None) for each in (rows, cotangents)]
        session = self.client._ready(self.engine, deadline)

        def attempt() -> list[Share]:
            sender = GradientSender(session, template, of_rows, gpu, self.engine, deadline)
            return sender.shares(arrays[0], arrays[1], deadline)

        return whole.on_current_server(attempt, session, deadline)

    def matrix(self, rows: object, against: object, weights: object, gpu: int | None) -> States:
        gpu = self._shared(gpu, self._deadline())
        matrix: States = self.client.gram(
            rows,
            self.encoding,
            self.qubits,
            against=against,
            weights=weights,
            dtype=self.dtype,
            device=None if gpu is None else f"cuda:{gpu}",
            engine=self.engine,
            timeout=self.timeout,
            **self.options,
        )
        return matrix

    def _deadline(self) -> Deadline:
        return Deadline(self.timeout, self.client._settings.address)

    def _shared(self, gpu: int | None, deadline: Deadline) -> int | None:
        if gpu is None:
            return None
        session = self.client._ready(self.engine, deadline)
        return gpu if session.shares_gpu(gpu, self.engine, deadline) else None
