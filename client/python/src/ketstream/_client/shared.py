"""The clients of the PennyLane device and the Qiskit classes, which take only an address."""

import functools
import os

from ketstream._client import Client
from ketstream._errors import InvalidInput
from ketstream._settings import LOCAL

_client_at = functools.lru_cache(maxsize=16)(Client)


def client_for(server: str | Client | None) -> Client:
    """Programs make many devices and primitives, so those with one address share a client."""
    if isinstance(server, Client):
        return server
    if not isinstance(server, str | None):
        raise InvalidInput(f"server must be an address or a Client, not {type(server).__name__}")
    return _client_at(server or os.environ.get("KETSTREAM_SERVER") or LOCAL)
