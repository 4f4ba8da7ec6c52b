"""Puts a call to "local" into a compiled program as a custom call, which runs no Python.

The library has the handlers for XLA's foreign function interface, and server/embedded/xla.cc says
what their operands and attributes are.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from ketstream._embedded import library
from ketstream._embedded.host import EmbeddedHost
from ketstream._errors import Error
from ketstream._operations.form import form_of
from ketstream._operations.template import Template
from ketstream._training.function import Function
from ketstream._types import DType, wire_type
from ketstream.v1 import encoder_pb2 as pb

_TARGET = "ketstream"
# By JAX's name for a platform: XLA's name for it, and the library's handler.
_HANDLERS = {"cpu": ("cpu", "ketstream_xla_host"), "cuda": ("CUDA", "ketstream_xla_cuda")}


@functools.cache
def _register(runtime: library.Runtime, platform: str) -> None:
    name, handler = _HANDLERS[platform]
    capsule = jax.ffi.pycapsule(getattr(runtime.functions, handler))
    jax.ffi.register_ffi_target(_TARGET, capsule, platform=name)


def runtime_for(context: Any, function: Function) -> library.Runtime | None:
    """None if the call needs Python, as it does for a server."""
    host, (platform, *others) = function.client._host(), context.module_context.platforms
    if not isinstance(host, EmbeddedHost) or others or platform not in _HANDLERS:
        return None
    if any(each is not None for each in function._outlets.values()):
        return None
    host.prepare(function.deadline())
    if platform == "cuda":
        try:
            for device in jax.local_devices(backend="cuda"):
                host.runtime.check_gpu(device.local_hardware_id, function._engine or "")
        except Error:  # The callback takes the arrays through the host.
            return None
    _register(host.runtime, platform)
    return host.runtime


def _converted(value: Any, dtype: DType) -> Any:
    """JAX's own conversions make no 64-bit types without jax_enable_x64."""
    kind = ir.RankedTensorType(value.type)
    element = mlir.dtype_to_ir_type(dtype)
    if kind.element_type == element:
        return value
    return stablehlo.convert(ir.RankedTensorType.get(kind.shape, element), value)


def _readable(dtype: DType) -> DType:
    """The protocol's type for an array of JAX's. NumPy takes bfloat16 and its kin for bytes."""
    return np.dtype("<f4") if dtype.kind == "V" else wire_type(dtype)


def emit(
    context: Any, runtime: library.Runtime, function: Function, template: Template, *operands: Any
) -> Sequence[Any]:
    """The operands are a primitive's: the rows, the weights, and any cotangents or `against`."""
    rows, weights, *others = context.avals_in
    row_type = _readable(rows.dtype)
    form = form_of(template.operation.arrays, rows.shape[-2:], row_type)
    # The observables' matrices are a constant of the program.
    shared = template.shared_inputs
    types = [part.dtype for part in form.input.parts[: len(form.input.parts) - len(shared)]]
    reference = b""
    if len(others) == len(types):  # The operation has no input for `against`.
        (against,) = others
        own = _readable(against.dtype)
        types.append(np.dtype("<c16") if row_type.kind == "c" and own.kind != "c" else own)
        keep = function.unweighted.gram(pb.ROLE_REFERENCE, 0)
        own_form = form_of(keep.operation.arrays, against.shape[-2:], types[-1])
        reference = keep.unweighted_header + own_form.header
    engine = (function._engine or "").encode()
    if context.module_context.platforms[0] == "cpu" and not reference:
        # This refuses a bad call now, with Ketstream's own error, and logs any notice.
        call = library.call_for(template, form, engine, None, False)
        call.weights, call.is_whole = weights.shape[-1], True
        runtime.prepare(call)

    def retyped(kinds: Sequence[Any], dtypes: Sequence[DType]) -> list[Any]:
        return [kind.update(dtype=dtype) for kind, dtype in zip(kinds, dtypes, strict=True)]

    inputs = retyped([weights, rows, *others], [_readable(weights.dtype), *types])
    outputs = retyped(context.avals_out, [part.dtype for part in form.output.parts])
    values = zip([operands[1], operands[0], *operands[2:]], inputs, strict=True)
    shared_kinds = [
        jax.core.ShapedArray(each.shape, np.float32).update(dtype=each.dtype) for each in shared
    ]
    circuit = template.circuit
    results = jax.ffi.ffi_lowering(_TARGET)(
        context.replace(avals_in=[*inputs, *shared_kinds], avals_out=outputs),
        *(_converted(value, kind.dtype) for value, kind in values),
        *(stablehlo.constant(ir.DenseElementsAttr.get(each)) for each in shared),
        circuit=circuit.serialized if circuit else b"",
        digest=circuit.digest if circuit else b"",
        engine=engine,
        header=template.unweighted_header + form.header,
        reference=reference,
        timeout="inf" if function._timeout is None else str(function._timeout),
    )
    pairs = zip(results, context.avals_out, strict=True)
    return [_converted(result, kind.dtype) for result, kind in pairs]
