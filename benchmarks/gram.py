"""Times Client.gram, the whole call, beside Qiskit on the CPU and PyTorch on a GPU.

With arguments, it runs only the parts that they name. docs/performance.md has the method.
"""

import functools
import importlib.util
import os
import sys

import numpy as np

import ketstream
from benchmarks.timing import alone, best_seconds
from scripts.local_server import LocalServer
from tests.conftest import has_gpu
from tests.support import chains


def rows_of(count, qubits, width=0.05):
    return np.random.default_rng(0).uniform(0, width, (count, qubits))


def show(case, seconds, remark=""):
    print(f"{case:58}{seconds * 1e3:10.1f} ms  {remark}")


def time_qiskit(x):
    from qiskit.circuit.library import zz_feature_map
    from qiskit_machine_learning.kernels import FidelityStatevectorKernel

    kernel = FidelityStatevectorKernel(feature_map=zz_feature_map(x.shape[1]))
    return best_seconds(lambda: kernel.evaluate(x), 3), kernel.evaluate(x)


def beside_qiskit():
    if not importlib.util.find_spec("qiskit_machine_learning"):
        return print("Qiskit was not run: it isn't installed")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    x = rows_of(200, 10)
    peer, expected = alone(time_qiskit, x)
    with LocalServer("--devices=cpu") as server, ketstream.Client(server.unix) as client:
        ours = functools.partial(client.gram, x, "qiskit-zz", 10)
        assert np.abs(ours() - expected).max() <= 1e-10
        own = best_seconds(ours, 20)
    show("200 rows, 10 qubits, two cores", own, f"Qiskit {peer * 1e3:.0f} ms, {peer / own:.0f} x")
    os.sched_setaffinity(0, cores)


def spreading():
    x, times = rows_of(3072, 12), []
    for devices in ["cpu", "cpu,cpu"]:
        flags = f"--devices={devices}", "--cpu_threads=1"
        with LocalServer(*flags) as server, ketstream.Client(server.unix) as client:
            times.append(best_seconds(functools.partial(client.gram, x, "qiskit-zz", 12), 2))
        show(f"3,072 rows, 12 qubits, one core each for {devices}", times[-1])
    print(f"  two engines are {times[0] / times[1]:.2f} times one, target 1.7")


# Rows, qubits, the states' type, where the matrix goes, and the target over PyTorch's time.
TORCH_CASES = [
    (4096, 16, "complex128", "cpu", 0.5),
    (4096, 16, "complex64", "cpu", 0.25),
    (16384, 10, "complex128", "cuda", 1),
    (16384, 10, "complex128", "cpu", 0.25),
]


def time_torch():
    """The product of ready states, which are random here."""
    import torch

    def seconds(count, qubits, dtype, device, _target):
        states = torch.randn(count, 1 << qubits, dtype=getattr(torch, dtype), device="cuda")
        # At 16 qubits the peer is spared the copy, although Ketstream isn't.
        copies = device == "cpu" and qubits < 16
        host = torch.empty(count, count, dtype=torch.float64, pin_memory=True) if copies else None

        def product():
            matrix = (states @ states.mH).abs().square()
            if copies:
                host.copy_(matrix)
            torch.cuda.synchronize()

        return best_seconds(product, 5)

    return [seconds(*case) for case in TORCH_CASES]


def beside_torch():
    import torch

    peers = alone(time_torch)
    with LocalServer("--devices=0") as server, ketstream.Client(server.unix) as client:
        print(client.describe().devices[0].model)
        for (count, qubits, dtype, device, target), peer in zip(TORCH_CASES, peers, strict=True):
            x = rows_of(count, qubits)
            ours = functools.partial(client.gram, x, "qiskit-zz", dtype=dtype, device=device)
            own = best_seconds(ours, 5)
            states = torch.from_dlpack(client.encode(x, "qiskit-zz", device="cuda"))
            expected = (states @ states.mH).abs().square()
            error = (torch.from_dlpack(ours()).cuda() - expected).abs().max().item()
            assert error <= (1e-10 if dtype == "complex128" else 5e-6), error
            remark = f"PyTorch {peer * 1e3:.1f} ms, {own / peer:.2f} x, target {target}"
            title = f"{count:,} rows, {qubits} qubits, {dtype}, to {device}"
            show(title, own, f"{remark}; error {error:.0e}")
    torch.cuda.empty_cache()


def large_states():
    x = rows_of(800, 20)
    for flags in [[], ["--device_memory=4GiB"]]:
        with LocalServer("--devices=0", *flags) as server, ketstream.Client(server.unix) as client:
            ours = functools.partial(client.gram, x, "qiskit-zz", 20)
            states = client.encode(x[-4:], "qiskit-zz", 20)
            assert np.abs(ours()[-4:, -4:] - np.abs(states @ states.conj().T) ** 2).max() <= 1e-10
            show(f"800 rows, 20 qubits {' '.join(flags)}", best_seconds(ours, 2), "target 1,000")


def wide_chains():
    """Without a GPU, it takes an eighth of the rows."""
    with LocalServer() as server, ketstream.Client(server.unix) as client:
        for name, function, count, qubits, target in [
            ("Ising, bond 4", chains.ising, 6400, 165, "2,000"),
            ("ladder, bond 2", chains.ladder, 1000, 784, "100"),
            ("linear ZZ, bond 16", functools.partial(chains.linear_zz, reps=4), 512, 100, "none"),
        ]:
            x = rows_of(count // (1 if has_gpu() else 8), qubits, 0.3)
            ours = functools.partial(client.gram, x, chains.circuit_of(function, qubits))
            error = np.abs(ours()[:1, -2:] / chains.matrix_of(function, x[:1], x[-2:]) - 1).max()
            assert error < 1e-9, error
            remark = f"target on a GPU {target}; relative error {error:.0e}"
            show(f"{len(x):,} rows, {qubits} qubits, {name}", best_seconds(ours, 3), remark)


def main(names):
    parts = [beside_qiskit, spreading, wide_chains]
    if has_gpu():
        parts += [beside_torch, large_states]
    else:
        print("The GPU's targets were not run: there is no GPU")
    for part in parts:
        if part.__name__ in names or not names:
            part()


if __name__ == "__main__":
    main(sys.argv[1:])
