"""Sends the batches of a Gram matrix, after the reference rows that they are compared with."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ketstream._deadline import Deadline
from ketstream._errors import Error, Unavailable
from ketstream._inputs.rows import Rows
from ketstream._memory import array_at, new_array
from ketstream._operations.template import Template, real_type
from ketstream._remote.resending import Sender
from ketstream._remote.session import Session
from ketstream._remote.transport import Moved, States
from ketstream._rpc import framing
from ketstream._rpc.batch import Batch
from ketstream._rpc.call import Key
from ketstream._rpc.gram_call import GramCall
from ketstream._shared.cuda_array import CudaArray
from ketstream._shared.gpu_rows import GpuRows
from ketstream._shared.slot import Slot
from ketstream._shared.through_host import download, upload
from ketstream._shared.workspace import Workspace
from ketstream._types import Array, wire_type
from ketstream.v1 import encoder_pb2 as pb

if TYPE_CHECKING:
    from ketstream._shared.gpu import Gpu

_REFERENCE, _QUERY, _SYMMETRIC = (
    pb.Batch(role=role).SerializeToString()
    for role in (pb.ROLE_REFERENCE, pb.ROLE_QUERY, pb.ROLE_SYMMETRIC)
)

# A smaller array is as quick inline.
MIN_SHARED_BYTES = 256 << 10


class Seat(NamedTuple):
    """Where a sender's batches run, and how they get there."""

    engine: str
    # The GPU on which the matrices arrive.
    gpu: int | None = None
    shares_host: bool = False
    # Whether it needs a new call, which the balancer gives to the next replica.
    takes_turn: bool = False


def own_copy(rows: Array) -> Array:
    copy = new_array(rows.shape, wire_type(rows.dtype))
    copy[...] = rows
    return copy


