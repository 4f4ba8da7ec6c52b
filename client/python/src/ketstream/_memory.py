"""Arrays in host memory: making them, and copying them on several threads."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ketstream._errors import TooLarge
from ketstream._types import Array, DType

# A thread takes about as long to wake as this takes to copy.
_MIN_PIECE_BYTES = 1 << 20


class _Exporter:
    def __init__(self, owner: object, interface: dict[str, object]) -> None:
        self.owner = owner
        self.__array_interface__ = interface


def array_at(owner: object, pointer: int, shape: tuple[int, int], dtype: DType) -> Array:
    """The array, and every view of it, keeps `owner` alive."""
    interface = {"version": 3, "data": (pointer, False), "shape": shape, "typestr": dtype.str}
    return np.asarray(_Exporter(owner, interface))


def new_array(shape: tuple[int, int], dtype: DType) -> Array:
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError) as error:
        needed = shape[0] * shape[1] * dtype.itemsize
        raise TooLarge(
            f"{shape[0]} rows of {shape[1]} values need {needed} bytes, more than can be allocated",
            cause="too_large",
            bytes_needed=needed,
        ) from error


def bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


class Copier:
    def __init__(self, threads: int | None) -> None:
        """`threads` includes the caller's."""
        self._threads = threads or min(max((os.cpu_count() or 1) // 2, 1), 8)
        self.pool = ThreadPoolExecutor(max(self._threads - 1, 1), "ketstream-copier")

    def copy(self, target: Array, source: Array) -> Array:
        """Converts type, strides and byte order in the same pass. Returns `target`."""
        pieces = min(self._threads, target.nbytes // _MIN_PIECE_BYTES)
        if pieces < 2:
            target[...] = source
            return target
        axis = 0 if len(target) >= pieces else 1
        first, *others = zip(
            np.array_split(target, pieces, axis), np.array_split(source, pieces, axis), strict=True
        )
        copies = [self.pool.submit(np.copyto, *pair, "unsafe") for pair in others]
        np.copyto(*first, "unsafe")
        for each in copies:
            each.result()
        return target
