"""Exports GPU memory as a DLPack capsule, with no compiled code.

A deleter written with ctypes would run Python on the consumer's threads, even while the interpreter
exits. So NumPy makes the capsule, with its own deleter, and only the device in it is changed.
"""

import ctypes

from ketstream._memory import array_at
from ketstream._types import DType

CUDA = 2


class _TensorStart(ctypes.Structure):
    """The first fields of a DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
    )


_contents = ctypes.PYFUNCTYPE(ctypes.POINTER(_TensorStart), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def capsule(
    owner: object, pointer: int, shape: tuple[int, int], dtype: DType, device: tuple[int, int]
) -> object:
    """`owner` lives until the consumer is done, or an unused capsule is dropped."""
    result = array_at(owner, pointer, shape, dtype).__dlpack__()
    tensor = _contents(result, b"dltensor").contents
    tensor.device_type, tensor.device_id = device
    return result
