"""Times a training step of the reference circuit beside JAX and PennyLane.

It runs on any machine. With arguments, it runs only the peers that they name. docs/performance.md
has the method.
"""

import functools
import sys

import numpy as np
import torch

import ketstream
import ketstream.torch
from benchmarks.circuits import jax_state, pennylane_gates
from benchmarks.timing import alone, best_seconds
from scripts.local_server import LocalServer
from tests.conftest import has_gpu
from tests.support.circuits import layers, weights_for

ROWS = 256
TURNS = 7
TURN_SECONDS = 0.4


def torch_step(values_of, rows, weights, device):
    x, w = (torch.tensor(each, device=device, requires_grad=True) for each in (rows, weights))

    def step():
        gradients = torch.autograd.grad(values_of(x, w).square().sum(), (x, w))
        if x.is_cuda:
            torch.cuda.synchronize()
        return gradients

    return step


def jitted_step(loss, rows, weights):
    import jax

    jax.config.update("jax_enable_x64", True)
    run, arrays = jax.jit(jax.grad(loss, (0, 1))), jax.device_put((rows, weights))
    return lambda: jax.block_until_ready(run(*arrays))


def with_jax(rows, weights, _device):
    import jax

    qubits = rows.shape[1]

    def loss_of(x, w):
        state = jax_state(x, w)
        squares = state.real**2 + state.imag**2
        halves = [squares.reshape(1 << q, 2, -1).sum((0, 2)) for q in range(qubits)]
        return sum((zero - one) ** 2 for zero, one in halves)

    def loss(x, w):
        return jax.vmap(loss_of, (0, None))(x, w).sum()

    return len(rows), jitted_step(loss, rows, weights)


def with_pennylane(rows, weights, device):
    """Backpropagation on a GPU, and on the CPU lightning.qubit's adjoint method on a few rows."""
    import pennylane as qml

    qubits = rows.shape[1]

    def gates(x, w):
        pennylane_gates(x, w)
        return [qml.expval(qml.Z(q)) for q in range(qubits)]

    if device == "cuda":
        node = qml.QNode(gates, qml.device("default.qubit", wires=qubits), diff_method="backprop")
    else:
        simulator, rows = qml.device("lightning.qubit", wires=qubits), rows[:16]
        node = qml.QNode(gates, simulator, diff_method="adjoint", device_vjp=True)
    return len(rows), torch_step(lambda x, w: torch.stack(node(x, w)), rows, weights, device)


def with_ketstream(client, rows, weights, device):
    qubits = rows.shape[1]
    circuit, observables = layers(qubits), [f"Z{q}" for q in range(qubits)]

    def values_of(x, w):
        return ketstream.torch.expect(client, x, circuit, observables=observables, weights=w)

    return len(rows), torch_step(values_of, rows, weights, device)


def locally_in_torch(rows, weights, device):
    return with_ketstream(ketstream.Client("local"), rows, weights, device)


def locally_in_jax(rows, weights, _device):
    import ketstream.jax

    qubits, client = rows.shape[1], ketstream.Client("local")
    circuit, observables = layers(qubits), [f"Z{q}" for q in range(qubits)]

    def loss(x, w):
        values = ketstream.jax.expect(client, x, circuit, observables=observables, weights=w)
        return (values**2).sum()

    return len(rows), jitted_step(loss, rows, weights)


# Each has its target on a GPU at 10 qubits, as a multiple of JAX's speed.
LOCAL = {'"local", PyTorch': (locally_in_torch, 3), '"local", jit': (locally_in_jax, 6)}


def steps_of(make, device):
    """For each number of qubits, a step's milliseconds for all rows, and the rows' gradient."""
    results = {}
    for qubits in [10, 16] if device == "cuda" else [10]:
        rows = np.random.default_rng(1).normal(size=(ROWS, qubits))
        count, step = make(rows, weights_for(layers(qubits)), device)
        milliseconds = best_seconds(step, TURNS, TURN_SECONDS) * 1e3 * ROWS / count
        results[qubits] = milliseconds, np.array(step()[0].tolist())
    return results


def main(peers):
    device = "cuda" if has_gpu() else "cpu"
    makers = {"jax": with_jax, "pennylane": with_pennylane}
    steps = {name: alone(steps_of, makers[name], device) for name in peers}
    steps |= {name: alone(steps_of, make, device) for name, (make, _) in LOCAL.items()}
    with LocalServer() as server, ketstream.Client(server.unix) as client:
        print(f"{client.describe().devices[0].model}\nqubits {'':20}{'ms':>10}")
        ours = steps["a server, PyTorch"] = steps_of(
            functools.partial(with_ketstream, client), device
        )
        held = server.metric("memory_bytes", space="device" if device == "cuda" else "host")
    for qubits, (_, expected) in ours.items():
        for name, results in steps.items():
            milliseconds, gradient = results[qubits]
            # lightning.qubit's gradient is good to only about 1e-7.
            assert np.abs(gradient - expected[: len(gradient)]).max() < 1e-6
            line = f"{qubits:6} {name:20}{milliseconds:10.2f}"
            if "jax" in steps and name not in peers:
                ratio = steps["jax"][qubits][0] / milliseconds
                line += f"{ratio:8.2f} x jax"
                if name in LOCAL and (device, qubits) == ("cuda", 10):
                    line += f", target {LOCAL[name][1]}{' MISSED' * (ratio < LOCAL[name][1])}"
            print(line)
    print(f"The server holds {held / 2**20:.0f} MiB after the last.")


if __name__ == "__main__":
    main(sys.argv[1:] or ["jax", "pennylane"])
