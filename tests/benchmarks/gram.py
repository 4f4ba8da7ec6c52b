"""Times Client.gram, the whole call, beside Qiskit on the CPU and PyTorch on a GPU."""

import functools
import os
import time

import numpy as np

import ketstream
from scripts.local_server import LocalServer


def best(work, runs):
    """The shortest time in seconds, and the result."""
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def rows_of(count, qubits):
    return np.random.default_rng(0).uniform(0, 0.05, (count, qubits))


def ours(x, *flags, encoding="qiskit-zz", runs=5):
    with LocalServer(*flags) as server, ketstream.Client(server.unix) as client:
        seconds, matrix = best(functools.partial(client.gram, x, encoding, x.shape[1]), runs)
        model = client.describe().devices[0].model
        print(f"{encoding}, {len(x)} rows, {x.shape[1]} qubits, {model}, {' '.join(flags)}")
        print(f"  Ketstream {seconds * 1e3:10.1f} ms")
        return seconds, matrix


def report(peer, theirs, seconds, target):
    print(f"  {peer:9} {theirs * 1e3:10.1f} ms: {theirs / seconds:.2f} x ours, target {target}")


def beside_qiskit():
    try:
        from qiskit.circuit.library import zz_feature_map
        from qiskit_machine_learning.kernels import FidelityStatevectorKernel
    except ImportError as error:
        print(f"Qiskit was not run: {error}")
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    x = rows_of(200, 10)
    seconds, matrix = ours(x, "--devices=cpu", runs=20)
    kernel = FidelityStatevectorKernel(feature_map=zz_feature_map(10))
    theirs, expected = best(functools.partial(kernel.evaluate, x), 3)
    assert np.abs(matrix - expected).max() <= 1e-10
    report("Qiskit", theirs, seconds, 50)
    os.sched_setaffinity(0, cores)


def torch_product(x):
    """The time of PyTorch's product of states that are already on the GPU, and the matrix."""
    import torch

    with LocalServer("--devices=0") as server, ketstream.Client(server.unix) as client:
        states = torch.from_dlpack(client.encode(x, "qiskit-zz", x.shape[1], device="cuda")).clone()

    def product():
        result = states @ states.mH
        torch.cuda.synchronize()
        return result

    seconds, overlaps = best(product, 5)
    return seconds, overlaps.abs().square().cpu().numpy()


def beside_torch():
    x = rows_of(4096, 16)
    seconds, matrix = ours(x, "--devices=0")
    theirs, expected = torch_product(x)
    assert np.abs(matrix - expected).max() <= 1e-10
    report("PyTorch", theirs, seconds, 1)
    x = rows_of(800, 20)
    _, expected = torch_product(x[-100:])
    for flags in [[], ["--device_memory=4GiB", "--host_memory=4GiB"]]:
        _, matrix = ours(x, "--devices=0", *flags, runs=3)
        assert np.abs(matrix[-100:, -100:] - expected).max() <= 1e-10
    print("  the target is 1000 ms, and to finish within 4 GiB")


def main():
    beside_qiskit()
    with LocalServer() as server, ketstream.Client(server.unix) as client:
        has_gpu = bool(client.describe().devices[0].uuid)
    for encoding, qubits in [("qiskit-zz", 10), ("qiskit-z", 100)]:
        ours(rows_of(4096, qubits), f"--devices={0 if has_gpu else 'cpu'}", encoding=encoding)
    if has_gpu:
        beside_torch()
    else:
        print("The GPU's targets were not run: there is no GPU")


if __name__ == "__main__":
    main()
