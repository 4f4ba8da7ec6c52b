"""States and rows on the caller's GPU."""

import gc
import itertools
import os

import numpy as np
import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.wire import eventually, normalised

pytestmark = pytest.mark.gpu
# Or JAX would take most of the card.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

ROWS = np.random.default_rng(0).normal(size=(64, 1024))


@pytest.fixture(scope="module")
def server():
    with LocalServer("--devices=0") as running:
        yield running


@pytest.fixture(params=["unix", "tcp", "local"])
def client(request, server):
    with ketstream.Client(getattr(server, request.param, "local")) as connected:
        yield connected


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_torch_cupy_and_jax_share_the_pointer(client, torch):
    cupy, jax = pytest.importorskip("cupy"), pytest.importorskip("jax")
    states = client.encode(ROWS, "amplitude", 10, dtype="complex64", device="cuda")
    expected = client.encode(ROWS, "amplitude", 10, dtype="complex64", engine="cuda:0")
    for tensor in [torch.from_dlpack(states), torch.as_tensor(states, device="cuda")]:
        assert tensor.data_ptr() == states.pointer
        assert np.array_equal(tensor.cpu(), expected)
    for array in [cupy.from_dlpack(states), cupy.asarray(states)]:
        assert array.data.ptr == states.pointer
        assert np.array_equal(array.get(), expected)
    array = jax.numpy.from_dlpack(states)
    assert array.unsafe_buffer_pointer() == states.pointer
    assert np.array_equal(array, expected)
    assert np.array_equal(states.numpy(), expected)


def test_rows_from_the_gpu(client, torch):
    cupy, jax = pytest.importorskip("cupy"), pytest.importorskip("jax")
    rows = ROWS.astype(np.float32)
    expected = client.encode(rows, "amplitude", 10, engine="cuda:0")
    on_gpu = [torch.tensor(rows).cuda().T.contiguous().T, cupy.array(rows), jax.numpy.array(rows)]
    for each in on_gpu:
        assert np.array_equal(client.encode(each, "amplitude", 10, engine="cuda:0"), expected)
        assert np.array_equal(client.encode(each, "amplitude", 10, device="cuda").numpy(), expected)


