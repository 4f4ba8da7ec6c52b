"""Where a file is: on this machine, or behind one of PyArrow's file systems."""

import os
import re
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from ketstream._errors import needs_extra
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
        local = Path(self._location).expanduser()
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

    def scratch(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ketstream-")), "copy")

    def _open_remote(self) -> IO[bytes]:
        with needs_extra("arrow", "reading from a URI"):
            import pyarrow.fs
        try:
            system, path = pyarrow.fs.FileSystem.from_uri(self._location)
            file: IO[bytes] = system.open_input_file(path)
        except (OSError, pyarrow.ArrowException) as error:
            raise bad_file(str(error).replace(self._location, self.name)) from None
        return file
