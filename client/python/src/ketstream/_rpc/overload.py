"""Tells a server that turns connections away for lack of room from one whose TLS differs.

gRPC reports both as "Socket closed". A server whose buffers are full closes a connection before the
client has said anything, where a TLS server waits for the client's first message.
"""

import re
import socket

_CLOSED_AT_ONCE = re.compile(
    r"last error.*?(?:unix:|ipv[46]:(?:\[|%5B)?([\w.:]+?)(?:\]|%5D)?:(\d+)\b:? )"
    r".*(?:Socket closed|Connection reset|Broken pipe)"
)
_PROBE_SECONDS = 0.5


def turns_connections_away(details: str, has_tls: bool) -> bool:
    """`details` is gRPC's message for a failed call. It names the address that gRPC reached."""
    if not (found := _CLOSED_AT_ONCE.search(details)):
        return False
    host, port = found.groups()
    if host is None:  # A Unix socket never has TLS.
        return True
    try:
        with socket.create_connection((host, port), _PROBE_SECONDS) as probe:
            # A server without TLS speaks first, if it has room again by now.
            return not (probe.recv(1) and has_tls)
    except OSError as error:
        return isinstance(error, ConnectionResetError)
