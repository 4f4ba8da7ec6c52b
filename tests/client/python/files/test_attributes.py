"""Metadata that changes what a file's numbers mean is honoured, or refused by name."""

import numpy as np
import pytest

import ketstream

STORED = np.array([[2, -1], [4, 100]], "i2")


@pytest.fixture
def hdf5(tmp_path):
    h5py = pytest.importorskip("h5py")

    def write(attributes, stored=STORED):
        with h5py.File(tmp_path / "data.h5", "w") as file:
            file.create_dataset("x", data=stored).attrs.update(attributes)
        return tmp_path / "data.h5"

    return write


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"scale_factor": 0.5, "add_offset": [10.0]}, [[11, 9.5], [12, 60]]),
        ({"scale_factor": np.int16(1000)}, [[2000, -1000], [4000, 100_000]]),
        ({"_Unsigned": np.bytes_("true")}, [[2, 65535], [4, 100]]),
        ({"_Unsigned": "true", "_FillValue": np.int16(-1)}, [[2, 7], [4, 100]]),
        ({"_FillValue": -1, "add_offset": 1}, [[3, 7], [5, 101]]),
        ({"missing_value": [-1, 100]}, [[2, 7], [4, 7]]),
        ({"NoData": "100"}, [[2, -1], [4, 7]]),
        ({"valid_range": [0, 50]}, [[2, 7], [4, 7]]),
        ({"valid_max": 1.5, "scale_factor": 0.5}, [[1, -0.5], [7, 7]]),
        ({"units": "mm", "gain": 1, "scale": "linear"}, STORED.tolist()),
    ],
)
def test_hdf5_packing_and_fill_values(hdf5, attributes, expected):
    assert ketstream.read(hdf5(attributes), fill=7).tolist() == expected


def test_an_hdf5_fill_value_is_a_null(hdf5):
    path = hdf5({"_FillValue": 1e20}, np.array([[1, 2], [3, 1e20]], "f4"))
    with pytest.raises(ketstream.InvalidInput, match="row 1, column 1: the value is missing"):
        ketstream.read(path)
    assert ketstream.read(path, columns=0).tolist() == [[1], [3]]


def test_netcdfs_unwritten_values_and_dimensions(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file.attrs["_NCProperties"] = "version=2"
        file.create_dataset("x", (2, 1), "i2", fillvalue=-32767)[0] = 5
        name = np.bytes_("This is a netCDF dimension but not a netCDF variable.   2")
        file.create_dataset("time", (2,), "f4").attrs["NAME"] = name
    assert ketstream.read(tmp_path / "data.h5", fill=0).tolist() == [[5], [0]]


@pytest.mark.parametrize(
    "attributes",
    [{"ScaleFactor": 2}, {"Slope": 0.1}, {"scale_factor": [1, 2]}, {"add_offset": "a"}],
)
def test_other_hdf5_scaling_is_refused(hdf5, attributes):
    with pytest.raises(ketstream.InvalidInput, match=f"the attribute '{min(attributes)}' of '/x'"):
        ketstream.read(hdf5(attributes))


def test_a_virtual_data_set_is_not_read_as_zeros(hdf5, tmp_path):
    h5py = pytest.importorskip("h5py")
    layout = h5py.VirtualLayout(STORED.shape, STORED.dtype)
    layout[:] = h5py.VirtualSource(hdf5({}), "x", STORED.shape)
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with pytest.raises(ketstream.InvalidInput, match="'x' is a virtual data set"):
        ketstream.read(tmp_path / "virtual.h5")


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_tensors_that_are_not_plain(tmp_path):
    torch = pytest.importorskip("torch")
    path, plain = tmp_path / "data.pt", torch.tensor([[1.0, 0], [0, -2]])
    for tensor in [
        (plain * 1j).conj().imag.neg(),
        (-plain * 1j).conj().imag,
        torch.quantize_per_tensor(plain, 0.5, 9, torch.quint8),
        plain.to_sparse(),
        plain.to_sparse_csr(),
    ]:
        torch.save(tensor, path)
        assert ketstream.read(path).tolist() == plain.tolist()
    torch.save(torch.sparse_coo_tensor([[0], [1]], [5.0], (10**9, 10**5)), path)
    assert next(ketstream.read_batches(path))[0, :2].tolist() == [0, 5]
    for tensor, cause in [
        (plain.to("meta"), "a meta tensor"),
        (torch.nested.nested_tensor(list(plain)), "a nested tensor|other than tensors"),
        (torch.ones(2, 2, dtype=torch.uint8).view(torch.bits8), "Bits8"),
        (torch.sparse_coo_tensor([[0], [7]], [1.0], (2, 2), check_invariants=False), "index 7"),
    ]:
        torch.save(tensor, path)
        with pytest.raises(ketstream.InvalidInput, match=f"data.pt: .*({cause})"):
            ketstream.read(path)


def test_arrow_extension_types(tmp_path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    path, tensors = tmp_path / "data.parquet", np.arange(12.0).reshape(2, 2, 3)
    as_column = pa.FixedShapeTensorArray.from_numpy_ndarray
    pq.write_table(pa.table({"x": as_column(tensors)}), path)
    assert ketstream.read(path).tolist() == tensors.reshape(2, 6).tolist()
    pq.write_table(pa.table({"x": as_column(tensors.swapaxes(1, 2))}), path)
    with pytest.raises(ketstream.InvalidInput, match="'x' has tensors with the permutation"):
        ketstream.read(path)
    marked = pa.field("x", pa.int64(), metadata={"ARROW:extension:name": "acme.cents"})
    pq.write_table(pa.table([[250], [3]], schema=pa.schema([marked, ("y", pa.int64())])), path)
    with pytest.raises(ketstream.InvalidInput, match=r"'x' has the extension type acme\.cents"):
        ketstream.read(path)
    assert ketstream.read(path, exclude="x").tolist() == [[3]]


def test_arrow_streams_one_after_another(tmp_path):
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"x": [1]})
    with (tmp_path / "data.arrows").open("wb") as file:
        for _ in range(2):
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write(table)
    with pytest.raises(ketstream.InvalidInput, match="several Arrow streams"):
        ketstream.read(tmp_path / "data.arrows")


def test_a_delta_tables_stale_parts_are_not_read(tmp_path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pq.write_table(pa.table({"x": [1]}), tmp_path / "part-0.parquet")
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log/1.json").write_text('{"remove": {"path": "part-0.parquet"}}')
    with pytest.raises(ketstream.InvalidInput, match="it is a Delta table"):
        ketstream.read(tmp_path)
