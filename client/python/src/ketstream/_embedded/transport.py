"""Runs a call's batches on the arrays where they lie.

A short batch runs on the caller's thread, within `send`. A long one goes to the engine's threads,
and the caller waits for it a little at a time, so that Ctrl-C and a timeout can stop it.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ketstream import _errors
from ketstream._deadline import Deadline
from ketstream._embedded.gpu_memory import GpuMemory
from ketstream._embedded.prepared import Prepared, readable
from ketstream._embedded.running import Running, discard
from ketstream._errors import Error
from ketstream._inputs.rows import Rows
from ketstream._memory import new_array, own_copy
from ketstream._operations.template import Template
from ketstream._pipeline.transport import (
    MOST_GPU_BYTES_IN_FLIGHT,
    MOST_HOST_BYTES_IN_FLIGHT,
    Result,
    Transport,
    rows_that_fit,
)
from ketstream._rpc.batch import Batch
from ketstream._shared.gpu_rows import GpuRows
from ketstream._types import DType

if TYPE_CHECKING:
    from ketstream._embedded.host import EmbeddedHost

T = TypeVar("T")

# How long Ctrl-C may go unnoticed.
POLL_SECONDS = 0.05


class EmbeddedTransport(Transport):
    _is_closed = False
    # The batches that ran within `send` and haven't been collected, and the bytes of the others.
    _ready = _bytes_in_flight = 0

    def __init__(
        self, host: "EmbeddedHost", template: Template, memory: GpuMemory | None, engine: str
    ) -> None:
        self._host, self._runtime = host, host.runtime
        self.template = template
        self._memory = memory
        self.gpu = memory.gpu.ordinal if memory else None
        self._engine = engine
        self._running: dict[Batch, Running] = {}

    def rows_per_batch(self, rows: Rows) -> int:
        return rows_that_fit(self, rows, self._runtime.max_rows, self._runtime.batch_bytes)

    def new_result(self, shape: tuple[int, int], dtype: DType, deadline: Deadline) -> Result:
        if self._memory:
            return self._memory.new_array(shape, dtype, deadline)
        return new_array(shape, dtype)

    def send(self, batch: Batch, deadline: Deadline) -> None:
        if self._is_closed or self._host.is_closed:
            raise _errors.closed()
        deadline.check()
        rows = readable(batch.rows)
        prepared = self._host.prepared(self.template, rows, self.gpu, self._engine)
        output = prepared.form.output
        if batch.into is None:
            batch.result = self.new_result(output.shape, output.dtype, deadline)
        else:
            batch.result = batch.into
        self._run_or_start(batch, prepared, [rows, *map(readable, batch.others)], deadline)

    def is_done(self, batch: Batch) -> bool:
        return batch.done or self._poll(batch, 0)

    def wait(self, in_flight: Sequence[Batch], deadline: Deadline) -> None:
        oldest = in_flight[0]
        while not (oldest.done or self._poll(oldest, deadline.left(POLL_SECONDS))):
            self._waiting(oldest)
            deadline.check()

    def collect(self, batch: Batch) -> Result:
        if batch.size:
            self._bytes_in_flight -= batch.size
        elif batch.error is None:
            self._ready -= 1
        if batch.error is not None:
            raise batch.take_error()
        result: Result = batch.result
        batch.result = None
        return result

    def close(self) -> None:
        self._is_closed = True
        self._host.transports.discard(self)
        if self._running:
            discard(self._running.copy().values(), waits=False)

    def is_full(self) -> bool:
        """Nothing overlaps a short batch, so running another ahead would only delay this one."""
        most = MOST_GPU_BYTES_IN_FLIGHT if self._memory else MOST_HOST_BYTES_IN_FLIGHT
        return self._ready > 0 or self._bytes_in_flight >= most

    def persist(self, action: Callable[[Deadline], T], deadline: Deadline) -> T:
        return action(deadline)

    def deliver(self, result: Result) -> Result:
        return result

    def _copy_of(self, rows: Rows, deadline: Deadline) -> Rows:
        """Starting a batch waits for the rows' stream, so a copy on a GPU is complete by then."""
        if not isinstance(rows, GpuRows):
            return own_copy(rows)
        assert self._memory
        copy = self._memory.new_array((rows.shape[0], rows.shape[1]), rows.dtype, deadline)
        self._memory.gpu.start_copy(copy.pointer, rows.pointer, rows.nbytes, rows.stream or 0)
        return GpuRows(copy, copy.pointer, rows.shape, rows.dtype, rows.stream)

    def _run_or_start(
        self,
        batch: Batch,
        prepared: Prepared,
        inputs: list[Rows],
        deadline: Deadline,
        reference: Running | None = None,
    ) -> None:
        """`batch.result` is where the output goes."""
        if prepared.run(self.template, inputs, batch.result, batch.first_row):
            self._ready += 1
            return batch.settle()
        if not batch.stable and inputs[0] is batch.rows:
            inputs[0] = self._copy_of(batch.rows, deadline)
        running = self._running[batch] = Running(self._runtime)
        self._host.transports.add(self)
        batch.size = prepared.form.size or 1
        self._bytes_in_flight += batch.size
        arrays = prepared.arrays(self.template, inputs, batch.result, batch.first_row)
        owners = inputs, batch.result
        try:
            running.start(prepared.call, arrays, owners, reference)
        except Error as error:
            self._finish(batch, error.with_traceback(None))
        if self._is_closed or self._host.is_closed:  # Another thread has closed it meanwhile.
            running.cancel()

    def _poll(self, batch: Batch, seconds: float) -> bool:
        progress = self._running[batch].wait(seconds)
        batch.entries = progress.entries
        if progress.text:
            batch.result = np.frombuffer(progress.text, np.uint8)[:, None]
        if progress.has_ended:
            self._finish(batch, progress.error)
        return progress.has_ended

    def _finish(self, batch: Batch, error: Error | None) -> None:
        self._running[batch].release()
        del self._running[batch]
        if error is not None:
            error = _errors.closed() if error.cause == "cancelled" else error
            error.args = (f"batch {batch.number}: {error}",)
        batch.settle(error)

    def _waiting(self, batch: Batch) -> None:
        """Called now and then while a batch runs."""
