"""Where a file is: on this machine, or behind one of PyArrow's file systems."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from ketstream._errors import needs_extra, prefixed
from ketstream._files.table import PART_BYTES, bad_file


def is_uri(path: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9]+://", path))


class Source(ExitStack):
    """Closing it closes the files that it has opened, and removes its copies."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self._location = os.fspath(path)
        self._remote = is_uri(self._location)
        self._copy: Path | None = None
        # A URI may have a password before its host, and more secrets in its query.
        name = re.sub(r"(?<=://).*@|\?.*", "", self._location) if self._remote else self._location
        self.name = name if name.isprintable() else repr(name)
        self.suffixes = [suffix.lower() for suffix in Path(name).suffixes]

    def open(self) -> IO[bytes]:
        """A file that can seek."""
        return self.enter_context(self._open_remote() if self._remote else self.path().open("rb"))

    def path(self) -> Path:
        """A regular file on this machine, which is a copy if the source is remote or a pipe."""
        local = Path(os.path.expanduser(self._location))
        if not self._remote and local.is_file():
            return local.absolute()
        if self._copy is None:
            copy = self.scratch()
            with (
                self._open_remote() if self._remote else local.open("rb") as file,
                copy.open("wb") as target,
            ):
                shutil.copyfileobj(file, target, PART_BYTES)
            self._copy = copy
        return self._copy

    def folder(self) -> tuple[Any, str] | None:
        """PyArrow's file system, or None for this machine's, and the path in it."""
        if not self._remote:
            local = os.path.abspath(os.path.expanduser(self._location))
            return (None, local) if os.path.isdir(local) else None
        with self._remote_system() as (system, path):
            return (system, path) if system.get_file_info(path).type.name == "Directory" else None

    @contextmanager
    def naming(self) -> Iterator[None]:
        """Starts each error with the file's name."""
        try:
            with prefixed(f"{self.name}: "):
                yield
        except OSError as error:
            raise bad_file(f"{self.name}: {error.strerror or error}") from error

    def scratch(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ketstream-")), "copy")

    def _open_remote(self) -> IO[bytes]:
        with self._remote_system() as (system, path):
            file: IO[bytes] = system.open_input_file(path)
        return file

    @contextmanager
    def _remote_system(self) -> Iterator[tuple[Any, str]]:
        with needs_extra("arrow", "reading from a URI"):
            import pyarrow.fs
        try:
            yield pyarrow.fs.FileSystem.from_uri(self._location)
        except (OSError, pyarrow.ArrowException) as error:
            raise bad_file(str(error).replace(self._location, self.name)) from None
