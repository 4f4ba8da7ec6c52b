"""A client of one Ketstream server."""

import copy
import dataclasses
import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import DTypeLike

from ketstream._circuits.circuit import Circuit
from ketstream._deadline import Deadline
from ketstream._embedded.host import EmbeddedHost
from ketstream._errors import InvalidInput, Unauthenticated, bad_circuit, prefixed
from ketstream._inputs.names import names_of
from ketstream._inputs.rows import Rows, as_host_rows, as_rows, in_order, is_basis, layout_of
from ketstream._memory import own_copy
from ketstream._operations import operation
from ketstream._operations.catalogue import (
    CallOptions,
    Encoding,
    Options,
    StreamOptions,
    fewest_qubits,
    index_bits,
    lists_encodings,
    qubits_from_width,
)
from ketstream._operations.measured import basis_qubits_for, measured_qubits
from ketstream._operations.observables import as_list
from ketstream._operations.template import (
    MAX_QUBITS,
    MAX_WIDE_QUBITS,
    Template,
    basis_qubits_to_measure,
    state_type,
    template_for,
)
from ketstream._pipeline import sender
from ketstream._pipeline.host import Host
from ketstream._pipeline.matrix import Matrix, check_out
from ketstream._pipeline.placement import check_engine, gpu_of
from ketstream._pipeline.stream import LateStream, Stream
from ketstream._pipeline.transport import Result, Transport
from ketstream._pipeline.window import batches_of
from ketstream._remote.host import RemoteHost
from ketstream._rpc import credentials
from ketstream._rpc.batch import Batch
from ketstream._settings import LOCAL, File, Settings, check_count, default_address
from ketstream._token import Token
from ketstream._types import Array
from ketstream.v1 import encoder_pb2 as pb

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A compiled graph holds only text, so it finds its client here by the client's `_name`.
named_clients: "weakref.WeakValueDictionary[str, Client]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def _qubits_for(encoding: Encoding, qubits: int | None, table: Rows, most: int) -> int | None:
    if qubits is not None or not isinstance(encoding, str):
        return qubits
    if encoding == "basis" and isinstance(table, np.ndarray):
        return index_bits([table], most)
    return qubits_from_width(encoding, table.shape[1], most)


