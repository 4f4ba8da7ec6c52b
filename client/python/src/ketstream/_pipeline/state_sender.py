"""Chooses a route for each batch of a stream: inline, or through a slot of shared memory."""

import numpy as np

from ketstream._deadline import Deadline
from ketstream._inputs.frameworks import GpuRows
from ketstream._inputs.rows import Rows
from ketstream._memory import array_at, new_array
from ketstream._pipeline.outbox import Outbox
from ketstream._pipeline.sender import Sender
from ketstream._pipeline.session import Session
from ketstream._shared.cuda_array import CudaArray
from ketstream._shared.workspace import Slot, Workspace
from ketstream._transport.batch import Batch, Staging
from ketstream._types import NUMPY_TYPES, Array, wire_type
from ketstream.v1 import encoder_pb2 as pb

States = Array | CudaArray


class StateSender(Sender):
    def __init__(
        self, session: Session, workspace: Workspace | None, engine: str, template: pb.Batch
    ) -> None:
        route = pb.Route(workspace_id=workspace.id) if workspace else pb.Route(device=engine)
        super().__init__(session, route, template)
        self.gpu = workspace.gpu if workspace else None
        self._workspace = workspace
        self._state_type = NUMPY_TYPES[template.output_type]
        self._amplitudes = 1 << template.encoding.qubits
        self._shares_host = bool(
            workspace and session.wants_host_regions and not workspace.no_descriptors
        )
        self._stripes = 1 if self._shares_host else session.settings.connections
        self._outbox = Outbox()
        self._collected: Batch | None = None

    def rows_per_batch(self, rows: Rows) -> int:
        """Enough that a batch's fixed costs are small, and within the server's limits."""
        row_bytes = rows.shape[1] * wire_type(rows.dtype).itemsize
        both = row_bytes + self._amplitudes * self._state_type.itemsize
        server = self.session.description
        limits = [device.batch_limit for device in server.devices]
        # Half leaves room for the server's rounding and scratch memory.
        room = min(min(each.host, each.device or each.host) for each in limits) // 2
        on_host = max(row_bytes, 1) if self.gpu else both
        count = min((8 << 20) // on_host, min(room, 256 << 20) // both, server.limits.max_rows)
        return max(count, 1)

    def new_states(self, rows: int, deadline: Deadline) -> States:
        """Where the results belong: on the GPU, or in the caller's own memory."""
        shape = rows, self._amplitudes
        if not self.gpu:
            return new_array(shape, self._state_type)
        slot = self._gpu_slot(rows * self._amplitudes * self._state_type.itemsize, deadline)
        return CudaArray(slot, self.gpu, shape, self._state_type)

    def send(
        self, number: int, rows: Rows, first_row: int, into: States | None, deadline: Deadline
    ) -> Batch:
        dtype = wire_type(rows.dtype)
        batch = self._reuse(number, rows, first_row) or self._new_batch(number, rows, first_row)
        input_bytes = len(rows) * rows.shape[1] * dtype.itemsize
        output_bytes = len(rows) * self._amplitudes * self._state_type.itemsize
        batch.size = input_bytes + output_bytes
        self._place_states(batch, into, output_bytes, deadline)

        if isinstance(rows, GpuRows):
            assert self.gpu
            batch.rows = slot = self._gpu_slot(input_bytes, deadline)
            slot.locate(batch.header.input, slot.pointer)
            self.gpu.copy(slot.pointer, rows.pointer, input_bytes, rows.stream)
        elif staging := batch.staging or self._new_staging(batch, rows, input_bytes, deadline):
            batch.staging, batch.rows = staging, staging.slot
            self.session.copier.copy(staging.array, rows)
        elif into is None:
            batch.rows = self.session.copier.copy(new_array(rows.shape, dtype), rows)
        else:
            batch.rows = np.ascontiguousarray(rows, dtype)

        self._bytes_in_flight += batch.size
        self._outbox.add(batch, input_bytes)
        self._outbox.send_if_due(self._bytes_in_flight, self._submit)
        return batch

    def collect(self, batch: Batch) -> States:
        try:
            states: States = super().collect(batch)
        finally:
            self._outbox.send_if_due(self._bytes_in_flight, self._submit)
        self._collected = batch
        slot, destination = batch.output, batch.destination
        batch.output = batch.destination = None
        if slot is None or isinstance(states, CudaArray):
            return states
        if destination is None:
            assert self._workspace
            held = self._workspace.host.taken_bytes - self._bytes_in_flight
            # A caller that keeps its results would use up the regions, and slow every later batch.
            if held <= self.session.settings.shared_host_bytes // 2:
                slot.handed_out = True
                return states
            destination = new_array(states.shape, states.dtype)
        return self.session.copier.copy(destination, states)

    @property
    def full(self) -> bool:
        return self._bytes_in_flight >= (4 << 30 if self.gpu else 1 << 30)

    def _reuse(self, number: int, rows: Rows, first_row: int) -> Batch | None:
        """A batch with the header and the input slot of the latest result, if those suit."""
        old, self._collected = self._collected, None
        if not (old and old.staging and isinstance(rows, np.ndarray)):
            return None
        array = old.staging.array
        if array.shape != rows.shape or array.dtype != wire_type(rows.dtype):
            return None
        batch = Batch(old.header)
        batch.header.id, batch.header.first_row, batch.staging = number, first_row, old.staging
        return batch

    def _new_staging(
        self, batch: Batch, rows: Array, size: int, deadline: Deadline
    ) -> Staging | None:
        if not (slot := self._host_slot(size, deadline)):
            return None
        slot.locate(batch.header.input, slot.pointer)
        return Staging(slot, array_at(slot, slot.pointer, rows.shape, wire_type(rows.dtype)))

    def _channel_for(self, batch: Batch) -> int:
        # A caller that waits for each batch gains nothing from a second connection.
        return batch.header.id % self._stripes if self._bytes_in_flight > batch.size else 0

    def _place_states(
        self, batch: Batch, into: States | None, size: int, deadline: Deadline
    ) -> None:
        rows = batch.header.rows
        if not self.gpu and (slot := self._host_slot(size, deadline)):
            assert not isinstance(into, CudaArray)
            batch.states = array_at(slot, slot.pointer, (rows, self._amplitudes), self._state_type)
            batch.output, batch.destination = slot, into
            slot.locate(batch.header.output, slot.pointer)
            return
        batch.states = self.new_states(rows, deadline) if into is None else into
        if isinstance(batch.states, CudaArray):
            batch.output = batch.states._slot
            batch.output.locate(batch.header.output, batch.states.pointer)
        else:
            batch.header.ClearField("output")

    def _host_slot(self, size: int, deadline: Deadline) -> Slot | None:
        if not self._shares_host:
            return None
        assert self._workspace
        return self._workspace.host_slot(size, deadline)

    def _gpu_slot(self, size: int, deadline: Deadline) -> Slot:
        assert self._workspace
        return self._workspace.gpu_slot(size, deadline)
