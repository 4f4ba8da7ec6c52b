import decimal
import os

import numpy as np
import pytest

import ketstream

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

ROWS = np.random.default_rng(0).normal(size=(5, 4))


def write_arrow(table, path):
    if path.suffix.lower() == ".parquet":
        pq.write_table(table, path, row_group_size=2)
    else:
        new = pa.ipc.new_stream if path.suffix == ".arrows" else pa.ipc.new_file
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with new(str(path), table.schema, options=options) as writer:
            writer.write_table(table, max_chunksize=2)
    return path


@pytest.fixture(params=["data.PARQUET", "data.feather", "data.arrows"])
def read_arrow(request, tmp_path):
    def read(table, **options):
        return ketstream.read(write_arrow(pa.table(table), tmp_path / request.param), **options)

    return read


@pytest.mark.parametrize(
    "kind",
    [pa.list_(pa.float64()), pa.large_list(pa.float32()), pa.list_(pa.float64(), 4)],
    ids=str,
)
def test_list_column(read_arrow, kind):
    table = {"Features": pa.array(ROWS.tolist(), kind), "label": list("abcde")}
    expected = ROWS.astype(kind.value_type.to_pandas_dtype())
    for options in [{"columns": "features"}, {"exclude": -1}]:
        rows = read_arrow(table, **options)
        assert rows.dtype == expected.dtype
        assert np.array_equal(rows, expected)
    with pytest.raises(ketstream.InvalidInput, match="choose one of 'Features', 'label'"):
        read_arrow(table)


def test_scalar_columns_of_mixed_types(read_arrow):
    table = {"a": [1, 2], "b": [0.5, 1.5], "c": [True, False], "d": [decimal.Decimal("0.1")] * 2}
    assert read_arrow(table).tolist() == [[1, 0.5, 1, 0.1], [2, 1.5, 0, 0.1]]
    assert read_arrow(table, columns=["B", 0, 0]).tolist() == [[0.5, 1, 1], [1.5, 2, 2]]
    with pytest.raises(ketstream.InvalidInput, match="column 'name' holds string"):
        read_arrow(table | {"name": ["x", "y"]})
    twins = pa.table([[1], [2], [3]], ["a", "a", "b"])
    assert read_arrow(twins, columns=[1, "b"]).tolist() == [[2, 3]]


def test_pandas_index_and_tensor_column(read_arrow):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(ROWS, index=[9, 3, 4, 1, 7]).add_prefix("x")
    assert np.array_equal(read_arrow(frame), ROWS)
    images = pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS.reshape(5, 2, 2))
    assert np.array_equal(read_arrow({"image": images}), ROWS)


@pytest.mark.parametrize(
    ("table", "message", "filled"),
    [
        ({"x": [[1, 2], [3, 4], None]}, "row 2: the value", [[1, 2], [3, 4], [7, 7]]),
        ({"x": [None, [3, 4], [5, 6]]}, "row 0: the value", [[7, 7], [3, 4], [5, 6]]),
        ({"x": [None, None, [5, 6]]}, "row 0: the value", [[7, 7], [7, 7], [5, 6]]),
        ({"x": [[1, 2], [3, 4], [5, None]]}, "row 2, column 1: the", [[1, 2], [3, 4], [5, 7]]),
        ({"a": [1, 3, 5], "b": [2, 4, None]}, "row 2, column 'b': the", [[1, 2], [3, 4], [5, 7]]),
    ],
)
def test_null_names_its_row_unless_filled(read_arrow, table, message, filled):
    with pytest.raises(ketstream.InvalidInput, match=message):
        read_arrow(table)
    assert read_arrow(table, fill=7).tolist() == filled


def test_ragged_lists(read_arrow):
    with pytest.raises(ketstream.InvalidInput, match="row 2 has 1 values, but earlier rows have 2"):
        read_arrow({"x": [[1, 2], [3, 4], [5]]}, fill=0)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(5, 4), (7, 2, 3), (70_000, 3, 23)])
def test_npy_in_either_order_and_any_shape(tmp_path, order, shape):
    array = np.random.default_rng(0).normal(size=shape).astype(">f8", order)
    np.save(tmp_path / "data.npy", array)
    rows = array.reshape(len(array), -1)
    assert np.array_equal(ketstream.read(tmp_path / "data.npy"), rows)
    assert np.array_equal(ketstream.read(tmp_path / "data.npy", exclude=0), rows[:, 1:])
    batches = list(ketstream.read_batches(tmp_path / "data.npy", 3000))
    assert {len(batch) for batch in batches[:-1]} <= {3000}
    assert np.array_equal(np.concatenate(batches), rows)


def test_flat_array_and_nan(tmp_path):
    np.save(tmp_path / "data.npy", [1, np.nan, 3])
    assert ketstream.read(tmp_path / "data.npy", fill=2).tolist() == [[1, 2, 3]]
    assert ketstream.read(tmp_path / "data.npy", fill=2, flat="column").tolist() == [[1], [2], [3]]


