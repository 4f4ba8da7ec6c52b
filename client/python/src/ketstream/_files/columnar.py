"""Parquet, and Arrow's file (Feather) and stream formats."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ketstream._errors import needs_extra
from ketstream._files.columns import choose
from ketstream._files.source import Source
from ketstream._files.table import Options, Table, reading, rows_per_part
from ketstream._types import Array

with needs_extra("arrow", "reading Parquet and Arrow files"):
    import pyarrow as pa
    import pyarrow.parquet as pq

from ketstream._inputs.arrow import Converter, data_columns, is_list


def read_parquet(source: Source, options: Options) -> Table:
    with reading("Parquet", pa.ArrowException):
        # By default a whole row group would be read at once.
        file = pq.ParquetFile(source.open(), buffer_size=64 << 10, pre_buffer=False)
    schema, metadata = file.schema_arrow, file.metadata
    chosen = _choose(schema, options)
    values = sum(
        metadata.row_group(0).column(at).num_values // max(metadata.row_group(0).num_rows, 1)
        for at in range(metadata.num_columns if metadata.num_row_groups else 0)
    )
    # Columns are asked for by name, so if two share one, all are read.
    unique = len(set(schema.names)) == len(schema.names)
    names = [schema.names[at] for at in chosen]
    wanted = list(dict.fromkeys(names)) if unique else None
    batches = file.iter_batches(rows_per_part(values * 8), columns=wanted, use_threads=False)
    parts = _parts("Parquet", batches, names if unique else chosen, options)
    return Table(parts, metadata.num_rows, _names(schema, chosen))


def read_arrow(source: Source, options: Options) -> Table:
    file = source.open()
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    with reading("an Arrow file", pa.ArrowException, OSError):
        if is_stream:
            reader = batches = pa.ipc.open_stream(file)
        else:
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
    chosen = _choose(reader.schema, options)
    parts = _parts("an Arrow file", batches, chosen, options)
    return Table(parts, None, _names(reader.schema, chosen))


def _choose(schema: Any, options: Options) -> Sequence[int]:
    return choose(options, len(schema.names), schema.names, data_columns(schema))


def _names(schema: Any, chosen: Sequence[int]) -> list[str]:
    return [] if is_list(schema.field(chosen[0]).type) else [schema.names[at] for at in chosen]


def _parts(
    kind: str, batches: Iterable[Any], columns: Sequence[int | str], options: Options
) -> Iterator[Array]:
    converter = Converter(options.fill)
    with reading(kind, pa.ArrowException):
        for whole in batches:
            batch = whole.select(list(columns))
            step = rows_per_part(batch.nbytes // max(len(batch), 1))
            for start in range(0, len(batch), step):
                yield converter.rows_of(batch.slice(start, step))
