"""Measures each route from rows to states beside its peer or ceiling. Needs a GPU and PyTorch.

Arguments name the sections to run. docs/performance.md has the method.
"""

import itertools
import multiprocessing
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

import ketstream
from benchmarks.bench import bench
from benchmarks.timing import alone
from scripts.local_server import LocalServer

ROWS = 64
STEADY = ["--prefetch=32", "--duration=2s", "--warmup=2000"]


def show(name, value, against=None):
    """`against` is a ratio's name, its value and, if it has one, its target as ">= x" or "<= x"."""
    line = f"{name:58}{value:>14,.{0 if value >= 1000 else 2}f}"
    if against:
        peer, ratio, target = against
        line += f"  {ratio:.2f} x {peer}"
        if target:
            sign, bound = target.split()
            met = ratio >= float(bound) if sign == ">=" else ratio <= float(bound)
            line += f", target {target}{'' if met else ' MISSED'}"
    print(line)


def pytorch_rate(qubits, pinned):
    """Vectors a second of amplitude encoding in this process, from as many batches as the bench."""
    batches = [
        torch.rand(ROWS, 1 << qubits, dtype=torch.float64, pin_memory=pinned)
        for _ in range(min((256 << 20) // (ROWS * 8 << qubits), 510))
    ]
    rates = []
    for seconds in [0.3] * 4:
        count, start = 0, time.perf_counter()
        while time.perf_counter() < start + seconds:
            rows = batches[count % len(batches)].cuda(non_blocking=pinned)
            (rows / torch.linalg.vector_norm(rows, dim=1, keepdim=True)).to(torch.complex128)
            if not pinned:
                torch.cuda.synchronize()
            count += 1
        torch.cuda.synchronize()
        rates.append(count * ROWS / (time.perf_counter() - start))
    return max(rates)


def pytorch_rates():
    return {case: pytorch_rate(*case) for case in itertools.product((10, 16), (False, True))}


def loader(server):
    for name, address, flags in [
        ("TCP, states as bytes", server.tcp, []),
        ("TCP, states by IPC handle", server.tcp, ["--results=gpu", "--gpu_sharing=handle"]),
        ("Unix socket, states in a host region", server.unix, []),
        ("Unix socket, states in a GPU region", server.unix, ["--results=gpu"]),
    ]:
        show(f"loader, {name}, vectors/s", bench(address, *flags)["vectors_per_second"])


def local(server, pytorch):
    for qubits in (10, 16):
        plain, pinned = pytorch[qubits, False], pytorch[qubits, True]
        show(f"{qubits} qubits, plain PyTorch, vectors/s", plain)
        show(f"{qubits} qubits, pinned PyTorch, vectors/s", pinned)
        flags = [*STEADY, f"--qubits={qubits}", "--results=gpu"]
        result = bench(server.unix, *flags, "--input=borrowed", "--ceilings")
        rate = result["vectors_per_second"]
        show(f"{qubits} qubits, pinned copy, GB/s", result["pinned_copy_gb_per_second"])
        against = {
            10: ("pinned PyTorch", rate / pinned, ">= 1.6"),
            16: ("pinned copy", result["input_share_of_pinned_copy"], ">= 0.9"),
        }
        show(f"{qubits} qubits, from a host region, vectors/s", rate, against[qubits])
        rate = bench(server.unix, *flags)["vectors_per_second"]
        target = ">= 2" if qubits == 10 else ">= 2.5"
        show(
            f"{qubits} qubits, from ordinary memory, vectors/s",
            rate,
            ("plain", rate / plain, target),
        )
        rate = bench(server.unix, *flags, "--input=gpu")["vectors_per_second"]
        show(f"{qubits} qubits, from the GPU, vectors/s", rate)


def python_rate(client, encoding, qubits, columns):
    """Vectors a second, from NumPy arrays to tensors on the GPU. The last batch is checked."""
    count = min((256 << 20) // (ROWS * 8 * columns), 510)
    batches = list(np.random.default_rng(0).uniform(size=(count, ROWS, columns)))
    with client.stream(itertools.cycle(batches), encoding, qubits, device="cuda") as stream:
        taken = 0
        for seconds in (1, 2):
            before, start = taken, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < seconds:
                tensor = torch.from_dlpack(next(stream))
                taken += 1
    expected = client.encode(batches[(taken - 1) % count], encoding, qubits)
    assert np.array_equal(tensor.cpu(), expected)
    return (taken - before) * ROWS / elapsed


def python(server, pytorch):
    with ketstream.Client(server.unix) as client:
        for qubits, target in [(10, ">= 0.5"), (16, ">= 2")]:
            rate = python_rate(client, "amplitude", qubits, 1 << qubits)
            against = ("plain", rate / pytorch[qubits, False], target)
            show(f"{qubits} qubits, Python client, vectors/s", rate, against)
        rate = python_rate(client, "iqp", 16, 136)
        show("16 qubits, iqp, Python client, vectors/s", rate, ("350,000", rate / 350_000, ">= 1"))


def wire(server):
    for transport, address in [("TCP", server.tcp), ("Unix", server.unix)]:
        for connections in (1, 4, 8):
            name = f"{transport}, {connections} connections"
            flags = [*STEADY, "--host_sharing=never", f"--connections={connections}"]
            up = bench(address, *flags, "--input=borrowed", "--results=gpu", "--ceilings")
            share = ("bare gRPC", up["input_share_of_bare"], ">= 0.8")
            show(f"{name}, inline rows, GB/s", up["input_gb_per_second"], share)
            down = bench(address, *flags, "--encoding=angle")["results_gb_per_second"]
            share = ("bare gRPC", down / up["bare_down_gb_per_second"], ">= 0.8")
            show(f"{name}, inline states, GB/s", down, share)
        small = ["--rows=1", "--qubits=4", "--prefetch=1", "--batches=2000", "--host_sharing=never"]
        latency = bench(address, *small)["latency_p50_ms"]
        trips = ("empty round trip", latency / up["bare_round_trip_ms"], "<= 1.5")
        show(f"{transport}, one small batch, microseconds", latency * 1000, trips)


def clients(server):
    for count in (1, 8, 64):
        flags = [*STEADY, f"--clients={count}", "--copy_threads=1", "--results=gpu"]
        result = bench(server.unix, *flags, "--input=borrowed", "--warmup=200")
        show(f"{count} clients, from host regions, vectors/s", result["vectors_per_second"])
        show(f"{count} clients, 99th percentile, ms", result["latency_p99_ms"])


def fairness(server):
    small = ["--prefetch=1", "--duration=1s", "--results=gpu"]
    large = ["--qubits=26", "--rows=1", "--prefetch=2", "--input=borrowed", "--results=gpu"]
    alone = bench(server.unix, *small)
    with ThreadPoolExecutor() as pool:
        before = server.metric("input_bytes_total")
        neighbour = pool.submit(
            bench, server.unix, *large, "--duration=3s", "--check_every=1000", "--warmup=4"
        )
        while server.metric("input_bytes_total") < before + (4 << 30) and not neighbour.done():
            time.sleep(0.05)
        before, start = server.metric("input_bytes_total"), time.perf_counter()
        beside = bench(server.unix, *small)
        moved = (server.metric("input_bytes_total") - before) / (time.perf_counter() - start)
    for name, result in [("alone", alone), ("beside 26-qubit rows", beside)]:
        for percentile in ("p50", "p99"):
            show(f"small batches {name}, {percentile}, ms", result[f"latency_{percentile}_ms"])
    neighbour.result()
    show("rows of both meanwhile, GB/s", moved / 1e9)


def multiply_matrices(products):
    matrix = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda")
    while True:
        for _ in range(10):
            matrix @ matrix
        torch.cuda.synchronize()
        products.value += 10


def busy(server):
    context = multiprocessing.get_context("spawn")
    products = context.Value("q", 0)
    neighbour = context.Process(target=multiply_matrices, args=[products], daemon=True)
    neighbour.start()

    def speed():
        before, start = products.value, time.perf_counter()
        time.sleep(1.5)
        return (products.value - before) / (time.perf_counter() - start)

    while products.value < 500 and neighbour.is_alive():
        time.sleep(0.05)
    alone = speed()
    with ThreadPoolExecutor() as pool:
        before = server.metric("encoded_batches_total")
        load = pool.submit(bench, server.unix, "--prefetch=32", "--duration=3s", "--results=gpu")
        while server.metric("encoded_batches_total") < before + 1000 and not load.done():
            time.sleep(0.05)
        beside = speed()
    neighbour.kill()
    rate = load.result()["vectors_per_second"]
    show("beside matrix products, vectors/s", rate, ("300,000", rate / 300_000, ">= 1"))
    show("matrix products a second", beside, ("their speed alone", beside / alone, ">= 0.75"))


if __name__ == "__main__":
    peer = alone(pytorch_rates)
    print(torch.cuda.get_device_name())
    with LocalServer("--devices=0") as running:
        for section in [loader, local, python, wire, clients, fairness, busy]:
            if section.__name__ in sys.argv or len(sys.argv) == 1:
                section(running, peer) if section in (local, python) else section(running)
