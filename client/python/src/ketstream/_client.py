"""A connection to a Ketstream server."""

from collections.abc import Iterable, Iterator
from types import TracebackType
from typing import Any

import grpc
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ketstream import _encoding, _errors
from ketstream._call import Call
from ketstream._rows import as_rows, wire_type
from ketstream._stream import Sent, Stream, refused
from ketstream.v1 import encoder_pb2 as pb

# `encode` splits its rows into batches whose states take about this much.
BATCH_BYTES = 8 << 20

_CHANNEL_OPTIONS = [
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
    # gRPC's own retries would keep a copy of what was sent.
    ("grpc.enable_retries", 0),
    # Or a new client would inherit another's wait before reconnecting.
    ("grpc.use_local_subchannel_pool", 1),
]


def _new_states(rows: int, qubits: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    try:
        return np.empty((rows, 1 << int(qubits)), dtype)
    except (MemoryError, ValueError) as error:
        needed = rows * dtype.itemsize << int(qubits)
        raise _errors.TooLarge(
            f"{rows} states of {qubits} qubits need {needed} bytes, more than can be allocated",
            cause="too_large",
            bytes_needed=needed,
        ) from error


class Client:
    """Talks to the server at "host:port" or "unix:path". Threads may share a client."""

    def __init__(self, address: str = "127.0.0.1:50051") -> None:
        self._address = address
        self._channel: grpc.Channel | None = grpc.insecure_channel(address, _CHANNEL_OPTIONS)

    def encode(
        self,
        rows: ArrayLike,
        encoding: str,
        qubits: int,
        *,
        dtype: DTypeLike = "complex128",
        engine: str = "",
        **options: Any,
    ) -> NDArray[Any]:
        """Returns the rows' states, as an array of shape (rows, 2**qubits).

        A flat array is one row, except for `basis`, where it is one index for each row. `engine` is
        the name or UUID of the server's device to use. `options` are the encoding's own.
        """
        state_type = _encoding.state_type(dtype)
        template = _encoding.header(encoding, qubits, state_type, options)
        table = as_rows(rows, encoding)
        states = _new_states(len(table), qubits, state_type)
        step = max(BATCH_BYTES // (states.itemsize * states.shape[1]), 1)
        call = self._call(template, engine)

        def sends() -> Iterator[Sent]:
            # With no rows there is still one batch, so that the server checks the encoding.
            for number, start in enumerate(range(0, max(len(table), 1), step)):
                part = np.ascontiguousarray(table[start : start + step], wire_type(table.dtype))
                yield call.send(number, part, states[start : start + step], start), part.nbytes

        with Stream(call, sends(), prefetch=8) as stream:
            for _ in stream:
                pass
        return states

    def stream(
        self,
        batches: Iterable[ArrayLike],
        encoding: str,
        qubits: int,
        *,
        dtype: DTypeLike = "complex128",
        engine: str = "",
        prefetch: int = 32,
        **options: Any,
    ) -> Stream:
        """Iterates over each batch's states, with up to `prefetch` batches in flight.

        Each batch is copied when it is taken from `batches`, so a source may reuse its buffer. The
        other arguments are those of `encode`.
        """
        if prefetch < 1:
            raise _errors.InvalidInput(f"prefetch must be 1 or more, not {prefetch}")
        state_type = _encoding.state_type(dtype)
        source = enumerate(batches)
        call = self._call(_encoding.header(encoding, qubits, state_type, options), engine)

        def send(number: int, batch: ArrayLike) -> Sent:
            try:
                table = as_rows(batch, encoding)
                states = _new_states(len(table), qubits, state_type)
            except _errors.Error as error:
                error.args = (f"batch {number}: {error}",)
                return refused(error)
            table = table.astype(wire_type(table.dtype), order="C")
            return call.send(number, table, states), table.nbytes + states.nbytes

        return Stream(call, (send(number, batch) for number, batch in source), prefetch)

    def describe(self) -> pb.DescribeResponse:
        """The server's version, devices, encodings and limits."""
        describe: grpc.UnaryUnaryMultiCallable[pb.DescribeRequest, pb.DescribeResponse]
        describe = self._open_channel().unary_unary(
            "/ketstream.v1.Encoder/Describe",
            pb.DescribeRequest.SerializeToString,
            pb.DescribeResponse.FromString,
        )
        try:
            return describe(pb.DescribeRequest())
        except grpc.RpcError as error:
            raise _errors.from_call(error, self._address) from None

    def close(self) -> None:
        """Cancels any open streams. Results that were handed out stay valid."""
        channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def _open_channel(self) -> grpc.Channel:
        if self._channel is None:
            raise _errors.Error("the client is closed")
        return self._channel

    def _call(self, template: pb.Batch, engine: str) -> Call:
        return Call(self._open_channel(), self._address, template, pb.Route(device=engine))
