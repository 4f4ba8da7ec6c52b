"""The seam between a call's batches and whatever runs them."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar

from ketstream._deadline import Deadline
from ketstream._inputs.rows import Rows
from ketstream._operations.form import form_of
from ketstream._operations.operation import Arrays
from ketstream._operations.template import Template
from ketstream._rpc.batch import Batch
from ketstream._shared.cuda_array import CudaArray
from ketstream._types import Array, DType

T = TypeVar("T")
Result = Array | CudaArray

# A host result of up to this size is a copy, so that keeping it keeps no shared memory.
MAX_COPIED_BYTES = 64 << 10
# The most that a stream's batches in flight take, with results on the host and on a GPU.
MOST_HOST_BYTES_IN_FLIGHT = 1 << 30
MOST_GPU_BYTES_IN_FLIGHT = 4 << 30


class Transport(ABC):
    """Takes one call's batches to an engine, and brings their results back in order."""

    template: Template
    # The GPU in whose memory the engine writes the results, or None for the host.
    gpu: int | None
    # Set if another thread may be using the transport as it is closed.
    in_use = False

    @abstractmethod
    def rows_per_batch(self, rows: Rows) -> int:
        """Enough that a batch's fixed costs are small, and within the engine's limits."""

    @abstractmethod
    def new_result(self, shape: tuple[int, int], dtype: DType, deadline: Deadline) -> Result:
        """An array that batches can write, each to its own `into`."""

    @abstractmethod
    def send(self, batch: Batch, deadline: Deadline) -> None:
        """Copies the rows, unless they are stable. If it raises, the batch may be tried again."""

    @abstractmethod
    def is_done(self, batch: Batch) -> bool:
        """Never waits."""

    @abstractmethod
    def wait(self, in_flight: Sequence[Batch], deadline: Deadline) -> None:
        """Until the oldest batch has its final outcome."""

    @abstractmethod
    def collect(self, batch: Batch) -> Result:
        """Returns the output of a batch that is done, or raises its error."""

    @abstractmethod
    def close(self) -> None:
        """Discards the batches in flight."""

    @abstractmethod
    def is_full(self) -> bool:
        """Whether a result should be collected before another batch is sent."""

    @abstractmethod
    def persist(self, action: Callable[[Deadline], T], deadline: Deadline) -> T:
        """Runs the action, and again for as long as its failure may pass."""

    @abstractmethod
    def deliver(self, result: Result) -> Result:
        """Brings a complete result to the caller's GPU, if the engine couldn't write it there."""


def rows_that_fit(transport: Transport, rows: Rows, max_rows: int, max_bytes: int) -> int:
    """`rows_per_batch` for an engine with these limits.

    Every host cuts a call alike, since the order of a gradient's sum depends on the batches.
    """
    arrays, is_on_host = transport.template.operation.arrays, transport.gpu is None
    return _rows_that_fit(arrays, rows.shape[1], rows.dtype, is_on_host, max_rows, max_bytes)


@functools.lru_cache(maxsize=256)
def _rows_that_fit(
    arrays: Arrays, columns: int, dtype: DType, is_on_host: bool, max_rows: int, max_bytes: int
) -> int:
    form = form_of(arrays, (1, columns), dtype)
    size = form.input.row_bytes + form.output.row_bytes or 1
    on_host = size if is_on_host else form.input.parts[0].end or 1
    # Half leaves room for the engine's rounding and scratch memory.
    room = min(max_bytes // 2, 256 << 20)
    return min((16 << 20) // on_host, room // size, max_rows) or 1


class MatrixTransport(Transport):
    """A transport whose batches have Gram matrices as their results."""

    @abstractmethod
    def refer_to(self, rows: Rows | None, first_row: int = 0, prefix: str = "against: ") -> None:
        """Sets the rows for the matrices' columns. With None, each batch is compared with itself.

        No batch may be in flight, and the rows must stay as they are. Their errors start with
        `prefix`.
        """
