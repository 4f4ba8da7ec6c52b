"""A stand-in for the CUDA driver, whose GPU memory is host memory, for a server on the CPU."""

import ctypes
import mmap
import threading
import types

from ketstream._shared import gpu, regions
from ketstream.v1 import encoder_pb2 as pb

_LIBC = ctypes.CDLL(None)
_LIBC.mmap.restype = _LIBC.malloc.restype = ctypes.c_size_t
_SIZE = ctypes.c_size_t
_ACCESS = mmap.PROT_READ | mmap.PROT_WRITE
_MAP_FIXED = 0x10


def _map(address, size, flags, descriptor):
    return _LIBC.mmap(_SIZE(address), _SIZE(size), _ACCESS, flags, descriptor, _SIZE(0))


def _uuid(_):
    return types.SimpleNamespace(bytes=bytes(16))


_ACTIONS = {
    "cuDeviceGetUuid": _uuid,
    "cuDeviceGetUuid_v2": _uuid,
    "cuMemAlloc": lambda size: _LIBC.malloc(_SIZE(size)),
    "cuMemFree": lambda pointer: _LIBC.free(_SIZE(pointer)),
    "cuMemcpyAsync": lambda target, source, size, _: ctypes.memmove(target, source, size),
    "cuMemImportFromShareableHandle": lambda descriptor, _: descriptor,
    "cuMemAddressReserve": lambda size, *_: _map(0, size, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1),
    "cuMemMap": lambda at, size, _, file, __: _map(at, size, mmap.MAP_SHARED | _MAP_FIXED, file),
    "cuMemAddressFree": lambda address, size: _LIBC.munmap(_SIZE(address), _SIZE(size)),
}


class MockDriver:
    """`calls` has each call's name and thread. A call that is named in `failing` fails."""

    def __init__(self, monkeypatch):
        self.calls, self.failing = [], set()
        self._real = gpu.driver
        monkeypatch.setattr(gpu, "driver", self)
        # The CPU engine has an empty UUID, and only regions in host memory.
        monkeypatch.setattr(gpu.Gpu, "uuid", property(lambda _: "", lambda *_: None), raising=False)
        kinds = {"REGION_KIND_DEVICE_DESCRIPTOR": pb.REGION_KIND_HOST_DESCRIPTOR}
        monkeypatch.setattr(regions, "pb", types.SimpleNamespace(**vars(pb) | kinds))

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(self._real, name)
        action = _ACTIONS.get(name)

        def call(*arguments):
            self.calls.append((name, threading.current_thread()))
            if name in self.failing:
                return (self._real.CUresult.CUDA_ERROR_NOT_SUPPORTED,)
            if name == "cuEventQuery":
                return (0,)
            return 0, action(*arguments) if action else 1

        return call
