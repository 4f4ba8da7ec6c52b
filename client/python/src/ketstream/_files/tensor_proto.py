"""TensorFlow's serialized TensorProto. A message can't be read in parts, nor exceed 2 GiB."""

import math
import os

import numpy as np
from google.protobuf.message import DecodeError

from ketstream._errors import TooLarge
from ketstream._files.arrays import table_of
from ketstream._files.source import Source
from ketstream._files.table import Options, Table, bad_file, reading
from ketstream._files.tensor_pb2 import Tensor
from ketstream._types import Array

_MAX_BYTES = 2 << 30
_BFLOAT16 = 14
# By TensorFlow's code: the type of a value, the list that has values, and the type of its items.
_TYPES = {
    1: ("<f4", "floats", "<f4"),
    2: ("<f8", "doubles", "<f8"),
    3: ("<i4", "small_integers", "<i4"),
    4: ("u1", "small_integers", "u1"),
    5: ("<i2", "small_integers", "<i2"),
    6: ("i1", "small_integers", "i1"),
    8: ("<c8", "float_pairs", "<f4"),
    9: ("<i8", "int64s", "<i8"),
    10: ("?", "bools", "?"),
    _BFLOAT16: ("<u2", "half_bits", "<u2"),
    17: ("<u2", "small_integers", "<u2"),
    18: ("<c16", "double_pairs", "<f8"),
    19: ("<f2", "half_bits", "<u2"),
    22: ("<u4", "uint32s", "<u4"),
    23: ("<u8", "uint64s", "<u8"),
}


def read(source: Source, options: Options) -> Table:
    file = source.open()
    file.seek(0, os.SEEK_END)
    _check_size(file.tell())
    file.seek(0)
    with reading("a TensorProto", DecodeError, OverflowError, ValueError):
        tensor = Tensor.FromString(file.read())
        if tensor.type not in _TYPES:
            raise bad_file(f"it isn't a TensorProto of numbers: its dtype is {tensor.type}")
        dtype, field, item = _TYPES[tensor.type]
        content = tensor.content
        listed = getattr(tensor, field)
        values = np.frombuffer(content or np.fromiter(listed, item, len(listed)).data, dtype)
    shape = [dimension.size for dimension in tensor.shape.dimensions]
    count, width = math.prod(shape), math.prod(shape[1:])
    # A list may stop early, and its last value then repeats.
    least = count if content else min(count, 1)
    if min(shape, default=0) < 0 or not least <= len(values) <= count:
        raise bad_file(f"the tensor has the shape {tuple(shape)}, but {len(values)} values")
    _check_size(count * values.itemsize)
    if tensor.type == _BFLOAT16:
        values = (values.astype("<u4") << 16).view("<f4")

    def take(start: int, stop: int) -> Array:
        part = np.full((stop - start) * width, values[-1])
        present = values[start * width : stop * width]
        part[: len(present)] = present
        return part

    return table_of(shape, values.itemsize, take, options)


def _check_size(size: int) -> None:
    if size > _MAX_BYTES:
        message = f"a TensorProto holds at most {_MAX_BYTES} bytes, not {size}"
        raise TooLarge(message, cause="too_large", bytes_needed=size, bytes_limit=_MAX_BYTES)
