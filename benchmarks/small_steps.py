"""Times a training step of small circuits beside default.qubit under jax.jit, and checks both.

It runs on a GPU if there is one, or on the device that its argument names: cpu or cuda.
docs/performance.md has the method.
"""

import functools
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

import ketstream
from benchmarks.circuits import pennylane_gates
from benchmarks.timing import alone, best_seconds
from tests.conftest import has_gpu

# default.qubit keeps a state for each gate, so it gets at most this many amplitudes in all. Its
# time for more rows is scaled up from those.
MOST_PEER_AMPLITUDES = {"cpu": 1 << 16, "cuda": 1 << 22}
TURNS, TURN_SECONDS = 7, 0.015


def entangling(x, w):
    import pennylane as qml

    qml.AngleEmbedding(x, range(w.shape[1]))
    qml.StronglyEntanglingLayers(w, range(w.shape[1]))


def reuploading(x, w):
    import pennylane as qml

    qubits = w.shape[1]
    for layer in w:
        for q in range(qubits):
            qml.RX(x[..., q] * layer[q, 0] + layer[q, 1], q)
        for q in range(qubits):
            qml.CRY(layer[q, 2], [q, (q + 1) % qubits])


class Case(NamedTuple):
    name: str
    qubits: int
    rows: int

    def gates(self, x, w):
        {"reference": pennylane_gates, "entangling": entangling, "reuploading": reuploading}[
            self.name
        ](x, w)

    def arrays(self):
        random = np.random.default_rng(1)
        shape = (4, 2, self.qubits) if self.name == "reference" else (3, self.qubits, 3)
        weights = random.normal(size=shape)
        return random.normal(size=(self.rows, self.qubits)), weights

    def peer_rows(self, device):
        return min(self.rows, MOST_PEER_AMPLITUDES[device] >> self.qubits)

    def target(self, device):
        """As a multiple of default.qubit's speed."""
        own = {(4, 32): 4, (4, 256): 5, (6, 32): 5, (8, 32): 8} if self.name == "reference" else {}
        return own.get(self[1:], 3) if device == "cpu" and self.qubits <= 8 else None


CASES = sorted(
    [
        *(Case("reference", q, rows) for q in (1, 2, 4, 8, 12) for rows in (1, 32, 4096)),
        *(Case("reference", *size) for size in [(2, 900), (4, 256), (6, 32), (10, 256)]),
        *(
            Case(name, *size)
            for name in ("entangling", "reuploading")
            for size in [(2, 1), (2, 4096), (4, 32), (6, 256)]
        ),
    ],
    key=lambda case: (case.name != "reference", case),
)


def jitted_steps(values_of, rows_of):
    """For each case, a step. They are compiled together, which is most of this benchmark's time."""
    import jax

    jax.config.update("jax_enable_x64", True)

    def arrays_of(case):
        rows, weights = case.arrays()
        return jax.device_put((rows[: rows_of(case)], weights))

    def lowered(case):
        values = values_of(case)
        gradient = jax.jit(jax.grad(lambda x, w: (values(x, w) ** 2).sum(), (0, 1)))
        return gradient.lower(*arrays_of(case))

    def step(program, arrays):
        gradients = program(*arrays)
        gradients[1].block_until_ready()
        return gradients

    shapes = [case._replace(rows=rows_of(case)) for case in CASES]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        widest_first = sorted(set(shapes), key=lambda case: -case.qubits)
        programs = {case: pool.submit(lowered(case).compile) for case in widest_first}
    return [
        functools.partial(step, programs[shape].result(), arrays_of(case))
        for shape, case in zip(shapes, CASES, strict=True)
    ]


def default_qubit(device):
    import jax
    import jax.numpy as jnp
    import pennylane as qml

    # PennyLane 0.45 calls this function by a name that JAX 0.11 has removed.
    jax.core.is_concrete = jax._src.core.is_concrete

    def values_of(case):
        @qml.qnode(qml.device("default.qubit", wires=case.qubits), diff_method="backprop")
        def node(x, w):
            case.gates(x, w)
            return [qml.expval(qml.Z(q)) for q in range(case.qubits)]

        return lambda x, w: jnp.stack(node(x, w))

    return jitted_steps(values_of, lambda case: case.peer_rows(device))


def expectations(framework, case):
    shape = case.arrays()[1].shape
    circuit = ketstream.Circuit.from_pennylane(case.gates, case.qubits, case.qubits, shape)
    client, observables = ketstream.Client("local"), [f"Z{q}" for q in range(case.qubits)]
    return lambda x, w: framework.expect(client, x, circuit, observables=observables, weights=w)


def ours_in_jax(_device):
    import ketstream.jax

    return jitted_steps(functools.partial(expectations, ketstream.jax), lambda case: case.rows)


def ours_in_torch(device):
    import ketstream.torch
    from benchmarks.training import torch_step

    return [
        torch_step(expectations(ketstream.torch, each), *each.arrays(), device) for each in CASES
    ]


def timed(make, device):
    """For each case, a step's microseconds, the rows' gradient and the weights'."""
    steps = make(device)
    # Each turn goes through all cases, so that a busy spell of the machine spoils only one of each.
    turns = [[best_seconds(step, 1, TURN_SECONDS) for step in steps] for _ in range(TURNS)]
    return [
        (1e6 * seconds, *(np.array(each.tolist()) for each in step()))
        for seconds, step in zip(np.min(turns, 0).tolist(), steps, strict=True)
    ]


def model_of(_device):
    return ketstream.Client("local").describe().devices[0].model


def main(device):
    os.environ.update(JAX_PLATFORMS=device, KETSTREAM_DEVICES="cpu" if device == "cpu" else "0")
    columns = [alone(timed, make, device) for make in (default_qubit, ours_in_jax, ours_in_torch)]
    print(alone(model_of, device))
    print(f"{'µs':34}{'default.qubit':>14}{'ours in JAX':>14}{'in PyTorch':>14}")
    for case, theirs, *ours in zip(CASES, *columns, strict=True):
        rows = case.peer_rows(device)
        for _, of_rows, of_weights in ours:
            assert np.abs(of_rows[:rows] - theirs[1]).max() < 1e-9
            expected = theirs[2] if rows == case.rows else ours[0][2]
            assert np.abs(of_weights - expected).max() < 1e-9
        times = theirs[0] * case.rows / rows, *(each[0] for each in ours)
        ratio, target = times[0] / times[1], case.target(device)
        verdict = f", target {target}{' MISSED' * (ratio < target)}" if target else ""
        cells = "".join(f"{each:14,.0f}" for each in times)
        title = "{}, {} qubits, {} rows".format(*case)
        print(f"{title:34}{cells}  {ratio:.2f} x in JAX{verdict}")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "cuda" if has_gpu() else "cpu")
