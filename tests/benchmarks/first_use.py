"""A private server's start, and estimators that call a kernel often, beside Qiskit's own kernel."""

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


def report(name, action, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    print(f"{name:44}{1e3 * min(times):9.1f} ms")


def main():
    report("first state, from no server", lambda: ketstream.Client("local").encode([1], "angle"), 1)
    x = np.random.default_rng(0).uniform(size=(60, 4))
    ridge = make_pipeline(
        ketstream.sklearn.KernelTransformer(server="local"), KernelRidge(kernel="precomputed")
    )
    report("KernelRidge on 60 rows", lambda: ridge.fit(x, x[:, 0]).predict(x))

    # The sizes of Qiskit's tutorial on Pegasos.
    x, y = make_blobs(20, 2, centers=2, random_state=3)
    x, circuit = minmax_scale(x, (0, np.pi)), z_feature_map(2, reps=1)
    for kernel in [
        ketstream.qiskit.Kernel(circuit, server="local"),
        FidelityStatevectorKernel(feature_map=circuit),
        FidelityQuantumKernel(feature_map=circuit),
    ]:
        model = PegasosQSVC(quantum_kernel=kernel, C=1000, num_steps=100, seed=1)
        report(
            f"Pegasos, {type(kernel).__name__}",
            lambda model=model: model.fit(x[:15], y[:15]).score(x[15:], y[15:]),
        )


if __name__ == "__main__":
    main()
