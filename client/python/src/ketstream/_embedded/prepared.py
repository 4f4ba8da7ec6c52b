"""What a batch's call of the library needs beside addresses, worked out once for many batches."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from ketstream._embedded.library import PACK_BATCH, Runtime, call_for
from ketstream._errors import Error
from ketstream._inputs.rows import Rows
from ketstream._memory import address_of, own_copy
from ketstream._operations.form import form_of
from ketstream._operations.template import Template
from ketstream._shared.gpu_rows import GpuRows
from ketstream._types import DATA_TYPES


def readable(array: Rows) -> Rows:
    """The array if an engine can read it where it lies, and otherwise a copy that it can."""
    if isinstance(array, GpuRows):
        return array
    flags = array.flags
    is_ready = flags.c_contiguous and flags.aligned and array.dtype in DATA_TYPES
    return array if is_ready else own_copy(array)


def _address(array: Any) -> int:
    pointer: int = address_of(array) if isinstance(array, np.ndarray) else array.pointer
    return pointer


class Prepared:
    """For rows of one shape, type and place, and for any values of a template's weights."""

    def __init__(
        self, runtime: Runtime, template: Template, rows: Rows, gpu: int | None, engine: str
    ) -> None:
        form = self.form = form_of(template.operation.arrays, rows.shape, rows.dtype)
        self._is_on_gpu = type(rows) is GpuRows
        self.call = call_for(template, form, (engine or "").encode(), gpu, self._is_on_gpu)
        # A matrix is cut into blocks, and not by --max_rows.
        self.call.is_whole = template.operation.name == "gram"
        try:
            self.is_short = bool(runtime.prepare(self.call)[1].is_short)
        except Error:  # Starting the batch gives the error again.
            self.is_short = False
        self._offsets = [part.offset for part in form.output.parts]
        self._pack = PACK_BATCH[len(form.input.parts) + len(self._offsets)]
        self._run, self._by_reference = runtime.run_unchecked, ctypes.byref(self.call)

    def arrays(
        self, template: Template, inputs: Sequence[Rows], result: Any, first_row: int = 0
    ) -> bytes:
        """The KetstreamArrays of a batch. `result` has the form of its whole output, or is None."""
        start, weights = 0 if result is None else _address(result), template.weight_bytes
        return self._pack(
            address_of(np.frombuffer(weights)) if weights else 0,
            inputs[0].stream or 0 if self._is_on_gpu else 0,  # type: ignore[union-attr]
            *map(_address, inputs),
            *map(start.__add__, self._offsets),
            template.seed,
            first_row,
        )

    def run(
        self, template: Template, inputs: Sequence[Rows], result: Any, first_row: int = 0
    ) -> bool:
        """Runs a batch on this thread. False means that it has to be started instead."""
        return self.is_short and bool(
            self._run(self._by_reference, self.arrays(template, inputs, result, first_row))
        )
