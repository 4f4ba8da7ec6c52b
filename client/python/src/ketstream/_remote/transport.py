"""Chooses each batch's route: inline or through slots, and on a call or on a doorbell."""

import contextlib
import time
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from ketstream._deadline import Deadline
from ketstream._errors import Error, Timeout, Unavailable
from ketstream._inputs.rows import Rows
from ketstream._memory import array_at, new_array
from ketstream._operations.form import Form, form_of
from ketstream._operations.template import Template
from ketstream._pipeline.transport import (
    MAX_COPIED_BYTES,
    MOST_GPU_BYTES_IN_FLIGHT,
    Result,
    rows_that_fit,
)
from ketstream._remote.resending import Resending
from ketstream._remote.session import Moved, Session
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
from ketstream._types import Array, DType

if TYPE_CHECKING:
    from ketstream._shared.gpu import Gpu


# A GPU takes 0.4 ms to turn to this process and back to the server, however little it then copies.
# So batches whose rows are being copied there gather, up to this many or for this long.
_MAX_COPYING = 16
_MAX_COPYING_SECONDS = 1e-3

# Rows of this size are copied much faster into a slot that is still in the cache. So before another
# slot is taken for them, the replies that may free one are read.
_MIN_CACHED_BYTES = 64 << 10


def _pack(batch: Batch, form: Form) -> None:
    """Replaces a batch's several inputs on the host with their run of bytes."""
    run, end = new_array(form.input.shape, form.input.dtype), 0
    for array, part in zip((batch.rows, *batch.others), form.input.parts, strict=True):
        run[end : part.offset] = 0  # The padding would otherwise hold earlier memory.
        part.within(run)[...], end = array, part.end
    batch.rows, batch.others, batch.form, batch.stable = run, (), form, True


