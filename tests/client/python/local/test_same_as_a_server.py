"""The server and the library are two hosts of one runtime, so a call gives the same from either."""

import itertools
import threading

import numpy as np
import pytest

import ketstream
from tests.support.circuits import layers, weights_for

X = np.random.default_rng(0).uniform(size=(40, 14))
# The first runs on the caller's thread, and the second on the engine's.
SIZES = pytest.mark.parametrize("circuit", [layers(3), layers(14, 12)], ids=["short", "long"])


@pytest.fixture
def local():
    with ketstream.Client("local") as client:
        yield client


@pytest.fixture
def where(device):
    return {"engine": "cpu" if device == "cpu" else "cuda:0"}


def on_host(result):
    return result if isinstance(result, np.ndarray | str) else result.numpy()


def calls_of(circuit):
    x, own = X[:, : circuit.inputs], {"weights": weights_for(circuit)}
    return [
        lambda c, **o: c.encode(x, circuit, **own, **o),
        lambda c, **o: c.encode(x[:0], circuit, **own, **o),
        lambda c, **o: c.encode(x[::-2].astype(">f4"), circuit, dtype="complex64", **own, **o),
        lambda c, **o: c.encode(x + 1j, "amplitude", pad_with=0.5, **o),
        lambda c, **o: c.encode([5, 2], "basis", circuit.qubits, **o),
        lambda c, **o: c.expect(x, circuit, observables=["Z0", "X1 Y2 - Z1"], **own, **o),
        lambda c, **o: c.expect(np.tile(x, 20), "angle", observables="Z40", **o),
        lambda c, **o: c.probabilities(x, circuit, of=[2, 0], dtype="float32", **own, **o),
        lambda c, **o: c.gram(x, circuit, **own, **o),
        lambda c, **o: c.gram(x[:7], circuit, against=x[5:], **own, **o),
        lambda c, **o: c.gram(x[:7] * 1j, "amplitude", against=x, **o),
        lambda c, **o: c.gram(x[:0], "angle", against=x, **o),
        lambda c, **o: list(c.stream(np.split(x, 4), circuit, **own, **o))[2],
        lambda c, **o: list(c.gram_stream([x, x[3:] * 1j], "amplitude", against=x[:5], **o))[1],
    ]


@pytest.mark.native
@SIZES
def test_results_have_the_same_bits(client, local, device, where, circuit):
    for place in ["cpu"] if device == "cpu" else ["cpu", "cuda"]:
        for number, call in enumerate(calls_of(circuit)):
            ours, theirs = (on_host(call(each, device=place, **where)) for each in (local, client))
            np.testing.assert_array_equal(ours, theirs, err_msg=str(number), strict=True)


def test_explanation_and_description_are_a_servers(client, local, device):
    ours, theirs = local.describe(), client.describe()
    for field in ["version", "encodings", "operations"]:
        assert getattr(ours, field) == getattr(theirs, field)
    assert theirs.devices[0].name in [each.name for each in ours.devices]
    if device == "cpu":
        texts = [each.explain(layers(5), disassemble=True) for each in (local, client)]
        assert texts[0] == texts[1]


@SIZES
def test_errors_are_the_same(client, local, where, circuit):
    x, weights = X[:, : circuit.inputs], weights_for(circuit)
    bad = np.where(np.arange(len(x))[:, None] == 17, np.inf, x)
    for call in [
        lambda c: c.encode(bad, circuit, weights=weights, **where),
        lambda c: c.encode(x, circuit, weights=weights * np.nan, **where),
        lambda c: c.encode(x[:, 1:], circuit, weights=weights, **where),
        lambda c: c.encode(0 * x, "amplitude", **where),
        lambda c: c.encode(x, "unheard of", 3, **where),
        lambda c: c.encode(x, "qiskit-zz", reps=10**6, **where),
        lambda c: c.expect(x, circuit, observables="Z99", weights=weights, **where),
        lambda c: c.probabilities(x, "angle", of=[1, 1], **where),
        lambda c: c.gram(bad, circuit, weights=weights, **where),
        lambda c: c.gram(x, circuit, against=bad, weights=weights, **where),
        lambda c: c.gram(x[:, 1:], "amplitude", 4, against=x, **where),
        lambda c: list(c.stream([x, bad], circuit, weights=weights, **where)),
        lambda c: c.encode(x, "angle", device="cuda:99"),
    ]:
        errors = []
        for each in (local, client):
            with pytest.raises(ketstream.Error) as caught:
                call(each)
            errors.append((caught.type, str(caught.value), vars(caught.value)))
        assert errors[0] == errors[1]
    with pytest.raises(ketstream.InvalidInput, match=r'no device "cuda:77"; it has .*cpu'):
        local.encode(x, "angle", engine="cuda:77")


@SIZES
def test_stream_goes_on_after_a_bad_batch_and_its_source_may_refill_a_buffer(local, where, circuit):
    x, own = X[:, : circuit.inputs], {"weights": weights_for(circuit), **where}
    buffer = local.empty(x.shape)

    def source():
        for factor in [1, 2, np.nan, 3]:
            buffer[:] = factor * x
            yield buffer

    stream = local.stream(source(), circuit, **own)
    for factor in [1, 2]:
        assert np.array_equal(next(stream), local.encode(factor * x, circuit, **own))
    with pytest.raises(ketstream.InvalidInput, match="batch 2: row 0"):
        next(stream)
    assert np.array_equal(next(stream), local.encode(3 * x, circuit, **own))
    assert list(stream) == []


@pytest.mark.parametrize("kind", ["plain", "memory map", "transposed", "float16"])
def test_matrix_is_written_to_any_out_with_progress(client, local, where, kind, tmp_path):
    x, seen = np.random.default_rng(1).uniform(size=(4200, 3)), []
    shape = len(x), len(x)
    out = {
        "plain": lambda: np.empty(shape),
        "memory map": lambda: np.memmap(tmp_path / "matrix", float, "w+", shape=shape),
        "transposed": lambda: np.empty(shape).T,
        "float16": lambda: np.empty(shape, np.float16),
    }[kind]()
    found = local.gram(x, "angle", out=out, progress=lambda *each: seen.append(each), **where)
    assert found is out
    assert seen == sorted(seen)
    assert seen[-1] == (out.size, out.size)
    expected = client.gram(x[::97], "angle", against=x)
    assert np.abs(out[::97] - expected).max() < (1e-3 if kind == "float16" else 1e-14)
    assert np.array_equal(out, out.T)


def test_closing_a_client_cancels_its_streams_and_spares_other_clients(local, where):
    circuit, errors, has_started = layers(22, 60), [], threading.Event()

    def source():
        yield np.ones((1, 22))
        has_started.set()
        yield from itertools.repeat(np.ones((1, 22)))

    def take():
        with pytest.raises(ketstream.Error, match="the client is closed") as caught:
            list(closing.stream(source(), circuit, weights=weights_for(circuit), **where))
        errors.append(caught.value.cause)

    closing = ketstream.Client("local")
    (thread := threading.Thread(target=take)).start()
    assert has_started.wait(60)
    closing.close()
    thread.join()
    assert errors == ["cancelled"]
    with pytest.raises(ketstream.Error, match="the client is closed"):
        closing.encode([0], "angle")
    assert local.encode([0], "angle").tolist() == [[1, 0]]
