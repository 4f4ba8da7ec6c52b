"""Client.gram and gram_stream."""

import numpy as np
import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.wire import MIB, eventually

WIDTHS = {"amplitude": lambda n: 2**n - 1, "iqp": lambda n: n * (n + 1) // 2}


def rows_for(encoding, qubits, count, seed=0):
    """Near enough to each other that their overlaps aren't all zero."""
    rng = np.random.default_rng(seed)
    width = WIDTHS.get(encoding, int)(qubits)
    return np.linspace(1, 2, width) + rng.normal(size=(count, width)) * min(0.3, qubits**-1.5)


def from_states(client, x, y, *encoding, **options):
    left, right = (client.encode(rows, *encoding, **options) for rows in (x, y))
    return np.abs(left.conj() @ right.T) ** 2


def assert_symmetric(matrix):
    assert np.array_equal(matrix, matrix.T)
    assert (np.diag(matrix) == 1).all()
    assert 0 <= matrix.min() <= matrix.max() <= 1


def test_reference_row(client):
    matrix = client.gram([[0.1, 0.2]], "qiskit-zz", 2, against=[[0.1, 0.2], [0.3, 0.4]])
    np.testing.assert_allclose(matrix, [[1, 0.1034841]], atol=1e-7)


@pytest.mark.parametrize(("dtype", "tolerance"), [("complex128", 1e-11), ("complex64", 5e-6)])
@pytest.mark.parametrize("encoding", ["amplitude", "qiskit-z", "iqp", "qiskit-zz"])
@pytest.mark.parametrize(("qubits", "count"), [(2, 1), (3, 1025), (12, 300), (18, 9)])
def test_equals_the_product_of_the_states(client, encoding, qubits, count, dtype, tolerance):
    x, y = rows_for(encoding, qubits, count), rows_for(encoding, qubits, count // 2 + 1, 1)
    matrix = client.gram(x, encoding, qubits, dtype=dtype)
    assert matrix.dtype == np.finfo(dtype).dtype
    assert_symmetric(matrix)
    assert np.abs(matrix - from_states(client, x, x, encoding, qubits)).max() <= tolerance
    matrix = client.gram(y, encoding, qubits, against=x, dtype=dtype)
    assert np.abs(matrix - from_states(client, y, x, encoding, qubits)).max() <= tolerance


@pytest.mark.parametrize("encoding", ["amplitude", "angle", "qiskit-zz"])
def test_small_budget_gives_the_same_matrix(device, client, encoding):
    qubits = 8 if encoding == "amplitude" else 12
    x, y = rows_for(encoding, qubits, 333), rows_for(encoding, qubits, 700, 1)
    flags = [f"--devices={device}", "--host_memory=4MiB", "--device_memory=4MiB"]
    with LocalServer(*flags) as server, ketstream.Client(server.tcp) as tight:
        for rows, against in [(x, None), (y, x)]:
            expected = client.gram(rows, encoding, qubits, against=against)
            assert (
                np.abs(tight.gram(rows, encoding, qubits, against=against) - expected).max() < 1e-13
            )
        assert server.metric("memory_bytes", space="host") <= 4 * MIB


def test_product_encodings_need_no_states(client):
    x = np.random.default_rng(0).normal(size=(70, 4096)) / 100
    for qubits in [100, 4096]:
        rows = x[:, :qubits]
        expected = [np.prod(np.cos(row - rows) ** 2, axis=1) for row in rows]
        assert np.abs(client.gram(rows, "angle", qubits) - expected).max() <= 1e-11
    assert np.array_equal(client.gram(x * 100, "qiskit-z", 4096), np.eye(70))
    indices = np.array([2**62, 2**62 + 1, 2**63 - 1, 2**62])
    assert np.array_equal(client.gram(indices, "basis", 200), indices[:, None] == indices)
    assert np.array_equal(client.gram(np.eye(150), "pennylane-basis", 150), np.eye(150))


def test_amplitude_needs_only_the_rows_and_one_term_for_the_padding(client):
    x = np.random.default_rng(0).normal(size=(6, 5))
    dots = x @ x.T + (2**40 - 5) * 1e-12
    expected = dots**2 / np.outer(np.diag(dots), np.diag(dots))
    assert np.abs(client.gram(x, "amplitude", 40, pad_with=1e-6j) - expected).max() <= 1e-14
    extremes = [[3e300, 4e300], [3e-320, 4e-320], [4, -3]]
    np.testing.assert_allclose(client.gram(extremes, "amplitude", 1)[0], [1, 1, 0], atol=1e-7)
    assert client.gram([[0], [1]], "amplitude", 1, pad_with=1)[0, 1] == pytest.approx(0.5)


def test_stream_sends_its_reference_once_and_survives_a_bad_batch(device):
    x = np.array([[1.0, 0], [1, 1], [0, 1]])
    batches = [[[1, 0]], [[1, 1], [0, 0]], [[1, 2, 3]], np.empty((0, 2)), [[0, 5]]]
    with LocalServer(f"--devices={device}") as server, ketstream.Client(server.unix) as client:
        stream = client.gram_stream(batches, "amplitude", 2, against=x)
        x[:] = 7
        np.testing.assert_allclose(next(stream), [[1, 0.5, 0]])
        with pytest.raises(ketstream.InvalidInput, match="batch 1: row 1: every value is zero"):
            next(stream)
        with pytest.raises(ketstream.InvalidInput, match="3 values, but the reference's have 2"):
            next(stream)
        assert next(stream).shape == (0, 3)
        assert server.metric("memory_bytes", use="references") > 0
        np.testing.assert_allclose(list(stream), [[[0, 0.5, 1]]])
        assert server.metric("encoded_vectors_total") == 3 + 2
        assert server.metric("gram_entries_total", encoding="amplitude") == 6
        assert server.metric("output_bytes_total") == 6 * 8
        assert server.metric("errors_total") == 2
        assert eventually(lambda: server.metric("memory_bytes", use="references") == 0)


def test_real_and_complex_rows_mix(client):
    batches = [[[1, 1]], [[1, 1j]], [[1, -1]]]
    stream = client.gram_stream(batches, "amplitude", 1, against=[[1, 1]])
    np.testing.assert_allclose([each.item() for each in stream], [1, 0.5, 0], atol=1e-15)


def test_out_and_progress(client, tmp_path):
    x = rows_for("angle", 3, 2500)
    out = np.lib.format.open_memmap(tmp_path / "k.npy", "w+", np.float32, (2500, 2500))
    out[:] = np.nan
    reports = []
    assert client.gram(x, "angle", 3, out=out, progress=lambda *each: reports.append(each)) is out
    assert np.array_equal(np.load(tmp_path / "k.npy"), client.gram(x, "angle", 3).astype("f4"))
    assert reports == sorted(set(reports))
    assert reports[-1] == (2500**2, 2500**2)


def test_many_queries_are_split_into_batches():
    with LocalServer("--devices=cpu", "--max_rows=7") as server, ketstream.Client(server.tcp) as c:
        x = np.arange(50.0)[:, None]
        assert np.abs(c.gram(x, "angle", 1, against=[[0]]) - np.cos(x) ** 2).max() <= 1e-15
        x[45] = np.inf
        with pytest.raises(ketstream.InvalidInput, match="row 45, column 0"):
            c.gram(x, "angle", 1, against=[[0]])
        with pytest.raises(ketstream.TooLarge, match=r"against: .* 50 rows .* \(--max_rows\)"):
            c.gram([[0]], "angle", 1, against=x)


@pytest.mark.parametrize(
    ("rows", "encoding", "qubits", "options", "text"),
    [
        ([[1, 2], [np.nan, 1]], "qiskit-zz", 2, {}, "row 1, column 0: nan is not a finite"),
        ([[1e200, 1e200]], "qiskit-zz", 2, {}, "makes a phase overflow"),
        ([[1]], "angle", 1, {"against": [[1], [np.inf]]}, "^against: row 1, column 0: inf"),
        ([[1]], "angle", 1, {"against": [[1], [1, 2]]}, "^against: row 1 has 2 values"),
        ([[0, 1, 2]], "pennylane-basis", 3, {}, "column 2: 2 is not a bit"),
        ([-1], "basis", 100, {}, "an integer from 0 to 9223372036854775807"),
        ([4.0], "basis", 2, {}, "an integer from 0 to 3"),
        ([[1] * 496], "iqp", 31, {}, "1 to 30 qubits"),
        ([[1]], "amplitude", 63, {}, "1 to 62 qubits"),
        ([[1]], "angle", 4097, {}, "1 to 4096"),
        ([[1]], "angle", 1, {"out": np.empty((2, 1))}, r"shape \(1, 1\), not float64 of \(2, 1\)"),
        ([[1]], "angle", 1, {"out": [[0.0]]}, "out must be a NumPy array"),
    ],
)
def test_bad_input_is_named(client, rows, encoding, qubits, options, text):
    with pytest.raises(ketstream.InvalidInput, match=text):
        client.gram(rows, encoding, qubits, **options)


def test_states_that_can_never_fit_are_refused_with_the_bytes_needed(device):
    flags = [f"--devices={device}", "--batch_memory=64MiB"]
    with LocalServer(*flags) as server, ketstream.Client(server.tcp) as client:
        with pytest.raises(ketstream.TooLarge, match="--batch_memory") as refused:
            client.gram(np.ones((3, 24)), "qiskit-zz", 24)
        assert refused.value.bytes_needed >= 2 * 256 * MIB
        assert server.metric("memory_bytes") == 0


def test_long_matrix_shares_the_engine_and_stops_when_it_is_cancelled(device):
    class Enough(Exception):
        pass

    def meanwhile(done, total):
        assert done < total
        assert client.encode([3, 4], "amplitude", 1).tolist() == [[0.6, 0.8]]
        raise Enough

    with LocalServer(f"--devices={device}") as server, ketstream.Client(server.tcp) as client:
        x = rows_for("qiskit-zz", 10, 40_000)
        out = np.lib.stride_tricks.as_strided(np.empty(40_000), (40_000, 40_000), (0, 8))
        with pytest.raises(Enough):
            client.gram(x, "qiskit-zz", 10, out=out, progress=meanwhile)
        assert eventually(lambda: server.metric("memory_bytes", use="batches") == 0)
        assert server.metric("encoded_batches_total", encoding="qiskit-zz") == 0


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_fifty_thousand_rows_stay_within_the_budget(device, tmp_path):
    x = rows_for("qiskit-zz", 8, 50_000)
    flags = [f"--devices={device}", "--host_memory=128MiB", "--device_memory=128MiB"]
    out = np.memmap(tmp_path / "k", np.float32, "w+", shape=(50_000, 50_000))
    (tmp_path / "k").unlink()
    with LocalServer(*flags) as server, ketstream.Client(server.tcp) as client:
        client.gram(x[:2], "qiskit-zz", 8, dtype="complex64")  # Loads the libraries.
        before = server.status("VmHWM")
        client.gram(x, "qiskit-zz", 8, dtype="complex64", out=out)
        assert server.status("VmHWM") - before <= 128 * MIB
        some = np.random.default_rng(0).choice(50_000, 300, replace=False)
        sample = out[np.ix_(some, some)]
        assert_symmetric(sample)
        assert np.abs(sample - from_states(client, x[some], x[some], "qiskit-zz", 8)).max() <= 5e-6
