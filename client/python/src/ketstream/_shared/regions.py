"""Asks the server for a workspace's regions, and maps them."""

import logging
import mmap
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import numpy as np

from ketstream._deadline import Deadline
from ketstream._errors import Error, TooLarge
from ketstream._shared.arena import Fence, Span
from ketstream._shared.lease import Lease
from ketstream.v1 import encoder_pb2 as pb

if TYPE_CHECKING:
    from ketstream._shared.gpu import Drain, Gpu

# After a refusal the server isn't asked for as much again for this long, or every batch would ask.
_REFUSAL_SECONDS = 1.0
# The same, after a region in host memory couldn't be made or mapped at all.
_FAILURE_SECONDS = 60.0

_LOG = logging.getLogger("ketstream")


class Regions:
    """Each stays mapped until it is released, or `cleanup` is closed."""

    def __init__(self, lease: Lease, host_bytes: int, cleanup: ExitStack) -> None:
        self._lease = lease
        # What unmaps each region, and the sizes of those in host memory.
        self._mappings: dict[int, ExitStack] = {}
        self._host_sizes: dict[int, int] = {}
        # The file of each region in host memory.
        self.descriptors: dict[int, int] = {}
        # Made with the first region on the GPU.
        self._drain: Drain | None = None
        cleanup.callback(self._unmap_all)
        self._host_limit = host_bytes
        self._refused_bytes, self._refused_until = 0, 0.0
        # The caller's view of the engine's GPU, once it has been needed.
        self.gpu: Gpu | None = None
        # Whether GPU regions come by IPC handle, and so can't be read once the server has gone.
        self.by_handle = bool(lease.no_descriptors)
        # Set once no way of mapping the server's GPU memory has worked.
        self.goes_through_host = False

    def add_host(self, size: int, deadline: Deadline) -> Span:
        held = sum(self._host_sizes.copy().values())
        if held + size > self._host_limit:
            raise TooLarge(
                f"{size} more bytes of shared memory are needed; the client has "
                f"{held}, and its limit is {self._host_limit} (shared_host_bytes)",
                cause="too_large",
                bytes_needed=size,
                bytes_limit=self._host_limit,
            )
        with (
            self._new_region(pb.REGION_KIND_HOST_DESCRIPTOR, size, deadline) as (region, unmapping),
            self._lease.redeem(region.descriptor_token, deadline) as descriptor,
        ):
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
            try:
                mapping = unmapping.enter_context(mmap.mmap(descriptor, region.bytes, flags))
                kept = self.descriptors[region.region_id] = os.dup(descriptor)
            except OSError as error:
                raise Error(f"can't map shared memory: {error}", cause="cannot_share") from None
            self._host_sizes[region.region_id] = region.bytes
            unmapping.callback(os.close, kept)
        return Span(region.region_id, 0, region.bytes, np.frombuffer(mapping, "u1").ctypes.data)

    def add_host_if_offered(self, size: int, deadline: Deadline) -> Span:
        """For batches, which can go inline instead. Any refusal is TooLarge."""
        if size >= self._refused_bytes and time.monotonic() < self._refused_until:
            raise TooLarge("the server has just refused such a region")
        try:
            return self.add_host(size, deadline)
        except Error as error:
            if isinstance(error, TooLarge):
                seconds = _REFUSAL_SECONDS
            elif self._lease.is_unsupported(error, deadline):
                size, seconds = 0, _FAILURE_SECONDS
            else:
                raise
            self._refused_bytes, self._refused_until = size, time.monotonic() + seconds
            raise TooLarge(str(error)) from None

    def use_gpu(self, gpu: "Gpu", deadline: Deadline) -> None:
        """Maps one small region, since only that shows whether the GPU's memory can be shared."""
        try:
            self.release(self._add_on(gpu, 1, deadline).region)
        except TooLarge:
            pass
        except Error as error:
            if not self._lease.is_unsupported(error, deadline):
                raise
            # A handler that kept the error itself would keep the caller's frames.
            _LOG.warning("GPU arrays will go through the host: %s", str(error))
            self.goes_through_host = True
        self.gpu = gpu

    def add_gpu(self, size: int, deadline: Deadline) -> Span:
        assert self.gpu
        self._drain = self._drain or self.gpu.new_drain()
        return self._add_on(self.gpu, size, deadline)

    def _add_on(self, gpu: "Gpu", size: int, deadline: Deadline) -> Span:
        if self.by_handle:
            return self._add_by_handle(gpu, size, deadline)
        try:
            return self._add_by_descriptor(gpu, size, deadline)
        except Error as error:
            if not self._lease.is_unsupported(error, deadline):
                raise
        self.by_handle = True
        return self._add_by_handle(gpu, size, deadline)

    def release(self, region: int) -> None:
        """For one that neither the caller nor its GPU still uses."""
        self._mappings.pop(region).close()
        self._host_sizes.pop(region, None)
        self.descriptors.pop(region, None)
        self._refused_until = 0.0
        self._lease.release(region)

    def fence(self) -> Fence:
        assert self.gpu
        return self.gpu.fence()

    def allow_captures(self) -> None:
        """Keeps this thread's calls from breaking the capture of a CUDA graph."""
        if self.gpu:
            self.gpu.allow_captures()

    def wait_for_gpu(self) -> None:
        """For a thread of the client's own, which allows captures."""
        assert self._drain
        self._drain.wait()

    @contextmanager
    def _new_region(
        self, kind: pb.RegionKind, size: int, deadline: Deadline
    ) -> Iterator[tuple[pb.AllocateRegionResponse, ExitStack]]:
        """Gives a region, and the stack that will unmap it. It is released if mapping fails."""
        region = self._lease.allocate(kind, size, deadline)
        unmapping = self._mappings[region.region_id] = ExitStack()
        try:
            yield region, unmapping
        except BaseException:
            self.release(region.region_id)
            raise

    def _unmap_all(self) -> None:
        with ExitStack() as each:
            for mapping in self._mappings.values():
                each.push(mapping)
            if self._drain:
                self._drain.wait(again=False)

    def _add_by_descriptor(self, gpu: "Gpu", size: int, deadline: Deadline) -> Span:
        kind = pb.REGION_KIND_DEVICE_DESCRIPTOR
        with (
            self._new_region(kind, size, deadline) as (region, unmapping),
            self._lease.redeem(region.descriptor_token, deadline) as descriptor,
        ):
            pointer = gpu.map_descriptor(descriptor, region.bytes, unmapping)
        return Span(region.region_id, 0, region.bytes, pointer)

    def _add_by_handle(self, gpu: "Gpu", size: int, deadline: Deadline) -> Span:
        kind = pb.REGION_KIND_DEVICE_IPC_HANDLE
        try:
            with self._new_region(kind, size, deadline) as (region, unmapping):
                pointer = gpu.open_handle(region.ipc_handle, unmapping)
        except Error as error:
            if error.cause != "cuda":
                raise
            reason = "the server may be in a container that is isolated from this process"
            if self._lease.opened.server_pid == os.getpid():
                reason = f"this process and the server both have PID {os.getpid()}"
            raise Error(
                f"can't open the server's CUDA IPC handle ({error}): {reason}. Connect to the "
                "server's Unix socket, or share a PID namespace",
                cause="cannot_share",
            ) from None
        return Span(region.region_id, 0, region.bytes, pointer)
