"""Files with several arrays, and folders with several files."""

import numpy as np
import pytest

import ketstream

ROWS = np.random.default_rng(0).normal(size=(24, 2, 2))
FLAT = ROWS.reshape(24, 4)


def save_hdf5(path, **arrays):
    with pytest.importorskip("h5py").File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")


@pytest.mark.parametrize(
    ("name", "save"), [("a.npz", np.savez), ("a.npz", np.savez_compressed), ("a.h5", save_hdf5)]
)
def test_one_array_or_several(tmp_path, name, save):
    path = tmp_path / name
    save(path, x=np.asfortranarray(ROWS))
    assert np.array_equal(ketstream.read(path), FLAT)
    assert np.array_equal(ketstream.read(path, columns="1-2"), FLAT[:, 1:3])
    save(path, **{"train/x": ROWS, "y": np.arange(24)})
    for options in [{"array": "train/x"}, {"columns": "train/X"}, {"exclude": "y"}]:
        assert np.array_equal(ketstream.read(path, **options), FLAT)
    assert np.array_equal(ketstream.read(path, array="train/x", exclude=-1), FLAT[:, :3])
    for options, message in [
        ({}, "set array to one of 'train/x', 'y'"),
        ({"array": "z"}, "no array 'z'"),
    ]:
        with pytest.raises(ketstream.InvalidInput, match=message):
            ketstream.read(path, **options)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(ketstream.InvalidInput, match="can't be read as"):
        ketstream.read(path)


def test_other_programs_layouts_are_named(tmp_path):
    h5py, sparse = pytest.importorskip("h5py"), pytest.importorskip("scipy.sparse")
    sparse.save_npz(tmp_path / "sparse.npz", sparse.csr_array(FLAT))
    np.savez(tmp_path / "objects.npz", x=np.array([None]))
    with h5py.File(tmp_path / "frame.h5", "w") as file:
        file["df/block0_values"] = FLAT
        file["df"].attrs["pandas_type"] = "frame"
    (tmp_path / "old.feather").write_bytes(b"FEA1" + bytes(60) + b"FEA1")
    for name, message in [
        ("sparse.npz", "SciPy sparse"),
        ("objects.npz", "Object arrays"),
        ("frame.h5", "read_hdf"),
        ("old.feather", "Feather's first version"),
    ]:
        with pytest.raises(ketstream.InvalidInput, match=message):
            ketstream.read(tmp_path / name)


def test_folder_of_parts_keeps_their_order(tmp_path):
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame(FLAT.round(), np.arange(24) * 3, list("abcd"))
    table.loc[6:, "a"] += 0.5
    for part in range(12):
        piece = table.iloc[2 * part : 2 * part + 2]
        piece = piece[list("dcba")] if part == 5 else piece.astype(int) if part == 0 else piece
        piece.to_parquet(tmp_path / f"part.{part}.parquet", index=True)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "README.md").write_text("About the data")
    assert np.array_equal(ketstream.read(tmp_path), table)
    table.rename(columns={"d": "e"}).to_parquet(tmp_path / "part.12.parquet", index=True)
    with pytest.raises(ketstream.InvalidInput, match=r"part\.12\.parquet' has 'd', 'e'"):
        ketstream.read(tmp_path)


def test_partitions_are_columns(tmp_path):
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame(FLAT, columns=list("abcd")).assign(label=np.arange(24) // 2)
    table.to_parquet(tmp_path / "data.parquet", partition_cols=["label"], index=False)
    assert np.array_equal(ketstream.read(tmp_path / "data.parquet"), table)
    assert np.array_equal(ketstream.read(tmp_path / "data.parquet", exclude="label"), FLAT)
    (tmp_path / "empty").mkdir()
    with pytest.raises(ketstream.InvalidInput, match="no Parquet files"):
        ketstream.read(tmp_path / "empty")


def test_wide_table_is_not_read_a_few_rows_at_a_time(tmp_path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = np.random.default_rng(0).normal(size=(200, 5000))
    pq.write_table(pa.table(list(rows.T), [f"c{at}" for at in range(5000)]), tmp_path / "a.parquet")
    (batch,) = ketstream.read_batches(tmp_path / "a.parquet")
    assert np.array_equal(batch, rows)
