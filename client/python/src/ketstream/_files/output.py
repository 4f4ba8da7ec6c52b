"""Writes a result so that its path has either all of it, or what it had before."""

import json
import mmap
import os
import re
import secrets
import shutil
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from ketstream._errors import InvalidInput, needs_extra
from ketstream._files.source import is_uri
from ketstream._types import Array, DType

# Of what the Parquet files hold. docs/command.md describes it.
_PARQUET_VERSION = 1
_NPY_HEADER_BYTES = 128


class Replacement:
    """Checks the path at once, so that no work is done for a result that can't be saved."""

    def __init__(self, path: str, inputs: Iterable[str] = ()) -> None:
        self._path = Path(os.path.realpath(os.path.expanduser(path)))
        if self._path.is_symlink():
            raise InvalidInput(f"the output {path!r} is a loop of symbolic links")
        if not self._path.parent.is_dir():
            raise InvalidInput(f"there is no folder {str(self._path.parent)!r} for the output")
        if self._path.exists():
            if not self._path.is_file():
                raise InvalidInput(f"the output {path!r} is not a regular file")
            if any(
                os.path.exists(each) and self._path.samefile(each)
                for each in map(os.path.expanduser, inputs)
            ):
                raise InvalidInput(f"the output {path!r} would replace the input")

    @contextmanager
    def draft(self) -> Iterator[IO[bytes]]:
        draft = self._path.with_name(f".ketstream-{secrets.token_hex(6)}.part")
        try:
            with draft.open("x+b") as file:
                if self._path.exists():
                    shutil.copymode(self._path, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)


class Output(Replacement):
    """For states, real values for each row, or a matrix."""

    def __init__(
        self, path: str, inputs: Iterable[str], suffixes: Sequence[str] = (".npy", ".parquet")
    ) -> None:
        self._suffix = re.sub(r"\.pq$", ".parquet", "." + path.lower().rpartition(".")[2])
        if is_uri(path) or "." not in path or self._suffix not in suffixes:
            raise InvalidInput(
                f"the output must be a local file that ends in {' or '.join(suffixes)}"
            )
        if self._suffix == ".parquet":
            with needs_extra("arrow", "writing Parquet"):
                import pyarrow.parquet  # noqa: F401
        super().__init__(path, inputs)

    def write(
        self,
        parts: Iterable[Array],
        description: Mapping[str, object] = {},
        names: Iterable[str] = (),
    ) -> None:
        """There is at least one part, and all have one width and type. `names` are for CSV."""
        with self.draft() as file:
            if self._suffix == ".parquet":
                _write_parquet(file, iter(parts), description)
            elif self._suffix == ".csv":
                file.write(",".join(map(_csv_cell, names)).encode() + b"\n")
                for part in parts:
                    np.savetxt(file, part, "%s", ",")
            else:
                _write_npy(file, parts)

    @contextmanager
    def mapped(self, shape: tuple[int, int], dtype: DType) -> Iterator[Array]:
        """For a .npy file that is filled in any order. The array is invalid afterwards."""
        with self.draft() as file:
            file.write(_npy_header(shape, dtype))
            size = _NPY_HEADER_BYTES + shape[0] * shape[1] * dtype.itemsize
            file.truncate(size)
            # Or a full disk would end the process, with a signal, part of the way through.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            mapping = mmap.mmap(file.fileno(), size)
            yield np.ndarray(shape, dtype, mapping, _NPY_HEADER_BYTES)
            mapping.flush()
            # Windows renames no file that is mapped. After an error, a thread may still be writing.
            mapping.close()


def _csv_cell(text: str) -> str:
    """A spreadsheet runs a cell such as -Z0 as a formula, even in quotes, but not after a '."""
    text = " ".join(text.split())
    text = f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
    return '"' + text.replace('"', '""') + '"' if re.search('[",;]', text) else text


def _write_npy(file: IO[bytes], parts: Iterable[Array]) -> None:
    """The header comes last, when the rows have been counted."""
    file.seek(_NPY_HEADER_BYTES)
    rows = 0
    for part in parts:
        file.write(np.ascontiguousarray(part).data)
        rows += len(part)
    file.seek(0)
    file.write(_npy_header((rows, part.shape[1]), part.dtype))


def _npy_header(shape: tuple[int, int], dtype: DType) -> bytes:
    fields = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    magic = np.lib.format.magic(1, 0)
    length = _NPY_HEADER_BYTES - len(magic) - 2
    return magic + struct.pack("<H", length) + repr(fields).ljust(length - 1).encode() + b"\n"


def _write_parquet(file: IO[bytes], parts: Iterator[Array], about: Mapping[str, object]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def table_of(part: Array) -> pa.Table:
        columns = {
            name: pa.FixedSizeListArray.from_arrays(values.ravel(), part.shape[1])
            for name, values in [("real", part.real), ("imag", part.imag)]
        }
        text = json.dumps({"version": _PARQUET_VERSION, **about}, default=str)
        return pa.table(columns, metadata={"ketstream": text})

    tables = map(table_of, parts)
    table = next(tables)
    with pq.ParquetWriter(file, table.schema, use_dictionary=False, write_statistics=False) as out:
        out.write_table(table)
        for table in tables:
            out.write_table(table)
