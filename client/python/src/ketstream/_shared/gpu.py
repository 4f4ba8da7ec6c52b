"""The CUDA driver calls that the client needs. All of them work in a GPU's primary context."""

import ctypes
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ketstream._errors import Error, InvalidInput, needs_extra

with needs_extra("cuda", 'device="cuda"'):
    from cuda.bindings import driver


def _call(name: str, *arguments: object) -> Any:
    status, *results = getattr(driver, name)(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise Error(f"{name}: {status.name}", cause="cuda")
    return results[0] if results else None


class Gpu:
    def __init__(self, ordinal: int) -> None:
        try:
            _call("cuInit", 0)
        except (Error, RuntimeError) as error:  # cuda-bindings raises this without a driver.
            raise InvalidInput(
                f"this process can't use a GPU ({error}). Leave out device, or if the process was "
                "forked after CUDA had started, spawn it instead",
                cause="no_gpu",
            ) from None
        if ordinal >= (count := _call("cuDeviceGetCount")):
            raise InvalidInput(
                f"this process has no GPU {ordinal}; it sees {count}", cause="no_gpu"
            )
        device = _call("cuDeviceGet", ordinal)
        self.ordinal = ordinal
        self.uuid = f"GPU-{uuid.UUID(bytes=_call('cuDeviceGetUuid', device).bytes)}"
        # Retained for the life of the process, as the CUDA runtime does.
        self._context = _call("cuDevicePrimaryCtxRetain", device)

    def map_descriptor(self, descriptor: int, size: int, cleanup: ExitStack) -> int:
        """Returns the region's address, which is valid until `cleanup` is closed."""
        kind = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
        access = driver.CUmemAccessDesc()
        access.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        access.location.id = self.ordinal
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        with self._current():
            handle = _call("cuMemImportFromShareableHandle", descriptor, kind)
            try:
                address = int(_call("cuMemAddressReserve", size, 0, 0, 0))
                cleanup.callback(_call, "cuMemAddressFree", address, size)
                _call("cuMemMap", address, size, 0, handle, 0)
                cleanup.callback(self._when_idle, "cuMemUnmap", address, size)
                _call("cuMemSetAccess", address, size, [access], 1)
            finally:  # The mapping keeps the allocation alive.
                _call("cuMemRelease", handle)
        return address

    def open_handle(self, serialized: bytes, cleanup: ExitStack) -> int:
        """The same for a cudaIpcMemHandle_t."""
        handle = driver.CUipcMemHandle()
        ctypes.memmove(handle.getPtr(), serialized.ljust(64, b"\0"), 64)
        flags = driver.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
        with self._current():
            address = int(_call("cuIpcOpenMemHandle", handle, flags))
        cleanup.callback(self._when_idle, "cuIpcCloseMemHandle", address)
        return address

    def copy(self, target: int, source: int, size: int, stream: int = 0) -> None:
        """Copies after the work that `stream` has queued, and waits for the copy."""
        if size:
            with self._current():
                _call("cuMemcpyAsync", target, source, size, stream)
                _call("cuStreamSynchronize", stream)

    def fence(self) -> "Fence":
        """Covers the work that has been queued so far, on every stream."""
        with self._current():
            return Fence(self._context)

    def _when_idle(self, name: str, *arguments: object) -> None:
        with self._current():
            _call("cuCtxSynchronize")
            _call(name, *arguments)

    @contextmanager
    def _current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent")


class Fence:
    def __init__(self, context: object) -> None:
        self._event = _call("cuEventCreate", driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        _call("cuCtxRecordEvent", context, self._event)

    def passed(self) -> bool:
        if driver.cuEventQuery(self._event)[0] == driver.CUresult.CUDA_ERROR_NOT_READY:
            return False
        _call("cuEventQuery", self._event)
        return True

    def close(self) -> None:
        _call("cuEventDestroy", self._event)
