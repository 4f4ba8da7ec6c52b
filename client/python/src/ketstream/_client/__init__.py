"""A client of one Ketstream server. Stored pickles name this module."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import DTypeLike

from ketstream._circuits.circuit import Circuit
from ketstream._client.arranged import Arranged
from ketstream._client.derivatives import Gradients
from ketstream._client.matrices import Matrices
from ketstream._client.measurements import Measurements
from ketstream._deadline import Deadline
from ketstream._errors import bad_circuit
from ketstream._inputs.rows import layout_of
from ketstream._operations import operation
from ketstream._operations.catalogue import (
    CallOptions,
    Encoding,
    Options,
    StreamOptions,
    lists_encodings,
    qubits_for,
    qubits_from_width,
)
from ketstream._operations.template import (
    MAX_QUBITS,
    MAX_WIDE_QUBITS,
    template_for,
)
from ketstream._pipeline.placement import gpu_of
from ketstream._pipeline.stream import LateStream, Stream
from ketstream._pipeline.transport import Result
from ketstream._pipeline.window import batches_of
from ketstream._rpc.batch import Batch
from ketstream._settings import check_count
from ketstream._types import Array

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Client(Measurements, Gradients, Matrices):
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

        A flat array is one row, except for `basis`, where it is one index for each row. Rows
        may have more leading dimensions, which the result keeps, and are None for a circuit with no
        inputs. A circuit's `weights` may have leading dimensions too, for a set in each row. With
        `device="cuda"` or "cuda:N" the result is a CudaArray on that GPU. `engine` is the name or
        UUID of the server's device to use. `timeout` is in seconds, for the whole call. `options`
        are the encoding's own. `qubits` defaults to the fewest that fit the rows.
        """
        deadline = Deadline(timeout, self._settings.address)
        gpu = gpu_of(device)
        call = Arranged(rows, encoding, options, gpu)
        qubits = qubits_for(encoding, qubits, call.table, MAX_QUBITS)
        template = template_for(call.encoding, qubits, dtype, call.options)
        states: Result = self._shaped_values(template, call, gpu, engine, deadline)
        return states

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
