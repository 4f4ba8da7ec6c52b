"""Reads PyTorch, CuPy and JAX arrays. A framework that the caller hasn't imported isn't loaded."""

import functools
import sys
from typing import Any, cast

import numpy as np

from ketstream._errors import InvalidInput, bad_rows
from ketstream._shared.cuda_array import CudaArray
from ketstream._shared.gpu_rows import GpuRows
from ketstream._types import DATA_TYPES, Array, DType, wire_type


@functools.cache
def _wire_types_of_torch() -> dict[object, DType]:
    return {getattr(sys.modules["torch"], dtype.name): dtype for dtype in DATA_TYPES}


def plain_tensor(values: Any, gpu: int | None) -> Array | GpuRows | None:
    """A short way for the usual PyTorch tensor, which needs no conversion. None for all else."""
    torch = sys.modules.get("torch")
    if torch is None or type(values) is not getattr(torch, "Tensor", None):
        return None
    dtype = _wire_types_of_torch().get(values.dtype)
    if dtype is None or values.layout is not torch.strided or values.requires_grad:
        return None
    if values.is_conj() or values.is_neg() or _recorder_of(torch, values):
        return None
    try:
        if values.is_cpu or (gpu is None and values.is_cuda):
            return cast(Array, values.numpy(force=True))
        if not (values.is_cuda and values.get_device() == gpu and values.is_contiguous()):
            return None
        stream = torch.cuda.current_stream(gpu).cuda_stream
        return GpuRows(values, values.data_ptr(), tuple(values.shape), dtype, stream)
    except (RuntimeError, TypeError):
        return None  # The long way gives the reason.


def is_captured_by_fx(torch: Any) -> bool:
    """Whether torch.export or make_fx is recording. Either has a mode on one of these stacks."""
    if not (torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack()):
        return False
    tracer = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return tracer is not None and tracer.get_proxy_mode() is not None


def has_tangent(torch: Any, tensor: Any) -> bool:
    forward = torch.autograd.forward_ad
    return bool(forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None)


def _recorder_of(torch: Any, tensor: Any) -> str | None:
    """What follows the tensor's uses, and would take a result made from it for a constant."""
    if torch._C._is_tracing():
        return "torch.jit.trace"
    if is_captured_by_fx(torch):
        return "torch.fx"
    return "forward-mode differentiation" if has_tangent(torch, tensor) else None


def is_a(value: object, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(value, getattr(loaded, c, ())) for c in classes)


def unwrap(values: Any, gpu: int | None = None) -> Any:
    """Returns GpuRows for an array on that GPU, and otherwise something that NumPy can read."""
    if is_a(values, "torch", "Tensor"):
        plain = plain_tensor(values, gpu)
        return _from_torch(values, gpu) if plain is None else plain
    if is_a(values, "cupy", "ndarray"):
        return _from_cupy(values, gpu)
    if is_a(values, "jax.core", "Tracer"):
        raise _cuts_graph("the array is traced by JAX", "use ketstream.jax instead")
    if is_a(values, "autograd.tracer", "Box"):
        raise _cuts_graph(
            "the array is traced by Autograd", "train with ketstream.torch or ketstream.jax"
        )
    if is_a(values, "jax", "Array"):
        return _from_jax(values, gpu)
    if isinstance(values, CudaArray):
        if values.__dlpack_device__()[1] != gpu:
            return values.numpy()
        return GpuRows(values, values.pointer, values.shape, values.dtype)
    return values


def _cuts_graph(what: str, remedy: str) -> InvalidInput:
    message = f"{what}, but no gradient flows through Client's own methods; {remedy}"
    return InvalidInput(message, cause="requires_gradient")


def _from_torch(tensor: Any, gpu: int | None) -> Any:
    torch = sys.modules["torch"]
    if tensor.requires_grad:
        raise _cuts_graph("the tensor requires a gradient", "use ketstream.torch instead")
    if recorder := _recorder_of(torch, tensor):
        raise InvalidInput(
            f"under {recorder}, what is made of this tensor would be frozen as a constant; only "
            "the rows and the weights of ketstream.torch's functions stay variable",
            cause="unsupported_transform",
        )
    try:
        return _read_tensor(torch, tensor, gpu)
    except (RuntimeError, TypeError) as error:
        raise bad_rows(
            "the tensor's values can't be read, as those of a meta or nested tensor or under "
            f"torch.vmap and torch.func can't: {str(error).splitlines()[0][:200]}"
        ) from error


def _read_tensor(torch: Any, tensor: Any, gpu: int | None) -> Any:
    if tensor.is_quantized or tensor.layout is not torch.strided:
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    tensor = tensor.resolve_conj().resolve_neg()
    # NumPy has no bfloat16, float8 or complex32.
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    elif tensor.is_complex() and tensor.element_size() < 8:
        tensor = tensor.cfloat()
    # Only the values of uint64 tell which type holds them.
    if not tensor.is_cuda or tensor.device.index != gpu or tensor.dtype == torch.uint64:
        return tensor.cpu().numpy()
    dtype = wire_type(np.dtype(str(tensor.dtype).removeprefix("torch.")))
    tensor = tensor.to(getattr(torch, dtype.name)).contiguous()
    stream = torch.cuda.current_stream(tensor.device).cuda_stream
    return GpuRows(tensor, tensor.data_ptr(), tuple(tensor.shape), dtype, stream)


def _from_cupy(array: Any, gpu: int | None) -> Any:
    cupy = sys.modules["cupy"]
    if array.device.id != gpu or array.dtype == np.uint64:
        return array.get()
    with array.device:
        array = array.astype(wire_type(array.dtype), order="C", copy=False)
        stream = cupy.cuda.get_current_stream().ptr
    return GpuRows(array, array.data.ptr, array.shape, array.dtype, stream)


def _from_jax(array: Any, gpu: int | None) -> Any:
    jax = sys.modules["jax"]
    dtype = wire_type(array.dtype)
    if array.dtype.kind == "V":  # As NumPy sees bfloat16 and float8.
        array = array.astype(dtype)
    here = [(each.platform, each.local_hardware_id) for each in array.devices()] == [("gpu", gpu)]
    # By default JAX has no 64-bit types, so its int32 is widened on the host.
    if not here or array.dtype == np.uint64 or jax.dtypes.canonicalize_dtype(dtype) != dtype:
        return np.asarray(array)
    array = array.astype(dtype).block_until_ready()
    return GpuRows(array, array.unsafe_buffer_pointer(), array.shape, dtype)
