"""Chooses each batch's route: inline or through slots, and on a call or on a doorbell."""

import contextlib
import time
import weakref
from typing import TYPE_CHECKING, cast

import numpy as np

from ketstream._deadline import Deadline
from ketstream._errors import Error, Timeout, Unavailable
from ketstream._inputs.rows import Rows
from ketstream._memory import array_at, new_array
from ketstream._operations.form import Form, form_of
from ketstream._operations.template import Template
from ketstream._remote.resending import Sender
from ketstream._remote.session import Session
from ketstream._rpc import doorbell, framing
from ketstream._rpc.batch import Batch, Staging
from ketstream._rpc.call import Call, Key
from ketstream._rpc.link import Unheard
from ketstream._shared.cuda_array import CudaArray
from ketstream._shared.gpu_rows import GpuRows
from ketstream._shared.lasting import LastingSlot
from ketstream._shared.slot import Slot
from ketstream._shared.through_host import download, upload
from ketstream._shared.workspace import Workspace
from ketstream._types import Array

if TYPE_CHECKING:
    from ketstream._shared.gpu import Gpu

States = Array | CudaArray

# A GPU takes 0.4 ms to turn to this process and back to the server, however little it then copies.
# So batches whose rows are being copied there gather, up to this many or for this long.
_MAX_COPYING = 16
_MAX_COPYING_SECONDS = 1e-3

# Rows of this size are copied much faster into a slot that is still in the cache. So before another
# slot is taken for them, the replies that may free one are read.
_MIN_CACHED_BYTES = 64 << 10

# A result of up to this size is copied out of its slot, so that keeping it keeps no region.
_MAX_COPIED_BYTES = 64 << 10


class Moved(Error):
    """The GPU array for a whole `encode` went with its server, so the call must start again."""


