"""Parquet files and folders, and Arrow's file (Feather) and stream formats."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from ketstream._errors import needs_extra
from ketstream._files.columns import choose, describe, without_index
from ketstream._files.source import Source
from ketstream._files.table import Options, Table, bad_file, reading, rows_per_part
from ketstream._inputs.arrow_types import check_extension_types
from ketstream._inputs.names import sample_of
from ketstream._types import Array
from ketstream._versions import check_version

with needs_extra("arrow", "reading Parquet and Arrow files"):
    import pyarrow as pa
    import pyarrow.parquet as pq

from ketstream._inputs.arrow import Converter, data_columns, is_list

check_version("pyarrow")

# What marks the folder of a table with a history, whose log says which of its parts count.
_VERSIONED = {"_delta_log/": "a Delta", ".hoodie/": "a Hudi", "metadata/snap-": "an Iceberg"}


def read_parquet(source: Source, options: Options) -> Table:
    if folder := source.folder():
        return _read_folder(*folder, options)
    with reading("Parquet", pa.ArrowException):
        # By default a whole row group would be read at once.
        file = pq.ParquetFile(source.open(), buffer_size=64 << 10, pre_buffer=False)
    schema, names = file.schema_arrow, file.schema_arrow.names
    chosen = _choose(schema, options)
    # Columns are asked for by name, so if two share one, all are read.
    unique = len(set(names)) == len(names)
    own = [names[at] for at in chosen]
    wanted = list(dict.fromkeys(own)) if unique else None
    size = _batch_size(file.metadata, len(chosen))
    batches = file.iter_batches(size, columns=wanted, use_threads=False)
    selected = (batch.select(own if unique else list(chosen)) for batch in batches)
    return _table("Parquet", selected, file.metadata.num_rows, schema, chosen, options)


def _read_folder(system: Any, path: str, options: Options) -> Table:
    """Its parts go in the order of their names, with part-2 before part-10."""
    import pyarrow.dataset as ds

    with reading("a folder of Parquet parts", pa.ArrowException):
        files = ds.dataset(path, pa.schema([]), filesystem=system, ignore_prefixes=[]).files
        for mark, kind in _VERSIONED.items():
            if any(mark in file.removeprefix(path) for file in files):
                raise bad_file(
                    f"it is {kind} table, whose folder also keeps deleted and replaced rows; "
                    "export the table as plain Parquet"
                )
        files = ds.dataset(path, pa.schema([]), filesystem=system).files
        files = [file for file in files if file.lower().endswith((".parquet", ".pq"))] or files
        if not files:
            raise bad_file("the folder has no Parquet files")
        files.sort(key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file))
        found = ds.dataset(files, filesystem=system, partitioning="hive", partition_base_dir=path)
        fragments = list(found.get_fragments())
        schemas = [each.physical_schema for each in fragments]
        for file, own in zip(files, schemas, strict=True):
            if other := sorted(set(own.names) ^ set(schemas[0].names)):
                raise bad_file(f"only one of {files[0]!r} and {file!r} has {sample_of(other)}")
        schema = pa.unify_schemas([found.schema, *schemas], promote_options="permissive")
        chosen = _choose(schema, options)
        own = [schema.field(at).name for at in chosen]
        settings = {"columns": list(dict.fromkeys(own)), "batch_readahead": 0, "use_threads": False}
        batches = (
            batch.select(own)
            for each in fragments
            for batch in each.to_batches(
                schema, batch_size=_batch_size(each.metadata, len(chosen)), **settings
            )
        )
        rows = sum(each.metadata.num_rows for each in fragments)
    table = _table("Parquet", batches, rows, schema, chosen, options)
    return table._replace(about=f"{len(files)} parts; {table.about}")


def read_arrow(source: Source, options: Options) -> Table:
    file = source.open()
    magic = file.read(6)
    file.seek(0)
    if magic.startswith(b"FEA1"):
        raise bad_file(
            "this is Feather's first version; save it as the second, which is the default of "
            "pandas' to_feather and of write_feather in R's arrow package"
        )
    with reading("an Arrow file", pa.ArrowException, OSError):
        if magic == b"ARROW1":
            reader = pa.ipc.open_file(file)
            batches: Iterator[Any] = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = pa.ipc.open_stream(file)
            batches = _only_stream(reader, file)
    chosen = _choose(reader.schema, options)
    selected = (batch.select(list(chosen)) for batch in batches)
    return _table("an Arrow file", selected, None, reader.schema, chosen, options)


def _only_stream(reader: Any, file: IO[bytes]) -> Iterator[Any]:
    yield from reader
    if file.read(1):
        raise bad_file("it holds several Arrow streams, one after another; write them as one")


def _batch_size(metadata: Any, columns: int) -> int:
    if not metadata.num_row_groups:
        return 1
    group = metadata.row_group(0)
    values = sum(group.column(at).num_values for at in range(metadata.num_columns))
    return rows_per_part(8 * values // max(group.num_rows, 1), columns > 1)


def _choose(schema: Any, options: Options) -> Sequence[int]:
    usual = sorted(set(data_columns(schema)) & set(without_index(schema.names)))
    chosen = choose(options, len(schema), schema.names, usual)
    check_extension_types(map(schema.field, chosen))
    return chosen


def _table(
    kind: str,
    batches: Iterable[Any],
    rows: int | None,
    schema: Any,
    chosen: Sequence[int],
    options: Options,
) -> Table:
    """`batches` have only the chosen columns."""
    names, first_type = schema.names, schema.field(chosen[0]).type
    # The shape of the lists in a column that holds whole rows.
    row_shape: list[int] = list(getattr(first_type, "shape", []))

    def parts() -> Iterator[Array]:
        converter = Converter(options.fill)
        with reading(kind, pa.ArrowException):
            for batch in batches:
                step = rows_per_part(batch.nbytes // max(len(batch), 1), len(chosen) > 1)
                for start in range(0, len(batch), step):
                    yield converter.rows_of(batch.slice(start, step))
                if len(batch) and not row_shape:
                    row_shape.extend(_lengths(batch.column(0)[0]))

    def shape() -> tuple[int, ...] | None:
        return (-1, *row_shape) if len(row_shape) > 1 else None

    own = [] if is_list(first_type) else [names[at] for at in chosen]
    return Table(parts(), rows, own, describe(chosen, len(names), names), names, shape)


def _lengths(cell: Any) -> Iterator[int]:
    """Of a list, of its first element, and so on."""
    while cell.is_valid and is_list(cell.type):
        cell = cell.value if isinstance(cell, pa.ExtensionScalar) else cell
        yield len(cell)
        if not len(cell):
            return
        cell = cell[0]
