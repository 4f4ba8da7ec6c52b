"""Gram matrices in this process: the choice of engines, and the reference that a query needs."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ketstream import _errors
from ketstream._deadline import Deadline
from ketstream._embedded.gpu_memory import GpuMemory
from ketstream._embedded.library import Runtime, call_for
from ketstream._embedded.prepared import readable
from ketstream._embedded.running import Running, discard
from ketstream._embedded.transport import POLL_SECONDS, EmbeddedTransport
from ketstream._errors import Error
from ketstream._inputs.rows import Rows
from ketstream._operations.form import form_of
from ketstream._operations.operation import real_type
from ketstream._operations.template import Template
from ketstream._pipeline.transport import MatrixTransport, Result
from ketstream._rpc.batch import Batch
from ketstream._types import Array, DType
from ketstream.v1 import encoder_pb2 as pb

if TYPE_CHECKING:
    from ketstream._embedded.host import EmbeddedHost

# A larger matrix goes to a GPU in blocks of about this edge, so it is timed as one of those.
_LONGEST_TIMED_EDGE = 4096


def engines_for(
    runtime: Runtime, template: Template, rows: Rows, entries: int
) -> tuple[list[str], bool]:
    """The engines of the kind that would finish a matrix first, and whether they are on GPUs.

    A query can't be timed before its reference has an engine. So this times a symmetric matrix
    that has as many `entries` to compute. A call that is in error gets no engine, and fails later.
    """
    edge = min(math.isqrt(2 * entries), _LONGEST_TIMED_EDGE)
    symmetric = template.gram(pb.ROLE_SYMMETRIC, edge)
    form = form_of(symmetric.operation.arrays, (edge, rows.shape[1]), rows.dtype)
    call = call_for(symmetric, form, b"", None, False)
    call.is_whole = True
    try:
        engines, route = runtime.prepare(call)
    except Error:
        return [""], False
    return engines, bool(route.is_on_gpu)


def is_writable_in_place(matrix: Array, entry_type: DType) -> bool:
    return matrix.dtype == entry_type and matrix.flags.c_contiguous and matrix.flags.aligned


class EmbeddedMatrix(EmbeddedTransport, MatrixTransport):
    """`progress` is told, on the transport's thread, how many entries are done."""

    _against: Rows | None = None
    _against_start = 0
    _against_prefix = ""
    # The batch that keeps `_against` on the engine.
    _reference: Running | None = None
    _entries_collected = _entries_reported = 0
    # Whether a batch has had the caller's own array to write.
    _has_written_in_place = False

    def __init__(
        self,
        host: "EmbeddedHost",
        template: Template,
        memory: GpuMemory | None,
        engine: str,
        progress: Callable[[int], object] = lambda _: None,
    ) -> None:
        super().__init__(host, template, memory, engine)
        self._progress = progress

    def refer_to(self, rows: Rows | None, first_row: int = 0, prefix: str = "against: ") -> None:
        self._drop_reference()
        self._against, self._against_start, self._against_prefix = rows, first_row, prefix

    def send(self, batch: Batch, deadline: Deadline) -> None:
        if self._is_closed or self._host.is_closed:
            raise _errors.closed()
        deadline.check()
        rows, against = readable(batch.rows), self._against
        if against is None:
            template = self.template.gram(pb.ROLE_SYMMETRIC, len(rows))
        else:
            template = self.template.gram(pb.ROLE_QUERY, len(against))
            if error := self._keep_reference(rows, deadline):
                return batch.settle(error)
        prepared = self._host.prepared(template, rows, self.gpu, self._engine)
        into, entry_type = batch.into, real_type(template.state_type)
        if into is None or (
            isinstance(into, np.ndarray) and not is_writable_in_place(into, entry_type)
        ):
            batch.result = self.new_result(prepared.form.output.shape, entry_type, deadline)
        else:
            batch.result, self._has_written_in_place = into, True
        self._run_or_start(batch, prepared, [rows], deadline, self._reference)

    def collect(self, batch: Batch) -> Result:
        matrix = super().collect(batch)
        if isinstance(matrix, np.ndarray) and batch.into is not None:
            if matrix is not batch.into or batch.mirror is not None:
                self._host.threads.place(matrix, batch.into, batch.mirror)
            matrix = batch.into
        rows, columns = matrix.shape
        self._entries_collected += rows * columns * (1 if batch.mirror is None else 2)
        self._report(0)
        return matrix

    def close(self) -> None:
        self._is_closed = True
        self._host.transports.discard(self)
        reference = [self._reference] if self._reference else []
        discard([*self._running.copy().values(), *reference], waits=self._has_written_in_place)

    def _keep_reference(self, query: Rows, deadline: Deadline) -> Error | None:
        """Has the engine check and keep `_against`, unless it has already. Returns any error."""
        against = self._against
        assert against is not None
        if query.dtype.kind == "c" and against.dtype.kind != "c":
            assert isinstance(against, np.ndarray)
            against = self._against = against.astype(np.complex128)
            self._drop_reference()
        if not (self._engine or self._memory):
            entries = len(query) * len(against)
            self._engine = engines_for(self._runtime, self.template, against, entries)[0][0]
        error = None if self._reference else self._start_reference(readable(against))
        while self._reference and error is None:
            has_ended, _, error, _ = self._reference.wait(deadline.left(POLL_SECONDS))
            if has_ended:
                break
            deadline.check()
        if error is not None:
            error = _errors.closed() if error.cause == "cancelled" else error
            error.args = (f"{self._against_prefix}{error}",)
        return error

    def _start_reference(self, rows: Rows) -> Error | None:
        template = self.template.gram(pb.ROLE_REFERENCE, 0)
        prepared = self._host.prepared(template, rows, self.gpu, self._engine)
        call, arrays = prepared.call, prepared.arrays(template, [rows], None, self._against_start)
        reference = self._reference = Running(self._runtime)
        self._host.transports.add(self)
        try:
            reference.start(call, arrays, rows, None)
        except Error as error:
            self._drop_reference()
            return error.with_traceback(None)
        return None

    def _drop_reference(self) -> None:
        if self._reference:
            self._reference.release()
        self._reference = None

    def _waiting(self, batch: Batch) -> None:
        self._report(batch.entries * (1 if batch.mirror is None else 2))

    def _report(self, entries_in_flight: int) -> None:
        if (entries := self._entries_collected + entries_in_flight) > self._entries_reported:
            self._entries_reported = entries
            self._progress(entries)
