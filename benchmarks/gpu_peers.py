"""Times Ketstream's kernels beside PyTorch and, if it is installed, the qumat-qdp wheel.

Each writes 1 GiB of complex128 states from float64 rows that are already on the GPU.
"""

import importlib.util
import json
import subprocess

import torch

import ketstream
from benchmarks.timing import alone, best_seconds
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


def milliseconds(encode, *arguments):
    return 1000 * best_seconds(lambda: (encode(*arguments), torch.cuda.synchronize()), 5)


def our_milliseconds(encoding):
    pattern = f"^{encoding}/float64/complex128/({'|'.join(map(str, QUBITS))})/"
    command = [BIN / "ketstream-kernel-benchmark", f"--benchmark_filter={pattern}"]
    output = subprocess.run([*command, "--benchmark_format=json"], capture_output=True, check=True)
    return [row["real_time"] for row in json.loads(output.stdout)["benchmarks"]]


def time_peer(name):
    """For each encoding: the peer's times as text, some rows, and its states for those."""
    peer, results = pytorch if name == "PyTorch" else qdp_encoder(), {}
    for encoding in ENCODINGS:
        cells = []
        for qubits in QUBITS:
            rows = random_rows(encoding, qubits, 1 << (26 - qubits))
            try:
                cells.append(f"{milliseconds(peer, rows, qubits, encoding):8.2f}")
            except RuntimeError:
                cells.append(" refused")
        rows = random_rows(encoding, 10, 8)
        # QDP takes some encodings only from the host.
        states = peer(rows.cpu().numpy() if " refused" in cells else rows, 10, encoding)
        results[encoding] = "".join(cells), rows.cpu().numpy(), states.cpu().numpy()
    return results


def main():
    names = ["PyTorch", "qumat-qdp"] if importlib.util.find_spec("qumat_qdp") else ["PyTorch"]
    peers = {name: alone(time_peer, name) for name in names}
    print(f"{torch.cuda.get_device_name() + ', ms':24}" + "".join(f"{n:8}" for n in QUBITS))
    with LocalServer("--devices=0") as server, ketstream.Client(server.tcp) as client:
        for encoding in ENCODINGS:
            ours = "".join(f"{each:8.2f}" for each in our_milliseconds(encoding))
            print(f"{encoding + ', Ketstream':24}{ours}")
            for name, results in peers.items():
                cells, rows, states = results[encoding]
                difference = abs(states - client.encode(rows, encoding, 10)).max()
                print(f"{encoding + ', ' + name:24}{cells}  differs by {difference:.0e}")


if __name__ == "__main__":
    main()
