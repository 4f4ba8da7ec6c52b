"""Lets a client's token reach the program's workers, while no pickle holds it.

Pickling can't tell a model that is being saved from one that is being sent to a worker. So a pickle
gets only a ticket: a key, and the paths of files in which running processes hold the token under
that key. A process has one such file, which only its user can open and which ends with the process.
On Linux the file is a memfd, which is never on a disk and which workers open through /proc.

The key is an HMAC of the address and the token under a random secret of the process, so a guess at
the token can't be checked against it. Each line of a file is a label and a masked token. The label
and the mask are both derived from the key and the address, so neither a file nor a ticket tells
anything alone, and a ticket gives no token for another address.
"""

import contextlib
import ctypes
import hashlib
import hmac
import os
import secrets
import tempfile
import weakref
from pathlib import Path
from typing import BinaryIO

# The key and then the paths. Stored pickles hold this form.
Ticket = tuple[str, ...]

_FILE_NAME = "ketstream-tokens"
_MFD_CLOEXEC = 1
# A forked child inherits the secret, so its tickets name the tokens that its parent holds.
_SECRET = secrets.token_bytes(32)


def _derive(purpose: str, key: str, address: str, size: int) -> bytes:
    return hashlib.shake_256(f"{purpose}\0{key}\0{address}".encode()).digest(size)


def _label(key: str, address: str) -> str:
    return _derive("label", key, address, 16).hex()


def _masked(data: bytes, key: str, address: str) -> bytes:
    """Masking twice gives the data back."""
    mask = _derive("mask", key, address, len(data))
    return bytes(a ^ b for a, b in zip(data, mask, strict=True))


def _new_memfd() -> int | None:
    """Calls the C library, since conda's builds of Python lack os.memfd_create."""
    if not os.path.isdir(f"/proc/{os.getpid()}/fd"):
        return None
    create = getattr(ctypes.CDLL(None), "memfd_create", None)
    descriptor: int = create(_FILE_NAME.encode(), _MFD_CLOEXEC) if create else -1
    return descriptor if descriptor >= 0 else None


class _TokenFile:
    """The masked tokens of the clients that this process has pickled."""

    def __init__(self) -> None:
        if (descriptor := _new_memfd()) is not None:
            os.fchmod(descriptor, 0o600)
            self.path = f"/proc/{os.getpid()}/fd/{descriptor}"
        else:
            from multiprocessing.util import Finalize

            descriptor, self.path = tempfile.mkstemp(prefix=_FILE_NAME)
            # Unlike atexit's handlers, these run in workers too, and never in a forked child.
            Finalize(None, self._remove, exitpriority=0)
        self._file: BinaryIO = os.fdopen(descriptor, "ab", buffering=0)
        self._labels: set[str] = set()

    def add(self, key: str, address: str, token: bytes) -> None:
        if (label := _label(key, address)) not in self._labels:
            self._file.write(f"{label} {_masked(token, key, address).hex()}\n".encode())
            self._labels.add(label)

    def _remove(self) -> None:
        self._file.close()
        Path(self.path).unlink(missing_ok=True)


def _look_up(path: str, key: str, address: str) -> bytes | None:
    with contextlib.suppress(OSError, ValueError):
        # Once its process has ended, a path in /proc may name any file of another process.
        if _FILE_NAME in os.path.realpath(path):
            wanted = _label(key, address)
            for line in Path(path).read_text().splitlines():
                label, _, masked = line.partition(" ")
                if label == wanted:
                    return _masked(bytes.fromhex(masked), key, address)
    return None


# By process, since a forked child must not write to its parent's.
_files: dict[int, _TokenFile] = {}


class Token:
    """A bearer token for one address. `text` is None if a ticket's token could not be had."""

    def __init__(self, address: str, text: str | None, ticket: Ticket) -> None:
        self.text = text
        self._address, self._ticket = address, ticket

    @classmethod
    def given(cls, address: str, text: str) -> "Token":
        message = f"{address}\0{text}".encode(errors="surrogatepass")
        return cls._held(address, text, (hmac.digest(_SECRET, message, "sha256").hex(),))

    @classmethod
    def redeemed(cls, address: str, ticket: Ticket) -> "Token":
        key, *paths = ticket
        if (held := _in_use.get((address, key))) is not None:
            return held
        own = _files.get(os.getpid())
        for path in [own.path, *paths] if own else paths:
            if (found := _look_up(path, key, address)) is not None:
                return cls._held(address, found.decode(errors="surrogatepass"), ticket)
        return cls(address, None, ticket)

    @classmethod
    def _held(cls, address: str, text: str, ticket: Ticket) -> "Token":
        return _in_use.setdefault((address, ticket[0]), cls(address, text, ticket))

    def ticket(self) -> Ticket:
        """Names the first process that pickled the token, and this one. Either may end first."""
        if self.text is not None:
            # Without a file the model can still be saved, and a worker's error says what to do.
            with contextlib.suppress(OSError):
                file = _files.get(os.getpid()) or _files.setdefault(os.getpid(), _TokenFile())
                file.add(self._ticket[0], self._address, self.text.encode(errors="surrogatepass"))
                self._ticket = tuple(dict.fromkeys([*self._ticket[:2], file.path]))
        return self._ticket


# By address and key. A worker's result may arrive after the worker has ended.
_in_use: "weakref.WeakValueDictionary[tuple[str, str], Token]" = weakref.WeakValueDictionary()
