"""A CSV file's text and cells. DuckDB splits it, or gives its lines for Arrow to split."""

import functools
import glob
import io
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ketstream import _errors
from ketstream._files.csv_delimiter import CELL_BETWEEN_SPACES, Split
from ketstream._files.source import Source
from ketstream._files.table import PART_BYTES, Options, reading, rows_per_part
from ketstream._versions import check_version

with _errors.needs_extra("csv", "reading CSV"):
    import duckdb
    import pyarrow as pa
    import pyarrow.compute as pc

check_version("duckdb")
check_version("pyarrow")

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
# The layout is found from this many lines, or fewer if they are long.
_SAMPLE_LINES = 100
_MAX_LINE_BYTES = 32 << 20
# Columns past the expected ones, which show that a row is too long.
_SPARE = 2
# A character that no text has.
_NOTHING = "\x1e"


def open_text(source: Source, options: Options) -> tuple[Path, list[str]]:
    """A file in UTF-8, and its first lines after those to skip."""
    with reading(
        "text", UnicodeError, LookupError, reason=functools.partial(_advise_encoding, options)
    ):
        path = _as_plain_text(source, options)
        return path, _sample(path, options.skip or 0)


def _advise_encoding(options: Options, error: Exception) -> str:
    return f"{error}. Save it as UTF-8, or name its encoding with {options.named('text_encoding')}"


def _as_plain_text(source: Source, options: Options) -> Path:
    compression = COMPRESSIONS.get("".join(source.suffixes[-1:]))
    copy = source.scratch()
    if not compression and not options.text_encoding:
        if os.name == "nt":
            return source.path()
        # DuckDB takes a name as a pattern, and only in UTF-8.
        copy.symlink_to(source.path())
        return copy
    stream = pa.input_stream(source.open(), compression)
    with (
        io.TextIOWrapper(stream, options.text_encoding or "utf-8") as text,
        copy.open("w", encoding="utf-8") as target,
    ):
        shutil.copyfileobj(text, target, PART_BYTES)
    return copy


def _sample(path: Path, skip: int) -> list[str]:
    lines: list[str] = []
    size = filled = 0
    with path.open(encoding="utf-8-sig") as file:
        for line in itertools.islice(iter(lambda: file.readline(_MAX_LINE_BYTES), ""), skip, None):
            if len(line) == _MAX_LINE_BYTES:
                message = f"a line is longer than the limit of {_MAX_LINE_BYTES} bytes"
                raise _errors.TooLarge(message, cause="too_large", bytes_limit=_MAX_LINE_BYTES)
            if "\0" in line:
                raise UnicodeError("it has zero bytes, as UTF-16 and binary files do")
            lines.append(line)
            size, filled = size + len(line), filled + bool(line.strip(",; \t\n"))
            if filled == _SAMPLE_LINES or (size > 256 << 10 and filled >= 8):
                break
    return lines


def cells_of(
    source: Source, path: Path, split: Split, lines: list[str], start: int, options: Options
) -> Iterator[tuple[int, Any]]:
    """Yields a number of rows and their cells, column after column, from the record `start` on.

    Null means that the row has ended.
    """
    count = max([split.width, *map(len, split.records[start:])]) + _SPARE
    longest = max(map(len, lines))
    # DuckDB knows no runs of spaces, sets memory aside for each column, and drops the empty lines
    # that are one column's nulls. So for those it gives lines.
    by_lines = split.delimiter == " " or split.width == 1 or count > 1024
    columns = 1 if by_lines else count
    line_bytes = max(4 * longest, 1 << 20)
    settings = {
        "columns": {str(at): "VARCHAR" for at in range(columns)},
        "delim": "\x1f" if by_lines else split.delimiter,
        "quote": "" if by_lines else '"',
        "escape": "" if by_lines else '"',
        "skip": (options.skip or 0) + (split.lines[start] if by_lines else start),
        "max_line_size": line_bytes,
        "buffer_size": 4 * line_bytes,
        # An empty line is kept only as a null of a single column that isn't padded.
        "nullstr": "" if by_lines else _NOTHING,
        "null_padding": not by_lines,
        "compression": "none",
        **dict.fromkeys(
            ["auto_detect", "header", "strict_mode", "parallel", "hive_partitioning"], False
        ),
    }
    query = f"FROM read_csv($path, {', '.join(f'{name} = ${name}' for name in settings)})"
    # Without a limit, DuckDB keeps all that it has read. It works on 2,048 rows at a time.
    memory = (32 << 20) + 24 * line_bytes + 2048 * (64 * columns + 2 * longest)
    limits = {"threads": "1", "memory_limit": f"{memory}B", "temp_directory": ""}
    reason = functools.partial(_first_lines, options)
    with reading("CSV", duckdb.Error, pa.ArrowException, OSError, reason=reason):
        database = source.enter_context(duckdb.connect(config={**limits}))
        database.execute("SET enable_progress_bar = false")
        result = database.sql(query, params={"path": glob.escape(str(path)), **settings})
        for batch in result.to_arrow_reader(rows_per_part(count * 32)):
            cells = pa.concat_arrays(batch.columns)
            yield (
                len(batch),
                (
                    _split(cells, split.delimiter, count)
                    if by_lines
                    else pc.utf8_trim_whitespace(cells)
                ),
            )


def _first_lines(options: Options, error: Exception) -> str:
    """DuckDB goes on to suggest settings of its own."""
    lines = str(error).split("Possible ")[0].splitlines()
    text = "; ".join(line[:200] for line in lines if line.strip() and line.isprintable())
    return _advise_encoding(options, UnicodeError(text)) if "unicode" in text.lower() else text


def _split(lines: Any, delimiter: str, count: int) -> Any:
    lines = lines.fill_null("")
    if pc.any(pc.match_substring(lines, '"')).as_py():
        # Each cell gets an end mark, so that a delimiter between quotes stays.
        own = re.escape(delimiter)
        pattern = (
            rf"\s*({CELL_BETWEEN_SPACES})\s*"
            if delimiter == " "
            else f'( *"[^"]*" *|[^{own}]*){own}'
        )
        ended = pc.binary_join_element_wise(lines, "", delimiter)
        marked = pc.replace_substring_regex(ended, pattern, "\\1\x1f")
        rows = pc.split_pattern(pc.utf8_slice_codeunits(marked, 0, -1), "\x1f")
    elif delimiter == " ":
        rows = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines))
    else:
        rows = pc.split_pattern(lines, delimiter)
    offsets = rows.offsets.to_numpy()
    places = offsets[:-1] + np.arange(count)[:, None]
    cells = rows.values.take(pa.array(places.ravel(), mask=(places >= offsets[1:]).ravel()))
    return pc.utf8_trim(cells, '" \t')
