"""Encodes a partitioned Parquet data set with Dask, and writes its Gram matrix to Zarr.

python examples/dask_gram.py [ADDRESS]
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import zarr
from dask.distributed import LocalCluster
from sklearn.datasets import load_wine

import ketstream

QUBITS, BLOCK = 8, 64


def write_states(client: ketstream.Client, rows: Any, path: Path) -> None:
    chunks = rows.chunks[0], 2**QUBITS
    meta = np.empty((0, 0), complex)
    rows.map_blocks(client.encode, "qiskit-zz", QUBITS, chunks=chunks, meta=meta).to_zarr(path)


def write_matrix(client: ketstream.Client, rows: Any, path: Path) -> None:
    def block(left: Any, right: Any) -> Any:
        return client.gram(left, "qiskit-zz", QUBITS, against=right)

    blocks = da.blockwise(
        block, "ij", rows, "ik", rows, "jk", concatenate=True, meta=np.empty((0, 0))
    )
    # Only the blocks on and above the diagonal are computed.
    numbers = range(rows.numblocks[0])
    grid = [
        [blocks.blocks[i, j] if i <= j else blocks.blocks[j, i].T for j in numbers] for i in numbers
    ]
    da.block(grid).to_zarr(path)


def main(address: str = "local") -> None:
    client = ketstream.Client(address)  # Each worker gets a copy, which connects by itself.
    with (
        tempfile.TemporaryDirectory() as name,
        LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster,
        cluster.get_client(),
    ):
        folder = Path(name)
        table = load_wine(as_frame=True).data.iloc[:, :QUBITS]
        dd.from_pandas(0.1 * table / table.max(), npartitions=4).to_parquet(folder / "rows")

        rows = dd.read_parquet(folder / "rows").to_dask_array(lengths=True).rechunk((BLOCK, -1))
        write_states(client, rows, folder / "states.zarr")
        write_matrix(client, rows, folder / "gram.zarr")

        states, matrix = (zarr.load(folder / each) for each in ("states.zarr", "gram.zarr"))
    difference = np.abs(matrix - np.abs(states @ np.conj(states).T) ** 2).max()
    print(f"a matrix of {len(matrix)} rows, which differs from its states' by {difference:.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
