"""Memory for results on a GPU. It is taken as calls need it, and given back when it lies idle."""

import os
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from ketstream import _fork
from ketstream._deadline import Deadline
from ketstream._errors import Error, TooLarge
from ketstream._shared.arena import Arena, Span
from ketstream._shared.cuda_array import CudaArray
from ketstream._threads import start_safely
from ketstream._types import DType

if TYPE_CHECKING:
    from ketstream._shared.slot import Slot

# Each quarter of an arena that is reused costs a fence, so small results get room for many.
_LEAST_REGION_BYTES = 128 << 20
_LEAST_TRIM_SECONDS = 0.05


class _Loan:
    """Stands in for a CudaArray's slot. Its span goes back when it is dropped."""

    __slots__ = ("__weakref__", "pointer")
    pointer: int


class GpuMemory:
    """One GPU's blocks. They last as long as the process, since results outlive their client."""

    def __init__(self, ordinal: int, keep_idle_seconds: float) -> None:
        with _fork.gate.briefly():
            from ketstream._shared.gpu import Gpu

        self.gpu = Gpu(ordinal)
        self._drain = self.gpu.new_drain()
        # A region's number is its address.
        self._arena = Arena(self._allocate, self.gpu.free, self.gpu.fence, _LEAST_REGION_BYTES)
        self._trim_seconds = min(max(keep_idle_seconds / 2, _LEAST_TRIM_SECONDS), 1e6)
        start_safely(threading.Thread(None, self._trim, "ketstream-regions"))

    def new_array(self, shape: tuple[int, int], dtype: DType, deadline: Deadline) -> CudaArray:
        loan = _Loan()
        loan.pointer = self._arena.lend(
            loan, shape[0] * shape[1] * dtype.itemsize, deadline
        ).pointer
        return CudaArray(cast("Slot", loan), self.gpu, shape, dtype)

    def _allocate(self, size: int, _: Deadline) -> Span:
        try:
            pointer = self.gpu.allocate(min(size, 1 << 62))
        except Error as error:
            if "OUT_OF_MEMORY" not in str(error):
                raise
            raise TooLarge(
                f"cuda:{self.gpu.ordinal} has no room for {size} bytes of results. This process "
                f"holds {self._arena.lent_bytes()} bytes of them: drop or copy some",
                cause="out_of_memory",
                bytes_needed=size,
            ) from None
        return Span(pointer, 0, size, pointer)

    def _trim(self) -> None:
        while True:
            time.sleep(self._trim_seconds)
            # The caller's next use of a GPU that has failed will show it.
            with suppress(Error):
                self.gpu.allow_captures()
                self._arena.trim(self._drain.wait)


# By process and GPU.
_memories: dict[tuple[int, int], GpuMemory] = {}
_locks: "dict[int, threading.RLock]" = {}


def memory_of(ordinal: int, keep_idle_seconds: float, deadline: Deadline) -> GpuMemory:
    key = os.getpid(), ordinal

    def find() -> GpuMemory:
        if key not in _memories:
            _memories[key] = GpuMemory(ordinal, keep_idle_seconds)
        return _memories[key]

    return deadline.run_locked(_locks.setdefault(key[0], threading.RLock()), find)
