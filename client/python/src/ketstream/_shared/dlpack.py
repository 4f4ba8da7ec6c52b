"""Exports GPU memory as a DLPack capsule, with no compiled code.

A deleter written with ctypes would run Python on the consumer's threads, even while the interpreter
exits. So NumPy makes the capsule, with its own deleter, and only the device in it is changed.
"""

import ctypes

from ketstream._memory import array_at
from ketstream._types import DType

CUDA = 2


# A DLManagedTensor starts with a pointer to its data. Its device's type and number follow.
_DEVICE_OFFSET = ctypes.sizeof(ctypes.c_void_p)
_device_at = (ctypes.c_int32 * 2).from_address
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def capsule(
    owner: object, pointer: int, shape: tuple[int, ...], dtype: DType, device: tuple[int, int]
) -> object:
    """`owner` lives until the consumer is done, or an unused capsule is dropped."""
    result = array_at(owner, pointer, shape, dtype).__dlpack__()
    fields = _device_at(_contents(result, b"dltensor") + _DEVICE_OFFSET)
    fields[0], fields[1] = device
    return result
