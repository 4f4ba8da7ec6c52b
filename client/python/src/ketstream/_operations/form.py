"""The shapes, types and sizes of one batch's arrays.

A batch has one run of bytes in and one out. Several arrays share a run, and each then starts at the
next multiple of 16 bytes:

    | rows ... | padding | cotangents ... |
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ketstream._operations.operation import Arrays, NamedArray
from ketstream._rpc import framing
from ketstream._shared.cuda_array import CudaArray
from ketstream._types import DType, wire_type

_ALIGNMENT = 16


class Part(NamedTuple):
    """One array within a run."""

    shape: tuple[int, int]
    dtype: DType
    offset: int

    @property
    def end(self) -> int:
        return self.offset + self.shape[0] * self.shape[1] * self.dtype.itemsize

    def within(self, run: Any) -> Any:
        """A view of it, in the run's array on the host or on a GPU."""
        if isinstance(run, CudaArray):
            return CudaArray(run._slot, run._gpu, self.shape, self.dtype, self.offset)
        return np.ndarray(self.shape, self.dtype, run, self.offset)


class Run:
    """A run travels as an array of `shape` and `dtype`: its only part, or a column of bytes."""

    def __init__(
        self, arrays: tuple[NamedArray, ...], shape: tuple[int, int], dtype: DType
    ) -> None:
        self.parts: list[Part] = []
        # The size of the whole run, and what each further row would add to it.
        self.nbytes = self.row_bytes = 0
        for each in arrays:
            own = dtype if each.dtype is None else each.dtype
            columns = each.columns * (shape[1] if each.dtype is None else 1)
            offset = -(-self.nbytes // _ALIGNMENT) * _ALIGNMENT
            self.parts.append(Part((shape[0] if each.per_row else 1, columns), own, offset))
            self.nbytes = self.parts[-1].end
            self.row_bytes += columns * own.itemsize * each.per_row
        whole = self.parts[0] if len(arrays) == 1 else Part((self.nbytes, 1), np.dtype("u1"), 0)
        self.shape, self.dtype = whole.shape, whole.dtype

    def split(self, run: Any) -> list[Any]:
        return [run] if len(self.parts) <= 1 else [part.within(run) for part in self.parts]


class Form:
    """For rows of this `shape` and `dtype`."""

    def __init__(self, arrays: Arrays, shape: tuple[int, int], dtype: DType) -> None:
        row_type = wire_type(dtype)
        self.header = framing.shape(*shape, row_type)
        self.input = Run(arrays.inputs, shape, row_type)
        self.output = Run(arrays.outputs, shape, row_type)
        self.size = self.input.nbytes + self.output.nbytes
        # The same without any padding.
        self.array_bytes = sum(
            part.end - part.offset for part in self.input.parts + self.output.parts
        )


form_of = functools.lru_cache(maxsize=256)(Form)