def test_rows_are_read_after_the_work_that_makes_them(client, torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        rows = torch.zeros(1, 1, device="cuda")
        torch.cuda._sleep(200_000_000)
        assert client.encode(rows.add_(5), "basis", 3, device="cuda").numpy().argmax() == 5


@pytest.mark.parametrize("prefetch", [1, 5, 32])
def test_stream_copies_a_reused_gpu_buffer_in_order_with_its_work(client, torch, prefetch):
    def batches():
        buffer = torch.zeros(2, 1, device="cuda")
        for index in range(200):
            torch.cuda._sleep(100_000)
            # Rows on the host, and a bad batch, come between.
            yield [[index]] * 2 if index % 23 == 0 else buffer.fill_(-1 if index == 99 else index)

    with torch.cuda.stream(torch.cuda.Stream()):
        stream = client.stream(batches(), "basis", 8, device="cuda", prefetch=prefetch)
        for index in range(200):
            if index == 99:
                with pytest.raises(ketstream.InvalidInput, match="batch 99"):
                    next(stream)
            else:
                assert next(stream).numpy().argmax(axis=1).tolist() == [index, index]


def test_source_may_refill_its_gpu_buffer_on_another_stream(client, torch):
    def batches():
        buffer, side = torch.zeros(2, 1, device="cuda"), torch.cuda.Stream()
        torch.cuda.synchronize()
        for index in range(100):
            with torch.cuda.stream(side):
                buffer.fill_(index)
            torch.cuda.current_stream().wait_stream(side)
            torch.cuda._sleep(2_000_000)  # The client's copy queues behind this.
            yield buffer

    with torch.cuda.stream(torch.cuda.Stream()):
        found = list(client.stream(batches(), "basis", 7, device="cuda"))
    assert [states.numpy().argmax(1).tolist() for states in found] == [[i, i] for i in range(100)]


def test_stream_of_gpu_rows_survives_a_restart(torch, tmp_path):
    address = f"unix:{tmp_path}/grpc.sock"
    with ketstream.Client(address) as client:
        with LocalServer("--devices=0", f"--listen={address}"):
            rows = torch.arange(256, device="cuda").reshape(256, 1, 1)
            stream = client.stream(rows, "basis", 8, device="cuda")
            found = list(itertools.islice(stream, 100))
        with LocalServer("--devices=0", f"--listen={address}"):
            found += stream
    assert [states.numpy().argmax() for states in found] == list(range(256))


def test_large_array_is_split_into_one_result(client):
    rows = np.random.default_rng(0).normal(size=(5000, 1024))
    states = client.encode(rows, "amplitude", 10, device="cuda:0").numpy()
    assert np.abs(states - normalised(rows)).max() <= 1e-15


@pytest.mark.parametrize("count", [33, 255, 256, 257, 800, 2049])
def test_host_arrays_of_any_size_reach_the_gpu_and_come_back(client, count):
    """Copies of ordinary memory go in pieces of 2 MiB, which is 256 of these rows."""
    rows = np.random.default_rng(count).normal(size=(count, 1024))
    states = client.encode(rows, "amplitude", 10, engine="cuda:0")
    assert np.abs(states - normalised(rows)).max() <= 1e-15


def test_slow_consumer_on_a_side_stream_sees_its_own_batch(client, torch):
    found = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for states in client.stream(range(300), "basis", 16, device="cuda", prefetch=4):
            torch.cuda._sleep(2_000_000)
            found.append(torch.from_dlpack(states).real.argmax())
        assert torch.stack(found).tolist() == list(range(300))


def test_tensor_outlives_stream_client_and_server(torch):
    with LocalServer("--devices=0") as server, ketstream.Client(server.unix) as client:
        tensor = torch.from_dlpack(next(client.stream([5], "basis", 3, device="cuda")))
    del client
    gc.collect()
    assert tensor.real.tolist() == [[0, 0, 0, 0, 0, 1, 0, 0]]


def test_keeping_every_result_ends_in_an_error_and_no_overwrite():
    with (
        LocalServer("--devices=0", "--workspace_memory=64MiB") as server,
        ketstream.Client(server.unix) as client,
    ):
        kept = []
        with pytest.raises(ketstream.TooLarge, match="drop or copy some"):
            kept.extend(client.stream(range(1000), "basis", 16, device="cuda"))
        assert [states.numpy().argmax() for states in kept] == list(range(len(kept)))
        assert len(kept) > 16


def test_memory_is_flat_over_10000_batches_and_then_freed(server, torch):
    def used():
        with open("/proc/self/statm") as pages:
            resident = int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return np.array(
            [server.metric("memory_bytes", use="regions"), -torch.cuda.mem_get_info()[0], resident]
        )

    expected = torch.tensor(normalised(ROWS)).cuda()
    error = torch.zeros((), device="cuda")
    with ketstream.Client(server.unix) as client:
        batches = itertools.repeat(ROWS, 12_000)
        for number, states in enumerate(client.stream(batches, "amplitude", 10, device="cuda")):
            error = error.maximum((torch.from_dlpack(states) - expected).abs().max())
            if number == 2000:
                before = used()
        assert (used() - before <= 64 << 20).all()
    assert error <= 1e-15
    del states
    assert eventually(lambda: server.metric("memory_bytes", use="regions") == 0)


def test_server_on_another_device_is_explained():
    with LocalServer("--devices=cpu") as server, pytest.raises(ketstream.Error, match="uses cpu"):
        ketstream.Client(server.unix).encode(1, "basis", 1, device="cuda")


def test_arrays_go_through_the_host_if_the_servers_memory_cannot_be_mapped(
    server, torch, monkeypatch
):
    import ketstream.torch as kt
    from ketstream._shared.gpu import Gpu

    def fail(*_):
        raise ketstream.Error("CUDA_ERROR_NOT_SUPPORTED", cause="cuda")

    for name in ["map_descriptor", "open_handle"]:
        monkeypatch.setattr(Gpu, name, fail)
    with ketstream.Client(server.unix) as client:
        states = torch.from_dlpack(
            client.encode(torch.tensor(ROWS).cuda(), "amplitude", device="cuda")
        )
        assert states.is_cuda
        assert np.allclose(states.cpu(), normalised(ROWS))
        angles = torch.tensor([[0.3]], device="cuda", requires_grad=True)
        kt.expect(client, angles, "angle", observables="Z0").sum().backward()
        assert angles.grad.item() == pytest.approx(-2 * np.sin(0.6), abs=1e-6)
