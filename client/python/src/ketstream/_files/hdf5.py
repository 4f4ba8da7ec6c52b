"""A data set in an HDF5 file."""

from dataclasses import replace
from typing import Any

from ketstream._errors import needs_extra
from ketstream._files.arrays import table_of
from ketstream._files.columns import choose_array
from ketstream._files.hdf5_attributes import Unpacker
from ketstream._files.source import Source
from ketstream._files.table import Options, Table, bad_file, reading
from ketstream._versions import check_version

with needs_extra("hdf5", "reading HDF5"):
    import h5py

check_version("h5py")

# Programs that mark a layout of their own, which taken as plain arrays would be misread.
_FOREIGN = {
    "pandas_type": "pandas wrote it; convert it with pandas.read_hdf(path).to_parquet(new)",
    "MATLAB_class": "MATLAB wrote it, column by column; save the matrix with writematrix",
}


def read(source: Source, options: Options) -> Table:
    found: dict[str, Any] = {}

    def visit(name: str, item: Any) -> None:
        for mark, advice in _FOREIGN.items():
            if mark in item.attrs:
                raise bad_file(advice)
        if isinstance(item, h5py.Dataset) and item.dtype.kind in "biufc" and item.shape:
            # netCDF stores a dimension as an empty data set with this name.
            if "not a netCDF variable" in str(item.attrs.get("NAME")):
                return
            found[name] = item

    with reading("HDF5", KeyError, OSError, RuntimeError, ValueError):
        source.enter_context(h5py.File(source.open())).visititems(visit)
    if options.array:
        options = replace(options, array=options.array.lstrip("/"))
    at, options = choose_array(list(found), options)
    name, data = list(found.items())[at]
    # HDF5 gives fill values, and no error, for the sources that it can't open.
    if data.is_virtual:
        raise bad_file(
            f"{name!r} is a virtual data set; read its sources, or save a copy with h5py"
        )
    with reading("HDF5", KeyError, OSError, RuntimeError, TypeError):
        unpack = Unpacker(data, options.fill).unpack
    table = table_of(
        data.shape, data.dtype.itemsize, lambda i, j: data[i:j], options, name, unpack=unpack
    )
    return table._replace(all_names=list(found))
