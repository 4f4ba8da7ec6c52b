"""CSV and other delimited text. DuckDB splits it into cells, which Arrow turns into numbers."""

import glob
import io
import itertools
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ketstream import _errors
from ketstream._files import csv_cells
from ketstream._files.columns import choose
from ketstream._files.csv_layout import Layout, find_layout
from ketstream._files.source import Source
from ketstream._files.table import PART_BYTES, Options, Table, reading, rows_per_part
from ketstream._types import Array

with _errors.needs_extra("csv", "reading CSV"):
    import duckdb
    import pyarrow as pa
    import pyarrow.compute as pc

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
# The layout is found from this many lines, or fewer if they are long.
_SAMPLE_LINES = 100
_MAX_LINE_BYTES = 32 << 20
# Columns past the expected ones, which show that a row is too long.
_SPARE = 2
# A character that no text has.
_NOTHING = "\x1e"


def read(source: Source, options: Options) -> Table:
    with reading("text", UnicodeError, LookupError, reason=_advise_encoding):
        path = _as_plain_text(source, options)
        lines = _sample(path, options.skip or 0)
    layout = find_layout(lines, options)
    chosen = choose(options, layout.width, layout.names, range(layout.has_index, layout.width))
    decimal = options.decimal or csv_cells.find_decimal(
        record[at] for record in layout.sample for at in chosen if at < len(record)
    )
    batches = _cells(source, path, layout, lines, options.skip or 0)
    names = [layout.names[at] for at in chosen] if layout.names else []
    return Table(_parts(batches, layout, chosen, decimal, options.fill), None, names)


def _advise_encoding(error: Exception) -> str:
    return f"{error}. Save it as UTF-8, or name its encoding with the text encoding option"


def _as_plain_text(source: Source, options: Options) -> Path:
    compression = COMPRESSIONS.get("".join(source.suffixes[-1:]))
    if not compression and not options.text_encoding:
        return source.path()
    copy = source.scratch()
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


def _cells(
    source: Source, path: Path, layout: Layout, lines: list[str], skip: int
) -> Iterator[Any]:
    """Yields the cells of some rows, column after column. Null means that the row has ended."""
    count = max([layout.width, *map(len, layout.sample)]) + _SPARE
    longest = max(map(len, lines))
    # DuckDB knows no runs of spaces, and sets memory aside for each column, so it gives lines.
    by_lines = layout.delimiter == " " or (count > 1024 and '"' not in lines[-1])
    columns = 1 if by_lines else count
    line_bytes = max(4 * longest, 1 << 20)
    settings = {
        "columns": {str(at): "VARCHAR" for at in range(columns)},
        "delim": "\x1f" if by_lines else layout.delimiter,
        "quote": "" if by_lines else '"',
        "escape": "" if by_lines else '"',
        "skip": skip + layout.skip,
        "max_line_size": line_bytes,
        "buffer_size": 4 * line_bytes,
        "nullstr": _NOTHING,
        "null_padding": True,
        "compression": "none",
        **dict.fromkeys(
            ["auto_detect", "header", "strict_mode", "parallel", "hive_partitioning"], False
        ),
    }
    query = f"FROM read_csv($path, {', '.join(f'{name} = ${name}' for name in settings)})"
    # Without a limit, DuckDB keeps all that it has read. It works on 2,048 rows at a time.
    memory = (32 << 20) + 24 * line_bytes + 2048 * (64 * columns + 2 * longest)
    limits = {"threads": "1", "memory_limit": f"{memory}B", "temp_directory": ""}
    with reading("CSV", duckdb.Error, pa.ArrowException, OSError, reason=_first_lines):
        database = source.enter_context(duckdb.connect(config={**limits}))
        database.execute("SET enable_progress_bar = false")
        result = database.sql(query, params={"path": glob.escape(str(path)), **settings})
        for batch in result.to_arrow_reader(rows_per_part(count * 32)):
            cells = pa.concat_arrays(batch.columns)
            yield (
                len(batch),
                (
                    _split(cells, layout.delimiter, count)
                    if by_lines
                    else pc.utf8_trim_whitespace(cells)
                ),
            )


