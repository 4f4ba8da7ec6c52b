"""Sends a gradient's batches. Each of their two ends holds two arrays, and travels as words."""

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ketstream._deadline import Deadline
from ketstream._inputs.rows import Rows
from ketstream._memory import new_array
from ketstream._operations.form import Form, form_of
from ketstream._operations.template import Template
from ketstream._remote.session import Session
from ketstream._remote.transport import Moved, States, StateSender
from ketstream._remote.whole import run_alone
from ketstream._remote.window import Window
from ketstream._rpc.batch import Batch
from ketstream._shared.cuda_array import CudaArray
from ketstream._shared.gpu_rows import GpuRows
from ketstream._types import DType, wire_type
from ketstream.v1 import encoder_pb2 as pb

if TYPE_CHECKING:
    from ketstream._shared.gpu import Gpu

_WORD = np.dtype("<f4")
_WEIGHT = np.dtype("<f8")
_ROLES = [
    pb.Batch(role=pb.ROLE_GRADIENT, row_gradient=wanted).SerializeToString()
    for wanted in (False, True)
]


class Share(NamedTuple):
    """What one batch gives: its part of the weights' gradient as one row, and its rows' own."""

    weights: States
    rows: States | None


class _GradientBatch(Batch):
    form: Form
    # The two arrays on a GPU, until they have been copied into one slot.
    pieces: tuple[GpuRows, GpuRows] | None = None


def _second_offset(first_bytes: int) -> int:
    return -(-first_bytes // 16) * 16


def _view(words: Any, offset: int, shape: tuple[int, ...], dtype: DType) -> Any:
    if isinstance(words, CudaArray):
        return CudaArray(words._slot, words._gpu, (shape[0], shape[1]), dtype, offset)
    return np.ndarray(shape, dtype, words, offset)


class GradientSender(StateSender):
    """`forward` is the template of the call whose gradient it is."""

    def __init__(
        self,
        session: Session,
        forward: Template,
        of_rows: bool,
        gpu: int | None,
        engine: str,
        deadline: Deadline,
    ) -> None:
        template = copy.copy(forward)
        template.state_type = _WORD
        template.header += _ROLES[of_rows]
        super().__init__(session, template, gpu, engine, deadline)
        self._forward = forward
        self._of_rows = of_rows
        self._rows_offset = _second_offset(forward.weights * _WEIGHT.itemsize)

    def shares(self, rows: Rows, cotangents: Rows, deadline: Deadline) -> list[Share]:
        """The two are both on the host, or both on the GPU. It closes the sender."""
        try:
            step = max(self.rows_per_batch(rows) // 2, 1)
            if len(rows) <= step:
                words = run_alone(self, self._batch(0, rows, cotangents), None, deadline)
                return [self._share(words, rows)]
            starts = range(0, len(rows), step)

            def batches() -> Iterator[Batch]:
                for number, start in enumerate(starts):
                    part = slice(start, start + step)
                    batch = self._batch(number, rows[part], cotangents[part])
                    batch.first_row, batch.last = start, start == starts[-1]
                    yield batch

            window = Window(self, batches(), 4, deadline, renews=False)
            return [self._share(window.advance(), rows[start : start + step]) for start in starts]
        finally:
            self.close()

    def _batch(self, number: int, rows: Any, cotangents: Any) -> Batch:
        form = copy.copy(form_of(self._forward.state_size, rows.shape, rows.dtype))
        offset, row_type = _second_offset(form.input_bytes), form.wire_type
        output_bytes = self._forward.weights * _WEIGHT.itemsize
        if self._of_rows:
            output_bytes = self._rows_offset + form.input_bytes
        form.input_bytes, form.output_bytes = offset + form.output_bytes, output_bytes
        form.size = form.input_bytes + output_bytes
        form.wire_type, form.converts = _WORD, False
        form.output_shape = output_bytes // _WORD.itemsize, 1
        shape = form.input_bytes // _WORD.itemsize, 1
        if isinstance(rows, GpuRows):
            batch = _GradientBatch(number, GpuRows(None, 0, shape, _WORD, rows.stream))
            batch.pieces = rows, cotangents
        else:
            batch = _GradientBatch(number, words := new_array(shape, _WORD))
            words[: offset // _WORD.itemsize][-4:] = 0  # Any padding.
            _view(words, 0, rows.shape, row_type)[...] = rows
            _view(words, offset, cotangents.shape, self._forward.state_type)[...] = cotangents
        batch.form, batch.stable = form, True
        return batch

    def _share(self, words: object, rows: Rows) -> Share:
        weights = _view(words, 0, (1, self._forward.weights), _WEIGHT)
        if not self._of_rows:
            return Share(weights, None)
        return Share(weights, _view(words, self._rows_offset, rows.shape, wire_type(rows.dtype)))

    def _attach(self, deadline: Deadline) -> None:
        super()._attach(deadline)
        if self.uploads_to:  # The server that shared the GPU's memory has been replaced.
            raise Moved(f"{self.session.settings.address}: the server has gone")

    def _form_for(self, batch: Batch) -> Form:
        assert isinstance(batch, _GradientBatch)
        return batch.form

    def _start_copy(self, gpu: "Gpu", target: int, batch: Batch, form: Form) -> None:
        assert isinstance(batch, _GradientBatch)
        if batch.pieces is None:
            return super()._start_copy(gpu, target, batch, form)
        (rows, cotangents), batch.pieces = batch.pieces, None
        for piece, offset in [(rows, 0), (cotangents, _second_offset(rows.nbytes))]:
            gpu.start_copy(target + offset, piece.pointer, piece.nbytes, rows.stream or 0)
