"""Times whole calls with the reference circuit beside JAX and PennyLane, and the compiler.

It runs on any machine, and leaves out a peer that isn't installed. docs/performance.md has the
method.
"""

import functools
import importlib.util
import os
import sys
import time

import numpy as np

import ketstream
from benchmarks.timing import alone, best_seconds
from scripts.local_server import LocalServer
from tests.conftest import has_gpu
from tests.support.circuits import layers, layers_states, weights_for

# Or JAX would take most of the card.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def jax_state(x, weights):
    """By hand, with each qubit's two gates fused, and each line of CX as one permutation."""
    import jax.numpy as jnp

    index = jnp.arange(1 << len(x))
    state = (index == 0).astype(complex)
    for w, b in weights:
        for q in range(len(x)):
            half, turn = w[q] * x[q] / 2, jnp.exp(0.5j * b[q])
            cos, sin = jnp.cos(half), jnp.sin(half)
            zero, one = jnp.moveaxis(state.reshape(1 << q, 2, -1), 1, 0)
            state = jnp.stack([(cos * zero - sin * one) / turn, (sin * zero + cos * one) * turn], 1)
        state = state.ravel()[index ^ index >> 1]
    return state


def pennylane_gates(x, weights):
    import pennylane as qml

    if hasattr(x, "device") and str(x.device) != "cpu":  # Or the state would start on the host.
        start = x.new_zeros(1 << x.shape[1]) + 0j
        start[0] = 1
        qml.StatePrep(start, range(x.shape[1]), validate_norm=False)

    qubits = x.shape[-1]
    for w, b in weights:
        for q in range(qubits):
            qml.RY(w[q] * x[..., q], q)
            qml.RZ(b[q], q)
        for q in range(qubits - 1):
            qml.CNOT([q, q + 1])


def with_jax(rows, weights, _on_gpu):
    import jax

    jax.config.update("jax_enable_x64", True)
    arrays = jax.device_put((rows, weights))
    run = jax.jit(jax.vmap(jax_state, (0, None)))
    return len(rows), lambda: run(*arrays).block_until_ready()


def with_pennylane(rows, weights, on_gpu):
    """default.qubit on PyTorch with broadcasting, or on the CPU lightning.qubit on a few rows."""
    import pennylane as qml
    import torch

    @qml.qnode(qml.device("default.qubit" if on_gpu else "lightning.qubit", wires=rows.shape[1]))
    def states_of(x, weights):
        pennylane_gates(x, weights)
        return qml.state()

    if not on_gpu:
        return len(rows[:32]), lambda: states_of(rows[:32], weights)
    tensors = [torch.from_numpy(each).cuda() for each in (rows, weights)]
    return len(rows), lambda: (states_of(*tensors), torch.cuda.synchronize())[0]


def rate_of(make, qubits, on_gpu):
    """Rows a second, with one state checked. `make` gives a count of rows and a call for them."""
    weights = weights_for(layers(qubits))
    rows = np.random.default_rng(1).normal(size=(1 << (26 if on_gpu else 22) - qubits, qubits))
    count, call = make(rows, weights, on_gpu)
    first = call()[:1]
    first = first.cpu() if hasattr(first, "cpu") else first
    first = first.numpy() if hasattr(first, "numpy") else first
    assert np.abs(first - layers_states(rows[:1], weights)).max() < 1e-12
    return count / best_seconds(call, 5)


def rates_of(make, on_gpu):
    return {
        each: rate_of(make, each, on_gpu) for each in ([10, 12, 16, 20] if on_gpu else [10, 16])
    }


def with_ketstream(client, rows, weights, on_gpu):
    circuit, device = layers(rows.shape[1]), "cuda" if on_gpu else None
    return len(rows), lambda: client.encode(rows, circuit, weights=weights, device=device)


def time_compiler(client):
    """A call with no rows, so that only the circuit's sending and compiling count."""
    for qubits, count in [(4, 910), (12, 286), (20, 170), (30, 113), (20, 1695)]:
        circuit = layers(qubits, count)
        rows, weights = np.empty((0, qubits)), weights_for(circuit)
        start = time.perf_counter()
        client.encode(rows, circuit, weights=weights)
        print(f"{circuit!r} is sent and compiled in {time.perf_counter() - start:.3f} s")


def main(peers):
    on_gpu = has_gpu()
    theirs = {
        name: alone(rates_of, make, on_gpu)
        for name, make in [("jax", with_jax), ("pennylane", with_pennylane)]
        if name in peers and importlib.util.find_spec(name)
    }
    with LocalServer() as server, ketstream.Client(server.unix) as client:
        print(client.describe().devices[0].model)
        print(f"qubits {'':10}{'rows a second':>14}{'x slower':>10}")
        ours = rates_of(functools.partial(with_ketstream, client), on_gpu)
        for qubits in ours:
            for name, rates in {"Ketstream": ours, **theirs}.items():
                rate = rates[qubits]
                print(f"{qubits:6} {name:10}{rate:14,.0f}{ours[qubits] / rate:10.1f}")
        time_compiler(client)


if __name__ == "__main__":
    main(sys.argv[1:] or ["jax", "pennylane"])
