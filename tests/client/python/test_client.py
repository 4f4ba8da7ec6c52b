import contextlib
import gc
import itertools
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.wire import eventually, normalised


@pytest.mark.parametrize(
    "dtype", ["u1", "i2", ">i4", "u8", "i8", "f2", "f4", ">f8", "g", "c8", ">c16", object]
)
def test_any_numeric_type_stride_and_byte_order(client, dtype):
    rows = np.array([[30, 1, 120], [0, 0, 0], [40, 2, 50]], dtype).T[::2, ::2]
    states = client.encode(rows, "amplitude", qubits=1)
    assert states.dtype == np.complex128
    assert states.tolist() == [[0.6, 0.8], [12 / 13, 5 / 13]]


def test_results_have_two_dimensions(client):
    assert client.encode([3, 4], "amplitude", 1).tolist() == [[0.6, 0.8]]
    assert client.encode([True, False], "pennylane-basis", 2).tolist() == [[0, 0, 1, 0]]
    assert client.encode([1, 0], "basis", 1).tolist() == [[0, 1], [1, 0]]
    assert client.encode(1, "basis", 1).tolist() == [[0, 1]]
    assert client.encode(np.empty((0, 3)), "angle", 3).shape == (0, 8)
    assert client.encode([3, 4], "amplitude", 1, dtype=np.complex64).dtype == np.complex64


def test_large_array_is_split_and_errors_keep_its_row_numbers(client):
    rows = np.random.default_rng(0).normal(size=(3001, 784))
    states = client.encode(rows, "amplitude", 10)
    assert np.abs(states[:, :784] - normalised(rows)).max() <= 1e-15
    assert not states[:, 784:].any()
    rows[2900, 17] = np.inf
    with pytest.raises(ketstream.InvalidInput, match="row 2900, column 17: inf") as raised:
        client.encode(rows, "amplitude", 10)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.cause, error.row, error.column) == ("not_finite", 2900, 17)
    assert isinstance(error, ValueError)


@pytest.mark.parametrize(
    ("rows", "encoding", "arguments", "text"),
    [
        ([[1, 2], [3]], "amplitude", {}, "row 1 has 1 values, but earlier rows have 2"),
        (["a", "b"], "amplitude", {}, "must hold numbers"),
        ([[1, None]], "amplitude", {}, "row 0, column 1: the value is missing"),
        (
            np.ma.masked_equal([[1, 2], [3, 4]], 3),
            "angle",
            {},
            "row 1, column 0: the value is missing",
        ),
        ([], "amplitude", {}, "1 to 4 values a row, not 0"),
        ([1j, 2], "angle", {}, "takes real values"),
        (np.array([2**64 - 1], np.uint64), "basis", {}, "is not a basis index"),
        ([1, 2], "angle", {"qubits": 31}, "from 1 to 30"),
        ([1, 2], "angle", {"qubits": 2.0}, "must be an integer"),
        ([1, 2], "angle", {"dtype": "float64"}, "complex64 or complex128"),
        ([1, 2], "angle", {"reps": 2}, "angle has no option reps"),
        (
            [1, 2],
            "qiskit-zz",
            {"repeats": 2},
            "no option 'repeats'; it takes reps, alpha, entanglement$",
        ),
        ([1, 2], "qiskit-zz", {"reps": 1.5}, "reps must be an integer"),
        ([1, 2], "qiskit-zz", {"entanglement": [(0, 1, 2)]}, "list of pairs"),
        ([1, 2], "angle", {"engine": "cuda:9"}, 'no device "cuda:9"'),
    ],
)
def test_bad_input_names_its_cause(client, rows, encoding, arguments, text):
    with pytest.raises(ketstream.InvalidInput, match=text):
        client.encode(rows, encoding, **{"qubits": 2} | arguments)


def test_too_large_gives_the_bytes_needed(client):
    with pytest.raises(ketstream.TooLarge) as raised:
        client.encode(np.zeros((65536, 1)), "basis", 30)
    assert raised.value.bytes_needed == 65536 * 16 << 30
    with (
        LocalServer("--devices=cpu", "--batch_memory=1MiB") as small,
        ketstream.Client(small.tcp) as other,
        pytest.raises(ketstream.TooLarge) as raised,
    ):
        other.encode(np.ones(1 << 22), "amplitude", 22)
    assert raised.value.bytes_needed == 24 << 22
    assert raised.value.bytes_limit == 1 << 20


def test_stream_keeps_order_and_copies_a_reused_buffer(client):
    def batches():
        buffer = np.empty((2, 1))
        for index in range(200):
            buffer[:] = index
            yield buffer

    results = list(client.stream(batches(), "basis", 8))
    assert [states.argmax(axis=1).tolist() for states in results] == [[i, i] for i in range(200)]


