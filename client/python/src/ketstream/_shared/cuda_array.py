"""States on the caller's GPU."""

import math
from typing import TYPE_CHECKING, Any, NoReturn

from ketstream._memory import new_array
from ketstream._shared import dlpack
from ketstream._types import Array, DType

if TYPE_CHECKING:
    from ketstream._shared.gpu import Gpu
    from ketstream._shared.slot import Slot


class CudaArray:
    """A dense array in GPU memory that is shared with the server.

    `from_dlpack` of PyTorch, CuPy and JAX takes it without a copy. Its memory is reused only when
    it and everything made from it are gone, and the GPU work queued until then has finished.
    """

    def __init__(
        self, slot: "Slot", gpu: "Gpu", shape: tuple[int, ...], dtype: DType, start: int = 0
    ) -> None:
        self._slot = slot
        self._gpu = gpu
        self.shape = shape
        self.dtype = dtype
        self.pointer = slot.pointer + start

    @property
    def device(self) -> str:
        return f"cuda:{self._gpu.ordinal}"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def numpy(self) -> Array:
        """A copy in host memory."""
        result = new_array(self.shape, self.dtype)
        self._gpu.start_copy(result.ctypes.data, self.pointer, self.nbytes, 0)
        self._gpu.wait(0)
        return result

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "CudaArray":
        """A view of some consecutive rows."""
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError("a CudaArray takes only [start:stop]; index the result of from_dlpack")
        start, stop, _ = rows.indices(len(self))
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        offset = self.pointer - self._slot.pointer + start * row_bytes
        shape = max(stop - start, 0), *self.shape[1:]
        return CudaArray(self._slot, self._gpu, shape, self.dtype, offset)

    def reshape(self, shape: tuple[int, ...]) -> "CudaArray":
        """A view with as many values."""
        if min(shape, default=-1) < 0 or math.prod(shape) != math.prod(self.shape):
            raise ValueError(f"an array of the shape {self.shape} can't have the shape {shape}")
        return CudaArray(
            self._slot, self._gpu, shape, self.dtype, self.pointer - self._slot.pointer
        )

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        # The server replies when the states are complete, so `stream` has nothing to wait for.
        device = dlpack.CUDA, self._gpu.ordinal
        if copy or dl_device not in (None, device):
            raise BufferError(f"a CudaArray is shared only on {self.device}; copy it afterwards")
        return dlpack.capsule(self, self.pointer, self.shape, self.dtype, device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._gpu.ordinal

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self.pointer if self.nbytes else 0, False),
            "shape": self.shape,
            "typestr": self.dtype.str,
            "strides": None,
            "stream": None,
        }

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise TypeError(f"the states are on {self.device}; call .numpy() to copy them to the host")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a CudaArray can't be copied or pickled; use .numpy() or from_dlpack")

    def __repr__(self) -> str:
        return f"CudaArray(shape={self.shape}, dtype={self.dtype}, device={self.device!r})"
