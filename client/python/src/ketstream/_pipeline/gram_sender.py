"""Sends the batches of a Gram matrix, after the reference rows that they are compared with."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from ketstream._deadline import Deadline
from ketstream._errors import Error, InvalidInput, Unavailable
from ketstream._inputs.encoding import Template, real_type
from ketstream._memory import new_array
from ketstream._pipeline.sender import Sender
from ketstream._pipeline.session import Session
from ketstream._transport import framing
from ketstream._transport.batch import Batch
from ketstream._transport.call import Key
from ketstream._transport.gram_call import GramCall
from ketstream._types import Array, wire_type
from ketstream.v1 import encoder_pb2 as pb

_REFERENCE, _QUERY, _SYMMETRIC = (
    pb.Batch(role=role).SerializeToString()
    for role in (pb.ROLE_REFERENCE, pb.ROLE_QUERY, pb.ROLE_SYMMETRIC)
)


def matrix_for(template: Template, shape: tuple[int, int], out: Array | None) -> Array:
    if out is None:
        return new_array(shape, real_type(template.state_type))
    if not (isinstance(out, np.ndarray) and out.flags.writeable):
        raise InvalidInput("out must be a NumPy array or memory map that can be written")
    if out.shape != shape or out.dtype.kind != "f":
        raise InvalidInput(f"out must be floats of shape {shape}, not {out.dtype} of {out.shape}")
    return out


def _own_copy(rows: Array) -> Array:
    copy = new_array(rows.shape, wire_type(rows.dtype))
    copy[...] = rows
    return copy


class GramSender(Sender):
    """With no `reference`, each batch is compared with itself.

    `progress` is told, on the caller's thread, how many entries have been written.
    """

    def __init__(
        self,
        session: Session,
        engine: str,
        template: Template,
        reference: Array | None,
        progress: Callable[[int], object] = lambda _: None,
    ) -> None:
        super().__init__(session)
        self._key = Key("Gram", framing.route(engine), 0)
        self._template = template
        self._reference = None if reference is None else _own_copy(reference)
        self._sent_reference: Batch | None = None
        self._progress = progress
        self._entries_collected = self._entries_reported = 0

    def rows_per_batch(self, rows: Array) -> int:
        if self._reference is None:
            return max(len(rows), 1)
        # The rest of a batch's memory is for its tiles.
        room = min(self.session.max_host_bytes // 4, 256 << 20)
        row_bytes: int = max(rows.shape[1], 1) * wire_type(rows.dtype).itemsize
        return max(min(room // row_bytes, self.session.max_rows), 1)

    def send(self, batch: Batch, deadline: Deadline) -> None:
        rows, reference = batch.rows, self._reference
        if reference is not None and rows.dtype.kind == "c" and reference.dtype.kind != "c":
            self._reference = reference.astype(np.complex128)
            self._retire(self._key)
        if not (batch.stable and rows.flags.c_contiguous and rows.dtype == wire_type(rows.dtype)):
            batch.rows, batch.stable = _own_copy(rows), True
        batch.symmetric = reference is None
        self._describe(batch, _SYMMETRIC if reference is None else _QUERY)
        shape = len(rows), len(rows if reference is None else reference)
        batch.states = matrix_for(self._template, shape, batch.into)
        size = batch.rows.nbytes + (batch.states.nbytes if batch.into is None else 0)
        self._submit(batch, deadline)
        batch.size = size
        self._bytes_in_flight += size

    def collect(self, batch: Batch) -> Array:
        self._bytes_in_flight -= batch.size
        if batch.error is not None:
            failure = self._sent_reference.error if self._sent_reference else None
            if batch.link and isinstance(failure, Error) and not isinstance(failure, Unavailable):
                message = re.sub(r"^batch \d+:", "against:", str(failure))
                batch.error = type(failure)(message, **vars(failure))
            raise batch.take_error()
        matrix: Array = batch.states
        batch.states = None
        self._entries_collected += matrix.size
        self._report(0)
        return matrix

    def _describe(self, batch: Batch, role: bytes) -> None:
        rows, columns = batch.rows.shape
        fields = self._template.header + framing.shape(rows, columns, batch.rows.dtype) + role
        batch.header, batch.inline = framing.header(fields, batch.number, batch.first_row), True
        batch.circuit = self._template.circuit

    def _submit(self, batch: Batch, deadline: Deadline) -> None:
        call, preface = self._links.get(self._key), list[Batch]()
        while not (isinstance(call, GramCall) and call.send(batch, deadline, preface)):
            self._retire(self._key)
            call = self._pool.take(self._key) or GramCall(
                self.session.connection,
                self._pool,
                self._key,
                self._max_age(),
                self.session.threads,
            )
            assert isinstance(call, GramCall)
            call.entry_type = real_type(self._template.state_type)
            self._use(call)
            if self._reference is not None:
                self._sent_reference = Batch(0, self._reference)
                self._describe(self._sent_reference, _REFERENCE)
                preface = [self._sent_reference]

    def _waiting(self, in_flight: Sequence[Batch]) -> None:
        self._report(sum(batch.entries for batch in in_flight))

    def _report(self, entries_in_flight: int) -> None:
        # A batch that is resent starts again.
        if (entries := self._entries_collected + entries_in_flight) > self._entries_reported:
            self._entries_reported = entries
            self._progress(entries)
