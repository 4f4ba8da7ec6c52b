"""The protocol as any stock gRPC client speaks it, with default limits."""

import contextlib
import mmap
import queue
import socket
import time

import grpc
import numpy as np

from ketstream.v1 import encoder_pb2 as pb

MIB = 1 << 20


def method(channel, name, kind="unary_unary"):
    return getattr(channel, kind)(
        f"/ketstream.v1.Encoder/{name}",
        getattr(pb, f"{name}Request").SerializeToString,
        getattr(pb, f"{name}Response").FromString,
    )


def between(rows, encoding, qubits, region, input_offset=0, output_offset=MIB, **fields):
    places = {
        "input": pb.Place(region_id=region, offset=input_offset),
        "output": pb.Place(region_id=region, offset=output_offset),
    }
    return header(rows, encoding, qubits, **places, **fields)


def metadata(token):
    return token and [("authorization", f"Bearer {token}")]


def header(rows, encoding, qubits, **fields):
    count, columns = np.shape(rows)
    encoding = pb.Encoding(name=encoding, qubits=qubits)
    return pb.Batch(encoding=encoding, rows=count, columns=columns, **fields)


def normalised(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def eventually(condition):
    """Whether `condition` comes true. The limit only ends a test that has already failed."""
    deadline = time.monotonic() + 60
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return result


class Call:
    """An Encode or Gram call on a connection of its own. It reads only when asked to."""

    def __init__(self, address, name="Encode", token=None, traceparent=None, **route):
        self._channel = grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])
        self._requests = queue.SimpleQueue()
        self._request = getattr(pb, f"{name}Request")
        self._type = np.complex128 if name == "Encode" else np.float64
        self.tell(route=pb.Route(**route))
        start = method(self._channel, name, "stream_stream")
        headers = (metadata(token) or []) + ([("traceparent", traceparent)] if traceparent else [])
        self.responses = start(iter(self._requests.get, None), metadata=headers)
        self._replies = self._read()

    def start(self, batch, data=b""):
        self.tell(batches=[batch], data=data)

    def go_on(self, data):
        self.tell(data=data)

    def tell(self, **fields):
        self._requests.put(self._request(**fields))

    def send(self, rows, encoding, qubits, **fields):
        """Sends float64 rows inline, in chunks that split values."""
        self.start(header(rows, encoding, qubits, **fields))
        data = np.asarray(rows, np.float64).tobytes()
        for start in range(0, len(data), MIB + 3):
            self.go_on(data[start : start + MIB + 3])

    def receive(self):
        """The next reply, and its inline data, flat."""
        return next(self._replies)

    def _read(self):
        for response in self.responses:
            for reply in response.replies:
                data = bytearray(response.data if reply.inline_bytes else b"")
                while len(data) < reply.inline_bytes:
                    data += next(self.responses).data
                yield reply, np.frombuffer(data, self._type)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._requests.put(None)
        self._channel.close()


@contextlib.contextmanager
def budget_held(server, mebibytes):
    """Two calls whose unfinished batches hold all of a host budget of that size."""
    rows = np.empty((mebibytes // 8 - 1, 1))
    with Call(server.tcp) as first, Call(server.tcp) as second:
        for blocker in (first, second):
            blocker.start(header(rows, "basis", 18), b"part")
        assert eventually(lambda: server.metric("memory_bytes", use="batches") == mebibytes * MIB)
        yield [first, second]


class Doorbell(socket.socket):
    def ring(self, *batches, **fields):
        self.send(pb.EncodeRequest(batches=batches, **fields).SerializeToString())

    def responses(self):
        """Until the server closes its end."""
        return map(pb.EncodeResponse.FromString, iter(lambda: self.recv(1 << 16), b""))

    def replies(self):
        return (reply for response in self.responses() for reply in response.replies)


class Workspace:
    def __init__(self, address, device="", token=None):
        self._channel = grpc.insecure_channel(address)
        self._metadata = metadata(token)
        request = pb.OpenWorkspaceRequest(device=device)
        start = method(self._channel, "OpenWorkspace", "unary_stream")
        self.call = start(request, metadata=self._metadata)
        self.opened = next(self.call)
        self.id = self.opened.workspace_id

    def allocate(self, kind, size):
        request = pb.AllocateRegionRequest(workspace_id=self.id, kind=kind, bytes=size)
        return method(self._channel, "AllocateRegion")(request, metadata=self._metadata)

    def host_region(self, size=2 * MIB):
        """A new region's id, and its memory as float64."""
        region = self.allocate(pb.REGION_KIND_HOST_DESCRIPTOR, size)
        with open(self.redeem(region.descriptor_token), "r+b") as file:
            return region.region_id, np.frombuffer(mmap.mmap(file.fileno(), region.bytes))

    def release(self, region):
        request = pb.ReleaseRegionRequest(workspace_id=self.id, region_id=region)
        method(self._channel, "ReleaseRegion")(request, metadata=self._metadata)

    def ask_for_doorbell(self):
        request = pb.OpenDoorbellRequest(workspace_id=self.id)
        opened = method(self._channel, "OpenDoorbell")(request, metadata=self._metadata)
        return opened.descriptor_token

    def doorbell(self):
        return Doorbell(fileno=self.redeem(self.ask_for_doorbell()))

    def connect_for_descriptors(self):
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        connection.connect("\0" + self.opened.descriptor_socket)
        return connection

    def redeem(self, token):
        """The token's descriptor, or None."""
        with self.connect_for_descriptors() as connection:
            connection.send(token.encode())
            _, descriptors, _, _ = socket.recv_fds(connection, 1, 1)
        return descriptors[0] if descriptors else None

    def close(self):
        method(self._channel, "CloseWorkspace")(pb.CloseWorkspaceRequest(workspace_id=self.id))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._channel.close()


def error_of(failure):
    """The Error message in a failed call's trailing metadata."""
    return pb.Error.FromString(dict(failure.trailing_metadata())["ketstream-error-bin"])
