"""Whether reading stays linear: each format at one size, and at ten times the rows or columns."""

import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq

import ketstream

SHAPES = {"tall": [(20_000, 50), (200_000, 50)], "wide": [(500, 2_000), (500, 20_000)]}


def table_of(rows):
    return pa.table(list(rows.T), [f"c{at}" for at in range(rows.shape[1])])


def write_hdf5(path, rows):
    with h5py.File(path, "w") as file:
        file["x"] = rows


WRITERS = {
    "csv": lambda path, rows: pyarrow.csv.write_csv(table_of(rows), path),
    "parquet": lambda path, rows: pq.write_table(table_of(rows), path),
    "feather": lambda path, rows: pyarrow.feather.write_feather(table_of(rows), path),
    "npy": np.save,
    "npz": np.savez,
    "h5": write_hdf5,
}


def seconds_to_read(path):
    start = time.perf_counter()
    for _ in ketstream.read_batches(path):
        pass
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as folder:
        for extension, write in WRITERS.items():
            path, cells = Path(folder, f"data.{extension}"), []
            for name, shapes in SHAPES.items():
                times = []
                for shape in shapes:
                    write(path, np.random.default_rng(0).normal(size=shape).round(6))
                    times.append(min(seconds_to_read(path) for _ in range(3)))
                cells.append(
                    f"{name} {times[0]:.3f} s, {times[1]:.3f} s ({times[1] / times[0]:.1f}x)"
                )
            print(f"{extension:8}", *cells, sep="  ")


if __name__ == "__main__":
    main()
