"""A client of one Ketstream server."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any, Literal, overload

from numpy.typing import DTypeLike

from ketstream import _encoding, _errors
from ketstream._call import OpenCalls
from ketstream._cuda_array import CudaArray
from ketstream._deadline import Deadline, check_seconds
from ketstream._rows import as_rows
from ketstream._sender import Sender
from ketstream._session import Session, Settings, gpu_of
from ketstream._stream import Job, Stream
from ketstream._types import Array
from ketstream.v1 import encoder_pb2 as pb

DEFAULT_ADDRESS = "127.0.0.1:50051"


def _check_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, int) or value < least:
        raise _errors.InvalidInput(f"{name} must be an integer of {least} or more, not {value!r}")


class Client:
    """Talks to the server at "host:port" or "unix:path", which it connects to on first use.

    Threads may share a client. A copy of it in another process makes its own connections.

    `connections` is how many a stream spreads its batches over, unless it shares host memory.
    `shared_memory` is whether it does: by default on a Unix socket, and if True on loopback too.
    `shared_host_bytes` is the most of that memory, which the server pins. `copy_threads` defaults
    to half the cores, up to 8.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        connect_timeout: float = 5,
        connections: int = 4,
        shared_memory: bool | None = None,
        shared_host_bytes: int = 4 << 30,
        copy_threads: int | None = None,
    ) -> None:
        if not isinstance(address, str):
            raise _errors.InvalidInput(
                f'the address must be "host:port" or "unix:path": {address!r}'
            )
        check_seconds("connect_timeout", connect_timeout)
        _check_count("connections", connections)
        _check_count("shared_host_bytes", shared_host_bytes, 0)
        if copy_threads is not None:
            _check_count("copy_threads", copy_threads)
        settings = Settings(
            address, connect_timeout, connections, shared_memory, shared_host_bytes, copy_threads
        )
        self.__setstate__(settings)

    @overload
    def encode(
        self,
        rows: object,
        encoding: str,
        qubits: int,
        *,
        device: Literal["cpu"] | None = None,
        **options: Any,
    ) -> Array: ...

    @overload
    def encode(
        self, rows: object, encoding: str, qubits: int, *, device: object, **options: Any
    ) -> Any: ...

    def encode(
        self,
        rows: object,
        encoding: str,
        qubits: int,
        *,
        dtype: DTypeLike = "complex128",
        device: object = None,
        engine: str = "",
        timeout: float | None = None,
        **options: Any,
    ) -> Array | CudaArray:
        """Returns the rows' states, as an array of shape (rows, 2**qubits).

        A flat array is one row, except for `basis`, where it is one index for each row. With
        `device="cuda"` or "cuda:N" the result is a CudaArray on that GPU. `engine` is the name or
        UUID of the server's device to use. `timeout` is in seconds, for the whole call. `options`
        are the encoding's own.
        """
        check_seconds("timeout", timeout)
        deadline = Deadline(timeout, self._settings.address)
        template = _encoding.header(encoding, qubits, dtype, options)
        gpu = gpu_of(device)
        table = as_rows(rows, encoding, gpu)
        sender = self._sender(template, gpu, engine, deadline)
        states = sender.new_states(len(table), deadline)
        step = sender.rows_per_batch(table)
        # With no rows there is still one batch, so that the server checks the encoding.
        jobs = (
            Job(number, table[start : start + step], start, states[start : start + step])
            for number, start in enumerate(range(0, max(len(table), 1), step))
        )
        stream: Stream[object]
        with Stream(sender, jobs, 8, lambda: deadline) as stream:
            for _ in stream:
                deadline.check()
        return states

    @overload
    def stream(
        self,
        batches: Iterable[object],
        encoding: str,
        qubits: int,
        *,
        device: Literal["cpu"] | None = None,
        **options: Any,
    ) -> Stream[Array]: ...

    @overload
    def stream(
        self,
        batches: Iterable[object],
        encoding: str,
        qubits: int,
        *,
        device: object,
        **options: Any,
    ) -> Stream[Any]: ...

    def stream(
        self,
        batches: Iterable[object],
        encoding: str,
        qubits: int,
        *,
        dtype: DTypeLike = "complex128",
        device: object = None,
        engine: str = "",
        timeout: float | None = None,
        prefetch: int = 32,
        **options: Any,
    ) -> Stream[Any]:
        """Iterates over each batch's states, with up to `prefetch` batches in flight.

        Each batch is copied before the next is taken from `batches`, so a source may reuse its
        buffer. `timeout` is for each wait on the server. The other arguments are those of `encode`.
        """
        _check_count("prefetch", prefetch)
        check_seconds("timeout", timeout)
        deadline = functools.partial(Deadline, timeout, self._settings.address)
        template = _encoding.header(encoding, qubits, dtype, options)
        gpu = gpu_of(device)

        def job(number: int, batch: object) -> Job:
            try:
                return Job(number, as_rows(batch, encoding, gpu))
            except _errors.Error as error:
                error.args = (f"batch {number}: {error}",)
                raise

        # Unlike a generator, this goes on after an error.
        jobs = itertools.starmap(job, enumerate(batches))
        return Stream(self._sender(template, gpu, engine, deadline()), jobs, prefetch, deadline)

    def describe(self, *, timeout: float | None = None) -> pb.DescribeResponse:
        """The server's version, devices, encodings and limits."""
        check_seconds("timeout", timeout)
        deadline = Deadline(timeout, self._settings.address)
        return self._session(deadline).connection.describe(deadline)

    def close(self) -> None:
        """Cancels any open streams. Results that were handed out stay valid."""
        self._open_calls().close()
        self._sessions.pop(os.getpid(), None)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> Settings:
        return self._settings

    def __setstate__(self, settings: Settings) -> None:
        self._settings = settings
        # By process, so that a forked child never touches or drops what it has inherited.
        self._calls: dict[int, OpenCalls] = {}
        self._sessions: dict[int, Session] = {}

    def __repr__(self) -> str:
        return f"Client({self._settings.address!r})"

    def _stream_parts(
        self,
        parts: Iterable[Array],
        encoding: str,
        qubits: int,
        dtype: DTypeLike,
        engine: str,
        timeout: float | None,
        options: dict[str, Any],
    ) -> Stream[Array]:
        """Encodes the parts of one table in little memory. Errors number rows across the parts."""
        deadline = functools.partial(Deadline, timeout, self._settings.address)
        template = _encoding.header(encoding, qubits, dtype, options)
        sender = self._sender(template, None, engine, deadline())

        def jobs() -> Iterator[Job]:
            numbers, first_row = itertools.count(), 0
            for part in parts:
                step = sender.rows_per_batch(part)
                for start in range(0, len(part), step):
                    yield Job(next(numbers), part[start : start + step], first_row + start)
                first_row += len(part)

        return Stream(sender, jobs(), 4, deadline)

    def _open_calls(self) -> OpenCalls:
        return self._calls.setdefault(os.getpid(), OpenCalls())

    def _session(self, deadline: Deadline) -> Session:
        calls = self._open_calls()
        if calls.closed:
            raise _errors.closed()
        session = self._sessions.get(os.getpid())
        if session is None or session.connection.broken:
            session = self._sessions[os.getpid()] = Session(self._settings, calls, deadline)
        return session

    def _sender(
        self, template: pb.Batch, gpu: int | None, engine: str, deadline: Deadline
    ) -> Sender:
        session = self._session(deadline)
        return Sender(session, session.workspace(gpu, engine, deadline), engine, template)
