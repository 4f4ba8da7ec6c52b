"""Times a training step under jax.jit beside TensorCircuit-NG, and checks both gradients.

It runs on a GPU if there is one, or on the device that its argument names: cpu or cuda. It needs
the packages tensorcircuit-ng and omeco. docs/performance.md has the method.
"""

import os
import sys

import numpy as np

from benchmarks.layered import Case, with_a_chain_in_jax, with_ketstream, with_tensorcircuit
from benchmarks.small_steps import model_of
from benchmarks.timing import alone, in_turn
from tests.conftest import has_gpu

# Each case has its target, as a multiple of the peer's speed.
TARGETS = {
    "cpu": {
        Case("ladder", 4, 12, 32): 2,
        Case("ladder", 4, 16, 32): 8,
        Case("ladder", 8, 16, 32): 2,
        Case("ring", 6, 14, 32): 6,
        Case("ladder", 4, 100, 32): None,
    },
    "cuda": {
        Case("ladder", 4, 4, 32): 2,
        Case("ladder", 4, 8, 256): 3,
        Case("ladder", 4, 8, 4096): 4,
        Case("ladder", 4, 12, 256): 3,
        Case("ladder", 4, 16, 256): 4,
        Case("ladder", 4, 20, 32): 8,
        Case("bricks", 6, 20, 32): 8,
        Case("ladder", 8, 16, 256): 2,
        Case("ladder", 8, 20, 32): 2,
        Case("ring", 6, 8, 256): 3,
        Case("ring", 6, 16, 256): 3,
        Case("ring", 6, 20, 16): 3,
        Case("ladder", 4, 100, 256): 4,
    },
}


def choose_device(device):
    device = device or ("cuda" if has_gpu() else "cpu")
    os.environ.update(JAX_PLATFORMS=device, KETSTREAM_DEVICES="cpu" if device == "cpu" else "0")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    print(alone(model_of, device))
    return device


def verdict(ratio, target):
    return f", target {target}{' MISSED' * (ratio < target)}" if target else ""


def main(device=None):
    targets = TARGETS[choose_device(device)]
    # Past states, the peer is a chain that is written by hand.
    peers = [with_tensorcircuit if each.qubits <= 30 else with_a_chain_in_jax for each in targets]
    ours = in_turn((with_ketstream, each) for each in targets)
    theirs = in_turn(zip(peers, targets, strict=True))
    print(f"{'ms':42}{'the peer':>10}{'Ketstream':>11}")
    for (case, target), own, other in zip(targets.items(), ours, theirs, strict=True):
        for found, expected in zip(own[1], other[1], strict=True):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9, err_msg=str(case))
        ratio = other[0] / own[0]
        times = f"{other[0] * 1e3:10.2f}{own[0] * 1e3:11.2f}"
        print(f"{case!s:42}{times}  {ratio:.1f} x{verdict(ratio, target)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
