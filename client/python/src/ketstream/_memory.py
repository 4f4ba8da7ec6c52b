"""Makes arrays in host memory."""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ketstream._errors import TooLarge
from ketstream._types import Array, DType, wire_type


@functools.lru_cache(maxsize=256)
def _memory_at(shape: tuple[int, ...], dtype: DType) -> Callable[[int], Any]:
    return (ctypes.c_ubyte * (math.prod(shape) * dtype.itemsize)).from_address


def array_at(owner: object, pointer: int, shape: tuple[int, ...], dtype: DType) -> Array:
    """The array, and every view of it, keeps `owner` alive."""
    memory = _memory_at(shape, dtype)(pointer)
    memory.owner = owner
    return np.ndarray(shape, dtype, memory)


def address_of(array: Array) -> int:
    """For a dense array."""
    try:  # This takes a third of the time, but needs an array that has bytes and can be written.
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except (TypeError, ValueError):
        return array.ctypes.data


def too_large(shape: tuple[int, ...], dtype: DType) -> TooLarge:
    needed = math.prod(shape) * dtype.itemsize
    return TooLarge(
        f"{' by '.join(map(str, shape))} values need {needed} bytes, more than can be allocated",
        cause="too_large",
        bytes_needed=needed,
    )


def new_array(shape: tuple[int, ...], dtype: DType) -> Array:
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError) as error:
        raise too_large(shape, dtype) from error


def bytes_of(array: Array) -> memoryview:
    """For a dense array that isn't empty."""
    return array.data.cast("B")


def own_copy(rows: Array) -> Array:
    copy = new_array(rows.shape, wire_type(rows.dtype))
    copy[...] = rows
    return copy
