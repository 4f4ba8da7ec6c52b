"""A caller's array on a GPU, whichever framework it is from."""

import math
from dataclasses import dataclass, replace

from ketstream._types import DType


@dataclass(slots=True)
class GpuRows:
    """A dense array of a wire type on a GPU. It is complete once `stream` has caught up."""

    owner: object
    pointer: int
    shape: tuple[int, ...]
    dtype: DType
    # With None it is complete now, but nothing makes later changes wait for a copy of it.
    stream: int | None = None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "GpuRows":
        start, stop, _ = rows.indices(len(self))
        pointer = self.pointer + start * self.shape[1] * self.dtype.itemsize
        return replace(self, pointer=pointer, shape=(stop - start, self.shape[1]))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def reshape(self, shape: tuple[int, int]) -> "GpuRows":
        return replace(self, shape=shape)
