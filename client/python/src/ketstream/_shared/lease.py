"""The server's side of a workspace, as the client deals with it: its calls and its descriptors."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import grpc

from ketstream import _errors, _fork
from ketstream._deadline import Deadline
from ketstream._rpc import credentials
from ketstream._rpc.connection import Channel, Connection
from ketstream._rpc.errand import Errand
from ketstream.v1 import encoder_pb2 as pb

_RELEASE_SECONDS = 4


def _end(channel: Channel, call: Any) -> None:
    channel.close()
    # A call keeps its socket open until its end is read, which cancelling it would prevent.
    try:
        list(call)
    except ValueError:  # The channel was closed before the call's first read.
        pass
    except grpc.RpcError as error:
        error.__traceback__ = None  # The error is the call itself, so this would be a cycle.


class Lease:
    """The server keeps the workspace until `cleanup` is closed."""

    def __init__(
        self, connection: Connection, engine: str, cleanup: ExitStack, deadline: Deadline
    ) -> None:
        self._connection = connection
        self._releases: list[Errand[None]] = []
        self.opened = self._open(engine, cleanup, deadline)
        self.id = self.opened.workspace_id
        # Why descriptors, and so host regions and doorbells, can't be had.
        self.no_descriptors: str | None = None
        try:
            with self._descriptor_socket(deadline):
                pass
        except _errors.Unavailable as error:
            self.no_descriptors = str(error)

    def exists(self, deadline: Deadline) -> bool:
        """Asks the server, which may have restarted, by a stream with no batches."""
        request = pb.EncodeRequest(route=pb.Route(workspace_id=self.id))
        try:
            patience = self._connection.settings.patience
            self._connection.call("Encode", request, deadline, patience, many=True)
        except _errors.Error as error:
            if error.cause == "not_found":
                return False
            raise
        return True

    def is_unsupported(self, error: _errors.Error, deadline: Deadline) -> bool:
        """Whether a way of sharing doesn't work here, although the server is there and has room."""
        if isinstance(error, _errors.Unavailable):  # A descriptor may not have come.
            return error.cause == "cannot_share" and self.exists(deadline)
        return type(error) is _errors.Error and error.cause != "cancelled"

    def allocate(
        self, kind: pb.RegionKind, size: int, deadline: Deadline
    ) -> pb.AllocateRegionResponse:
        """A region that comes after the caller has stopped waiting is released."""
        while self._releases:  # They may make the room for this one.
            with suppress(IndexError):  # Another thread was first.
                self._releases.pop().result(deadline)
        request = pb.AllocateRegionRequest(workspace_id=self.id, kind=kind, bytes=size)
        region: pb.AllocateRegionResponse = self._call(
            "AllocateRegion", request, deadline, lambda late: self._release_now(late.region_id)
        )
        return region

    def release(self, region: int) -> None:
        """Doesn't wait for the server."""
        self._releases.append(Errand(lambda: self._release_now(region), self._channel.close))

    def _release_now(self, region: int) -> None:
        """Uses the workspace's own channel, which outlasts a closed client.

        If this fails, the workspace's end frees the region, unless it has already.
        """
        request = pb.ReleaseRegionRequest(workspace_id=self.id, region_id=region)
        try:
            self._channel.method("ReleaseRegion")(request, _RELEASE_SECONDS)
        except (grpc.RpcError, _errors.Error) as error:
            error.__traceback__ = None

    def open_doorbell(self, deadline: Deadline) -> int:
        """Returns the socket's descriptor."""
        opened = self._call("OpenDoorbell", pb.OpenDoorbellRequest(workspace_id=self.id), deadline)
        with self.redeem(opened.descriptor_token, deadline) as descriptor:
            return os.dup(descriptor)

    @contextmanager
    def redeem(self, token: str, deadline: Deadline) -> Iterator[int]:
        with self._descriptor_socket(deadline) as link:
            link.send(token.encode())
            descriptors = socket.recv_fds(link, 1, 1)[1]
            if not descriptors:
                raise OSError("it sent no descriptor")
        try:
            yield descriptors[0]
        finally:
            os.close(descriptors[0])

    def _call(
        self,
        name: str,
        request: object,
        deadline: Deadline,
        undo: Callable[[Any], object] = lambda _: None,
    ) -> Any:
        try:
            return self._connection.call(name, request, deadline, undo=undo)
        except _errors.InvalidInput as error:
            raise _errors.in_workspace(error) from None

    def _open(
        self, engine: str, cleanup: ExitStack, deadline: Deadline
    ) -> pb.OpenWorkspaceResponse:
        # Its own, since closing the channel is the only public way to end the call for good.
        settings = self._connection.settings
        channel = self._channel = Channel(settings, credentials.certificates(settings))
        start = channel.method("OpenWorkspace", "unary_stream")

        # The call lasts as long as the workspace, so it can have no deadline of its own.
        def exchange() -> tuple[Any, pb.OpenWorkspaceResponse]:
            call = start(pb.OpenWorkspaceRequest(device=engine))
            _fork.guard(call, channel)
            try:
                return call, next(call)
            except (grpc.RpcError, ValueError):  # The second, if the channel was closed meanwhile.
                _end(channel, call)
                raise

        cleanup.callback(channel.close)
        try:
            errand = Errand(exchange, channel.close, lambda late: _end(channel, late[0]))
            call, opened = errand.result(deadline)
        except grpc.RpcError as error:
            error.__traceback__ = None
            raise self._connection.failure(error, channel) from None
        cleanup.callback(_end, channel, call)
        return opened

    @contextmanager
    def _descriptor_socket(self, deadline: Deadline) -> Iterator[socket.socket]:
        address = self._channel.address
        if address.startswith("unix:"):
            name = address.removeprefix("unix:").removeprefix("//") + ".fd"
        else:
            name = "\0" + self.opened.descriptor_socket
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
                link.settimeout(deadline.left(3600))
                link.connect(name)
                yield link
        except OSError as error:
            deadline.check()
            raise _errors.Unavailable(
                f"{address}: can't reach the server's descriptor socket ({error}). Share the "
                "directory of the server's Unix socket, and connect to that socket",
                cause="cannot_share",
            ) from None
