"""NumPy's .npz archives. The chosen array is read whole, and no pickle in it is loaded."""

import zipfile
import zlib

import numpy as np

from ketstream._files.arrays import table_of
from ketstream._files.columns import choose_array
from ketstream._files.source import Source
from ketstream._files.table import Options, Table, bad_file, reading


def read(source: Source, options: Options) -> Table:
    errors = EOFError, MemoryError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error
    with reading("a .npz file", *errors), np.lib.npyio.NpzFile(source.open()) as archive:
        names = archive.files
        if {"data", "format", "shape"} < set(names):
            raise bad_file(
                "it holds a SciPy sparse matrix; load it with scipy.sparse.load_npz, "
                "and save its toarray() as .npy"
            )
        at, options = choose_array(names, options)
        array = np.atleast_1d(archive[names[at]])
    if array.dtype.kind not in "biufc":
        raise bad_file(f"the array {names[at]!r} holds {array.dtype}, not numbers")
    table = table_of(array.shape, array.itemsize, lambda i, j: array[i:j], options, names[at])
    return table._replace(all_names=names)
