"""Times a training step of small circuits on the CPU, beside default.qubit under jax.jit.

docs/performance.md has the method.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

import ketstream
from benchmarks.circuits import pennylane_gates
from benchmarks.timing import alone, best_seconds
from benchmarks.training import with_ketstream
from tests.support.circuits import layers, weights_for

# The qubits, the rows, and the target as a multiple of default.qubit's speed.
CASES = [(2, 32, 3), (2, 900, 3), (4, 32, 4), (4, 256, 5), (6, 32, 5), (8, 32, 8)]
Step = Callable[[], Any]


def jitted_step(values_of: Callable[..., Any], rows: Any, weights: Any) -> Step:
    import jax

    jax.config.update("jax_enable_x64", True)
    run = jax.jit(jax.grad(lambda x, w: (values_of(x, w) ** 2).sum(), (0, 1)))
    arrays = jax.device_put((rows, weights))
    return lambda: jax.block_until_ready(run(*arrays))


def default_qubit(rows: Any, weights: Any) -> Step:
    import jax.numpy as jnp
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit", wires=rows.shape[1]), diff_method="backprop")
    def node(x: Any, w: Any) -> Any:
        pennylane_gates(x, w)
        return [qml.expval(qml.Z(q)) for q in range(rows.shape[1])]

    return jitted_step(lambda x, w: jnp.stack(node(x, w)), rows, weights)


def ours_in_jax(rows: Any, weights: Any) -> Step:
    import ketstream.jax

    qubits = rows.shape[1]
    expect = functools.partial(
        ketstream.jax.expect,
        ketstream.Client("local"),
        encoding=layers(qubits),
        observables=[f"Z{q}" for q in range(qubits)],
    )
    return jitted_step(lambda x, w: expect(x, weights=w), rows, weights)


def ours_in_torch(rows: Any, weights: Any) -> Step:
    step: Step = with_ketstream(ketstream.Client("local"), rows, weights, "cpu")[1]
    return step


def steps_of(make: Callable[[Any, Any], Step]) -> list[tuple[float, Any]]:
    """For each case, a step's microseconds and the weights' gradient."""
    results = []
    for qubits, count, _ in CASES:
        step = make(
            np.random.default_rng(1).normal(size=(count, qubits)), weights_for(layers(qubits))
        )
        results.append((1e6 * best_seconds(step, 7, 0.1), np.array(step()[1].tolist())))
    return results


def main() -> None:
    os.environ.update(JAX_PLATFORMS="cpu", KETSTREAM_DEVICES="cpu")
    columns = [alone(steps_of, make) for make in (default_qubit, ours_in_jax, ours_in_torch)]
    print(f"{'microseconds':20}{'default.qubit':>14}{'ours in JAX':>14}{'in PyTorch':>14}")
    for (qubits, count, target), *results in zip(CASES, *columns, strict=True):
        times, gradients = zip(*results, strict=True)
        assert np.ptp(gradients, axis=0).max() < 1e-9
        ratio = times[0] / times[1]
        verdict = f"{ratio:.2f} x in JAX, target {target}{' MISSED' * (ratio < target)}"
        cells = "".join(f"{each:14,.0f}" for each in times)
        print(f"{f'{qubits} qubits, {count} rows':20}{cells}  {verdict}")


if __name__ == "__main__":
    main()
