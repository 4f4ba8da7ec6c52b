"""A small batch's short way: one call of the library, with nothing but addresses to fill in."""

import ctypes
from typing import TYPE_CHECKING

from ketstream._embedded.library import PACK_ARRAYS, call_for
from ketstream._errors import Error
from ketstream._operations.form import form_of
from ketstream._operations.template import Template
from ketstream._pipeline.direct import Direct, Signature

if TYPE_CHECKING:
    from ketstream._embedded.host import EmbeddedHost


def direct_for(host: "EmbeddedHost", template: Template, signature: Signature) -> Direct | None:
    form = form_of(template.operation.arrays, signature.shape, signature.dtype)
    gpu = signature.gpu
    call = call_for(template, form, signature.engine.encode(), gpu, gpu is not None)
    call.weights = signature.weights
    call.weights_on_gpu = signature.weights_on_gpu
    call.weights_are_single = signature.weight_type.itemsize == 4
    call.is_checked = signature.is_checked
    try:
        route = host.runtime.prepare(call)[1]
    except Error:  # A transport gives the error, or takes the arrays through the host.
        return None
    arrays = len(form.input.parts) + len(form.output.parts)
    return _EmbeddedDirect(host, call, arrays) if route.is_short else None


class _EmbeddedDirect(Direct):
    def __init__(self, host: "EmbeddedHost", call: ctypes.Structure, arrays: int) -> None:
        self._host, self._call, self._pack = host, ctypes.byref(call), PACK_ARRAYS[arrays]
        self._run = host.runtime.run_unchecked

    def run(
        self, weights: int, inputs: tuple[int, ...], outputs: tuple[int, ...], stream: int
    ) -> bool:
        if self._host.is_closed:
            return False
        return bool(self._run(self._call, self._pack(weights, stream, *inputs, *outputs)))
