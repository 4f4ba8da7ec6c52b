"""Times whole calls from Python beside the qumat-qdp wheel. Needs a GPU, PyTorch and that wheel.

docs/performance.md has the method.
"""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import ketstream
from benchmarks.timing import alone, best_seconds
from ketstream.torch import EncodedLoader
from scripts.local_server import LocalServer

ROWS = 64
PASSES = 9

# Each has an encoding, its qubits, the columns, the batches of 64 rows, and how they are held.
# QDP is timed once for each, whichever of Ketstream's ways it is compared with.
WORKLOADS = {
    "loader": ("amplitude", 10, 1024, 200, "batches"),
    "on the GPU": ("amplitude", 10, 1024, 200, "tensors"),
    "angle": ("angle", 10, 10, 200, "batches"),
    "iqp": ("iqp", 16, 136, 200, "batches"),
    "array": ("amplitude", 10, 1024, 200, "whole"),
    "wide array": ("amplitude", 16, 1 << 16, 20, "whole"),
    "file": ("amplitude", 10, 1024, 200, "file"),
}
# A line's title, its workload, Ketstream's way, and the targets for "local" and for the service as
# multiples of QDP's speed.
LINES = [
    ("amplitude, 10 qubits, stream with prefetch 4", "loader", "short_stream", 1, 1.5),
    ("  with the default prefetch", "loader", "stream", 1, 1.5),
    ("  from slices of client.empty", "loader", "in_place", 1, 3),
    ("  encode for each batch", "loader", "each", 1, 0.8),
    ("  stream of rows already on the GPU", "on the GPU", "stream", 1, 1),
    ("angle, 10 qubits, stream", "angle", "stream", 1, 1),
    ("  encode for each batch", "angle", "each", 1.5, 0.35),
    ("iqp, 16 qubits, encode for each batch", "iqp", "each", 4, 4),
    ("amplitude, 10 qubits, one array of 12,800 rows", "array", "each", 1, 2),
    ("amplitude, 16 qubits, one array of 1,280 rows", "wide array", "each", 1, 2),
    ("amplitude, 10 qubits, a Parquet file", "file", "from_file", 1, 1),
]
TRAINED_ON = ["loader", "iqp"]


def split(rows):
    return [rows[start : start + ROWS] for start in range(0, len(rows), ROWS)]


def rows_of(workload):
    _, _, columns, batches, _ = WORKLOADS[workload]
    return np.random.default_rng(0).uniform(size=(batches * ROWS, columns))


def work_of(workload, file):
    """The batches, the encoding and the qubits."""
    encoding, qubits, _, _, held = WORKLOADS[workload]
    rows = rows_of(workload)
    if held == "tensors":
        return [torch.tensor(batch).cuda() for batch in split(rows)], encoding, qubits
    return {"batches": split(rows), "whole": [rows], "file": [file]}[held], encoding, qubits


def pass_seconds(states):
    """`states` gives an iterator over one pass's results."""

    def drain():
        for each in states():
            torch.from_dlpack(each)
        torch.cuda.synchronize()

    return best_seconds(drain, PASSES)