class StateSender(Sender):
    _attached = _shares_host = False
    _workspace: Workspace | None = None
    _gpu: "Gpu | None" = None
    # The GPU on which the caller wants results that have to come through the host. `gpu` is None.
    uploads_to: "Gpu | None" = None
    _doorbell: doorbell.Doorbell | None = None
    _form: Form | None = None
    _copying_since = 0.0
    # The slots of Client.empty's arrays that are copy-on-write for this stream's sake.
    _protected: "weakref.WeakSet[LastingSlot] | None" = None
    # The largest that a doorbell takes.
    _max_header_bytes = 0

    def __init__(
        self, session: Session, template: Template, gpu: int | None, engine: str, deadline: Deadline
    ) -> None:
        super().__init__(session)
        self._template = template
        self.gpu = gpu
        self._engine = engine
        # Input slots for rows of `_form`. The latest comes first, since it is still in the cache.
        self._spares: list[Staging] = []
        self._copying: list[tuple[Batch, GpuRows]] = []
        if gpu is not None:
            self._limit = 4 << 30
        try:  # noqa: SIM105
            self._attach(deadline)
        except Unavailable:
            pass  # The first batch will wait for the server to come back.

    def rows_per_batch(self, rows: Rows) -> int:
        """Enough that a batch's fixed costs are small, and within the server's limits."""
        form = form_of(self._template.state_size, (1, rows.shape[1]), rows.dtype)
        on_host = form.size if self.gpu is None else form.input_bytes or 1
        # Half leaves room for the server's rounding and scratch memory.
        room = min(self.session.max_bytes // 2, 256 << 20)
        return min((16 << 20) // on_host, room // form.size, self.session.max_rows) or 1

    def new_states(self, rows: Rows, deadline: Deadline) -> States:
        """Where the results belong: on the GPU, or in the caller's own memory."""
        form = form_of(self._template.state_size, rows.shape, rows.dtype)
        if self.gpu is not None and not self._attached:
            self._attach(deadline)
        if self.gpu is None:
            return new_array(form.output_shape, self._template.state_type)
        assert self._workspace
        assert self._gpu
        slot = self._workspace.gpu_slot(form.output_bytes, deadline)
        return CudaArray(slot, self._gpu, form.output_shape, self._template.state_type)

    def send(self, batch: Batch, deadline: Deadline) -> None:
        if not self._attached:
            self._attach(deadline)
        if self.uploads_to:
            if isinstance(batch.into, CudaArray):
                raise Moved(f"{self.session.settings.address}: the server has gone")
            batch.rows = download(self.uploads_to, batch.rows)
        rows = batch.rows
        form = self._form_for(batch)
        output = self._place_states(batch, form, deadline)
        on_gpu = type(rows) is GpuRows
        place = (self._copy_on_gpu if on_gpu else self._place_rows)(batch, form, deadline)
        batch.inline, batch.circuit = not place, self._template.circuit
        fields = self._template.header + form.header + output + place
        batch.header = framing.header(fields, batch.number, batch.first_row)
        if on_gpu:
            self._gather(batch, rows, deadline)
        else:
            if self._copying:
                self._submit_gathered(deadline)
            self._submit(batch, deadline)
        batch.size = form.size
        self._bytes_in_flight += form.size

    def collect(self, batch: Batch) -> States:
        self._bytes_in_flight -= batch.size
        if batch.error is not None:
            raise batch.take_error()
        states: States = batch.states
        slot, destination = batch.output, batch.into
        batch.states = batch.output = None
        if self.uploads_to and destination is None and not isinstance(states, CudaArray):
            return upload(self.uploads_to, states)
        if slot is None or isinstance(states, CudaArray):
            return states
        if destination is None:
            allowed = self.session.settings.shared_host_bytes // 2 + self._bytes_in_flight
            # A caller that keeps its results would use up the regions, and slow every later batch.
            if slot.size > _MAX_COPIED_BYTES and not slot.workspace.host.holds_over(allowed):
                slot.hand_out()
                return states
            destination = new_array(states.shape, states.dtype)
        return self.session.threads.copy(destination, states)

    def close(self) -> None:
        super().close()
        if self._protected:
            for slot in list(self._protected):
                slot.release(self)

    def is_full(self) -> bool:
        if self._bytes_in_flight >= self._limit:
            return True
        bell = self._doorbell
        return bell is not None and len(bell.unanswered) >= doorbell.MAX_UNANSWERED

    def _form_for(self, batch: Batch) -> Form:
        return form_of(self._template.state_size, batch.rows.shape, batch.rows.dtype)

    def _attach(self, deadline: Deadline) -> None:
        workspace = self.session.workspace(self.gpu, self._engine, deadline)
        if workspace and self.gpu is not None and workspace.regions.goes_through_host:
            self.uploads_to, self.gpu, self._limit = workspace.regions.gpu, None, Sender._limit
            workspace = self.session.workspace(None, self._engine, deadline)
        self._workspace = workspace
        self._pool = workspace.links if workspace else self.session.links
        self._gpu = workspace.regions.gpu if workspace else None
        self._shares_host = bool(
            workspace and self.session.wants_host_regions and not workspace.no_descriptors
        )
        self._max_header_bytes = (
            workspace.max_packet_bytes - len(framing.THEN_IDLE) if workspace else 0
        )
        self._attached = True

    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._attached = False
        self._workspace = self._doorbell = self._form = None
        # Their places are in the old workspace.
        while self._copying:
            batch, rows = self._copying.pop()
            assert self._gpu
            self._gpu.wait(rows.stream or 0)
            batch.settle(Unheard(f"{self.session.settings.address}: the server has gone"))

    def _place_states(self, batch: Batch, form: Form, deadline: Deadline) -> bytes:
        """Returns the serialized place, which is empty for states that come inline."""
        workspace, into, dtype = self._workspace, batch.into, self._template.state_type
        slot: Slot | None = None
        if self.gpu is not None:
            assert workspace
            assert self._gpu
            if into is None:
                slot = workspace.gpu_slot(form.output_bytes, deadline)
                batch.states = CudaArray(slot, self._gpu, form.output_shape, dtype)
                batch.output = slot
                return framing.place("output", slot.region, slot.offset)
            slot = cast(CudaArray, into)._slot
            if slot.workspace is not workspace or slot.abandoned:
                raise Moved(f"{self.session.settings.address}: the server has gone")
            batch.states, batch.output = into, slot
            return slot.place("output", into.pointer)
        if workspace and self._shares_host:
            slot = workspace.host_slot(form.output_bytes, deadline)
        batch.output = slot
        if slot is None:
            batch.states = new_array(form.output_shape, dtype) if into is None else into
            return b""
        batch.states = array_at(slot, slot.pointer, form.output_shape, dtype)
        return slot.place("output", slot.pointer)

    def _place_rows(self, batch: Batch, form: Form, deadline: Deadline) -> bytes:
        """Returns the serialized place, which is empty for rows that go inline."""
        if batch.protected:  # It is being resent, and its source may have refilled the rows.
            batch.rows, batch.protected = batch.protected.as_sent(batch.rows), None
        rows, workspace = batch.rows, self._workspace
        batch.staging = staging = None
        if workspace and self._shares_host:
            lies_ready = workspace.lasting and not form.converts and rows.flags.c_contiguous
            if lies_ready and (place := self._place_where_they_lie(batch, workspace)):
                return place
            if form is not self._form:
                self._form, self._spares = form, []
            elif form.input_bytes >= _MIN_CACHED_BYTES and (bell := self._doorbell):
                while not self._spares and bell.unanswered and bell.receive():
                    pass
            if self._spares:
                staging = self._spares.pop()
            elif slot := workspace.host_slot(form.input_bytes, deadline):
                array = array_at(slot, slot.pointer, rows.shape, form.wire_type)
                staging = Staging(array, slot.place("input", slot.pointer))
        if staging:
            batch.rows = self.session.threads.copy(staging.array, rows)
            batch.staging, batch.spares, batch.stable = staging, self._spares, True
            return staging.place
        if batch.stable:
            batch.rows = np.ascontiguousarray(rows, form.wire_type)
        else:
            batch.rows = self.session.threads.copy(new_array(rows.shape, form.wire_type), rows)
            batch.stable = True
        return b""

    def _place_where_they_lie(self, batch: Batch, workspace: Workspace) -> bytes:
        """The serialized place of dense rows from Client.empty. Empty if they must be copied."""
        rows = batch.rows
        start = rows.ctypes.data
        slot = None if start % rows.itemsize else workspace.lasting_under(start, rows.nbytes)
        if slot is None:
            return b""
        if not (batch.stable or batch.listed):
            if self._protected is None:
                self._protected = weakref.WeakSet()
            if slot not in self._protected:
                if not slot.protect(self):
                    return b""
                self._protected.add(slot)
        if slot.pages.differ(start, rows.nbytes):
            return b""
        if not (batch.stable or batch.listed):
            batch.protected = slot
        return slot.place("input", start)

    def _copy_on_gpu(self, batch: Batch, form: Form, deadline: Deadline) -> bytes:
        rows: GpuRows = batch.rows
        workspace = self._workspace
        assert workspace
        assert self._gpu
        workspace.check_readable(rows)
        slot = workspace.gpu_slot(form.input_bytes, deadline)
        self._start_copy(self._gpu, slot.pointer, batch, form)
        if not (batch.stable or batch.listed or rows.stream is None):
            # The source may refill its buffer on any stream, before the copy is waited for.
            self._gpu.hold_back_later_work(rows.stream)
        batch.rows = GpuRows(slot, slot.pointer, rows.shape, rows.dtype, None)
        return slot.place("input", slot.pointer)

    def _start_copy(self, gpu: "Gpu", target: int, batch: Batch, form: Form) -> None:
        gpu.start_copy(target, batch.rows.pointer, form.input_bytes, batch.rows.stream or 0)

    def _gather(self, batch: Batch, original: GpuRows, deadline: Deadline) -> None:
        now = time.perf_counter()
        if not self._copying:
            self._copying_since = now
        batch.link, batch.error, batch.done = None, None, False
        self._copying.append((batch, original))
        enough = (
            len(self._copying) >= _MAX_COPYING or now - self._copying_since > _MAX_COPYING_SECONDS
        )
        if enough or original.stream is None:
            # The batch is in flight by now, so it is the wait for it that may time out.
            with contextlib.suppress(Timeout):
                self._submit_gathered(deadline)

    def _submit_gathered(self, deadline: Deadline) -> None:
        assert self._gpu
        for stream in {original.stream or 0 for _, original in self._copying}:
            self._gpu.wait(stream)
        while self._copying:
            batch = self._copying[0][0]
            try:
                self._submit(batch, deadline)
            except Timeout:
                raise
            except Error as error:
                batch.settle(error.with_traceback(None))
            del self._copying[0]

    def _submit(self, batch: Batch, deadline: Deadline) -> None:
        workspace = self._workspace
        if batch.output and not batch.inline and len(batch.header) <= self._max_header_bytes:
            while not (self._doorbell and self._doorbell.send(batch, deadline)):
                if not self._replace_doorbell(deadline):
                    break
            else:
                return
        # A caller that waits for each batch gains nothing from a second connection.
        spreads = self._bytes_in_flight and not (self._shares_host or self._was_cut)
        channel = batch.number % self.session.settings.connections if spreads else 0
        key = Key("Encode", workspace.route if workspace else framing.route(self._engine), channel)
        while not ((link := self._links.get(key)) and link.send(batch, deadline)):
            if link:
                self._retire(key)
            max_age = None if workspace else self._max_age()
            self._use(
                self._pool.take(key) or Call(self.session.connection, self._pool, key, max_age)
            )

    def _replace_doorbell(self, deadline: Deadline) -> bool:
        """False if there are none to be had."""
        assert self._workspace
        if self._doorbell:
            self._doorbell = None
            self._retire(doorbell.KEY)
        link = self._pool.take(doorbell.KEY) or self._workspace.open_doorbell(deadline)
        if link is None:
            self._max_header_bytes = 0
            return False
        self._doorbell = cast(doorbell.Doorbell, link)
        self._use(link)
        return True
