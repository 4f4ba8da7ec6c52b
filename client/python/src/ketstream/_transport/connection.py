"""The channels to one server, and the calls on them."""

import functools
import json
from typing import Any

import grpc

from ketstream import _errors
from ketstream._deadline import Deadline
from ketstream._settings import Settings
from ketstream._transport import credentials, fork
from ketstream.v1 import encoder_pb2 as pb

_CHANNEL_OPTIONS = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Or the channels would all share one connection.
    ("grpc.use_local_subchannel_pool", 1),
    # Or a thread would wait inside gRPC for as long as a workspace is open. See fork.py.
    ("SingleThreadedUnaryStream", 1),
    # So that a replica that has restarted, or is new, is found while a batch is still being resent.
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
]
# A server closes an aged connection as its last call ends, which now and then loses that reply.
_SECOND_TRY = {
    "name": [
        {"service": "ketstream.v1.Encoder", "method": m} for m in ("Describe", "AllocateRegion")
    ],
    "retryPolicy": {
        "maxAttempts": 2,
        "initialBackoff": "0.01s",
        "maxBackoff": "0.01s",
        "backoffMultiplier": 1,
        "retryableStatusCodes": ["UNAVAILABLE"],
    },
}
# Calls take turns among those of a name's addresses that are serving.
_REPLICAS = {"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ""}}


class Connection:
    """Its sockets close when it is dropped and its calls have ended."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.address = settings.address
        # How long the server may take to accept a connection, or to describe.
        self.patience = settings.connect_timeout
        self._channels: dict[int, tuple[credentials.Certificates | None, grpc.Channel]] = {}
        # A channel that has failed waits a while before it tries again, so it is replaced instead.
        self.broken = False

    def method(self, name: str, kind: str = "unary_unary") -> Any:
        serialize = getattr(pb, f"{name}Request").SerializeToString
        return self._bind(0, name, kind, serialize, getattr(pb, f"{name}Response").FromString)

    def stream_of_bytes(self, name: str, channel: int) -> Any:
        return self._bind(channel, name, "stream_stream")

    def _bind(self, channel: int, name: str, kind: str, *codecs: object) -> Any:
        method = getattr(self._channel(channel), kind)(f"/ketstream.v1.Encoder/{name}", *codecs)
        return functools.partial(method, metadata=credentials.metadata(self._settings))

    def _channel(self, number: int) -> grpc.Channel:
        certificates = credentials.certificates(self._settings)
        if (kept := self._channels.get(number)) and kept[0] == certificates:
            return kept[1]
        # Despite its name, this is gRPC's limit on one attempt to connect.
        limit = ("grpc.min_reconnect_backoff_ms", int(min(max(self.patience, 0.1), 3600) * 1000))
        config = {
            "methodConfig": [_SECOND_TRY],
            **({} if self.address.startswith("unix:") else _REPLICAS),
        }
        options = [*_CHANNEL_OPTIONS, limit, ("grpc.service_config", json.dumps(config))]
        if certificates:
            tls = grpc.ssl_channel_credentials(*certificates)
            channel = grpc.secure_channel(self.address, tls, options)
        else:
            channel = grpc.insecure_channel(self.address, options)
        fork.lasting.add(channel)
        self._channels[number] = certificates, channel
        return channel

    def call(self, name: str, request: object, deadline: Deadline, at_most: float = 3600) -> Any:
        try:
            with fork.gate.briefly():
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
