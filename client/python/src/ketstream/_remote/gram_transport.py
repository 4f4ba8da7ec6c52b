"""What a Gram matrix's batches need beyond others: a reference that goes first, and tiles."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ketstream._deadline import Deadline
from ketstream._errors import Error, Unavailable
from ketstream._inputs.rows import Rows
from ketstream._memory import new_array
from ketstream._operations import operation
from ketstream._operations.form import form_of
from ketstream._operations.template import Template
from ketstream._pipeline.transport import MatrixTransport, Result
from ketstream._remote.session import Session
from ketstream._remote.transport import RemoteTransport
from ketstream._rpc.batch import Batch
from ketstream._rpc.call import Key
from ketstream._rpc.gram_call import GramCall
from ketstream._shared.gpu_rows import GpuRows
from ketstream._shared.slot import Slot
from ketstream._shared.through_host import download
from ketstream._types import Array
from ketstream.v1 import encoder_pb2 as pb

# A smaller array is as quick inline, since a Gram call has no doorbell.
MIN_SHARED_BYTES = 256 << 10


class Target(NamedTuple):
    """Where a transport's batches run, and how they get there."""

    engine: str
    # The GPU on which the matrices arrive.
    gpu: int | None = None
    shares_host: bool = False
    # Whether it needs a new call, which the balancer gives to the next replica.
    takes_turn: bool = False


class GramTransport(RemoteTransport, MatrixTransport):
    """`progress` is told, on the transport's thread, how many entries are done."""

    _min_shared_bytes = MIN_SHARED_BYTES
    _reference: Rows | None = None
    _reference_start = 0
    _reference_prefix = ""
    _sent_reference: Batch | None = None

    def __init__(
        self,
        session: Session,
        target: Target,
        template: Template,
        progress: Callable[[int], object] = lambda _: None,
    ) -> None:
        super().__init__(session, template, target.gpu, target.engine)
        self._wants_host_regions, self._takes_turn = target.shares_host, target.takes_turn
        # The reference's rows as they were sent, whose slot the server goes on reading.
        self._held: list[Rows] = []
        self._progress = progress
        self._entries_collected = self._entries_reported = 0

    def refer_to(self, rows: Rows | None, first_row: int = 0, prefix: str = "against: ") -> None:
        self._reference, self._reference_start, self._reference_prefix = rows, first_row, prefix
        self._sent_reference, self._held = None, []

    def send(self, batch: Batch, deadline: Deadline) -> None:
        reference = self._reference
        if batch.rows.dtype.kind == "c" and reference is not None and reference.dtype.kind != "c":
            assert isinstance(reference, np.ndarray)
            self._reference, self._sent_reference = reference.astype(np.complex128), None
        batch.symmetric = reference is None
        if reference is None:
            self.template = self.template.gram(pb.ROLE_SYMMETRIC, len(batch.rows))
        else:
            self.template = self.template.gram(pb.ROLE_QUERY, len(reference))
        super().send(batch, deadline)

    def collect(self, batch: Batch) -> Result:
        failure = self._sent_reference.error if self._sent_reference else None
        is_refusal = isinstance(failure, Error) and not isinstance(failure, Unavailable)
        if failure and is_refusal and batch.error is not None and batch.link:
            message = re.sub(r"^batch \d+: ", self._reference_prefix, str(failure))
            batch.error = type(failure)(message, **vars(failure))
        matrix = super().collect(batch)
        rows, columns = matrix.shape
        self._entries_collected += rows * columns * (1 if batch.mirror is None else 2)
        self._report(0)
        return matrix

    def close(self) -> None:
        self.in_use |= self._takes_turn
        super().close()

    def _out_of_slot(self, slot: Slot, result: Array, batch: Batch) -> Array:
        matrix = new_array(result.shape, result.dtype) if batch.into is None else batch.into
        self.session.threads.place(result, matrix, batch.mirror)
        return matrix

    def _preface(self, deadline: Deadline) -> list[Batch]:
        """The reference, unless the call has it."""
        if self._reference is None or self._sent_reference:
            return []
        rows = download(self._uploads_to, self._reference) if self._uploads_to else self._reference
        reference, template = Batch(0, rows), self.template.gram(pb.ROLE_REFERENCE, 0)
        reference.first_row, reference.stable = self._reference_start, True
        form = form_of(template.operation.arrays, rows.shape, rows.dtype)
        self._describe(reference, template, form, b"", deadline)
        if isinstance(rows, GpuRows) and self._gpu:
            self._gpu.wait(rows.stream or 0)
        reference.staging = None  # Or its reply would make its slot a spare one.
        self._held.append(reference.rows)
        self._sent_reference = reference
        return [reference]

    def _submit(self, batch: Batch, deadline: Deadline) -> None:
        key = Key("Gram", self._route(), 0)
        call = self._links.get(key)
        while not (
            isinstance(call, GramCall) and call.send(batch, deadline, self._preface(deadline))
        ):
            self._retire(key)
            call = (None if self._takes_turn else self._pool.take(key)) or GramCall(
                self.session.connection,
                self._pool,
                key,
                None if self._workspace else self._max_age(),
                self.session.threads,
            )
            assert isinstance(call, GramCall)
            call.entry_type = operation.real_type(self.template.state_type)
            self._use(call)
            self._sent_reference = None
            if not self._retired:
                self._held = []

    def _waiting(self, in_flight: Sequence[Batch]) -> None:
        self._report(sum(batch.entries for batch in in_flight))

    def _report(self, entries_in_flight: int) -> None:
        # A batch that is resent starts again.
        if (entries := self._entries_collected + entries_in_flight) > self._entries_reported:
            self._entries_reported = entries
            self._progress(entries)
