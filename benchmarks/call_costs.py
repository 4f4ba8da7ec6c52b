"""Times what a call costs in PyTorch, with a circuit so small that little else counts.

A step is compared with the same graph round an autograd.Function that computes nothing. The steps
take turns, so that each sees the same machine. docs/performance.md has the method.
"""

import numpy as np
import torch

import ketstream
from benchmarks.timing import best_seconds
from benchmarks.training import torch_step, with_ketstream
from scripts.local_server import LocalServer
from tests.conftest import has_gpu
from tests.support.circuits import layers, layers_states, weights_for

QUBITS, ROWS = 4, 32
TURNS = 15
TURN_SECONDS = 0.05
# What is measured, the step, the step that it is divided by, and the most that the ratio should be.
RATIOS = [
    ('"local"', ("local", "cpu"), ("empty", "cpu"), 2),
    ("a Unix socket", ("socket", "cpu"), ("empty", "cpu"), 4),
    ('GPU tensors, "local"', ("local", "cuda"), ("empty", "cuda"), 1.5),
    ("GPU tensors, a socket, over host tensors", ("socket", "cuda"), ("socket", "cpu"), 1),
]


class Empty(torch.autograd.Function):
    """Makes the tensors that a real function would, and leaves them unfilled."""

    @staticmethod
    def forward(context, x, w):
        context.save_for_backward(x, w)
        return torch.empty_like(x)

    @staticmethod
    def backward(context, _):
        x, w = context.saved_tensors
        return torch.empty_like(x), torch.empty_like(w)


def expected_gradients(rows, weights):
    """By central differences of the circuit in NumPy."""
    bits = np.arange(1 << QUBITS)[:, None] >> np.arange(QUBITS)[::-1] & 1

    def loss(x, w):
        return np.square(np.abs(layers_states(x, w)) ** 2 @ (1 - 2 * bits)).sum()

    def differences(function, at):
        steps = 1e-5 * np.eye(at.size).reshape(-1, *at.shape)
        return np.reshape([function(at + h) - function(at - h) for h in steps], at.shape) / 2e-5

    return (
        differences(lambda x: loss(x, weights), rows),
        differences(lambda w: loss(rows, w), weights),
    )


def main():
    rows = np.random.default_rng(1).normal(size=(ROWS, QUBITS))
    weights = weights_for(layers(QUBITS))
    expected, steps = expected_gradients(rows, weights), {}
    with LocalServer() as server, ketstream.Client(server.unix) as remote:
        print(remote.describe().devices[0].model)
        clients = {"local": ketstream.Client("local"), "socket": remote}
        for device in ["cpu", "cuda"] if has_gpu() else ["cpu"]:
            steps["empty", device] = torch_step(Empty.apply, rows, weights, device)
            for name, client in clients.items():
                step = steps[name, device] = with_ketstream(client, rows, weights, device)[1]
                for found, wanted in zip(step(), expected, strict=True):
                    assert np.abs(found.cpu().numpy() - wanted).max() < 1e-6
        turns = [
            {key: best_seconds(step, 1, TURN_SECONDS) for key, step in steps.items()}
            for _ in range(TURNS)
        ]
    print(f"{f'{QUBITS} qubits, {ROWS} rows':42}{'µs':>8}{'over µs':>9}{'ratio':>7}")
    for title, step, base, target in RATIOS:
        if step not in steps:
            print(f"{title:42}  needs a GPU")
            continue
        own, other = (1e6 * min(turn[key] for turn in turns) for key in (step, base))
        verdict = f"target {target}{' MISSED' * (own > target * other)}"
        print(f"{title:42}{own:8.0f}{other:9.0f}{own / other:7.2f}  {verdict}")


if __name__ == "__main__":
    main()
