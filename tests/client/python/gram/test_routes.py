"""Matrices through shared memory, on the GPU, and over several engines and replicas."""

import numpy as np
import pytest

import ketstream
from ketstream._pipeline.blocks import Blocks
from scripts.local_server import LocalServer
from tests.support.circuits import layers, weights_for
from tests.support.replicas import Replicas
from tests.support.wire import eventually


def angles(count, qubits, seed=0):
    return np.random.default_rng(seed).uniform(0, 0.1, (count, qubits))


def squared(left, right):
    left, right = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (left, right))
    return np.abs(left.conj() @ right.T) ** 2


def test_blocks_cover_a_matrix_once():
    rng = np.random.default_rng(0)
    for _ in range(200):
        symmetric = rng.random() < 0.5
        shape = tuple(rng.integers(0, 700, 2).tolist()[:: 2 if symmetric else 1] * 2)[:2]
        limits = rng.integers([1, 500, 20], [30, 400_000, 900]).tolist()
        blocks, covered, held = Blocks(shape, symmetric, *limits), np.zeros(shape), None
        assert blocks.count > 0
        for _ in range(blocks.count):
            rows, held = blocks.take(held)
            covered[np.ix_(rows, held)] += 1
            if symmetric and rows != held:
                covered[np.ix_(held, rows)] += 1
        assert (covered == 1).all()
        assert blocks.take(held) is None


@pytest.mark.parametrize("shared_bytes", [1 << 30, 8 << 20, 0])
def test_shared_memory_gives_the_same_matrix(server, shared_bytes):
    x, y = np.random.default_rng(0).normal(size=(2, 1300, 60))
    reports = []
    with ketstream.Client(server.unix, shared_host_bytes=shared_bytes) as client:
        matrix = client.gram(x, "amplitude", 6, progress=lambda *each: reports.append(each))
        assert np.array_equal(matrix, matrix.T)
        assert np.abs(matrix - squared(x, x)).max() < 1e-10
        assert reports[-1] == (1300**2, 1300**2)
        assert (
            np.abs(client.gram(y[:700], "amplitude", 6, against=x) - squared(y[:700], x)).max()
            < 1e-10
        )
        parts = list(client.gram_stream([y[:3], y[3:]], "amplitude", 6, against=x))
        assert np.abs(np.concatenate(parts) - squared(y, x)).max() < 1e-10
        assert (server.metric("memory_bytes", use="regions") > 0) or not shared_bytes


@pytest.mark.parametrize(
    ("encoding", "qubits", "value", "words"),
    [
        ("amplitude", 5, 0, "row 1999: every value is zero"),
        ("amplitude", 5, np.inf, "row 1999, column 0: inf is not"),
        ("angle", 20, np.nan, "row 1999, column 0: nan is not"),
        ("pennylane-basis", 20, 2, "row 1999, column 0: 2 is not a bit"),
        ("qiskit-zz", 20, 1e200, "row 1999, column 0: 1e.200 makes a phase overflow"),
        (layers(20, 1, "arccos"), 20, 2, r"row 1999: arccos\(2\)"),
    ],
    ids=range(6),
)
def test_rows_in_a_region_are_checked_there(server, encoding, qubits, value, words):
    rows = np.ones((2000, 20))
    rows[-1] = value
    options = {} if isinstance(encoding, str) else {"weights": weights_for(encoding)}
    with ketstream.Client(server.unix) as client:
        with pytest.raises(ketstream.InvalidInput, match=f"^batch 0: {words}"):
            client.gram(rows, encoding, qubits, against=rows[:1], **options)
        with pytest.raises(ketstream.InvalidInput, match=f"^against: {words}"):
            client.gram(rows[:1], encoding, qubits, against=rows, **options)


def test_cancelled_matrix_in_a_region_stops(device):
    with LocalServer(f"--devices={device}") as server, ketstream.Client(server.unix) as client:
        with pytest.raises(ketstream.Timeout):
            client.gram(angles(2000, 22), "qiskit-zz", 22, reps=100, timeout=1)
        assert eventually(lambda: server.metric("memory_bytes", use="batches") == 0)
        assert server.metric("encoded_batches_total") == 0
        assert client.gram(np.ones((400, 1)), "angle", 1).min() == pytest.approx(1)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [("complex128", 1e-10), ("complex64", 5e-6)])
