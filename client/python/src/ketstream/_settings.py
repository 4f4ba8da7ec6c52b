"""What a client was made with."""

import os
import re
from dataclasses import dataclass

from ketstream._deadline import check_seconds
from ketstream._errors import InvalidInput
from ketstream._token import Token

DEFAULT_ADDRESS = "127.0.0.1:50051"
LOCAL = "local"

File = str | os.PathLike[str] | None


def default_address() -> str:
    return os.environ.get("KETSTREAM_SERVER") or DEFAULT_ADDRESS


def is_text(value: object) -> bool:
    """Whether a message can hold it. A name from the system may have surrogates, which none can."""
    return isinstance(value, str) and not re.search("[\0\ud800-\udfff]", value)


def check_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, int) or value < least:
        raise InvalidInput(f"{name} must be an integer of {least} or more, not {value!r}")


@dataclass(frozen=True)
class Settings:
    address: str
    connect_timeout: float | None
    connections: int
    shared_memory: bool | None
    shared_host_bytes: int
    copy_threads: int | None
    retries: int
    tls: bool
    ca_file: File
    cert_file: File
    key_file: File
    token: Token | None
    token_file: File

    def __post_init__(self) -> None:
        if not is_text(self.address):
            raise InvalidInput(
                f'the address must be "host:port", "unix:path" or "local": {self.address!r}'
            )
        check_seconds("connect_timeout", self.connect_timeout)
        check_count("connections", self.connections)
        check_count("shared_host_bytes", self.shared_host_bytes, 0)
        check_count("retries", self.retries, 0)
        if self.copy_threads is not None:
            check_count("copy_threads", self.copy_threads)
        if (self.cert_file is None) != (self.key_file is None):
            raise InvalidInput("a client certificate takes both its cert file and its key file")
        if self.token is not None and self.token_file is not None:
            raise InvalidInput("give a token or a token file, not both")

    @property
    def is_unix(self) -> bool:
        return self.address.startswith("unix:")

    @property
    def patience(self) -> float:
        """How long the server may take to accept a connection, or to describe."""
        # gRPC counts in milliseconds of 32 bits.
        return 1e6 if self.connect_timeout is None else min(self.connect_timeout, 1e6)
