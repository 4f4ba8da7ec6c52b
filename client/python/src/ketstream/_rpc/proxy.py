"""What a client does differently behind an HTTP proxy, so that its default limits cut no call.

    proxy      its default limit                        so the client
    nginx      a request may have 1 MiB                 starts a new call before that
    nginx      a request may be silent for 60 s         half-closes a call after 20 s
    Traefik    a request must have arrived after 60 s   the same
    Envoy      the reply must end 15 s after that       leaves its calls open
    HAProxy    a call may be silent for 50 s            asks the server for heartbeats

A gRPC server sends neither of the headers `date` and `server`, and all but HAProxy add one.
client/cpp/src/proxy.h has the same rules.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ketstream._errors import Error, TooLarge, Unavailable

# A Describe request with an unknown field of 1 MiB shows whether nginx's default limit applies.
PADDING_BYTES = 1 << 20
PADDING_START = b"\x7a\x80\x80\x40"
# What gRPC says when a proxy refuses a request for its size.
REFUSED_FOR_SIZE = "status: 413"
# More than the framing of a message takes.
MESSAGE_MARGIN = 128
_OPEN_SECONDS = 20
_SHORTEST_TIMEOUT_SECONDS = 14


class Proxy(NamedTuple):
    """The default stands for none, or for one that passes everything on."""

    # The header `server`, or "unknown" without it.
    name: str = ""
    # The most that the requests of one call may add up to.
    call_bytes: float = math.inf

    @classmethod
    def in_headers(cls, headers: Mapping[str, str]) -> "Proxy":
        return cls(headers.get("server", "unknown" if "date" in headers else "").lower())

    @property
    def open_seconds(self) -> float:
        """For how long a call takes batches. It is then half-closed, and still gets its replies."""
        return _OPEN_SECONDS if self.name and self.name != "envoy" else math.inf

    def rows_in_call(self, fixed_bytes: int, row_bytes: int) -> float:
        """How many rows fit one call. Infinite if not even one does, as cutting is then no help."""
        if self.call_bytes == math.inf:
            return math.inf
        room = self.call_bytes - fixed_bytes - fixed_bytes // 256 - 8 * MESSAGE_MARGIN
        return room // row_bytes if room >= row_bytes > 0 else math.inf

    def explain(self, failure: Error, sent_bytes: int, seconds: float) -> Error:
        """Names the setting that is likely to have cut a call of this size and age."""
        if failure.cause is not None:
            return failure
        if REFUSED_FOR_SIZE in str(failure) or (
            isinstance(failure, Unavailable) and sent_bytes > self.call_bytes
        ):
            return TooLarge(
                f"{failure}. A proxy refuses a call of {sent_bytes} bytes. Send smaller batches, "
                "or lift its limit: in nginx, client_max_body_size 0"
            )
        if self.name and isinstance(failure, Unavailable) and seconds > _SHORTEST_TIMEOUT_SECONDS:
            return Unavailable(
                f"{failure}. The call had lasted {seconds:.0f} s, so a proxy's limit may have cut "
                "it: respondingTimeouts.readTimeout in Traefik, client_body_timeout or "
                "grpc_read_timeout in nginx, or the route's timeout in Envoy"
            )
        return failure
