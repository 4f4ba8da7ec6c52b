"""The first call of "local", and estimators that call a kernel often, beside Qiskit's kernels."""

import time

import numpy as np
from qiskit.circuit.library import z_feature_map
from qiskit_machine_learning.algorithms import PegasosQSVC
from qiskit_machine_learning.kernels import FidelityQuantumKernel, FidelityStatevectorKernel
from sklearn.datasets import make_blobs
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import minmax_scale

import ketstream.qiskit
import ketstream.sklearn
from benchmarks.timing import alone, best_seconds


def report(name, seconds):
    print(f"{name:44}{1e3 * seconds:9.1f} ms")


def pegasos_seconds(kernel, **options):
    """At the sizes of Qiskit's tutorial on Pegasos."""
    x, y = make_blobs(20, 2, centers=2, random_state=3)
    x, made = minmax_scale(x, (0, np.pi)), kernel(feature_map=z_feature_map(2, reps=1), **options)
    model = PegasosQSVC(quantum_kernel=made, C=1000, num_steps=100, seed=1)
    return best_seconds(lambda: model.fit(x[:15], y[:15]).score(x[15:], y[15:]), 3)


def main():
    for kernel in [FidelityStatevectorKernel, FidelityQuantumKernel]:
        report(f"Pegasos, {kernel.__name__}", alone(pegasos_seconds, kernel))
    start = time.perf_counter()
    ketstream.Client("local").encode([1], "angle")
    report("first state, with loading the library", time.perf_counter() - start)
    report("Pegasos, Ketstream", pegasos_seconds(ketstream.qiskit.Kernel, server="local"))
    x = np.random.default_rng(0).uniform(size=(60, 4))
    ridge = make_pipeline(
        ketstream.sklearn.KernelTransformer(server="local"), KernelRidge(kernel="precomputed")
    )
    report("KernelRidge on 60 rows", best_seconds(lambda: ridge.fit(x, x[:, 0]).predict(x), 3))


if __name__ == "__main__":
    main()
