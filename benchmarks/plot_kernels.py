"""Draws the table of kernel times in docs/performance.md as docs/kernels.png."""

import re

import matplotlib.pyplot as plt

from scripts.local_server import ROOT

QUBITS = [4, 10, 12, 16, 20, 24]
PANELS = ["amplitude", "basis", "angle", "iqp"]


def main():
    page = (ROOT / "docs/performance.md").read_text()
    figure, axes = plt.subplots(
        1, len(PANELS), figsize=(11, 3.4), sharey=True, layout="constrained"
    )
    for axis, encoding in zip(axes, PANELS, strict=True):
        for name, cells in re.findall(rf"(?m)^\| `{encoding}` \| ([A-Z]\w+) \|(.*)\|$", page):
            axis.plot(QUBITS, [float(cell) for cell in cells.split("|")], "o-", label=name)
        kind = "amplitude" if encoding == "amplitude" else "write"
        floor = re.search(rf"(?s)\*\*{kind} floor\*\*.*?([\d.]+) ms", page)[1]
        axis.axhline(float(floor), color="grey", linestyle=":", label="floor")
        axis.set(title=encoding, xlabel="qubits", xticks=QUBITS, yscale="log")
    axes[0].set_ylabel("ms for 1 GiB of states, NVIDIA H200")
    axes[0].yaxis.set_major_formatter("{x:g}")
    axes[0].legend()
    figure.savefig(ROOT / "docs/kernels.png", dpi=90)


if __name__ == "__main__":
    main()
