"""Reads a client's certificates and token. Each new call does, so renewed files take effect."""

import os
import re
import ssl
from pathlib import Path
from typing import NamedTuple

import grpc

from ketstream._errors import InvalidInput, Unauthenticated
from ketstream._settings import File, Settings
from ketstream._token import Token

_TOKEN_FILE_VARIABLE = "KETSTREAM_CLIENT_TOKEN_FILE"
_NOT_A_TOKEN = "a token is one word of printable ASCII characters"


class Certificates(NamedTuple):
    authority: bytes | None
    key: bytes | None
    chain: bytes | None

    def for_grpc(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(self.authority or _system_roots(), self.key, self.chain)


def _system_roots() -> bytes | None:
    """None leaves the choice to grpcio, which has a variable of its own and bundled roots."""
    if "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH" in os.environ:
        return None
    roots = ssl.create_default_context().get_ca_certs(binary_form=True)
    return "".join(map(ssl.DER_cert_to_PEM_cert, roots)).encode() or None


def _read(file: File) -> bytes | None:
    try:
        return None if file is None else Path(os.path.expanduser(file)).read_bytes()
    except (OSError, TypeError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InvalidInput(f"can't read {str(file)!r}: {reason}") from None


def certificates(settings: Settings) -> Certificates | None:
    """None if the connection has no TLS, as a Unix socket never has."""
    if settings.is_unix:
        return None
    files = [settings.ca_file, settings.key_file, settings.cert_file]
    contents = [_read(file) for file in files]
    for file, content in zip(files, contents, strict=True):
        if content is not None and b"-----BEGIN " not in content:
            raise InvalidInput(f"{str(file)!r} is not a PEM file")
    return (
        Certificates(*contents) if settings.tls or any(file is not None for file in files) else None
    )


def token_for(address: str, text: object) -> Token | None:
    if text is None:
        return None
    if not isinstance(text, str):
        raise InvalidInput(_NOT_A_TOKEN)
    return Token.given(address, text)


def _lacks_saved_token(settings: Settings) -> bool:
    return settings.token is not None and settings.token.text is None


def _token_file(settings: Settings) -> File:
    """The environment's file serves only a loaded client that was saved with a token.

    If the environment names a server too, then its token is for that server alone.
    """
    if not _lacks_saved_token(settings):
        return settings.token_file
    if (os.environ.get("KETSTREAM_SERVER") or settings.address) != settings.address:
        return None
    return os.environ.get(_TOKEN_FILE_VARIABLE) or None


def explain_refusal(error: Unauthenticated, settings: Settings) -> None:
    """Adds the remedy to the server's refusal of a loaded client that had no token to send."""
    if _lacks_saved_token(settings) and _token_file(settings) is None:
        error.args = (
            f"{error}; this client was loaded from a pickle, which holds no token. Set "
            f"${_TOKEN_FILE_VARIABLE} to a file with a token for {settings.address}, with "
            "$KETSTREAM_SERVER unset or that address, or give the model a new Client",
        )


def metadata(settings: Settings) -> list[tuple[str, str]]:
    token = settings.token.text if settings.token else None
    if (content := _read(_token_file(settings))) is not None:
        lines = map(str.strip, content.decode("utf-8-sig", "replace").splitlines())
        # In a server's own file, a name may follow the token.
        token = next((line.split()[0] for line in lines if line and line[0] != "#"), "")
    if token is None:
        return []
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise InvalidInput(_NOT_A_TOKEN)
    return [("authorization", f"Bearer {token.strip()}")]
