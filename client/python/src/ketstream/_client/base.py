"""A client's settings and its host, on which its methods run their calls."""

import copy
import dataclasses
import itertools
import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ketstream._client.arranged import Arranged
from ketstream._deadline import Deadline
from ketstream._embedded.host import EmbeddedHost
from ketstream._errors import Unauthenticated
from ketstream._inputs.rows import Rows, on_host
from ketstream._operations.shapes import with_leading
from ketstream._operations.template import (
    Template,
)
from ketstream._operations.weights import naming_weights
from ketstream._pipeline import sender
from ketstream._pipeline.host import Host
from ketstream._pipeline.placement import check_engine
from ketstream._pipeline.stream import Stream
from ketstream._pipeline.transport import Result, Transport
from ketstream._remote.host import RemoteHost
from ketstream._rpc import credentials
from ketstream._rpc.batch import Batch
from ketstream._settings import LOCAL, File, Settings, default_address
from ketstream._token import Token
from ketstream._types import Array
from ketstream.v1 import encoder_pb2 as pb

if TYPE_CHECKING:
    from typing_extensions import Self

# A compiled graph holds only text, so it finds its client here by the client's `_name`.
named_clients: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


class BaseClient:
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

    def __enter__(self) -> "Self":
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
        BaseClient.__init__(self, **arguments)
        if ticket:
            token = Token.redeemed(self._settings.address, ticket)
            self._settings = dataclasses.replace(self._settings, token=token)

    def __repr__(self) -> str:
        return f"Client({self._settings.address!r})"

    def _values(
        self, template: Template, rows: Rows, gpu: int | None, engine: str, deadline: Deadline
    ) -> Result:
        """For an operation with one output, which has a row for each row."""
        if template.shared_inputs:  # A batch's inputs are all in one kind of memory.
            rows = on_host(rows)
        return self._ready(engine, deadline).values(template, rows, gpu, engine, deadline)

    def _shaped_values(
        self, template: Template, call: Arranged, gpu: int | None, engine: str, deadline: Deadline
    ) -> Any:
        """`_values` with the dimensions that the caller's rows and weights have."""
        if not call.sets:
            values = self._values(template, call.table, gpu, engine, deadline)
        else:
            with naming_weights(call.encoding):
                values = self._values(template, call.table, gpu, engine, deadline)
        return with_leading(values, call.leading)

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
        if template.shared_inputs:
            inputs = list(map(on_host, inputs))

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