def test_torch_files(tmp_path):
    torch = pytest.importorskip("torch")
    path, tensor = tmp_path / "data.pt", torch.tensor(ROWS)
    for saved, options in [
        (tensor.T.contiguous().T, {}),
        (torch.nn.Parameter(tensor), {}),
        ({"x": tensor, "note": "text"}, {}),
        ({"x": tensor, "y": torch.ones(5)}, {"columns": "X"}),
        ((torch.ones(5), tensor), {"exclude": 0}),
    ]:
        torch.save(saved, path)
        assert np.array_equal(ketstream.read(path, **options), ROWS)
    with pytest.raises(ketstream.InvalidInput, match="set array to one of '0', '1'"):
        ketstream.read(path)
    torch.save(tensor.bfloat16(), path, _use_new_zipfile_serialization=False)
    assert np.array_equal(ketstream.read(path), tensor.bfloat16().float())


def test_no_code_in_a_file_runs(tmp_path):
    torch = pytest.importorskip("torch")

    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save(MakesFolder(), tmp_path / "data.pt")
    np.save(tmp_path / "data.npy", np.array([MakesFolder()]))
    for name, message in [("data.pt", "other than tensors"), ("data.npy", "holds object")]:
        with pytest.raises(ketstream.InvalidInput, match=message):
            ketstream.read(tmp_path / name)
    assert not (tmp_path / "made").exists()


@pytest.fixture
def read_proto(tmp_path):
    messages = pytest.importorskip("tensorboard.compat.proto.tensor_pb2")

    def read(dtype, shape, **values):
        dimensions = {"dim": [{"size": size} for size in shape]}
        message = messages.TensorProto(dtype=dtype, tensor_shape=dimensions, **values)
        (tmp_path / "data.pb").write_bytes(message.SerializeToString())
        return ketstream.read(tmp_path / "data.pb").tolist()

    return read


def test_tensor_proto(read_proto):
    assert read_proto("DT_DOUBLE", (5, 4), tensor_content=ROWS.tobytes()) == ROWS.tolist()
    for dtype, field in [
        ("DOUBLE", "double"),
        ("FLOAT", "float"),
        *[(dtype, "int") for dtype in ["INT8", "UINT8", "INT16", "UINT16", "INT32"]],
        *[(dtype, dtype.lower()) for dtype in ["INT64", "UINT32", "UINT64"]],
    ]:
        assert read_proto(f"DT_{dtype}", (2, 2), **{f"{field}_val": [1, 2, 3]}) == [[1, 2], [3, 3]]
    assert read_proto("DT_BOOL", (2,), bool_val=[True, False]) == [[1, 0]]
    assert read_proto("DT_HALF", (2,), half_val=[0x3C00, 0xC000]) == [[1, -2]]
    assert read_proto("DT_BFLOAT16", (2,), half_val=[0x3F80, 0xC000]) == [[1, -2]]
    assert read_proto("DT_COMPLEX64", (1,), scomplex_val=[1, 2]) == [[1 + 2j]]
    assert read_proto("DT_COMPLEX128", (1,), dcomplex_val=[1, 2]) == [[1 + 2j]]
    with pytest.raises(ketstream.InvalidInput, match="its dtype is 7"):
        read_proto("DT_STRING", (1,), string_val=[b"1"])
    with pytest.raises(ketstream.InvalidInput, match=r"shape \(6, 4\), but 20 values"):
        read_proto("DT_DOUBLE", (6, 4), tensor_content=ROWS.tobytes())
    with pytest.raises(ketstream.TooLarge):
        read_proto("DT_DOUBLE", (1 << 40, 4), double_val=[1])


@pytest.mark.parametrize("name", ["data.npy", "data.parquet", "data.feather", "data.pt"])
def test_damaged_file_is_named(tmp_path, name):
    torch = pytest.importorskip("torch")
    path = tmp_path / name
    if name == "data.npy":
        np.save(path, ROWS)
    elif name == "data.pt":
        torch.save(torch.tensor(ROWS), path)
    else:
        write_arrow(pa.table({"x": ROWS.tolist()}), path)
    whole = path.read_bytes()
    for damaged in [b"", b"a,b\n1,2\n", whole[:20], whole[:-30]]:
        path.write_bytes(damaged)
        with pytest.raises(ketstream.InvalidInput, match=name):
            ketstream.read(path)


def test_paths_and_options_that_cannot_be_used(tmp_path):
    np.save(tmp_path / "empty.npy", np.empty((0, 4)))
    (tmp_path / "folder.npy").mkdir()
    for name, options, message in [
        ("absent.npy", {}, "absent.npy: No such file"),
        ("folder.npy", {}, "Is a directory"),
        ("empty.npy", {}, "no rows"),
        ("data.bin", {}, "set format to one of"),
        ("data.XLSX", {}, "a spreadsheet.*save the sheet as CSV"),
        ("data.mat", {}, "MATLAB.*loadmat"),
        ("~absent.npy", {}, "No such file"),
        ("empty.npy", {"array": "x"}, "array is an option for"),
        ("empty.npy", {"format": "xlsx"}, "format must be one of"),
        ("empty.npy", {"header": True}, "header is an option for CSV"),
        ("empty.npy", {"fill": np.nan}, "fill must be a finite number"),
    ]:
        with pytest.raises(ketstream.InvalidInput, match=message):
            ketstream.read(tmp_path / name, **options)
