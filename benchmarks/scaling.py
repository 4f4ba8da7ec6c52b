"""Plots a training step's time on the CPU against the number of qubits, beside three peers.

It writes docs/scaling.svg, and needs the packages matplotlib, tensorcircuit-ng and omeco.
docs/performance.md has the method.
"""

import numpy as np

from benchmarks import layered
from benchmarks.fastest_peers import choose_device
from benchmarks.timing import in_turn
from scripts.local_server import ROOT

ROWS, LAYERS = 32, 4
WIDTHS = [2, 4, 8, 12, 16]
# Past those, a ring of this kind has no method but the state vector.
OWN_WIDTHS = {"ladder": [*WIDTHS, 20, 30, 50, 100], "ring": [*WIDTHS, 20]}
SIMULATORS = {
    "Ketstream": layered.with_ketstream,
    "TensorCircuit-NG": layered.with_tensorcircuit,
    "default.qubit": layered.with_default_qubit,
    "lightning.qubit": layered.with_lightning,
}


def rows_for(name, qubits):
    """The time of a peer that takes a row at a time, or keeps every gate's state, is scaled up."""
    if name == "lightning.qubit":
        return 2
    return min(ROWS, (1 << 17) >> qubits) if name == "default.qubit" else ROWS


def milliseconds_of(pattern):
    """For each simulator, a step's time at each of its widths."""
    times, gradients = {}, {}
    for name, make in SIMULATORS.items():
        widths = OWN_WIDTHS[pattern] if name == "Ketstream" else WIDTHS
        cases = [layered.Case(pattern, LAYERS, each, rows_for(name, each)) for each in widths]
        times[name] = {}
        for case, (seconds, (of_rows, _)) in zip(
            cases, in_turn((make, each) for each in cases), strict=True
        ):
            expected = gradients.setdefault(case.qubits, of_rows)[: case.rows]
            np.testing.assert_allclose(of_rows, expected, rtol=0, atol=1e-6)
            times[name][case.qubits] = 1e3 * seconds * ROWS / case.rows
        print(pattern, name, {qubits: round(each, 3) for qubits, each in times[name].items()})
    return times


def main():
    import matplotlib as mpl
    from matplotlib.figure import Figure

    choose_device("cpu")
    figure = Figure((9, 3.8), layout="constrained")
    for axes, pattern in zip(figure.subplots(1, 2, sharey=True), OWN_WIDTHS, strict=True):
        for name, times in milliseconds_of(pattern).items():
            axes.loglog(*zip(*times.items(), strict=True), "o-", label=name, markersize=4)
        axes.set_xticks([], minor=True)
        axes.set_xticks(OWN_WIDTHS[pattern], map(str, OWN_WIDTHS[pattern]))
        axes.set(title=f"CX gates in a {pattern}", xlabel="qubits")
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel(f"ms for a step of {ROWS} rows")
    figure.axes[0].legend()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(ROOT / "docs/scaling.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
