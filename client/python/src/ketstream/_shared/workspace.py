"""The client's side of a workspace: the call that keeps it open, and its mapped regions."""

import mmap
import os
import socket
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import grpc
import numpy as np

from ketstream._deadline import Deadline
from ketstream._errors import Error, TooLarge, Unavailable
from ketstream._shared.arena import Arena, Span
from ketstream._transport import fork
from ketstream._transport.connection import Connection
from ketstream.v1 import encoder_pb2 as pb

if TYPE_CHECKING:
    from ketstream._shared.gpu import Gpu


class Slot:
    """A span of a region, which goes back when this is dropped. It keeps its workspace alive."""

    def __init__(self, workspace: "Workspace", arena: Arena, span: Span) -> None:
        self._span, self._workspace = span, workspace
        self.pointer = span.pointer
        # Set once the caller has a host array in it.
        self.handed_out = False
        # Python code that ran at the drop, as __del__ would, could swallow a Ctrl-C.
        self._loan = weakref.ref(self, workspace.dropped.append)
        workspace.loans[self._loan] = arena, span

    def locate(self, place: pb.Place, pointer: int) -> None:
        place.region_id = self._span.region
        place.offset = self._span.offset + pointer - self.pointer

    def abandon(self) -> None:
        """For a slot that another process may still use. Its workspace gets no new streams."""
        self._workspace.loans.pop(self._loan, None)
        self._workspace.retired = True


def _end(call: Any) -> None:
    """A call keeps its socket open until its end is read, which the public `cancel` prevents."""
    call._call.cancel(grpc.StatusCode.CANCELLED.value[0], "the workspace was dropped")
    try:
        list(call)
    except grpc.RpcError as error:
        error.__traceback__ = None  # The error is the call itself, so this would be a cycle.