def _first_lines(error: Exception) -> str:
    """DuckDB goes on to suggest settings of its own."""
    lines = str(error).split("Possible ")[0].splitlines()
    text = "; ".join(line[:200] for line in lines if line.strip() and line.isprintable())
    return _advise_encoding(UnicodeError(text)) if "unicode" in text.lower() else text


def _split(lines: Any, delimiter: str, count: int) -> Any:
    if delimiter == " ":
        rows = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines))
    else:
        rows = pc.split_pattern(lines, delimiter)
    offsets = rows.offsets.to_numpy()
    places = offsets[:-1] + np.arange(count)[:, None]
    cells = rows.values.take(pa.array(places.ravel(), mask=(places >= offsets[1:]).ravel()))
    return pc.utf8_trim(cells, '" \t')


def _parts(
    batches: Iterator[Any],
    layout: Layout,
    chosen: Sequence[int],
    decimal: str | None,
    fill: float | None,
) -> Iterator[Array]:
    first_row = 0
    for count, cells in batches:
        lengths = pc.binary_length(cells).fill_null(-1).to_numpy().reshape(-1, count).T
        # A lone empty cell is how one column's null is written. Other empty rows are no rows.
        kept = np.flatnonzero((lengths > 0).any(axis=1) | (layout.width == 1) & (lengths[:, 1] < 0))
        lengths = lengths[kept]
        short = lengths[:, layout.width - 1] < 0
        for row in np.flatnonzero(short | (lengths[:, layout.width :] > 0).any(axis=1))[:1]:
            length = np.flatnonzero(lengths[row] >= (0 if short[row] else 1))[-1] + 1
            message = f"row {first_row + row} has {length} cells, but the table has {layout.width}"
            raise _errors.bad_rows(message, first_row + int(row))

        texts = cells.take((kept[:, None] + np.asarray(chosen) * count).ravel())
        values, bad = _numbers(texts, decimal)
        for place in np.flatnonzero(np.isnan(values) if fill is None else bad)[:1].tolist():
            row, column = first_row + place // len(chosen), chosen[place % len(chosen)]
            name = layout.names[column] if layout.names else None
            if bad[place]:
                raise _not_a_number(texts[place].as_py(), row, column, name)
            raise _errors.missing_value(row, column, name)
        first_row += len(kept)
        yield values.reshape(len(kept), len(chosen))


def _numbers(texts: Any, decimal: str | None) -> tuple[Array, Array]:
    """The values, with NaN where there is none, and which of those cells aren't just missing."""
    plain = texts
    if decimal == ",":  # A point marks thousands, and must not pass for a decimal one.
        plain = pc.replace_substring(pc.replace_substring(texts, ".", "_"), ",", ".")
    try:
        plain = plain.cast(pa.float64())
    except pa.ArrowInvalid:
        is_plain = pc.match_substring_regex(plain, r"^-?\d+\.?\d*([eE][+-]?\d+)?$")
        plain = pc.if_else(is_plain, plain, None).cast(pa.float64())
    values = plain.to_numpy(zero_copy_only=False, writable=True)
    bad = np.zeros(len(values), bool)
    if len(others := np.flatnonzero(np.isnan(values))):
        coded = texts.take(others).dictionary_encode()
        cells, codes = coded.dictionary.to_pylist(), coded.indices.to_numpy()
        found = [csv_cells.value_of(cell, decimal) for cell in cells]
        known = np.array([np.nan if value is None else value for value in found])
        values = values.astype(known.dtype, copy=False)
        values[others] = known[codes]
        bad[others] = (np.isnan(known) & ~np.array(list(map(csv_cells.is_missing, cells))))[codes]
    return values, bad


def _not_a_number(cell: str, row: int, column: int, name: str | None) -> _errors.InvalidInput:
    advice = "; exclude the column" + ("" if name else ", or set header or skip") if not row else ""
    if csv_cells.is_number(cell):
        advice = " with this file's decimal mark; set decimal"
    message = f"row {row}, column {name or column!r}: {cell!r:.80} is not a number{advice}"
    return _errors.InvalidInput(message, cause="not_a_number", row=row, column=column)
