"""The package's exceptions, and how the server's errors become them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from ketstream.v1 import encoder_pb2 as pb


class Error(Exception):
    """Anything that goes wrong in Ketstream.

    `cause` is a fixed word such as "not_finite". It and the other attributes are None where they
    don't apply. Rows and columns count from 0.
    """

    def __init__(
        self,
        message: str,
        *,
        cause: str | None = None,
        row: int | None = None,
        column: int | None = None,
        bytes_needed: int | None = None,
        bytes_limit: int | None = None,
    ) -> None:
        super().__init__(message)
        self.cause = cause
        self.row = row
        self.column = column
        self.bytes_needed = bytes_needed
        self.bytes_limit = bytes_limit


class InvalidInput(Error, ValueError):
    """The rows, the encoding or an option can't be used."""


class TooLarge(Error):
    """The request is beyond a limit, or needs more memory than there is."""


class Unavailable(Error):
    """The server can't be reached, is full, or is shutting down. Trying again may work."""


class Unauthenticated(Error):
    """The server wants a token, and got none that it knows."""


class Timeout(Error, TimeoutError):
    """The caller's `timeout` has passed."""


class MissingExtra(Error, ImportError):
    """An optional dependency isn't installed. The message names the extra that brings it."""


class FileWarning(UserWarning):
    """A line of a file that could have been a row was passed over."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Surrounds the imports of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{purpose} needs {error.name}: pip install 'ketstream[{extra}]'"
        raise MissingExtra(message, cause="missing_extra") from error


@contextmanager
def prefixed(prefix: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        error.args = (f"{prefix}{error}",)
        raise


def closed() -> Error:
    return Error("the client is closed", cause="cancelled")


def in_workspace(error: Error) -> Error:
    """A workspace that isn't found has gone with its server, so trying again may work."""
    return Unavailable(str(error), cause=error.cause) if error.cause == "not_found" else error


def bad_rows(message: str, row: int | None = None) -> InvalidInput:
    return InvalidInput(message, cause="bad_shape", row=row)


def bad_circuit(message: str) -> InvalidInput:
    return InvalidInput(message, cause="bad_encoding")


def ragged(row: int, length: int, expected: int) -> InvalidInput:
    return bad_rows(f"row {row} has {length} values, but earlier rows have {expected}", row)


def missing_value(row: int, column: int | None, name: str | None = None) -> InvalidInput:
    place = f", column {name!r}" if name else "" if column is None else f", column {column}"
    message = f"row {row}{place}: the value is missing"
    return InvalidInput(message, cause="missing_value", row=row, column=column)


_CLASSES: dict[int, type[Error]] = {
    grpc.StatusCode.INVALID_ARGUMENT.value[0]: InvalidInput,
    grpc.StatusCode.NOT_FOUND.value[0]: InvalidInput,
    grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]: TooLarge,
    grpc.StatusCode.UNAUTHENTICATED.value[0]: Unauthenticated,
    grpc.StatusCode.UNAVAILABLE.value[0]: Unavailable,
    grpc.StatusCode.DEADLINE_EXCEEDED.value[0]: Unavailable,
}


def from_message(error: pb.Error) -> Error:
    details = {field.name: value for field, value in error.ListFields()}
    return _CLASSES.get(details.pop("code"), Error)(details.pop("message"), **details)


# What gRPC says of a message that is beyond a limit, and of a proxy's refusal of one.
_OVERSIZED = re.compile("larger than max|size exceeds|status: 413")
# A server's gRPC cancels the calls that reach it while it shuts down, and a proxy resets calls.
_RESET = (grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN)


def overloaded(address: str, details: str) -> Unavailable:
    return Unavailable(
        f"{address} cuts calls and connections, as a server does whose buffers are full. Send less "
        f"at once, or raise the server's --buffer_memory ({details})",
        cause="overloaded",
    )


def from_call(error: grpc.RpcError, address: str) -> Error:
    trailers: Any = error.trailing_metadata()
    if serialized := dict(trailers or ()).get("ketstream-error-bin"):
        return from_message(pb.Error.FromString(serialized))
    code, details = error.code(), error.details() or ""
    if re.search("Connection refused|No such file or directory", details):
        return Unavailable(
            f"no server is running at {address}; start one with `ketstream serve`, "
            'or use the address "local", which needs none'
        )
    if _OVERSIZED.search(details):
        return TooLarge(f"{address}: {details}")
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED or "Buffers full" in details:
        return overloaded(address, details)
    kind = Unavailable if code in _RESET else _CLASSES.get(code.value[0], Error)
    return kind(f"{address}: {details}")
