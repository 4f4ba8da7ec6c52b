"""What follows from the size of a state, and the shape and type of a batch's rows."""

import functools

from ketstream._rpc import framing
from ketstream._types import DType, wire_type


class Form:
    def __init__(self, state_size: tuple[int, int], shape: tuple[int, int], dtype: DType) -> None:
        (rows, columns), (amplitudes, amplitude_bytes) = shape, state_size
        self.wire_type = wire_type(dtype)
        self.converts = self.wire_type != dtype
        self.header = framing.shape(rows, columns, self.wire_type)
        self.row_bytes = columns * self.wire_type.itemsize
        self.input_bytes = rows * self.row_bytes
        self.output_shape = rows, amplitudes
        self.output_bytes = rows * amplitudes * amplitude_bytes
        self.size = self.input_bytes + self.output_bytes


form_of = functools.lru_cache(maxsize=256)(Form)