def test_hard_cases_on_tensor_cores_and_left_on_the_gpu(dtype, tolerance):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    with LocalServer("--devices=0") as server, ketstream.Client(server.unix) as client:
        for count, length, kind in [
            (2501, 1 << 12, torch.complex128),
            (3003, 9001, torch.float64),
            (1030, 1 << 18, torch.complex128),
        ]:
            x = torch.randn(count, length, dtype=kind, device="cuda")
            x[:100] = x[0] + 1e-7 * x[:100]
            x[100:200] = 1 + 1e-13 * x[100:200]
            x[200:300, 3:] *= 1e-8
            unit = x / x.norm(dim=1, keepdim=True)
            expected = (unit @ unit.mH).abs().square()
            options = {"dtype": dtype, "device": "cuda"}
            matrix = torch.from_dlpack(client.gram(x, "amplitude", 20, **options))
            assert torch.equal(matrix, matrix.T)
            assert (matrix - expected).abs().max() <= tolerance
            for part in [x[:1], x[:301]]:
                matrix = torch.from_dlpack(client.gram(part, "amplitude", 20, against=x, **options))
                assert (matrix - expected[: len(part)]).abs().max() <= tolerance
        x[7, 5] = np.nan
        with pytest.raises(ketstream.InvalidInput, match="row 7, column 5"):
            client.gram(x, "amplitude", 20, **options)


@pytest.mark.gpu
def test_matrices_and_expectations_on_the_gpu_in_odd_batches():
    x = angles(20, 1)
    with (
        LocalServer("--devices=0", "--max_rows=7") as server,
        ketstream.Client(server.unix) as client,
    ):
        options = {"dtype": "complex64", "device": "cuda"}
        matrix = client.gram(x, "angle", 1, against=[[0]], **options)
        values = client.expect(x, "angle", 1, observables="0.5 + 0.5 Z0", **options)
        (streamed,) = client.gram_stream([x[:7]], "angle", 1, against=[[0]], **options)
        for each in (matrix, values, streamed):
            np.testing.assert_allclose(each.numpy(), np.cos(x[: len(each)]) ** 2, atol=1e-6)


@pytest.mark.parametrize("address", ["tcp", "unix"])
def test_one_matrix_uses_every_engine(address):
    x = angles(700, 10)
    with (
        LocalServer("--devices=cpu,cpu", "--cpu_threads=1") as server,
        ketstream.Client(getattr(server, address)) as client,
    ):
        states = client.encode(x, "qiskit-zz", 10)
        assert np.abs(client.gram(x, "qiskit-zz", 10) - squared(states, states)).max() < 1e-12
        for name in ["cpu", "cpu/2"]:
            assert server.metric("gram_entries_total", device=name) > 0
        matrix = client.gram(x[:500], "qiskit-zz", 10, against=x)
        assert np.abs(matrix - squared(states[:500], states)).max() < 1e-12
        x[650, 1] = np.nan
        with pytest.raises(ketstream.InvalidInput, match=r"^batch 0: row 650, column 1"):
            client.gram(x, "qiskit-zz", 10)


def test_only_the_blocks_of_a_replica_that_dies_are_done_again():
    x = angles(1500, 12)
    with (
        Replicas(3, "--devices=cpu", "--cpu_threads=1") as replicas,
        ketstream.Client(replicas.name) as client,
    ):
        killed, *others = replicas.servers
        client.gram(x, "qiskit-zz", 12)
        first = [each.metric("gram_entries_total") for each in replicas.servers]
        assert min(first) > 0
        before_death = []

        def kill_halfway(done, total):
            if done > total / 3 and not before_death:
                before_death.append(killed.metric("gram_entries_total"))
                killed.process.kill()

        matrix = client.gram(x, "qiskit-zz", 12, progress=kill_halfway)
        states = client.encode(x[::7], "qiskit-zz", 12)
        assert np.abs(matrix[::7, ::7] - squared(states, states)).max() < 1e-12
        assert before_death[0] > first[0]
        both = before_death[0] + sum(each.metric("gram_entries_total") for each in others)
        # It had one block at a time, and there are five strips.
        assert both - 2 * sum(first) <= (len(x) / 5) ** 2
