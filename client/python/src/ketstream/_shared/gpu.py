"""The CUDA driver calls that the client needs. All of them work in a GPU's primary context."""

import ctypes
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from ketstream._errors import Error, InvalidInput, needs_extra

with needs_extra("cuda", 'device="cuda"'):
    from cuda.bindings import driver


def _call(name: str, *arguments: object) -> Any:
    results = getattr(driver, name)(*arguments)
    if results[0]:
        raise Error(f"{name}: {results[0].name}", cause="cuda")
    return results[-1]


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
        # Before CUDA 13 the plain name gives a MIG instance's parent, unlike the server's call.
        get_uuid = (
            "cuDeviceGetUuid_v2" if hasattr(driver, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
        )
        self.uuid = f"GPU-{uuid.UUID(bytes=_call(get_uuid, device).bytes)}"
        # Retained for the life of the process, as the CUDA runtime does.
        self._context = _call("cuDevicePrimaryCtxRetain", device)

    def map_descriptor(self, descriptor: int, size: int, cleanup: ExitStack) -> int:
        """Returns the region's address. Closing `cleanup` unmaps it, and waits for no work."""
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
                cleanup.callback(self._in_context, "cuMemUnmap", address, size)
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
        cleanup.callback(self._in_context, "cuIpcCloseMemHandle", address)
        return address

    def start_copy(self, target: int, source: int, size: int, stream: int) -> None:
        """Queues a copy after the work that `stream` has."""
        if size:
            self._in_context("cuMemcpyAsync", target, source, size, stream)

    def copy_all(self, copies: Iterable[tuple[int, int, int]], stream: int, waits: bool) -> None:
        """`start_copy` for each target, source and size, and then `wait` if `waits`."""
        driver.cuCtxPushCurrent(self._context)
        try:
            for target, source, size in copies:
                if size:
                    _call("cuMemcpyAsync", target, source, size, stream)
            if waits:
                _call("cuStreamSynchronize", stream)
        finally:
            driver.cuCtxPopCurrent()

    def hold_back_later_work(self, stream: int) -> None:
        """Makes later work on every stream follow what `stream` has now. The host doesn't wait."""
        with self._current():
            event = _call("cuEventCreate", driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            try:
                _call("cuEventRecord", event, stream)
                _call("cuCtxWaitEvent", self._context, event)
            finally:
                _call("cuEventDestroy", event)

    def wait(self, stream: int) -> None:
        self._in_context("cuStreamSynchronize", stream)

    def allocate(self, size: int) -> int:
        return int(self._in_context("cuMemAlloc", size))

    def free(self, pointer: int) -> None:
        """Waits for the work that is queued on every stream, which may still use the memory."""
        self._in_context("cuMemFree", pointer)

    def allow_captures(self) -> None:
        """Keeps this thread's calls from breaking another's capture of a CUDA graph."""
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._in_context("cuThreadExchangeStreamCaptureMode", relaxed)

    def new_drain(self) -> "Drain":
        return Drain(self)

    def fence(self) -> "Fence":
        """Covers the work that has been queued so far, on every stream. It breaks any capture."""
        event = self._in_context("cuEventCreate", driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        _call("cuCtxRecordEvent", self._context, event)
        return Fence(event)

    def _in_context(self, name: str, *arguments: object) -> Any:
        """The same as a call under `_current`, in a third of the time."""
        driver.cuCtxPushCurrent(self._context)
        try:
            return _call(name, *arguments)
        finally:
            driver.cuCtxPopCurrent()

    @contextmanager
    def _current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent")


class Drain:
    """Waits for all queued work, from a thread that allows captures, and breaks no capture.

    cuCtxSynchronize and cuCtxRecordEvent break a CUDA graph's capture from any thread. Freeing
    memory also waits for all queued work, and a thread in the relaxed mode may do that meanwhile.
    """

    # The least that the driver gives a block of its own.
    _TOKEN_BYTES = 2 << 20

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._token = 0
        self._reserve()

    def wait(self, again: bool = True) -> None:
        """Without `again`, it keeps no memory for another wait."""
        token, self._token = self._token, 0
        self._gpu.free(token or self._gpu.allocate(self._TOKEN_BYTES))
        if again:
            self._reserve()

    def _reserve(self) -> None:
        """Ahead of the wait, since the GPU may be full by then."""
        with suppress(Error):
            self._token = self._gpu.allocate(self._TOKEN_BYTES)


class Fence:
    def __init__(self, event: object) -> None:
        self._event = event

    def passed(self) -> bool:
        (status,) = driver.cuEventQuery(self._event)
        if status and status != driver.CUresult.CUDA_ERROR_NOT_READY:
            raise Error(f"cuEventQuery: {status.name}", cause="cuda")
        return not status

    def close(self) -> None:
        _call("cuEventDestroy", self._event)
