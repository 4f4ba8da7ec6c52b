"""Times a training step of the reference circuit beside JAX and PennyLane.

It runs on any machine. With arguments, it runs only the peers that they name. docs/performance.md
has the method.
"""

import sys

import numpy as np
import torch

import ketstream
import ketstream.torch
from scripts.local_server import LocalServer
from tests.benchmarks.circuits import jax_state, median_seconds, pennylane_gates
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


def with_jax(rows, weights, _device):
    import jax

    jax.config.update("jax_enable_x64", True)
    qubits = rows.shape[1]

    def loss_of(x, w):
        state = jax_state(x, w)
        squares = state.real**2 + state.imag**2
        halves = [squares.reshape(1 << q, 2, -1).sum((0, 2)) for q in range(qubits)]
        return sum((zero - one) ** 2 for zero, one in halves)

    run = jax.jit(jax.grad(lambda x, w: jax.vmap(loss_of, (0, None))(x, w).sum(), (0, 1)))
    arrays = jax.device_put((rows, weights))
    return len(rows), lambda: jax.block_until_ready(run(*arrays))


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


def compare(server, client, device, qubits, peers):
    circuit, observables = layers(qubits), [f"Z{q}" for q in range(qubits)]
    rows, weights = np.random.default_rng(1).normal(size=(ROWS, qubits)), weights_for(circuit)

    def ours(x, w):
        return ketstream.torch.expect(client, x, circuit, observables=observables, weights=w)

    step = torch_step(ours, rows, weights, device)
    contenders, expected = {"Ketstream": (ROWS, step)}, step()[0].cpu().numpy()
    held = server.metric("memory_bytes", space="device" if device == "cuda" else "host")
    for name in peers:
        make = {"jax": with_jax, "pennylane": with_pennylane}[name]
        count, step = contenders[name] = make(rows, weights, device)
        # lightning.qubit's gradient is good to only about 1e-7.
        assert np.abs(np.array(step()[0].tolist()) - expected[:count]).max() < 1e-6
    # A host's speed drifts, so they take turns.
    turns = {name: [] for name in contenders}
    for _ in range(TURNS):
        for name, (count, step) in contenders.items():
            runs = max(int(TURN_SECONDS / median_seconds(step, 1)), 1)
            turns[name].append(median_seconds(step, runs) * 1e3 * ROWS / count)
    for name, times in turns.items():
        ms, own = np.median(times), np.median(turns["Ketstream"])
        print(f"{qubits:6} {name:10}{ms:10.2f}{min(times):10.2f}{max(times):10.2f}{ms / own:10.2f}")
    print(f"{qubits:6} the server holds {held / 2**20:.0f} MiB")


def main(peers):
    with LocalServer() as server, ketstream.Client(server.unix) as client:
        engine = client.describe().devices[0]
        device = "cuda" if engine.uuid else "cpu"
        heads = "".join(f"{each:>10}" for each in ["ms", "least", "most", "x slower"])
        print(f"{engine.model}\nqubits {'':10}{heads}")
        for qubits in [10, 16] if engine.uuid else [10]:
            compare(server, client, device, qubits, peers)


if __name__ == "__main__":
    main(sys.argv[1:] or ["jax", "pennylane"])
