"""The channels to one server, and the unary calls on them."""

import copy
import ipaddress
import json
import math
import re
import threading
import time
from collections.abc import Callable
from typing import Any

import grpc

from ketstream import _errors, _fork
from ketstream._deadline import Deadline
from ketstream._rpc import credentials
from ketstream._rpc.errand import Errand
from ketstream._rpc.overload import turns_connections_away
from ketstream._rpc.proxy import PADDING_BYTES, PADDING_START, Proxy
from ketstream._settings import Settings
from ketstream.v1 import encoder_pb2 as pb

_CHANNEL_OPTIONS = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Or the channels would all share one connection.
    ("grpc.use_local_subchannel_pool", 1),
    # Or a thread would wait inside gRPC for as long as a workspace is open. See _fork.py.
    ("SingleThreadedUnaryStream", 1),
    # So that a replica that has restarted, or is new, is found while a batch is still being resent.
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
]
# A server closes an aged connection as its last call ends, which now and then loses that reply.
# One that is shutting down cancels the calls that still reach it.
_SECOND_TRY = {
    "name": [
        {"service": "ketstream.v1.Encoder", "method": m}
        for m in ("Describe", "AllocateRegion", "OpenDoorbell")
    ],
    "retryPolicy": {
        "maxAttempts": 2,
        "initialBackoff": "0.01s",
        "maxBackoff": "0.01s",
        "backoffMultiplier": 1,
        "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"],
    },
}
# Calls take turns among those of a name's addresses that are serving.
_REPLICAS = {"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ""}}
_ONE_ADDRESS = re.compile(r"unix:.*|(localhost|[\d.]+|\[.*\])(:\d+)?")


def _is_loopback(address: str) -> bool:
    host = re.sub(r"^(dns:(///)?|ipv[46]:)|:\d+$", "", address).strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Channel:
    """Its sockets close when it is dropped, so each call on it must hold it.

    Making one, and `method`, don't enter gRPC. Only the client's own threads may start a call.
    """

    def __init__(self, settings: Settings, certificates: credentials.Certificates | None) -> None:
        self._settings = settings
        self.certificates = certificates
        self.made = time.monotonic()
        # What the latest description came through.
        self.proxy = Proxy()
        address = self.address = settings.address
        config = {
            "methodConfig": [_SECOND_TRY],
            **({} if settings.is_unix else _REPLICAS),
        }
        self._options = [
            *_CHANNEL_OPTIONS,
            # Despite its name, this is gRPC's limit on one attempt to connect.
            ("grpc.min_reconnect_backoff_ms", int(max(settings.patience, 0.1) * 1000)),
            ("grpc.service_config", json.dumps(config)),
            # A proxy's loopback is not this host's.
            ("grpc.enable_http_proxy", int(not _is_loopback(address))),
        ]
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._closed = False

    def method(self, name: str, kind: str = "unary_unary", raw: bool = False) -> Callable[..., Any]:
        """A function that starts the call. A `raw` one takes and gives serialized messages."""
        request, response = getattr(pb, f"{name}Request"), getattr(pb, f"{name}Response")
        codecs = () if raw else (request.SerializeToString, response.FromString)
        metadata = credentials.metadata(self._settings)

        def start(sent: object, timeout: float | None = None) -> Any:
            try:
                method = getattr(self._opened(), kind)(f"/ketstream.v1.Encoder/{name}", *codecs)
                if name != "Describe":
                    return method(sent, timeout, metadata)
                description, call = method.with_call(sent, timeout, metadata)
                self.proxy = Proxy.in_headers(dict(call.initial_metadata()))
                return description
            except ValueError:
                if self._closed:
                    raise _errors.closed() from None
                raise

        return start

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._channel:
                self._channel.close()

    def _opened(self) -> grpc.Channel:
        with self._lock:
            if self._closed:
                raise _errors.closed()
            if self._channel is None:
                if self.certificates:
                    secrets = self.certificates.for_grpc()
                    self._channel = grpc.secure_channel(self.address, secrets, self._options)
                else:
                    self._channel = grpc.insecure_channel(self.address, self._options)
                _fork.guard(self._channel, self)
            return self._channel


class Connection:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.address = settings.address
        self._channels: dict[int, Channel] = {}
        # Set when the server has gone away. The one that comes back may have other limits.
        self.interrupted = False
        self.proxy = Proxy()

    def channel(self, number: int) -> Channel:
        certificates = credentials.certificates(self.settings)
        channel = self._channels.get(number)
        if channel is None or channel.certificates != certificates:
            channel = self._channels[number] = Channel(self.settings, certificates)
        return channel

    def call(
        self,
        name: str,
        request: object,
        deadline: Deadline,
        at_most: float = 3600,
        many: bool = False,
        undo: Callable[[Any], object] = lambda _: None,
    ) -> Any:
        """With `many`, the method is a stream of responses, and the result is their list.

        If the caller stops waiting, the call goes on for up to `at_most` seconds, and `undo` gets
        its response.
        """
        # A channel that has failed waits a while before it connects again, where a new one doesn't.
        may_be_waiting = 0 in self._channels
        channel = self.channel(0)
        kind = "unary_stream" if many else "unary_unary"
        method = channel.method(name, kind, raw=isinstance(request, bytes))

        def exchange() -> Any:
            response = method(request, at_most)
            return list(response) if many else response

        try:
            return Errand(exchange, channel.close, undo).result(deadline)
        except grpc.RpcError as error:
            error.__traceback__ = None  # The error may be the call itself, which makes a cycle.
            deadline.check()
            failure = self.failure(error, channel)
            unreached = error.code() == grpc.StatusCode.UNAVAILABLE and not failure.cause
            if not (may_be_waiting and unreached):
                # A copy, since this frame holds the original and a traceback holds this frame.
                raise copy.copy(failure) from None
        return self.call(name, request, deadline, at_most, many, undo)

    def close(self) -> None:
        """Each channel closes once its calls have ended."""
        self._channels = {}

    def describe(self, deadline: Deadline) -> pb.DescribeResponse:
        response: pb.DescribeResponse
        response = self.call("Describe", pb.DescribeRequest(), deadline, self.settings.patience)
        found = self.channel(0).proxy
        if found.name not in ("", self.proxy.name):
            self.proxy = found._replace(call_bytes=self._call_bytes(deadline))
        return response

    def _call_bytes(self, deadline: Deadline) -> float:
        padded = PADDING_START + bytes(PADDING_BYTES)
        try:
            self.call("Describe", padded, deadline, self.settings.patience)
        except _errors.TooLarge:
            return PADDING_BYTES
        except _errors.Unavailable:  # The link is slow. A call that is cut will name the limit.
            pass
        return math.inf

    def count_replicas(self, deadline: Deadline) -> int:
        """Calls take turns among them, so it asks until the answers have gone round twice."""
        if _ONE_ADDRESS.fullmatch(self.address):
            return 1
        # A new channel uses its first connection while it is still making the others.
        time.sleep(deadline.left(self.channel(0).made + 0.1 - time.monotonic()))
        seen, repeats = set[int](), 0
        while repeats <= len(seen):
            instance = self.describe(deadline).instance
            repeats = repeats + 1 if instance in seen else 0
            seen.add(instance)
        return len(seen)

    def ping(self, deadline: Deadline, at_most: float) -> _errors.Unavailable | None:
        """The error, if the server gives no answer at all."""
        try:
            self.call("Describe", pb.DescribeRequest(), deadline, at_most)
        except _errors.Unavailable as error:
            return None if error.cause else error.with_traceback(None)
        except (_errors.InvalidInput, _errors.Unauthenticated):
            pass
        return None

    def failure(self, error: grpc.RpcError, channel: Channel) -> _errors.Error:
        result = _errors.from_call(error, self.address)
        if isinstance(result, _errors.Unavailable) and not result.cause:
            details = error.details() or ""
            if turns_connections_away(details, bool(channel.certificates)):
                result = _errors.overloaded(self.address, details)
        if isinstance(result, _errors.Unavailable) and result.cause in (None, "overloaded"):
            self.interrupted = True
            if channel in list(self._channels.values()):
                self.close()
        return result
