"""Sends the batches of a Gram matrix, after the reference rows that they are compared with."""

import re
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from ketstream._deadline import Deadline
from ketstream._errors import Error, InvalidInput, Unavailable
from ketstream._inputs.rows import Rows
from ketstream._memory import new_array
from ketstream._pipeline.sender import Sender
from ketstream._pipeline.session import Session
from ketstream._transport.batch import Batch
from ketstream._transport.call import Call
from ketstream._transport.gram_call import GramCall, entry_type
from ketstream._types import Array, wire_type
from ketstream.v1 import encoder_pb2 as pb


def matrix_for(template: pb.Batch, shape: tuple[int, int], out: Array | None) -> Array:
    dtype = entry_type(template)
    if out is None:
        return new_array(shape, dtype)
    if not (isinstance(out, np.ndarray) and out.flags.writeable):
        raise InvalidInput("out must be a NumPy array or memory map that can be written")
    if out.shape != shape or out.dtype.kind != "f":
        raise InvalidInput(f"out must be floats of shape {shape}, not {out.dtype} of {out.shape}")
    return out


class GramSender(Sender):
    """With no `reference`, each batch is compared with itself.

    `progress` is told, on the caller's thread, how many entries have been written.
    """

    def __init__(
        self,
        session: Session,
        engine: str,
        template: pb.Batch,
        reference: Array | None,
        progress: Callable[[int], object] = lambda _: None,
    ) -> None:
        super().__init__(session, pb.Route(device=engine), template)
        template.role = pb.ROLE_SYMMETRIC if reference is None else pb.ROLE_QUERY
        self._reference = reference
        if reference is not None:
            self._reference = np.array(reference, wire_type(reference.dtype), order="C")
        self._sent_reference: Batch | None = None
        self._progress = progress
        self._entries_collected = self._entries_reported = 0

    def rows_per_batch(self, rows: Array) -> int:
        if self._reference is None:
            return max(len(rows), 1)
        server = self.session.description
        # The rest of a batch's memory is for its tiles.
        room = min(device.batch_limit.host for device in server.devices) // 4
        row_bytes: int = max(rows.shape[1], 1) * wire_type(rows.dtype).itemsize
        return max(min(min(room, 256 << 20) // row_bytes, server.limits.max_rows), 1)

    def send(
        self, number: int, rows: Rows, first_row: int, into: Array | None, deadline: Deadline
    ) -> Batch:
        assert isinstance(rows, np.ndarray)
        reference = self._reference
        if reference is not None and rows.dtype.kind == "c" and reference.dtype.kind != "c":
            self._reference = reference.astype(np.complex128)
            if call := self._calls.pop(0, None):
                call.finish()
                self._replaced.append(call)
        batch = self._new_batch(number, rows, first_row)
        convert = np.array if into is None else np.asarray
        batch.rows = convert(rows, wire_type(rows.dtype), order="C")
        shape = len(rows), len(rows if reference is None else reference)
        batch.states = matrix_for(self._template, shape, into)
        batch.size = batch.rows.nbytes + (batch.states.nbytes if into is None else 0)
        self._submit(batch)
        self._bytes_in_flight += batch.size
        return batch

    def collect(self, batch: Batch) -> Array:
        failure = self._sent_reference.error if self._sent_reference else None
        if batch.error and isinstance(failure, Error) and not isinstance(failure, Unavailable):
            message = re.sub(r"^batch \d+:", "against:", str(failure))
            batch.error = type(failure)(message, **vars(failure))
        matrix: Array = super().collect(batch)
        self._entries_collected += matrix.size
        self._report(0)
        return matrix

    def _open(self, channel: int) -> Call:
        return GramCall(self.session, self._route)

    def _preface(self) -> Sequence[Batch]:
        if self._reference is None:
            return ()
        batch = self._sent_reference = self._new_batch(0, self._reference, 0)
        batch.header.role, batch.rows = pb.ROLE_REFERENCE, self._reference
        return (batch,)

    def _waiting(self, in_flight: deque[Batch]) -> None:
        self._report(sum(batch.entries for batch in in_flight))

    def _report(self, entries_in_flight: int) -> None:
        # A batch that is resent starts again.
        if (entries := self._entries_collected + entries_in_flight) > self._entries_reported:
            self._entries_reported = entries
            self._progress(entries)