def test_stream_raises_each_error_in_its_turn_and_goes_on(client):
    def batches():
        yield from [[3, 4], [0, 0], [[1], [1, 2]], [4, 3]]
        raise KeyError("the source's own")

    stream = client.stream(batches(), "amplitude", 1)
    assert next(stream).tolist() == [[0.6, 0.8]]
    with pytest.raises(ketstream.InvalidInput, match="batch 1: row 0"):
        next(stream)
    with pytest.raises(ketstream.InvalidInput, match="batch 2: row 1"):
        next(stream)
    assert next(stream).tolist() == [[0.8, 0.6]]
    with pytest.raises(KeyError):
        next(stream)
    assert list(stream) == []


def test_paused_caller_never_stalls_the_server_and_a_dropped_stream_is_cancelled():
    def readers():
        return {each for each in threading.enumerate() if each.name == "ketstream-reader"}

    # The client of an exported program, for one, keeps its idle call for as long as the process.
    of_other_clients = readers()
    with LocalServer("--devices=cpu", "--stream_batches=1") as server:
        client = ketstream.Client(server.tcp)
        stream = client.stream(([1] for _ in iter(int, 1)), "basis", 20, prefetch=6)
        for _ in range(8):
            kept = next(stream)
        assert readers() - of_other_clients
        assert eventually(lambda: server.metric("batch_seconds_count") == 13)
        del stream
        gc.collect()
        assert eventually(lambda: server.metric("streams") == 0)
        client.close()
        assert eventually(lambda: readers() <= of_other_clients)
    assert kept.argmax() == 1


@pytest.mark.parametrize("transport", ["tcp", "unix"])
def test_threads_share_a_client_and_its_calls(server, transport):
    def use(index):
        rows = np.full(index % 5 + 1, index % 128)
        assert (client.encode(rows, "basis", 7).argmax(axis=1) == rows).all()
        return client.gram(index % 128, "basis", 7, against=range(128)).argmax()

    before = server.metric("calls_total")
    with ketstream.Client(getattr(server, transport)) as client, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(use, range(1280))) == list(range(128)) * 10
    assert server.metric("calls_total") - before < 100


def test_option_that_has_changed_is_not_remembered(client):
    pairs, alpha = [(0, 1)], np.array(1.0)
    encode = lambda: client.encode([1, 2, 3], "qiskit-zz", 3, entanglement=pairs, alpha=alpha)  # noqa: E731
    first = encode()
    pairs.append((1, 2))
    second = encode()
    alpha += 1
    assert len({each.tobytes() for each in (first, second, encode())}) == 3


ODD = [
    None,
    -1,
    0,
    10**400,
    float("inf"),
    float("nan"),
    1j,
    "",
    "\udc80",
    "a\0",
    b"a",
    [[]],
    {},
    object(),
]


def test_any_argument_works_or_raises_the_packages_own_error(server):
    sparse = pytest.importorskip("scipy.sparse").coo_array((1 << 30, 1 << 30))
    calls = {
        "encode": "rows encoding qubits dtype device engine timeout "
        "alpha reps pad_with rotation entanglement",
        "stream": "batches engine prefetch timeout",
        "gram": "rows against out progress engine timeout",
        "empty": "shape dtype engine timeout",
    }
    rows = {"rows": [[1, 2]], "encoding": "qiskit-zz", "qubits": 2}
    usual = {
        "stream": {"batches": [[1, 2]], "encoding": "angle", "qubits": 2},
        "empty": {"shape": 1},
    }
    with ketstream.Client(server.unix) as client:
        for method, names in calls.items():
            for name, value in itertools.product(names.split(), [*ODD, sparse]):
                with contextlib.suppress(ketstream.Error):
                    result = getattr(client, method)(**usual.get(method, rows) | {name: value})
                    assert method != "stream" or isinstance(list(result), list)
        assert client.encode(1, "basis", 1).argmax() == 1
    for name, value in itertools.product(client.__getstate__().keys() - {"address"}, ODD):
        with (
            contextlib.suppress(ketstream.Error),
            ketstream.Client(server.tcp, **{name: value}) as odd,
        ):
            assert odd.encode(1, "basis", 1).argmax() == 1
    for address in ["unix:\udc80", b"unix:a", 5]:
        with pytest.raises(ketstream.InvalidInput, match="address"):
            ketstream.Client(address)


@pytest.mark.parametrize("forever", [float("inf"), 10**400, None])
def test_endless_timeouts_wait(server, forever):
    with ketstream.Client(server.unix, connect_timeout=forever) as client:
        assert client.encode(1, "basis", 1, timeout=forever).argmax() == 1


def test_dead_server_is_unavailable_with_its_address():
    with LocalServer("--devices=cpu") as server, ketstream.Client(server.tcp) as client:
        stream = client.stream([[1]] * 100, "basis", 1, prefetch=1)
        next(stream)
        server.process.kill()
        server.process.wait()
        for action in [lambda: list(stream), lambda: client.encode(1, "basis", 1), client.describe]:
            with pytest.raises(ketstream.Unavailable, match=server.tcp):
                action()
    with pytest.raises(ketstream.Error, match="closed"):
        client.describe()