class RemoteTransport(Resending):
    _attached = _shares_host = False
    _workspace: Workspace | None = None
    _gpu: "Gpu | None" = None
    # The GPU on which the caller wants results that have to come through the host. `gpu` is None.
    _uploads_to: "Gpu | None" = None
    _doorbell: doorbell.Doorbell | None = None
    _form: Form | None = None
    _copying_since = 0.0
    # The slots of Client.empty's arrays that are copy-on-write for this stream's sake.
    _protected: "weakref.WeakSet[LastingSlot] | None" = None
    # The largest that a doorbell takes.
    _max_header_bytes = 0
    # A smaller array goes inline, even where host memory is shared.
    _min_shared_bytes = 0

    def __init__(self, session: Session, template: Template, gpu: int | None, engine: str) -> None:
        super().__init__(session)
        self.template = template
        self.gpu = gpu
        self._engine = engine
        self._wants_host_regions = session.wants_host_regions
        # Input slots for rows of `_form`. The latest comes first, since it is still in the cache.
        self._spares: list[Staging] = []
        self._copying: list[tuple[Batch, GpuRows, Sequence[GpuRows]]] = []
        if gpu is not None:
            self._limit = MOST_GPU_BYTES_IN_FLIGHT

    def attached(self, deadline: Deadline) -> "RemoteTransport":
        """Finds its workspace now, so that `gpu` says where the results are written."""
        self.session.require(self.template.operation, deadline)
        try:  # noqa: SIM105
            self._attach(deadline)
        except Unavailable:
            pass  # The first batch will wait for the server to come back.
        return self

    def rows_per_batch(self, rows: Rows) -> int:
        session, most_rows = self.session, self.session.max_rows
        if (proxy := session.connection.proxy).name:
            run = form_of(self.template.operation.arrays, (0, rows.shape[1]), rows.dtype).input
            fixed_bytes = self.template.request_bytes + run.nbytes
            most_rows = int(min(most_rows, proxy.rows_in_call(fixed_bytes, run.row_bytes)))
        return rows_that_fit(self, rows, most_rows, session.max_bytes)

    def new_result(self, shape: tuple[int, int], dtype: DType, deadline: Deadline) -> Result:
        if self.gpu is not None and not self._attached:
            self._attach(deadline)
        if self.gpu is None:
            return new_array(shape, dtype)
        assert self._workspace
        assert self._gpu
        slot = self._workspace.gpu_slot(shape[0] * shape[1] * dtype.itemsize, deadline)
        return CudaArray(slot, self._gpu, shape, dtype)

    def send(self, batch: Batch, deadline: Deadline) -> None:
        if not self._attached:
            self._attach(deadline)
        if self._uploads_to:
            if isinstance(batch.into, CudaArray):
                raise Moved(f"{self.session.settings.address}: the server has gone")
            batch.rows = download(self._uploads_to, batch.rows)
            batch.others = [download(self._uploads_to, each) for each in batch.others]
        rows, others = batch.rows, batch.others
        form = batch.form or form_of(self.template.operation.arrays, rows.shape, rows.dtype)
        self._describe(
            batch, self.template, form, self._place_result(batch, form, deadline), deadline
        )
        if type(rows) is GpuRows:
            self._gather(batch, rows, others, deadline)
        else:
            if self._copying:
                self._submit_gathered(deadline)
            self._submit(batch, deadline)
        batch.size = form.size
        self._bytes_in_flight += form.size

    def collect(self, batch: Batch) -> Result:
        self._bytes_in_flight -= batch.size
        if batch.error is not None:
            raise batch.take_error()
        result: Result = batch.result
        slot, batch.result, batch.output = batch.output, None, None
        if isinstance(result, CudaArray):
            return result
        if self._uploads_to and batch.into is None:
            return upload(self._uploads_to, result)
        return result if slot is None else self._out_of_slot(slot, result, batch)

    def deliver(self, result: Result) -> Result:
        if self._uploads_to and not isinstance(result, CudaArray):
            return upload(self._uploads_to, result)
        return result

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

    def _out_of_slot(self, slot: Slot, result: Array, batch: Batch) -> Array:
        """The caller's array for a result in a host slot, which may be that same array."""
        destination = batch.into
        if destination is None:
            allowed = self.session.settings.shared_host_bytes // 2 + self._bytes_in_flight
            # A caller that keeps its results would use up the regions, and slow every later batch.
            if slot.size > MAX_COPIED_BYTES and not slot.workspace.host.holds_over(allowed):
                slot.hand_out()
                return result
            destination = new_array(result.shape, result.dtype)
        return self.session.threads.copy(destination, result)

    def _attach(self, deadline: Deadline) -> None:
        workspace = None
        if self.gpu is not None:
            workspace = self.session.workspace(self.gpu, self._engine, deadline)
            if workspace and workspace.regions.goes_through_host:
                self._uploads_to, self.gpu = workspace.regions.gpu, None
                workspace, self._limit = None, Resending._limit
        if self.gpu is None and self._wants_host_regions:
            workspace = self.session.workspace(None, self._engine, deadline)
        self._workspace = workspace
        self._pool = workspace.links if workspace else self.session.links
        self._gpu = workspace.regions.gpu if workspace else None
        self._shares_host = bool(
            workspace and self._wants_host_regions and not workspace.no_descriptors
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
            batch, rows, _ = self._copying.pop()
            assert self._gpu
            self._gpu.wait(rows.stream or 0)
            batch.settle(Unheard(f"{self.session.settings.address}: the server has gone"))

    def _describe(
        self, batch: Batch, template: Template, form: Form, output: bytes, deadline: Deadline
    ) -> None:
        """Puts the batch's inputs where the server will read them, and writes its header."""
        on_gpu = type(batch.rows) is GpuRows
        place = (self._copy_on_gpu if on_gpu else self._place_rows)(batch, form, deadline)
        batch.inline, batch.circuit = not place, template.circuit
        fields = template.header + form.header + output + place
        batch.header = framing.header(fields, batch.number, batch.first_row)

    def _place_result(self, batch: Batch, form: Form, deadline: Deadline) -> bytes:
        """Returns the serialized place, which is empty for a result that comes inline."""
        workspace, into, output = self._workspace, batch.into, form.output
        slot: Slot | None = None
        if not output.parts:
            return b""
        if self.gpu is not None:
            assert workspace
            assert self._gpu
            if into is None:
                slot = workspace.gpu_slot(output.nbytes, deadline)
                batch.result = CudaArray(slot, self._gpu, output.shape, output.dtype)
                batch.output = slot
                return framing.place("output", slot.region, slot.offset)
            slot = cast(CudaArray, into)._slot
            if slot.workspace is not workspace or slot.abandoned:
                raise Moved(f"{self.session.settings.address}: the server has gone")
            batch.result, batch.output = into, slot
            return slot.place("output", into.pointer)
        if workspace and self._shares_host and output.nbytes >= self._min_shared_bytes:
            slot = workspace.host_slot(output.nbytes, deadline)
        batch.output = slot
        if slot is None:
            batch.result = new_array(output.shape, output.dtype) if into is None else into
            return b""
        batch.result = array_at(slot, slot.pointer, output.shape, output.dtype)
        return slot.place("output", slot.pointer)

    def _place_rows(self, batch: Batch, form: Form, deadline: Deadline) -> bytes:
        """Returns the serialized place, which is empty for rows that go inline."""
        if batch.protected:  # It is being resent, and its source may have refilled the rows.
            batch.rows, batch.protected = batch.protected.as_sent(batch.rows), None
        if batch.others:
            _pack(batch, form)
        rows, workspace = batch.rows, self._workspace
        dtype, size = form.input.dtype, form.input.nbytes
        batch.staging = staging = None
        if workspace and self._shares_host and size >= self._min_shared_bytes:
            lies_ready = workspace.lasting and rows.dtype == dtype and rows.flags.c_contiguous
            if lies_ready and (place := self._place_where_they_lie(batch, workspace)):
                return place
            if form is not self._form:
                self._form, self._spares = form, []
            elif size >= _MIN_CACHED_BYTES and (bell := self._doorbell):
                while not self._spares and bell.unanswered and bell.receive():
                    pass
            if self._spares:
                staging = self._spares.pop()
            elif slot := workspace.host_slot(size, deadline):
                array = array_at(slot, slot.pointer, rows.shape, dtype)
                staging = Staging(array, slot.place("input", slot.pointer))
        if staging:
            batch.rows = self.session.threads.copy(staging.array, rows)
            batch.staging, batch.spares, batch.stable = staging, self._spares, True
            return staging.place
        if batch.stable:
            batch.rows = np.ascontiguousarray(rows, dtype)
        else:
            batch.rows = self.session.threads.copy(new_array(rows.shape, dtype), rows)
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
        slot = workspace.gpu_slot(form.input.nbytes, deadline)
        for array, part in zip((rows, *batch.others), form.input.parts, strict=False):
            self._gpu.start_copy(
                slot.pointer + part.offset, array.pointer, array.nbytes, rows.stream or 0
            )
        if not (batch.stable or batch.listed or rows.stream is None):
            # The source may refill its buffer on any stream, before the copy is waited for.
            self._gpu.hold_back_later_work(rows.stream)
        batch.rows = GpuRows(slot, slot.pointer, form.input.shape, form.input.dtype, None)
        batch.others, batch.form = (), form
        return slot.place("input", slot.pointer)

    def _gather(
        self, batch: Batch, original: GpuRows, others: Sequence[GpuRows], deadline: Deadline
    ) -> None:
        """Holds a batch back, and keeps its original arrays, until their copies are complete."""
        now = time.perf_counter()
        if not self._copying:
            self._copying_since = now
        batch.link, batch.error, batch.done = None, None, False
        self._copying.append((batch, original, others))
        enough = (
            len(self._copying) >= _MAX_COPYING or now - self._copying_since > _MAX_COPYING_SECONDS
        )
        if enough or original.stream is None:
            # The batch is in flight by now, so it is the wait for it that may time out.
            with contextlib.suppress(Timeout):
                self._submit_gathered(deadline)

    def _submit_gathered(self, deadline: Deadline) -> None:
        assert self._gpu
        for stream in {original.stream or 0 for _, original, _ in self._copying}:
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
        key = Key("Encode", self._route(), channel)
        while not ((link := self._links.get(key)) and link.send(batch, deadline)):
            if link:
                self._retire(key)
            max_age = None if workspace else self._max_age()
            self._use(
                self._pool.take(key) or Call(self.session.connection, self._pool, key, max_age)
            )

    def _route(self) -> bytes:
        return self._workspace.route if self._workspace else framing.route(self._engine)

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
