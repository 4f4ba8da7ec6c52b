"""Times whole calls from Python beside the qumat-qdp wheel. Needs a GPU, PyTorch and that wheel.

Arguments name the sections to run. docs/performance.md has the method.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import qumat_qdp
import torch

import ketstream
from ketstream.torch import EncodedLoader
from scripts.local_server import LocalServer

ROWS = 64
PASSES = 9


def seconds_for(*runs):
    """Each run's median pass. They take turns, and the first pass of each is left out."""
    times = [[] for _ in runs]
    for _ in range(PASSES + 1):
        for run, own in zip(runs, times, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            run()
            torch.cuda.synchronize()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[1:]) for own in times]


def report(name, count, theirs, ours, target=None):
    line = f"{name:62}{count / theirs:>12,.0f}{count / ours:>12,.0f}{theirs / ours:>8.2f}"
    print(line + (f"{target:>8}{'' if theirs / ours >= target else ' MISSED'}" if target else ""))


def compare(name, target, theirs, ours, truth=None):
    """Each gives an iterator of states. One more pass is checked against `truth`'s, or QDP's."""

    def drain(states):
        for each in states():
            torch.from_dlpack(each)

    seconds = seconds_for(lambda: drain(theirs), lambda: drain(ours))
    count = 0
    for expected, found in zip((truth or theirs)(), ours(), strict=True):
        difference = torch.from_dlpack(expected) - torch.from_dlpack(found)
        assert difference.abs().max() <= 1e-12, name
        count += len(difference)
    report(name, count, *seconds, target)


def random_rows(batches, columns):
    return np.random.default_rng(0).uniform(size=(batches * ROWS, columns))


def split(rows):
    return [rows[start : start + ROWS] for start in range(0, len(rows), ROWS)]


class Table:
    def __init__(self, client):
        self.client = client
        self.engine = qumat_qdp.QdpEngine(device_id=0, precision="float64")

    def qdp(self, batches, encoding, qubits):
        return lambda: (self.engine.encode(batch, qubits, encoding) for batch in batches)

    def stream(self, batches, encoding, qubits, **options):
        return lambda: self.client.stream(batches, encoding, qubits, device="cuda", **options)

    def each(self, batches, encoding, qubits):
        encode = self.client.encode
        return lambda: (encode(batch, encoding, qubits, device="cuda") for batch in batches)

    def loader(self):
        rows = random_rows(200, 1024)
        work = split(rows), "amplitude", 10
        qdp = self.qdp(*work)
        compare(
            "amplitude, 10 qubits, stream with prefetch 4", 1.5, qdp, self.stream(*work, prefetch=4)
        )
        compare("  with the default prefetch", 1.5, qdp, self.stream(*work))
        shared = self.client.empty(rows.shape)
        shared[:] = rows
        compare("  from slices of client.empty", 3, qdp, self.stream(split(shared), *work[1:]))
        compare("  encode for each batch", 0.8, qdp, self.each(*work))
        work = [torch.tensor(batch).cuda() for batch in work[0]], *work[1:]
        compare("  stream of rows already on the GPU", 1, self.qdp(*work), self.stream(*work))

    def small_rows(self):
        work = split(random_rows(200, 10)), "angle", 10
        compare("angle, 10 qubits, stream", 1, self.qdp(*work), self.stream(*work))
        compare("  encode for each batch", 0.35, self.qdp(*work), self.each(*work))
        work = split(random_rows(200, 136)), "iqp", 16
        compare("iqp, 16 qubits, encode for each batch", 4, self.qdp(*work), self.each(*work))

    def arrays(self):
        for qubits, batches in [(10, 200), (16, 20)]:
            work = [random_rows(batches, 1 << qubits)], "amplitude", qubits
            name = f"amplitude, {qubits} qubits, one array of {batches * ROWS:,} rows"
            compare(name, 2, self.qdp(*work), self.each(*work))

    def file(self):
        rows = random_rows(200, 1024)
        column = pa.FixedSizeListArray.from_arrays(rows.ravel(), 1024)
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "rows.parquet"))
            pq.write_table(pa.table({"rows": column}), path)
            compare(
                "amplitude, 10 qubits, a Parquet file",
                1,
                self.qdp([path], "amplitude", 10),
                lambda: self.each([ketstream.read(path)], "amplitude", 10)(),
                self.qdp([rows], "amplitude", 10),
            )

    def training(self):
        """An epoch of Adam on a classifier that reads the states. Both must reach the same loss."""
        for encoding, qubits, columns in [("amplitude", 10, 1024), ("iqp", 16, 136)]:
            rows = torch.from_numpy(random_rows(200, columns))
            data = list(zip(split(rows), split((rows[:, 0] * 10).long().cuda()), strict=True))
            feeds = [
                lambda data=data, work=(qubits, encoding): (
                    (torch.from_dlpack(self.engine.encode(x.numpy(), *work)), y) for x, y in data
                ),
                EncodedLoader(data, self.client, encoding, qubits, device="cuda").__iter__,
            ]
            trainers = [Trainer(qubits, feed) for feed in feeds]
            seconds = seconds_for(*[each.epoch for each in trainers])
            assert abs(trainers[0].loss - trainers[1].loss) <= 1e-3 * trainers[0].loss
            report(f"a training loop on {encoding} states of {qubits} qubits", len(rows), *seconds)


class Trainer:
    def __init__(self, qubits, feed):
        torch.manual_seed(0)
        layers = torch.nn.Linear(2 << qubits, 128), torch.nn.Tanh(), torch.nn.Linear(128, 10)
        self.model = torch.nn.Sequential(*layers).cuda()
        self.optimizer = torch.optim.Adam(self.model.parameters(), 1e-4, fused=True)
        self.feed = feed
        self.loss = None

    def epoch(self):
        for states, labels in self.feed():
            features = torch.view_as_real(states).flatten(1).float()
            loss = torch.nn.functional.cross_entropy(self.model(features), labels)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        self.loss = loss.item()


if __name__ == "__main__":
    title = f"{torch.cuda.get_device_name()}, vectors a second"
    print(f"{title:62}{'QDP':>12}{'Ketstream':>12}{'ratio':>8}{'target':>8}")
    with LocalServer("--devices=0") as server, ketstream.Client(server.unix) as connected:
        table = Table(connected)
        for section in sys.argv[1:] or ["loader", "small_rows", "arrays", "file", "training"]:
            getattr(table, section)()