class Client:
    """Talks to the server at "host:port" or "unix:path", which it connects to on first use.

    The address "local" runs the server's engines inside this process, and all of its clients share
    them. The default is $KETSTREAM_SERVER, or else 127.0.0.1:50051.

    It keeps its calls to the server open between uses. Threads may share a client.
    A copy of it in another process makes its own connections.

    `connections` is how many a stream spreads its batches over, unless it shares host memory.
    `shared_memory` is whether it does: by default on a Unix socket, and if True on loopback too.
    `shared_host_bytes` is the most of that memory, which the server pins. `copy_threads` defaults
    to half the cores, up to 8. `retries` is how often a batch is resent if its server goes away.

    `tls` trusts the system's authorities, and `ca_file` those in a PEM file. `cert_file` and
    `key_file` are for mutual TLS. `token` is a bearer token, and `token_file` holds one. Files are
    read again for each call, so they can be renewed.

    A pickled client doesn't hold its `token`. Workers on this machine get the token from this
    process while it runs. A later program names a file with one in $KETSTREAM_CLIENT_TOKEN_FILE.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        connect_timeout: float = 5,
        connections: int = 4,
        shared_memory: bool | None = None,
        shared_host_bytes: int = 4 << 30,
        copy_threads: int | None = None,
        retries: int = 3,
        tls: bool = False,
        ca_file: File = None,
        cert_file: File = None,
        key_file: File = None,
        token: str | None = None,
        token_file: File = None,
    ) -> None:
        address = default_address() if address is None else address
        self._settings = Settings(
            address,
            connect_timeout,
            connections,
            shared_memory,
            shared_host_bytes,
            copy_threads,
            retries,
            tls,
            ca_file,
            cert_file,
            key_file,
            credentials.token_for(address, token),
            token_file,
        )
        # By process, so that a forked child never touches or drops what it has inherited.
        self._hosts: dict[int, Host] = {}
        self._name = f"{address} #{next(_numbers)}"
        named_clients[self._name] = self

    @overload
    def encode(
        self,
        rows: object,
        encoding: Encoding,
        qubits: int | None = None,
        *,
        device: Literal["cpu"] | None = None,
        **options: "Unpack[CallOptions]",
    ) -> Array: ...

    @overload
    def encode(
        self,
        rows: object,
        encoding: Encoding,
        qubits: int | None = None,
        *,
        device: object,
        **options: "Unpack[CallOptions]",
    ) -> Any: ...

    @lists_encodings
    def encode(
        self,
        rows: object,
        encoding: Encoding,
        qubits: int | None = None,
        *,
        dtype: DTypeLike = "complex128",
        device: object = None,
        engine: str = "",
        timeout: float | None = None,
        **options: "Unpack[Options]",
    ) -> Result:
        """Returns the rows' states, as an array of shape (rows, 2**qubits).

        A flat array is one row, except for `basis`, where it is one index for each row. With
        `device="cuda"` or "cuda:N" the result is a CudaArray on that GPU. `engine` is the name or
        UUID of the server's device to use. `timeout` is in seconds, for the whole call. `options`
        are the encoding's own. `qubits` defaults to the fewest that fit the rows.
        """
        deadline = Deadline(timeout, self._settings.address)
        gpu = gpu_of(device)
        table = as_rows(rows, encoding, gpu)
        qubits = _qubits_for(encoding, qubits, table, MAX_QUBITS)
        template = template_for(encoding, qubits, dtype, options)
        return self._values(template, table, gpu, engine, deadline)

    @lists_encodings
    def expect(
        self,
        rows: object,
        encoding: Encoding,
        qubits: int | None = None,
        *,
        observables: object,
        dtype: DTypeLike = "complex128",
        device: object = None,
        engine: str = "",
        timeout: float | None = None,
        **options: "Unpack[Options]",
    ) -> Any:
        """Returns each observable's expectation in each row's state, as (rows, observables).

        An observable is text such as "Z0" or "X1 Y4 - 0.5 Z2", a dict of such texts and their
        coefficients, Qiskit's SparsePauliOp or a PennyLane operator. The result is float64, or
        with `dtype="float32"` or "complex64" float32. The other arguments are those of `encode`,
        except that `basis` needs `qubits` for a PennyLane operator.
        """
        deadline = Deadline(timeout, self._settings.address)
        gpu = gpu_of(device)
        table = as_rows(rows, encoding, gpu)
        if qubits is None and is_basis(encoding) and isinstance(table, np.ndarray):
            observables = as_list(observables)  # An iterator can be read only once.
            qubits = basis_qubits_to_measure([table], observables)
        qubits = _qubits_for(encoding, qubits, table, MAX_WIDE_QUBITS)
        template = template_for(encoding, qubits, dtype, options, MAX_WIDE_QUBITS)
        return self._values(template.measuring(observables), table, gpu, engine, deadline)

    @lists_encodings
    def probabilities(
        self,
        rows: object,
        encoding: Encoding,
        qubits: int | None = None,
        *,
        of: int | Iterable[int] | None = None,
        dtype: DTypeLike = "complex128",
        device: object = None,
        engine: str = "",
        timeout: float | None = None,
        **options: "Unpack[Options]",
    ) -> Any:
        """Returns the probability of each outcome of measuring the qubits `of`, by default all.

        The shape is (rows, 2**len(of)). The qubits are ordered as the encoding's framework orders
        them, so a row equals `qml.probs(wires=of)` or `Statevector.probabilities(of)`. The result
        is float64, or with `dtype="float32"` or "complex64" float32. The other arguments are those
        of `encode`.
        """
        deadline = Deadline(timeout, self._settings.address)
        gpu = gpu_of(device)
        table = as_rows(rows, encoding, gpu)
        if qubits is None and is_basis(encoding) and isinstance(table, np.ndarray):
            listed = measured_qubits(of, MAX_QUBITS)  # An iterator can be read only once.
            of, qubits = listed or None, basis_qubits_for([table], listed, MAX_QUBITS)
        qubits = _qubits_for(encoding, qubits, table, MAX_QUBITS)
        template = template_for(encoding, qubits, state_type(dtype, for_reals=True), options)
        return self._values(template.probabilities(of), table, gpu, engine, deadline)

    @overload
    def stream(
        self,
        batches: Iterable[object],
        encoding: Encoding,
        qubits: int | None = None,
        *,
        device: Literal["cpu"] | None = None,
        **options: "Unpack[StreamOptions]",
    ) -> Stream[Array]: ...

    @overload
    def stream(
        self,
        batches: Iterable[object],
        encoding: Encoding,
        qubits: int | None = None,
        *,
        device: object,
        **options: "Unpack[StreamOptions]",
    ) -> Stream[Any]: ...

    @lists_encodings
    def stream(
        self,
        batches: Iterable[object],
        encoding: Encoding,
        qubits: int | None = None,
        *,
        dtype: DTypeLike = "complex128",
        device: object = None,
        engine: str = "",
        timeout: float | None = None,
        prefetch: int = 32,
        **options: "Unpack[Options]",
    ) -> Stream[Any]:
        """Iterates over each batch's states, with up to `prefetch` batches in flight.

        Each batch is copied before the next is taken from `batches`, so a source may reuse its
        buffer. `timeout` is for each wait on the server. The other arguments are those of `encode`.
        """
        check_count("prefetch", prefetch)
        deadline = Deadline(timeout, self._settings.address)
        gpu = gpu_of(device)

        def start(qubits: int | None, source: Iterator[Batch]) -> Stream[Any]:
            template, wait = template_for(encoding, qubits, dtype, options), deadline.again()
            return Stream(self._transport(template, gpu, engine, wait), source, prefetch, wait)

        source = batches_of(batches, encoding, gpu)
        if qubits is not None or not isinstance(encoding, str):
            return start(qubits, source)
        return LateStream(
            source, lambda width, rest: start(qubits_from_width(encoding, width, MAX_QUBITS), rest)
        )

    def empty(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike = "float64",
        *,
        engine: str = "",
        timeout: float | None = None,
    ) -> Array:
        """Returns a NumPy array, not yet filled, that the server reads where it lies.

        `encode` and `stream` copy neither it nor any run of its rows. A client that shares no host
        memory with its server gives an ordinary array. `engine` is the one that will read it, if
        the server has several.
        """
        deadline = Deadline(timeout, self._settings.address)
        sizes, kind = layout_of(shape, dtype)
        return self._ready(engine, deadline).empty(sizes, kind, engine, deadline)

    @lists_encodings
    def gram(
        self,
        rows: object,
        encoding: Encoding,
        qubits: int | None = None,
        *,
        against: object = None,
        out: Array | None = None,
        progress: Callable[[int, int], object] | None = None,
        dtype: DTypeLike = "complex128",
        device: object = None,
        engine: str = "",
        timeout: float | None = None,
        **options: "Unpack[Options]",
    ) -> Any:
        """Returns K[i, j] = |<state of rows[i] | state of against[j]>|^2.

        Without `against` it is the symmetric matrix of `rows`, of which half is computed. It is
        float64, or with `dtype="float32"` or "complex64" float32. Two tables' columns are matched
        by name. Blocks are written to `out`, such as a memory map, as they arrive. `progress` is
        called now and then with the entries done and their total. A large matrix for the host uses
        every engine and replica, unless `engine` names one. The other arguments are those of
        `encode`.
        """
        deadline = Deadline(timeout, self._settings.address)
        if not (progress is None or callable(progress)):
            raise InvalidInput(f"progress must be a function, not {progress!r}")
        gpu = gpu_of(device)
        table = as_rows(in_order(rows, names_of(against)), encoding, gpu)
        if qubits is None and isinstance(encoding, str):
            qubits = fewest_qubits(encoding, table.shape[1], MAX_WIDE_QUBITS)
        template = template_for(encoding, qubits, dtype, options, MAX_WIDE_QUBITS)
        reference = None
        if against is not None and against is not rows:
            # Real rows are made complex on the host, if they have to be.
            with prefixed("against: "):
                reference = as_rows(against, template.name, gpu)
                if table.dtype.kind == "c" and reference.dtype.kind != "c":
                    reference = as_host_rows(against, template.name)
        shape = len(table), len(table if reference is None else reference)
        if out is not None:
            check_out(out, shape, gpu)

        def report(entries: int) -> None:
            if progress:
                progress(entries, shape[0] * shape[1])

        host = self._ready(engine, deadline)
        matrix = Matrix(host, template, table, reference, deadline, report)
        return host.on_current_server(lambda: matrix.compute(engine, gpu, out), deadline)

    @lists_encodings
    def gram_stream(
        self,
        batches: Iterable[object],
        encoding: Encoding,
        qubits: int | None = None,
        *,
        against: object,
        dtype: DTypeLike = "complex128",
        device: object = None,
        engine: str = "",
        timeout: float | None = None,
        prefetch: int = 4,
        **options: "Unpack[Options]",
    ) -> Stream[Any]:
        """Iterates over each batch's matrix against the same rows, which are sent only once.

        The arguments are those of `gram` and `stream`.
        """
        check_count("prefetch", prefetch)
        deadline = Deadline(timeout, self._settings.address)
        gpu = gpu_of(device)
        reference = own_copy(as_host_rows(against, encoding, "against: "))
        if qubits is None and isinstance(encoding, str):
            qubits = fewest_qubits(encoding, reference.shape[1], MAX_WIDE_QUBITS)
        template = template_for(encoding, qubits, dtype, options, MAX_WIDE_QUBITS)
        transport = self._ready(engine, deadline).matrix_transport(template, gpu, engine)
        transport.refer_to(reference)
        source = batches_of(batches, encoding, gpu, names_of(against))
        return Stream(transport, source, prefetch, deadline)

    def explain(
        self,
        circuit: Circuit,
        *,
        dtype: DTypeLike = "complex128",
        disassemble: bool = False,
        timeout: float | None = None,
    ) -> str:
        """Says what a circuit comes to: its passes, its memory for each row, and if it is a chain.

        With `disassemble`, the text also lists the compiled program. It is meant for people, and
        its wording may change.
        """
        if not isinstance(circuit, Circuit):
            raise bad_circuit(f"explain takes a ketstream.Circuit, not {type(circuit).__name__}")
        deadline = Deadline(timeout, self._settings.address)
        weights = {"weights": np.zeros(circuit.weight_shape)}
        template = template_for(circuit, None, dtype, weights, MAX_WIDE_QUBITS)
        template = template.computing(operation.explanation(bool(disassemble)))
        no_rows = np.empty((0, circuit.inputs))
        ((text,),) = self._by_batch(template, [no_rows], None, "", deadline)
        return np.asarray(text).tobytes().decode()

    def describe(self, *, timeout: float | None = None) -> pb.DescribeResponse:
        """The server's version, devices, encodings and limits."""
        try:
            deadline = Deadline(timeout, self._settings.address)
            return copy.copy(self._host().describe(deadline, retries=True))
        except Unauthenticated as error:
            credentials.explain_refusal(error, self._settings)
            raise

    def close(self) -> None:
        """Cancels any open streams. Results that were handed out stay valid."""
        self._host().close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """The constructor's own arguments, so that a stored client opens in any later version.

        A ticket, which is no secret, takes the token's place.
        """
        token = self._settings.token
        ticket = {"token_ticket": token.ticket()} if token else {}
        return {**vars(self._settings), "token": None, **ticket}

    def __setstate__(self, state: dict[str, Any]) -> None:
        arguments = dict(state)
        ticket = arguments.pop("token_ticket", None)
        Client.__init__(self, **arguments)
        if ticket:
            token = Token.redeemed(self._settings.address, ticket)
            self._settings = dataclasses.replace(self._settings, token=token)

    def __repr__(self) -> str:
        return f"Client({self._settings.address!r})"

    def _values(
        self, template: Template, rows: Rows, gpu: int | None, engine: str, deadline: Deadline
    ) -> Result:
        """For an operation with one output, which has a row for each row."""
        return self._ready(engine, deadline).values(template, rows, gpu, engine, deadline)

    def _by_batch(
        self,
        template: Template,
        inputs: Sequence[Rows],
        gpu: int | None,
        engine: str,
        deadline: Deadline,
    ) -> list[list[Result]]:
        """For any operation: each batch's output arrays."""
        host = self._ready(engine, deadline)

        def attempt() -> list[list[Result]]:
            transport = host.transport(template, gpu, engine, deadline)
            return sender.run_by_batch(transport, inputs, deadline)

        return host.on_current_server(attempt, deadline)

    def _transport(
        self, template: Template, gpu: int | None, engine: str, deadline: Deadline
    ) -> Transport:
        return self._ready(engine, deadline).transport(template, gpu, engine, deadline)

    def _stream_parts(
        self, parts: Iterable[Array], template: Template, engine: str, timeout: float | None
    ) -> Stream[Array]:
        """Encodes the parts of one table in little memory. Errors number rows across the parts."""
        deadline = Deadline(timeout, self._settings.address)
        transport = self._transport(template, None, engine, deadline)

        def batches() -> Iterator[Batch]:
            numbers, first_row = itertools.count(), 0
            for part in parts:
                step = transport.rows_per_batch(part)
                for start in range(0, len(part), step):
                    batch = Batch(next(numbers), part[start : start + step])
                    batch.first_row = first_row + start
                    yield batch
                first_row += len(part)

        return Stream(transport, batches(), 4, deadline)

    def _host(self) -> Host:
        process = os.getpid()
        if (host := self._hosts.get(process)) is None:
            kind = EmbeddedHost if self._settings.address == LOCAL else RemoteHost
            host = self._hosts.setdefault(process, kind(self._settings))
        return host

    def _ready(self, engine: str, deadline: Deadline) -> Host:
        if type(engine) is not str or engine:
            check_engine(engine)
        host = self._host()
        try:
            host.prepare(deadline)
        except Unauthenticated as error:
            credentials.explain_refusal(error, self._settings)
            raise
        return host
