"""Times PennyLane's and Qiskit's programs with only the device or the class changed.

It runs on a GPU if there is one, or on the device that its first argument names: cpu or cuda.
Further arguments choose among eager, jitted and networks. docs/performance.md has the method.
"""

import importlib
import importlib.util
import os
import sys
import time

import numpy as np

from benchmarks.small_steps import model_of
from benchmarks.timing import alone, best_seconds
from tests.conftest import has_gpu

# Ours, the framework's default, and its fast simulator, each with the package that it needs.
PENNYLANE = {
    "ketstream.qubit": "pennylane",
    "default.qubit": "pennylane",
    "lightning.qubit": "pennylane_lightning",
}
QISKIT = {"ketstream": "qiskit", "Qiskit": "qiskit", "Aer": "qiskit_aer"}
# lightning.qubit fails on the jitted models, whose templates get a batch from vmap.
SIMULATORS = {"eager": PENNYLANE, "jitted": dict([*PENNYLANE.items()][:2]), "networks": QISKIT}
# A slow program gets fewer turns.
TURNS, TURN_SECONDS, MOST_SECONDS = 25, 0.04, 2


def timed(group, simulator):
    """For each program, a step's milliseconds and its result, or None if it can't run there."""
    programs, argument = importlib.import_module(f"benchmarks.programs.{group}").PROGRAMS, simulator
    if group != "networks":
        import pennylane as qml

        def argument(wires):
            return qml.device(simulator, wires=wires)

    steps = {name: step for name, program in programs.items() if (step := program(argument))}
    results = {}
    for name, step in list(steps.items()):
        try:
            results[name] = np.array(step())
        except RuntimeError as error:
            # default.qubit mixes up the devices in some programs.
            if simulator != "default.qubit" or "same device" not in str(error):
                raise
            del steps[name]
    best, spent = dict.fromkeys(steps, np.inf), dict.fromkeys(steps, 0)
    # Each turn goes through all programs, so that a busy spell of the machine spoils one of each.
    for _ in range(TURNS):
        for name in (name for name in steps if spent[name] < MOST_SECONDS):
            start = time.perf_counter()
            best[name] = min(best[name], best_seconds(steps[name], 1, TURN_SECONDS))
            spent[name] += time.perf_counter() - start
    return {
        name: (1e3 * best[name] / getattr(step, "share", 1), results[name])
        for name, step in steps.items()
    }


def at_its_best(group, simulator, device):
    """Beside a GPU, each program gets PyTorch's tensors on whichever device is quicker for it."""
    has_choice = group == "eager" and simulator != "lightning.qubit"
    best = {}
    for place in {"cpu", device} if has_choice else {"cpu"}:
        for name, own in alone(timed, group, simulator, TORCH_DEVICE=place).items():
            best[name] = min(best.get(name, own), own, key=lambda each: each[0])
    return best


def report(group, device):
    present = [name for name, needs in SIMULATORS[group].items() if importlib.util.find_spec(needs)]
    if len(present) < 2:
        print(f"{group}: its framework is not installed")
        return
    columns = [at_its_best(group, name, device) for name in present]
    targets = alone(targets_of, group) if device == "cpu" else {}
    print(f"{group + ', ms':36}" + "".join(f"{name:>17}" for name in present))
    for name, (ours, result) in columns[0].items():
        for column in columns[1:]:
            np.testing.assert_allclose(
                result, column.get(name, (0, result))[1], atol=1e-6, err_msg=name
            )
        ratio, target = columns[1][name][0] / ours, targets.get(name)
        verdict = f", target {target}{' MISSED' * (ratio < target)}" if target else ""
        cells = "".join(f"{each[name][0]:17,.3f}" if name in each else " " * 17 for each in columns)
        print(f"{name:36}{cells}  {ratio:,.2f} x {present[1]}{verdict}")


def targets_of(group):
    return importlib.import_module(f"benchmarks.programs.{group}").TARGETS


def main(device=None, *groups):
    device = device or ("cuda" if has_gpu() else "cpu")
    os.environ.update(JAX_PLATFORMS=device, KETSTREAM_DEVICES="cpu" if device == "cpu" else "0,cpu")
    os.environ.pop("KETSTREAM_SERVER", None)
    print(alone(model_of, device))
    for group in groups or SIMULATORS:
        report(group, device)


if __name__ == "__main__":
    main(*sys.argv[1:])