class Workspace:
    def __init__(
        self,
        connection: Connection,
        engine: str,
        gpu: "Gpu | None",
        host_bytes: int,
        deadline: Deadline,
    ) -> None:
        """`gpu` is the caller's view of the server's `engine`."""
        self._connection = connection
        self._host_allowance = host_bytes
        self.gpu = gpu
        self.retired = False
        self.host = Arena()
        self.device = Arena(gpu.fence if gpu else None)
        self.loans: dict[weakref.ref[Slot], tuple[Arena, Span]] = {}
        self.dropped: deque[weakref.ref[Slot]] = deque()
        fork.gate.watchers.add(self)
        # It closes in reverse, so a handle is closed before the server frees its memory.
        self._cleanup = ExitStack()
        weakref.finalize(self, fork.only_here(self._cleanup.close)).atexit = False  # type: ignore[misc]
        self._cleanup.callback(self.device.close)

        with fork.gate.briefly():
            self._opened = self._open(engine, deadline)
        self.id = self._opened.workspace_id

        # Why descriptors, and so host regions, can't be had.
        self.no_descriptors: str | None = None
        try:
            with self._descriptor_socket(deadline):
                pass
        except Unavailable as error:
            self.no_descriptors = str(error)

    def usable(self, deadline: Deadline) -> bool:
        """Asks the server, which may have restarted, by a stream with no batches."""
        if self.retired:
            return False
        encode = self._connection.method("Encode", "unary_stream")
        request = pb.EncodeRequest(route=pb.Route(workspace_id=self.id))
        try:
            with fork.gate.briefly():
                list(encode(request, timeout=deadline.left(self._connection.patience)))
        except grpc.RpcError as error:
            if error.code() in (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.UNAVAILABLE):
                return False
            deadline.check()
            raise self._connection.failure(error) from None
        return True

    def host_slot(self, size: int, deadline: Deadline) -> Slot | None:
        """None if there is no room, and the bytes must go inline."""
        self._take_back()
        try:
            span = self.host.take(size, lambda n: self._add_host_region(n, deadline), deadline)
        except TooLarge:
            return None
        return Slot(self, self.host, span)

    def gpu_slot(self, size: int, deadline: Deadline) -> Slot:
        self._take_back()
        try:
            span = self.device.take(size, lambda n: self._add_gpu_region(n, deadline), deadline)
        except TooLarge as error:
            if held := self.device.taken_bytes:
                advice = f"This client holds {held} bytes of GPU arrays: drop or copy some"
                error.args = (f"{error}. {advice}",)
            raise
        return Slot(self, self.device, span)

    def before_fork(self) -> None:
        """A child sees the caller's arrays in the same memory, where it expects copies."""
        for loan in list(self.loans):
            if (slot := loan()) and slot.handed_out:
                slot.abandon()

    def _take_back(self) -> None:
        while self.dropped:
            try:
                arena, span = self.loans.pop(self.dropped.popleft())
            except LookupError:  # Another thread was first, or it was abandoned.
                continue
            arena.give(span)

    def _open(self, engine: str, deadline: Deadline) -> pb.OpenWorkspaceResponse:
        open_workspace = self._connection.method("OpenWorkspace", "unary_stream")
        call = open_workspace(pb.OpenWorkspaceRequest(device=engine))
        fork.lasting.add(call)
        self._cleanup.callback(_end, call)
        # The call lasts as long as the workspace, so it can have no deadline of its own.
        timer = threading.Timer(deadline.left(), call.cancel)
        timer.start()
        try:
            opened: pb.OpenWorkspaceResponse = next(call)
        except grpc.RpcError as error:
            deadline.check()
            raise self._connection.failure(error) from None
        finally:
            timer.cancel()
        return opened

    @contextmanager
    def _descriptor_socket(self, deadline: Deadline) -> Iterator[socket.socket]:
        address = self._connection.address
        if address.startswith("unix:"):
            name = address.removeprefix("unix:").removeprefix("//") + ".fd"
        else:
            name = "\0" + self._opened.descriptor_socket
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
                link.settimeout(deadline.left(3600))
                link.connect(name)
                yield link
        except OSError as error:
            deadline.check()
            raise Unavailable(
                f"{address}: can't reach the server's descriptor socket ({error}). Share the "
                "directory of the server's Unix socket, and connect to that socket",
                cause="cannot_share",
            ) from None

    @contextmanager
    def _redeem(self, token: str, deadline: Deadline) -> Iterator[int]:
        with self._descriptor_socket(deadline) as link:
            link.send(token.encode())
            descriptors = socket.recv_fds(link, 1, 1)[1]
            if not descriptors:
                raise OSError("it sent no descriptor")
        try:
            yield descriptors[0]
        finally:
            os.close(descriptors[0])

    def _allocate(
        self, kind: pb.RegionKind, size: int, deadline: Deadline
    ) -> pb.AllocateRegionResponse:
        request = pb.AllocateRegionRequest(workspace_id=self.id, kind=kind, bytes=size)
        region: pb.AllocateRegionResponse
        region = self._connection.call("AllocateRegion", request, deadline)
        return region

    def _add_host_region(self, size: int, deadline: Deadline) -> Span:
        if size > self._host_allowance:
            raise TooLarge("no more shared host memory")
        try:
            region = self._allocate(pb.REGION_KIND_HOST_DESCRIPTOR, size, deadline)
        except TooLarge:
            self._host_allowance = size // 2  # Or every later batch would ask again.
            raise
        self._host_allowance -= region.bytes
        with self._redeem(region.descriptor_token, deadline) as descriptor:
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
            mapping = self._cleanup.enter_context(mmap.mmap(descriptor, region.bytes, flags))
        return Span(region.region_id, 0, region.bytes, np.frombuffer(mapping, "u1").ctypes.data)

    def _add_gpu_region(self, size: int, deadline: Deadline) -> Span:
        assert self.gpu
        if not self.no_descriptors:
            region = self._allocate(pb.REGION_KIND_DEVICE_DESCRIPTOR, size, deadline)
            with self._redeem(region.descriptor_token, deadline) as descriptor:
                pointer = self.gpu.map_descriptor(descriptor, region.bytes, self._cleanup)
            return Span(region.region_id, 0, region.bytes, pointer)
        region = self._allocate(pb.REGION_KIND_DEVICE_IPC_HANDLE, size, deadline)
        try:
            pointer = self.gpu.open_handle(region.ipc_handle, self._cleanup)
        except Error as error:
            self.retired = True  # So that the region is freed.
            reason = "the server may be in a container that is isolated from this process"
            if self._opened.server_pid == os.getpid():
                reason = f"this process and the server both have PID {os.getpid()}"
            raise Error(
                f"can't open the server's CUDA IPC handle ({error}): {reason}. Connect to the "
                "server's Unix socket, or share a PID namespace",
                cause="cannot_share",
            ) from None
        return Span(region.region_id, 0, region.bytes, pointer)
