"""TCP ports for programs that must be told their port before they start."""

import socket
from pathlib import Path

# The kernel hands out the ports from this one upwards, to clients and to listeners on port 0.
_FIRST_EPHEMERAL = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
_candidates = iter(range(10_000, _FIRST_EPHEMERAL))
_claims = []


def free_port():
    """A port that neither the kernel nor a parallel test gives away while this process lives.

    Processes claim a port by binding an abstract Unix socket that is named after it.
    """
    for port in _candidates:
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0ketstream-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("", port))
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return port
    raise RuntimeError(f"no port is free from 10000 up to the ephemeral {_FIRST_EPHEMERAL}")
