"""Waits for a network link that has dropped, which unlike a server that has gone gives no answer.

A host refuses connections at once when its server has gone, and `retries` then applies. While the
link is down nothing is sent but requests for the description, so no batch uses up a retry.
"""

import re
import time

from ketstream._deadline import Deadline
from ketstream._errors import Timeout
from ketstream._rpc.connection import Connection

# For a call with no timeout.
PATIENCE_SECONDS = 120
# What gRPC says when nothing answers, and when nothing answers a proxy.
_SILENCE = re.compile(
    "Deadline Exceeded|time[d ]*out|No route to host|unreachable|DNS server|status: 504",
    re.IGNORECASE,
)


def await_link(connection: Connection, deadline: Deadline) -> bool:
    """False if the link has stayed down for as long as a call with no timeout waits."""
    if connection.settings.is_unix:
        return True
    give_up, silence = time.monotonic() + PATIENCE_SECONDS, None
    try:
        while silence := connection.ping(deadline, min(connection.settings.patience, 10)):
            if not _SILENCE.search(str(silence)):
                break
            if deadline.is_endless and time.monotonic() > give_up:
                return False
            time.sleep(deadline.left(0.5))
    except Timeout as error:
        raise Timeout(f"{error}, while the link was down", cause="timeout") from silence
    return True
