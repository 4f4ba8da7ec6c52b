"""Rows from other libraries, in host memory."""

import decimal
import fractions

import numpy as np
import pytest

import ketstream

ROWS = [[3, 4], [12, 5]]
STATES = [[0.6, 0.8], [12 / 13, 5 / 13]]


@pytest.fixture
def encode(client):
    return lambda rows: client.encode(rows, "amplitude", 1).tolist()


def test_python_values(encode):
    assert encode([(3, decimal.Decimal(4)), [fractions.Fraction(12), 5]]) == STATES
    assert encode([np.array([3, 4]), np.array([12.0, 5])]) == STATES
    assert encode([3 << 70, 4 << 70]) == STATES[:1]
    assert encode(pytest.importorskip("scipy.sparse").csr_array(ROWS)) == STATES


def test_pandas(encode):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(ROWS, columns=["a", "b"], index=[7, 2])
    for table in [
        frame,
        frame.astype({"a": "Int64", "b": "float32"}),
        frame.astype("float64[pyarrow]"),
        frame.astype({"a": "category"}),
        pd.Series(ROWS),
        pd.DataFrame({"x": list(np.array(ROWS))}),
    ]:
        assert encode(table) == STATES
    assert encode(frame.iloc[0]) == STATES[:1]
    with pytest.raises(ketstream.InvalidInput, match="column 'kind' holds str"):
        encode(frame.assign(kind="cat"))
    with pytest.raises(ketstream.InvalidInput, match="row 1, column 1"):
        encode(frame.assign(b=pd.array([4, None], "Int64")))


def test_arrow(encode):
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"a": [3, 12], "b": pa.array([4, 5], pa.uint8())})
    for rows in [
        table,
        table.to_batches()[0],
        pa.table({"x": ROWS}),
        pa.array([[0, 0], *ROWS], pa.list_(pa.int8(), 2))[1:],
        pa.chunked_array([ROWS[:1], ROWS[1:]]),
    ]:
        assert encode(rows) == STATES
    assert encode(pa.array([3, 4])) == STATES[:1]
    with pytest.raises(ketstream.InvalidInput, match="row 1: the value is missing"):
        encode(pa.array([[1, 2], None, [3, 4]]))


def test_torch(encode):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(ROWS)
    for rows in [tensor, tensor.bfloat16(), tensor.T.contiguous().T, tensor.to_sparse(), [*tensor]]:
        assert encode(rows) == STATES
    assert encode(torch.tensor([3j, 4]).conj()) == [[-0.6j, 0.8]]
    learned = tensor.float().requires_grad_()
    for rows in [learned, learned * 2, [*learned]]:
        with pytest.raises(ketstream.InvalidInput, match=r"requires a gradient.*ketstream.torch"):
            encode(rows)
    with pytest.raises(ketstream.InvalidInput, match="grad"):
        encode([[learned[0, 0], learned[0, 1]]])


def test_jax(encode):
    jax = pytest.importorskip("jax")
    for dtype in ["int32", "float32", "bfloat16"]:
        assert encode(jax.numpy.array(ROWS, dtype)) == STATES
    with pytest.raises(ketstream.InvalidInput, match="traced by JAX"):
        jax.grad(encode)(jax.numpy.ones(2))


def test_pennylane_tensor(encode):
    qml = pytest.importorskip("pennylane")
    assert encode(qml.numpy.array(ROWS, dtype=float)) == STATES
    with pytest.raises(ketstream.InvalidInput, match="no gradient flows"):
        qml.grad(encode)(qml.numpy.ones(2))


def test_list_of_masked_rows_hides_nothing(client):
    rows = np.ma.masked_array([[1.0, 2], [3, 4]], [[0, 0], [0, 1]])
    with pytest.raises(ketstream.InvalidInput, match="row 1, column 1: the value is missing"):
        client.encode(list(rows), "amplitude")
    with pytest.raises(ketstream.InvalidInput, match="row 0, column 1: the value is missing"):
        client.encode(list(rows[1]), "amplitude")


def test_numpys_bfloat16(client):
    rows = np.array([[3, 4]], pytest.importorskip("ml_dtypes").bfloat16)
    assert client.encode(rows, "amplitude").tolist() == [[0.6, 0.8]]


def test_unsigned_indices_are_not_rounded(client):
    indices = np.array([2**53, 2**53 + 1], np.uint64)
    assert client.gram(indices, "basis", 60).tolist() == [[1, 0], [0, 1]]


def test_arrow_table_of_periods_is_refused_as_its_file_is(client):
    pa, pd = pytest.importorskip("pyarrow"), pytest.importorskip("pandas")
    table = pa.table(pd.DataFrame({"month": pd.period_range("2020-01", periods=2, freq="M")}))
    for rows in [table, table.column(0)]:
        with pytest.raises(ketstream.InvalidInput, match=r"extension type pandas\.period"):
            client.encode(rows, "angle")