def epoch_seconds(workload, feed_of):
    """An epoch of Adam on a classifier that reads the states: its best time, and the last loss."""
    encoding, qubits = WORKLOADS[workload][:2]
    rows = torch.from_numpy(rows_of(workload))
    data = list(zip(split(rows), split((rows[:, 0] * 10).long().cuda()), strict=True))
    feed, losses = feed_of(data, encoding, qubits), []
    torch.manual_seed(0)
    layers = torch.nn.Linear(2 << qubits, 128), torch.nn.Tanh(), torch.nn.Linear(128, 10)
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def epoch():
        for states, labels in feed():
            features = torch.view_as_real(states).flatten(1).float()
            loss = torch.nn.functional.cross_entropy(model(features), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        losses.append(loss.item())

    return best_seconds(epoch, PASSES), losses[-1]


class Qdp:
    def __init__(self):
        import qumat_qdp

        self.encode = qumat_qdp.QdpEngine(device_id=0, precision="float64").encode

    def states(self, batches, encoding, qubits):
        return lambda: (self.encode(batch, qubits, encoding) for batch in batches)

    def feed(self, data, encoding, qubits):
        encode = self.encode
        return lambda: (
            (torch.from_dlpack(encode(x.numpy(), qubits, encoding)), y) for x, y in data
        )


def time_qdp(file):
    qdp = Qdp()
    passes = {each: pass_seconds(qdp.states(*work_of(each, file))) for each in WORKLOADS}
    return passes, {each: epoch_seconds(each, qdp.feed) for each in TRAINED_ON}


class Ways:
    """Each method gives a function that starts a pass."""

    def __init__(self, client):
        self.client = client

    def stream(self, *work, **options):
        return functools.partial(self.client.stream, *work, device="cuda", **options)

    def short_stream(self, *work):
        return self.stream(*work, prefetch=4)

    def in_place(self, batches, *rest):
        shared = self.client.empty((len(batches) * ROWS, batches[0].shape[1]))
        np.concatenate(batches, out=shared)
        return self.stream(split(shared), *rest)

    def each(self, batches, *rest):
        return lambda: (self.client.encode(batch, *rest, device="cuda") for batch in batches)

    def from_file(self, files, *rest):
        return lambda: self.each(map(ketstream.read, files), *rest)()

    def feed(self, data, encoding, qubits):
        return EncodedLoader(data, self.client, encoding, qubits, device="cuda").__iter__


def report(title, workload, theirs, ours, target=None):
    count = WORKLOADS[workload][3] * ROWS
    line = f"{title:62}{count / theirs:>12,.0f}{count / ours:>12,.0f}{theirs / ours:>8.2f}"
    print(line + (f"{target:>8}{'' if theirs / ours >= target else ' MISSED'}" if target else ""))


def check(ways, file):
    """Compares every state with QDP's. Its Parquet reader is wrong from row 1,600 on, so a file's
    are compared with those of the same rows as an array."""
    qdp = Qdp()
    for title, workload, way, *_ in LINES:
        theirs = qdp.states(*work_of("array" if workload == "file" else workload, file))
        ours = getattr(ways, way)(*work_of(workload, file))
        for expected, found in zip(theirs(), ours(), strict=True):
            difference = torch.from_dlpack(expected) - torch.from_dlpack(found)
            assert difference.abs().max() <= 1e-12, title


def time_ours(address, file):
    """The seconds for each line, and for each training loop with its last loss."""
    with ketstream.Client(address) as client:
        ways = Ways(client)
        lines = [
            pass_seconds(getattr(ways, way)(*work_of(each, file))) for _, each, way, *_ in LINES
        ]
        epochs = {each: epoch_seconds(each, ways.feed) for each in TRAINED_ON}
        check(ways, file)
    return lines, epochs


def main(file):
    pq.write_table(
        pa.table({"rows": pa.FixedSizeListArray.from_arrays(rows_of("file").ravel(), 1024)}), file
    )
    passes, their_epochs = alone(time_qdp, file)
    hosts = {'"local"': alone(time_ours, "local", file)}
    with LocalServer("--devices=0") as server:
        hosts["the service"] = alone(time_ours, server.unix, file)
    for column, (host, (lines, epochs)) in enumerate(hosts.items()):
        heading = f"{torch.cuda.get_device_name()}, {host}, vectors a second"
        print(f"{heading:62}{'QDP':>12}{'Ketstream':>12}{'ratio':>8}{'target':>8}")
        for (title, workload, _, *targets), ours in zip(LINES, lines, strict=True):
            report(title, workload, passes[workload], ours, targets[column])
        for workload, (theirs, their_loss) in their_epochs.items():
            ours, loss = epochs[workload]
            assert abs(loss - their_loss) <= 1e-3 * loss
            title = "a training loop on {} states of {} qubits".format(*WORKLOADS[workload])
            report(title, workload, theirs, ours, 1)
    print("Every state equals QDP's.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(str(Path(folder, "rows.parquet")))