class GramSender(Sender):
    """`progress` is told, on the sender's thread, how many entries are done."""

    _workspace: Workspace | None = None
    # The GPU on which the caller wants matrices that have to come through the host.
    uploads_to: "Gpu | None" = None
    _attached = False
    _reference: Rows | None = None
    _reference_start = 0
    _reference_prefix = ""
    _sent_reference: Batch | None = None

    def __init__(
        self,
        session: Session,
        seat: Seat,
        template: Template,
        progress: Callable[[int], object] = lambda _: None,
    ) -> None:
        super().__init__(session)
        self._seat = seat
        self._key = Key("Gram", framing.route(seat.engine), 0)
        self._template = template
        self._entry_type = real_type(template.state_type)
        # The reference's rows as they were sent, whose slot the server goes on reading.
        self._held: list[Rows] = []
        self._progress = progress
        self._entries_collected = self._entries_reported = 0

    def refer_to(self, rows: Rows | None, first_row: int = 0, prefix: str = "against: ") -> None:
        """With None, each batch is compared with itself. No batch may be in flight.

        The rows must stay as they are. Their errors start with `prefix`.
        """
        self._reference, self._reference_start, self._reference_prefix = rows, first_row, prefix
        self._sent_reference, self._held = None, []

    def new_matrix(self, shape: tuple[int, int], deadline: Deadline) -> States:
        workspace = None if self._seat.gpu is None else self._attach(deadline)
        if self._seat.gpu is None:  # Attaching may have changed the seat.
            return new_array(shape, self._entry_type)
        assert workspace
        assert workspace.regions.gpu
        slot = workspace.gpu_slot(shape[0] * shape[1] * self._entry_type.itemsize, deadline)
        return CudaArray(slot, workspace.regions.gpu, shape, self._entry_type)

    def send(self, batch: Batch, deadline: Deadline) -> None:
        self._attach(deadline)
        if gpu := self.uploads_to:
            batch.rows = download(gpu, batch.rows)
            self._reference = None if self._reference is None else download(gpu, self._reference)
        reference = self._reference
        if batch.rows.dtype.kind == "c" and reference is not None and reference.dtype.kind != "c":
            assert isinstance(reference, np.ndarray)
            self._reference, self._sent_reference = reference.astype(np.complex128), None
        batch.symmetric = reference is None
        shape = len(batch.rows), len(batch.rows if reference is None else reference)
        output = self._place_matrix(batch, shape, deadline)
        self._describe(batch, (_SYMMETRIC if reference is None else _QUERY) + output, deadline)
        size = batch.rows.nbytes + (batch.states.nbytes if batch.into is None else 0)
        self._submit(batch, deadline)
        batch.size = size
        self._bytes_in_flight += size

    def collect(self, batch: Batch) -> States:
        self._bytes_in_flight -= batch.size
        if batch.error is not None:
            failure = self._sent_reference.error if self._sent_reference else None
            if batch.link and isinstance(failure, Error) and not isinstance(failure, Unavailable):
                message = re.sub(r"^batch \d+: ", self._reference_prefix, str(failure))
                batch.error = type(failure)(message, **vars(failure))
            raise batch.take_error()
        matrix: Any = batch.states
        slot, batch.states, batch.output = batch.output, None, None
        if slot and not isinstance(matrix, CudaArray):
            target = new_array(matrix.shape, matrix.dtype) if batch.into is None else batch.into
            self.session.threads.place(matrix, target, batch.mirror)
            matrix = target
        rows, columns = matrix.shape
        self._entries_collected += rows * columns * (1 if batch.mirror is None else 2)
        self._report(0)
        if self.uploads_to and batch.into is None and not isinstance(matrix, CudaArray):
            return upload(self.uploads_to, matrix)
        return matrix  # type: ignore[no-any-return]

    def close(self) -> None:
        self.in_use |= self._seat.takes_turn
        super().close()

    def _attach(self, deadline: Deadline) -> Workspace | None:
        seat = self._seat
        if not self._attached and (seat.shares_host or seat.gpu is not None):
            workspace = self._workspace = self.session.workspace(seat.gpu, seat.engine, deadline)
            if workspace and seat.gpu is not None and workspace.regions.goes_through_host:
                self.uploads_to, self._seat = workspace.regions.gpu, seat._replace(gpu=None)
            self._pool = workspace.links if workspace else self.session.links
            route = workspace.route if workspace else framing.route(seat.engine)
            self._key, self._attached = Key("Gram", route, 0), True
        return self._workspace

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._workspace, self._attached = None, False

    def _host_slot(self, size: int, deadline: Deadline) -> Slot | None:
        workspace = self._workspace
        if size < MIN_SHARED_BYTES or not (workspace and self._seat.shares_host):
            return None
        return None if workspace.no_descriptors else workspace.host_slot(size, deadline)

    def _place_matrix(self, batch: Batch, shape: tuple[int, int], deadline: Deadline) -> bytes:
        """Returns the serialized place, which is empty for tiles that come inline."""
        if self.uploads_to and isinstance(batch.into, CudaArray):
            raise Moved(f"{self.session.settings.address}: the server has gone")
        size = shape[0] * shape[1] * self._entry_type.itemsize
        batch.output = slot = self._host_slot(size, deadline) if self._seat.gpu is None else None
        if slot:
            batch.states = array_at(slot, slot.pointer, shape, self._entry_type)
            return slot.place("output", slot.pointer)
        batch.states = self.new_matrix(shape, deadline) if batch.into is None else batch.into
        if not isinstance(batch.states, CudaArray):
            return b""
        slot = batch.output = batch.states._slot
        if slot.workspace is not self._workspace or slot.abandoned:
            raise Moved(f"{self.session.settings.address}: the server has gone")
        return slot.place("output", batch.states.pointer)

    def _place_rows(self, batch: Batch, deadline: Deadline) -> bytes:
        """The same for the rows, which it replaces with any copy."""
        rows, dtype = batch.rows, wire_type(batch.rows.dtype)
        if isinstance(rows, GpuRows):
            assert self._workspace
            batch.rows, place = self._workspace.copy_on_gpu(rows, deadline)
        elif slot := self._host_slot(rows.size * dtype.itemsize, deadline):
            staging = array_at(slot, slot.pointer, rows.shape, dtype)
            batch.rows = self.session.threads.copy(staging, rows)
            place = slot.place("input", slot.pointer)
        else:
            is_ready = batch.stable and rows.flags.c_contiguous and rows.dtype == dtype
            batch.rows, place = rows if is_ready else own_copy(rows), b""
        batch.stable = True
        return place

    def _describe(self, batch: Batch, fields: bytes, deadline: Deadline) -> None:
        place = self._place_rows(batch, deadline)
        rows, columns = batch.rows.shape
        fields += self._template.header + framing.shape(rows, columns, batch.rows.dtype) + place
        batch.header = framing.header(fields, batch.number, batch.first_row)
        batch.inline, batch.circuit = not place, self._template.circuit

    def _preface(self, deadline: Deadline) -> list[Batch]:
        """The reference, unless the call has it."""
        if self._reference is None or self._sent_reference:
            return []
        reference = Batch(0, self._reference)
        reference.first_row, reference.stable = self._reference_start, True
        self._describe(reference, _REFERENCE, deadline)
        self._held.append(reference.rows)
        self._sent_reference = reference
        return [reference]

    def _submit(self, batch: Batch, deadline: Deadline) -> None:
        call = self._links.get(self._key)
        while not (
            isinstance(call, GramCall) and call.send(batch, deadline, self._preface(deadline))
        ):
            self._retire(self._key)
            call = (None if self._seat.takes_turn else self._pool.take(self._key)) or GramCall(
                self.session.connection,
                self._pool,
                self._key,
                None if self._workspace else self._max_age(),
                self.session.threads,
            )
            assert isinstance(call, GramCall)
            call.entry_type = self._entry_type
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
