"""Moves arrays between the caller's GPU and the host, if the server's memory can't be mapped.

That can happen under WSL2, although the device's attributes allow sharing.
"""

import functools
from contextlib import suppress
from typing import TYPE_CHECKING, cast

import numpy as np

from ketstream import _fork
from ketstream._errors import Error
from ketstream._memory import new_array
from ketstream._shared.cuda_array import CudaArray
from ketstream._shared.gpu_rows import GpuRows
from ketstream._types import Array

if TYPE_CHECKING:
    from ketstream._shared.gpu import Gpu
    from ketstream._shared.slot import Slot


def _free(gpu: "Gpu", pointer: int) -> None:
    with suppress(Error):  # The caller's next use of a GPU that has failed will show it.
        gpu.allow_captures()
        gpu.free(pointer)


class _OwnMemory:
    """Stands in for a CudaArray's slot."""

    def __init__(self, gpu: "Gpu", size: int) -> None:
        self.pointer = gpu.allocate(size or 1)
        _fork.clean_up_when_dropped(self, functools.partial(_free, gpu, self.pointer))


def upload(gpu: "Gpu", array: Array) -> CudaArray:
    dense = np.ascontiguousarray(array)
    memory = _OwnMemory(gpu, dense.nbytes)
    gpu.start_copy(memory.pointer, dense.ctypes.data, dense.nbytes, 0)
    gpu.wait(0)
    return CudaArray(cast("Slot", memory), gpu, (dense.shape[0], dense.shape[1]), dense.dtype)


def download(gpu: "Gpu", rows: Array | GpuRows) -> Array:
    """Rows that are on the host stay as they are."""
    if not isinstance(rows, GpuRows):
        return rows
    copy = new_array(rows.shape, rows.dtype)
    gpu.start_copy(copy.ctypes.data, rows.pointer, rows.nbytes, rows.stream or 0)
    gpu.wait(rows.stream or 0)
    return copy
