"""The channels to one server, and the calls on them."""

from typing import Any

import grpc

from ketstream import _errors, _fork
from ketstream._deadline import Deadline
from ketstream.v1 import encoder_pb2 as pb

_CHANNEL_OPTIONS = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    # gRPC's own retries would keep a copy of what was sent.
    ("grpc.enable_retries", 0),
    # Or the channels would all share one connection.
    ("grpc.use_local_subchannel_pool", 1),
    # Or a thread would wait inside gRPC for as long as a workspace is open. See _fork.py.
    ("SingleThreadedUnaryStream", 1),
]


class Connection:
    """Its sockets close when it is dropped and its calls have ended."""

    def __init__(self, address: str, count: int, patience: float) -> None:
        """`patience` is how long the server may take to accept a connection, or to describe."""
        self.address = address
        self.patience = patience
        # Despite its name, this is gRPC's limit on one attempt to connect.
        limit = ("grpc.min_reconnect_backoff_ms", int(min(max(patience, 0.1), 3600) * 1000))
        self.channels = [
            grpc.insecure_channel(address, [*_CHANNEL_OPTIONS, limit]) for _ in range(count)
        ]
        # A channel that has failed waits a while before it tries again, so it is replaced instead.
        self.broken = False

    def method(self, name: str, kind: str = "unary_unary") -> Any:
        return getattr(self.channels[0], kind)(
            f"/ketstream.v1.Encoder/{name}",
            getattr(pb, f"{name}Request").SerializeToString,
            getattr(pb, f"{name}Response").FromString,
        )

    def call(self, name: str, request: object, deadline: Deadline, at_most: float = 3600) -> Any:
        try:
            with _fork.gate.briefly():
                return self.method(name)(request, timeout=deadline.left(at_most))
        except grpc.RpcError as error:
            deadline.check()
            raise self.failure(error) from None

    def describe(self, deadline: Deadline) -> pb.DescribeResponse:
        response: pb.DescribeResponse
        response = self.call("Describe", pb.DescribeRequest(), deadline, self.patience)
        return response

    def failure(self, error: grpc.RpcError) -> _errors.Error:
        result = _errors.from_call(error, self.address)
        self.broken |= isinstance(result, _errors.Unavailable) and not result.cause
        return result
