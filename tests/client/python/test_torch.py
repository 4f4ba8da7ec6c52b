import collections
import functools
import gc
import multiprocessing

import numpy as np
import pytest

import ketstream
from tests.support.wire import eventually

torch = pytest.importorskip("torch")
from ketstream.torch import EncodedLoader  # noqa: E402

DataLoader = torch.utils.data.DataLoader
INDICES = torch.arange(100)
PAIRS = torch.utils.data.TensorDataset(INDICES, INDICES)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.mark.parametrize("workers", [0, 2])
def test_labels_stay_with_their_rows_in_every_epoch(server, workers):
    with ketstream.Client(server.unix) as client:
        source = DataLoader(PAIRS, batch_size=7, shuffle=True, num_workers=workers)
        loader = EncodedLoader(source, client, "basis", 7, dtype="complex64")
        assert len(loader) == 15
        for _ in range(2):
            states, labels = map(torch.cat, zip(*loader, strict=True))
            assert torch.equal(states, torch.eye(128, dtype=torch.cfloat)[labels])
            assert torch.equal(labels.sort().values, INDICES)
        for _ in loader:
            break
        assert eventually(lambda: server.metric("streams") == 0)
        assert eventually(lambda: not multiprocessing.active_children())


def test_batches_keep_their_form(client):
    images = torch.tensor([[[3.0], [4.0]]])
    states = torch.tensor([[0.6, 0.8]], dtype=torch.cdouble)
    pair = collections.namedtuple("Pair", ["label", "image"])

    def encoded(batch, **options):
        (result,) = EncodedLoader([batch], client, "amplitude", 1, **options)
        return result

    assert torch.equal(encoded(images), states)
    result = encoded({"image": images, "name": "a"}, key="image")
    assert result["name"] == "a"
    assert torch.equal(result["image"], states)
    assert torch.equal(encoded(pair("a", images), key=1).image, states)
    with pytest.raises(ketstream.InvalidInput, match=r"set key to one of \['image'\]"):
        encoded({"image": images})


def encode_in_worker(client, indices):
    return torch.from_numpy(client.encode(indices, "basis", 7))


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_use_a_client_that_the_parent_is_using(server, start):
    gc.collect()  # An earlier test's result may be garbage that still holds a workspace.
    with ketstream.Client(server.unix) as client:
        stream = client.stream(range(100), "basis", 7)
        assert next(stream).argmax() == 0
        collate = functools.partial(encode_in_worker, client)
        loader = DataLoader(
            range(100), 10, num_workers=2, collate_fn=collate, multiprocessing_context=start
        )
        assert torch.equal(torch.cat(list(loader)).real.argmax(1), INDICES)
        assert [states.argmax() for states in stream] == list(range(1, 100))
        assert eventually(lambda: server.metric("workspaces") == 1)


def test_labels_that_a_source_refills_stay_with_their_own_batch(client):
    def source():
        rows, labels, extra = torch.zeros(2, 1), torch.zeros(2), np.zeros(2)
        for number in range(8):
            rows[:] = labels[:] = extra[:] = number
            yield rows, labels, {"extra": [extra]}

    loader = EncodedLoader(source(), client, "basis", 3)
    found = [
        (states[0].real.argmax(), labels[0], rest["extra"][0][0]) for states, labels, rest in loader
    ]
    assert found == [(number,) * 3 for number in range(8)]
