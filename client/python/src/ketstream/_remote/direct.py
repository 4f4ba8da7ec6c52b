"""A small batch's short way to a server on this machine: one slot, and one ring of a doorbell.

    the slot:  | rows | cotangents | weights, if they come from a GPU | outputs |

Arrays on a GPU take this way through the host too. Slots on the GPU would save copying a few
kilobytes, but cost fences and kernels that make the GPU turn from one process to the other.
"""

import ctypes
from typing import TYPE_CHECKING, cast

import numpy as np

from ketstream import _fork
from ketstream._deadline import Deadline
from ketstream._errors import Error, Unavailable
from ketstream._operations.form import Form, Run, form_of
from ketstream._operations.template import Template
from ketstream._pipeline.direct import Direct, Signature
from ketstream._remote.session import Session
from ketstream._rpc import doorbell, framing
from ketstream._rpc.batch import Batch
from ketstream._shared.slot import Slot

if TYPE_CHECKING:
    from ketstream._shared.gpu import Gpu

# Copying this much to or from a GPU takes a few tenths of a millisecond, which is less than slots
# on the GPU cost. On the host, a transport copies larger arrays with several threads.
_MAX_BYTES = 2 << 20
_ALIGNMENT = 256
# More than a header's places, number, trace context and framing take.
_HEADER_MARGIN = 192


def _aligned(offset: int) -> int:
    return -(-offset // _ALIGNMENT) * _ALIGNMENT


def _extents(run: Run, start: int) -> list[tuple[int, int]]:
    """Each array's offset in the slot, and its size."""
    return [(start + part.offset, part.end - part.offset) for part in run.parts]


def direct_for(session: Session, template: Template, signature: Signature) -> Direct | None:
    form = form_of(template.operation.arrays, signature.shape, signature.dtype)
    if not session.wants_host_regions or form.size > _MAX_BYTES:
        return None
    if signature.gpu is None:
        return _RemoteDirect(session, template, signature, form, None, signature.engine)
    try:
        with _fork.gate.briefly():
            from ketstream._shared.gpu import Gpu

        gpu = Gpu(signature.gpu)
    except Error:  # Without cuda-bindings, the framework itself copies the arrays.
        return None
    is_served = any(device.uuid == gpu.uuid for device in session.description.devices)
    engine = signature.engine or (gpu.uuid if is_served else "")
    return _RemoteDirect(session, template, signature, form, gpu, engine)


class _RemoteDirect(Direct):
    """Keeps no slot or link between batches, so idle regions are released as usual."""

    def __init__(
        self,
        session: Session,
        template: Template,
        signature: Signature,
        form: Form,
        gpu: "Gpu | None",
        engine: str,
    ) -> None:
        self._session, self._template, self._signature = session, template, signature
        self._gpu, self._engine = gpu, engine
        self._no_deadline = Deadline(None, session.settings.address)
        own = template.unweighted_header if signature.weights else template.header
        self._fields = own + form.header
        self._packet_bytes = len(self._fields) + 8 * signature.weights + _HEADER_MARGIN
        self._weight_bytes = signature.weights * signature.weight_type.itemsize
        self._weights_at = _aligned(form.input.nbytes)
        self._outputs_at = _aligned(self._weights_at + self._weight_bytes)
        self._slot_bytes = self._outputs_at + max(form.output.nbytes, 1)
        self._inputs = _extents(form.input, 0)
        self._outputs = _extents(form.output, self._outputs_at)

    def run(
        self, weights: int, inputs: tuple[int, ...], outputs: tuple[int, ...], stream: int
    ) -> bool:
        return self.run_within(self._no_deadline, weights, inputs, outputs, stream)

    def run_within(
        self,
        deadline: Deadline,
        weights: int,
        inputs: tuple[int, ...],
        outputs: tuple[int, ...],
        stream: int,
    ) -> bool:
        session = self._session
        if not session.is_settled(self._template.operation):
            return False
        try:
            workspace = session.workspace(None, self._engine, deadline)
            if workspace is None or self._packet_bytes > workspace.max_packet_bytes:
                return False
            if (slot := workspace.host_slot(self._slot_bytes, deadline)) is None:
                return False
            batch = self._batch_in(slot, weights, inputs, stream)
            link = workspace.links.take(doorbell.KEY) or workspace.open_doorbell(deadline)
        except Unavailable:  # A transport waits for the server to come back.
            return False
        if link is None:
            return False
        try:
            if not cast(doorbell.Doorbell, link).exchange(batch, deadline):
                return False
        finally:
            link.release()
        if batch.error is not None:
            return False
        self._copy_out(slot.pointer, outputs, stream)
        return True

    def _batch_in(self, slot: Slot, weights: int, inputs: tuple[int, ...], stream: int) -> Batch:
        """Copies the inputs into the slot, and writes the header that names them."""
        start, gpu, signature = slot.pointer, self._gpu, self._signature
        if gpu is None:
            for address, (offset, size) in zip(inputs, self._inputs, strict=True):
                ctypes.memmove(start + offset, address, size)
        else:
            copies = [
                (start + offset, address, size)
                for address, (offset, size) in zip(inputs, self._inputs, strict=True)
            ]
            if signature.weights_on_gpu:
                copies.append((start + self._weights_at, weights, self._weight_bytes))
                weights = start + self._weights_at
            gpu.copy_all(copies, stream, waits=True)
        values = ctypes.string_at(weights, self._weight_bytes) if self._weight_bytes else b""
        if signature.weight_type.itemsize != 8:
            values = np.frombuffer(values, signature.weight_type).astype("<f8").tobytes()
        places = slot.place("input", start) + slot.place("output", start + self._outputs_at)
        batch = Batch(0, None)
        batch.header = framing.header(self._fields + framing.weights(values) + places, 0, 0)
        batch.circuit, batch.output, batch.last = self._template.circuit, slot, True
        return batch

    def _copy_out(self, start: int, outputs: tuple[int, ...], stream: int) -> None:
        pairs = zip(outputs, self._outputs, strict=True)
        if self._gpu is None:
            for address, (offset, size) in pairs:
                ctypes.memmove(address, start + offset, size)
        else:
            # This process hasn't pinned the slot, so the driver has read it when a copy returns.
            copies = [(address, start + offset, size) for address, (offset, size) in pairs]
            self._gpu.copy_all(copies, stream, waits=False)
