"""Times Ketstream's kernels beside PyTorch and, if it is installed, the qumat-qdp wheel.

Each writes 1 GiB of complex128 states from float64 rows that are already on the GPU.
"""

import functools
import json
import statistics
import subprocess
import time

import torch

import ketstream
from scripts.local_server import BIN, LocalServer

QUBITS = [4, 10, 12, 16, 20, 24]
ENCODINGS = ["amplitude", "basis", "angle", "phase", "iqp-z", "iqp"]


def random_rows(encoding, qubits, count):
    if encoding == "basis":
        return torch.randint(1 << qubits, (count, 1), device="cuda")
    columns = {"amplitude": 1 << qubits, "iqp": qubits * (qubits + 1) // 2}.get(encoding, qubits)
    return torch.rand(count, columns, dtype=torch.float64, device="cuda") * 6 - 3


def kronecker(zeros, ones):
    """As the product of two halves, so that only the last step writes much."""
    if zeros.shape[1] == 1:
        return torch.cat([zeros, ones], dim=1)
    half = zeros.shape[1] // 2
    low = kronecker(zeros[:, :half], ones[:, :half])
    high = kronecker(zeros[:, half:], ones[:, half:])
    return (high[:, :, None] * low[:, None, :]).flatten(1)


def pytorch_iqp(rows, qubits):
    first, second = torch.triu_indices(qubits, qubits, 1, device="cuda")
    couplings = rows.new_zeros(len(rows), qubits, qubits)
    couplings[:, second, first] = rows[:, qubits:]
    phases = rows.new_zeros(len(rows), 1)
    for qubit in range(qubits):
        added = rows[:, qubit, None]
        for lower in range(qubit):
            added = torch.cat([added, added + couplings[:, qubit, lower, None]], dim=1)
        phases = torch.cat([phases, phases + added], dim=1)
    state = torch.exp(1j * phases) / (1 << qubits)
    for qubit in range(qubits):
        zero, one = state.view(len(rows), -1, 2, 1 << qubit).unbind(2)
        state = torch.stack([zero + one, zero - one], dim=2)
    return state.view(len(rows), -1)


def pytorch(rows, qubits, encoding):
    if encoding == "amplitude":
        return (rows / torch.linalg.vector_norm(rows, dim=1, keepdim=True)).to(torch.complex128)
    if encoding == "basis":
        states = rows.new_zeros(len(rows), 1 << qubits, dtype=torch.complex128)
        return states.scatter_(1, rows, 1)
    if encoding == "angle":
        return kronecker(rows.cos(), rows.sin()).to(torch.complex128)
    if encoding == "iqp":
        return pytorch_iqp(rows, qubits)
    phase = torch.exp(1j * rows)
    if encoding == "phase":
        return kronecker(torch.full_like(phase, 0.5**0.5), phase * 0.5**0.5)
    return kronecker((1 + phase) / 2, (1 - phase) / 2)


def qdp_encoder():
    import qumat_qdp

    engine = qumat_qdp.QdpEngine(device_id=0, precision="float64")
    return lambda rows, qubits, encoding: torch.from_dlpack(engine.encode(rows, qubits, encoding))


def milliseconds(encode):
    times = []
    for _ in range(6):
        torch.cuda.synchronize()
        start = time.perf_counter()
        encode()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) * 1000


def our_milliseconds(encoding):
    pattern = f"^{encoding}/float64/complex128/({'|'.join(map(str, QUBITS))})/"
    command = [BIN / "ketstream-kernel-benchmark", f"--benchmark_filter={pattern}"]
    output = subprocess.run([*command, "--benchmark_format=json"], capture_output=True, check=True)
    return [row["real_time"] for row in json.loads(output.stdout)["benchmarks"]]


def peer_row(client, peer, encoding):
    """The peer's times, and how far its states are from the server's."""
    cells, refusals = [], []
    for qubits in QUBITS:
        rows = random_rows(encoding, qubits, 1 << (26 - qubits))
        try:
            cells.append(f"{milliseconds(functools.partial(peer, rows, qubits, encoding)):8.2f}")
        except RuntimeError as error:
            cells.append(" refused")
            refusals.append(str(error))
    rows = random_rows(encoding, 10, 8)
    ours = torch.from_numpy(client.encode(rows.cpu().numpy(), encoding, 10))
    # QDP takes some encodings only from the host.
    theirs = peer(rows.cpu().numpy() if refusals else rows, 10, encoding)
    cells.append(f"  differs by {(theirs.cpu() - ours).abs().max():.0e}")
    return "".join(cells) + "".join(f"  ({text:.120})" for text in refusals[:1])


def main():
    peers = {"PyTorch": pytorch}
    try:
        peers["qumat-qdp"] = qdp_encoder()
    except (ImportError, RuntimeError) as error:
        print(f"qumat-qdp doesn't run here: {error}")
    print(f"{torch.cuda.get_device_name() + ', ms':24}" + "".join(f"{n:8}" for n in QUBITS))
    with LocalServer("--devices=0") as server, ketstream.Client(server.tcp) as client:
        for encoding in ENCODINGS:
            ours = "".join(f"{each:8.2f}" for each in our_milliseconds(encoding))
            print(f"{encoding + ', Ketstream':24}{ours}")
            for name, peer in peers.items():
                print(f"{encoding + ', ' + name:24}{peer_row(client, peer, encoding)}")


if __name__ == "__main__":
    main()
