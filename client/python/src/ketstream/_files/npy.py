"""NumPy's .npy files. They are read, since a mapping would count against the process's memory."""

import math
import os

import numpy as np
from numpy.lib import format as npy_format

from ketstream._files.arrays import table_of
from ketstream._files.source import Source
from ketstream._files.table import Options, Table, bad_file, reading
from ketstream._types import Array


def read(source: Source, options: Options) -> Table:
    file = source.open()
    with reading("a .npy file", ValueError):
        old = npy_format.read_magic(file) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        shape, by_columns, dtype = read_header(file)
    if dtype.kind not in "biufc":
        raise bad_file(f"the array holds {dtype}, not numbers")
    body = file.tell()
    file.seek(0, os.SEEK_END)
    size, needed = file.tell() - body, math.prod(shape) * dtype.itemsize
    if 0 <= needed < size:
        file.seek(body + needed)
        if file.read(len(npy_format.MAGIC_PREFIX)) == npy_format.MAGIC_PREFIX:
            raise bad_file(
                "it holds several arrays, one after another; save each in a file of its own, "
                "or all with numpy.savez"
            )
    if size != needed or min(shape, default=0) < 0:
        raise bad_file(f"an array of shape {shape} takes {needed} bytes, but the file has {size}")
    width = math.prod(shape[1:])

    def values(start: int, count: int) -> Array:
        file.seek(body + start * dtype.itemsize)
        array = np.empty(count, dtype)
        if file.readinto(array.view(np.uint8).data) != array.nbytes:  # type: ignore[attr-defined]
            raise bad_file("the file became shorter while it was read")
        return array

    def take(start: int, stop: int) -> Array:
        if not by_columns or len(shape) < 2:
            return values(start * width, (stop - start) * width)
        if stop - start == shape[0]:
            stored = values(0, shape[0] * width)
        else:
            stored = np.stack([values(at * shape[0] + start, stop - start) for at in range(width)])
        return stored.reshape(*shape[:0:-1], stop - start).T

    return table_of(shape, dtype.itemsize, take, options, by_columns=by_columns and len(shape) > 1)
