"""Plots the kernel benchmark's JSON output. The arguments are that file and the image to write."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

PANELS = {
    "Normalise": ["amplitude"],
    "Product": ["angle", "qiskit-z", "basis", "pennylane-basis"],
    "Layered": ["iqp", "qiskit-zz", "pennylane-iqp"],
}
TYPES = {"float64/complex128": "-", "float32/complex64": ":"}


def main(results, image):
    report = json.loads(Path(results).read_text())
    figure, axes = plt.subplots(1, len(PANELS), figsize=(12, 4), layout="constrained")
    for axis, (title, encodings) in zip(axes, PANELS.items(), strict=True):
        for colour, encoding in enumerate(encodings):
            for types, style in TYPES.items():
                prefix = f"{encoding}/{types}/"
                runs = [run for run in report["benchmarks"] if run["name"].startswith(prefix)]
                qubits = [int(run["name"].split("/")[3]) for run in runs]
                label = encoding if style == "-" else None
                axis.plot(qubits, [run["ratio"] for run in runs], f"C{colour}{style}", label=label)
            if colour == 0:
                targets = [run.get("target", float("nan")) for run in runs]
                axis.plot(qubits, targets, "k_", markersize=14, label=f"target for {encoding}")
        axis.set(title=title, xlabel="qubits", ylabel="time / floor", xticks=range(4, 25, 4))
        axis.set_ylim(bottom=0.9)
        axis.legend()
    figure.suptitle(f"{report['context']['gpu']}: complex128 (solid) and complex64 (dotted)")
    figure.savefig(image, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
