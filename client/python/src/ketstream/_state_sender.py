"""Chooses a route for each batch of a stream: inline, or through a slot of shared memory."""

import copy

import numpy as np

from ketstream._batch import Batch
from ketstream._cuda_array import CudaArray
from ketstream._deadline import Deadline
from ketstream._errors import Error
from ketstream._frameworks import GpuRows
from ketstream._memory import array_at, new_array
from ketstream._rows import Rows
from ketstream._sender import Sender
from ketstream._session import Session
from ketstream._types import NUMPY_TYPES, Array, wire_type
from ketstream._workspace import Slot, Workspace
from ketstream.v1 import encoder_pb2 as pb

States = Array | CudaArray

# By then a message costs little beside the copying of the rows.
_MAX_GATHERED_INPUT_BYTES = 8 << 20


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
        # A message costs Python far more than a batch does, so batches in slots go several at once.
        self._gathered: list[Batch] = []
        self._gathered_bytes = self._gathered_input_bytes = 0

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
        batch = self._new_batch(number, rows, first_row)
        input_bytes = len(rows) * rows.shape[1] * dtype.itemsize
        output_bytes = len(rows) * self._amplitudes * self._state_type.itemsize
        batch.size = input_bytes + output_bytes
        self._place_states(batch, into, output_bytes, deadline)

        if isinstance(rows, GpuRows):
            assert self.gpu
            batch.rows = self._gpu_slot(input_bytes, deadline)
            self.gpu.copy(batch.rows.pointer, rows.pointer, input_bytes, rows.stream)
        elif slot := self._host_slot(input_bytes, deadline):
            self.session.copier.copy(array_at(slot, slot.pointer, rows.shape, dtype), rows)
            batch.rows = slot
        elif into is None:
            batch.rows = self.session.copier.copy(new_array(rows.shape, dtype), rows)
        else:
            batch.rows = np.ascontiguousarray(rows, dtype)
        if isinstance(batch.rows, Slot):
            batch.rows.locate(batch.header.input, batch.rows.pointer)

        self._bytes_in_flight += batch.size
        self._gathered.append(batch)
        self._gathered_bytes += batch.size
        self._gathered_input_bytes += input_bytes
        inline = not (batch.output and isinstance(batch.rows, Slot))
        if inline or self._gathered_input_bytes >= _MAX_GATHERED_INPUT_BYTES:
            self._flush()
        self._keep_server_busy()
        return batch

    def collect(self, batch: Batch) -> States:
        try:
            states: States = super().collect(batch)
        finally:
            self._keep_server_busy()
        slot, destination = batch.output, batch.destination
        batch.output = None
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

    def _keep_server_busy(self) -> None:
        """Batches gather only while more than as much again is ahead of them."""
        if self._gathered and 2 * self._gathered_bytes >= self._bytes_in_flight:
            self._flush()

    def _flush(self) -> None:
        batches, self._gathered = self._gathered, []
        self._gathered_bytes = self._gathered_input_bytes = 0
        for batch in batches[:-1]:
            batch.header.reply_may_wait = True
        try:
            self._submit(*batches)
        except Error as error:
            for batch in batches:
                batch.settle(copy.copy(error))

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

    def _host_slot(self, size: int, deadline: Deadline) -> Slot | None:
        if not self._shares_host:
            return None
        assert self._workspace
        return self._workspace.host_slot(size, deadline)

    def _gpu_slot(self, size: int, deadline: Deadline) -> Slot:
        assert self._workspace
        return self._workspace.gpu_slot(size, deadline)
