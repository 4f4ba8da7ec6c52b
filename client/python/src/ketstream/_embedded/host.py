"""The runtime in this process as the host of a client's calls."""

import functools
from collections.abc import Callable
from typing import TypeVar

from ketstream import _errors
from ketstream._deadline import Deadline
from ketstream._embedded import library
from ketstream._embedded.direct import direct_for
from ketstream._embedded.gpu_memory import GpuMemory, memory_of
from ketstream._embedded.matrix import EmbeddedMatrix, engines_for, is_writable_in_place
from ketstream._embedded.prepared import Prepared, readable
from ketstream._embedded.transport import EmbeddedTransport
from ketstream._errors import Error
from ketstream._inputs.rows import Rows
from ketstream._memory import new_array
from ketstream._operations.operation import real_type
from ketstream._operations.template import Template
from ketstream._pipeline.blocks import BLOCKS_FOR_ENGINE, MOST_COPIED_ENTRIES, Blocks, blocks_worth
from ketstream._pipeline.direct import Direct, Signature
from ketstream._pipeline.host import Host, MatrixRequest, OpenMatrix
from ketstream._pipeline.transport import MatrixTransport, Result, Transport
from ketstream._settings import LOCAL, Settings
from ketstream._threads import Threads
from ketstream._types import Array, DType
from ketstream.v1 import encoder_pb2 as pb

T = TypeVar("T")

# For each client. A program has one for each of its operations and shapes of batch.
_MOST_PREPARED = 64


class EmbeddedHost(Host):
    # Set by the first `prepare`.
    runtime: library.Runtime

    def __init__(self, settings: Settings) -> None:
        self.is_closed = self._is_open = False
        self.threads = Threads(settings.copy_threads)
        # The open transports that have given a batch to an engine's threads. A WeakSet
        # would run Python code when one is dropped, and could swallow a Ctrl-C there.
        self.transports: set[Transport] = set()
        # By the `gpu` and `engine` that have been found to go together.
        self._memories: dict[tuple[int, str], GpuMemory] = {}
        self._prepared: dict[object, Prepared] = {}

    def prepare(self, deadline: Deadline) -> None:
        if self.is_closed:
            raise _errors.closed()
        if not self._is_open:
            self.runtime, self._is_open = library.runtime(deadline), True

    def describe(self, deadline: Deadline, retries: bool = False) -> pb.DescribeResponse:
        self.prepare(deadline)
        return self.runtime.describe()

    def transport(
        self, template: Template, gpu: int | None, engine: str, deadline: Deadline
    ) -> Transport:
        return EmbeddedTransport(self, template, self._memory(gpu, engine), engine)

    def values(
        self, template: Template, rows: Rows, gpu: int | None, engine: str, deadline: Deadline
    ) -> Result:
        """A short call needs no transport."""
        memory = self._memory(gpu, engine)
        if (prepared := self.prepared(template, rows, gpu, engine)).is_short:
            deadline.check()
            shape, dtype = prepared.form.output.shape, prepared.form.output.dtype
            result = memory.new_array(shape, dtype, deadline) if memory else new_array(shape, dtype)
            if prepared.run(template, (readable(rows), *template.shared_inputs), result):
                return result
        return super().values(template, rows, gpu, engine, deadline)

    def prepared(self, template: Template, rows: Rows, gpu: int | None, engine: str) -> Prepared:
        # The header says all that the operation's arrays depend on, but for a query's columns.
        header, arrays = template.unweighted_header, template.operation.arrays
        key = header, template.circuit, arrays, rows.shape, rows.dtype, type(rows), gpu, engine
        if (found := self._prepared.get(key)) is None:
            if len(self._prepared) >= _MOST_PREPARED:
                self._prepared.clear()
            found = self._prepared[key] = Prepared(self.runtime, template, rows, gpu, engine)
        return found

    def direct(self, template: Template, signature: Signature) -> Direct | None:
        return direct_for(self, template, signature)

    def matrix_transport(self, template: Template, gpu: int | None, engine: str) -> MatrixTransport:
        return EmbeddedMatrix(self, template, self._memory(gpu, engine), engine)

    def plan_matrix(
        self, request: MatrixRequest, deadline: Deadline
    ) -> tuple[list[OpenMatrix], Blocks]:
        template, rows, shape, symmetric, gpu, engine, out = request
        entries, entry_type = shape[0] * shape[1], real_type(template.state_type)
        engines, on_gpus = [engine], bool(engine) and not engine.startswith("cpu")
        if gpu is None and not engine:
            computed = entries // 2 if symmetric else entries
            engines, on_gpus = engines_for(self.runtime, template, rows, computed)
        worth = blocks_worth(shape, template.qubits)
        wanted = max(min(BLOCKS_FOR_ENGINE * len(engines), worth), 1) if engines[1:] else 1
        most_entries = entries
        is_copied = out is not None and not is_writable_in_place(out, entry_type)
        if gpu is None and (on_gpus or is_copied or wanted > 1):
            most_entries = MOST_COPIED_ENTRIES
        if gpu is None and on_gpus:
            # A block is whole on its GPU, which goes on with another while that one is copied.
            most_entries = min(most_entries, self.runtime.batch_bytes // 4 // entry_type.itemsize)
            engines *= 2
        blocks = Blocks(shape, symmetric, wanted, most_entries, max(shape[0], 1))
        memory = self._memory(gpu, engine)
        return [
            functools.partial(EmbeddedMatrix, self, template, memory, each)
            for each in engines[: blocks.count]
        ], blocks

    def empty(self, shape: tuple[int, ...], dtype: DType, engine: str, deadline: Deadline) -> Array:
        return new_array(shape, dtype)

    def shares_gpu(self, gpu: int, engine: str, deadline: Deadline) -> bool:
        try:
            self._memory(gpu, engine)
        except Error as error:
            if error.cause not in ("cannot_share", "missing_extra"):
                raise
            return False
        return True

    def on_current_server(self, attempt: Callable[[], T], deadline: Deadline) -> T:
        return attempt()

    def close(self) -> None:
        self.is_closed = True
        self._prepared.clear()
        for transport in self.transports.copy():
            transport.close()
        self.threads = Threads(1)  # The old ones end once no call has them.

    def _memory(self, gpu: int | None, engine: str) -> GpuMemory | None:
        """Where results on that GPU go. It raises if the engines can't write them there."""
        if gpu is None:
            return None
        if (memory := self._memories.get((gpu, engine))) is None:
            memory = memory_of(gpu, self.runtime.keep_idle_seconds, Deadline(None, LOCAL))
            self.runtime.check_gpu(gpu, engine or "")
            self._memories[gpu, engine] = memory
        return memory
