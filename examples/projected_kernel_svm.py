"""Trains an SVM with a projected quantum kernel, with Ketstream and with Qiskit.

python examples/projected_kernel_svm.py [ADDRESS]
"""

import sys
import time
from typing import Any

from qiskit.circuit.library import zz_feature_map
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, minmax_scale
from sklearn.svm import SVC

from ketstream.sklearn import ProjectedKernel

QUBITS = 10


def in_qiskit(rows: Any) -> Any:
    observables = [
        SparsePauliOp.from_sparse_list([(pauli, [qubit], 1)], QUBITS)
        for qubit in range(QUBITS)
        for pauli in "XYZ"
    ]
    circuit = zz_feature_map(QUBITS, entanglement="linear")
    job = StatevectorEstimator().run([(circuit, observables, rows[:, None])])
    return job.result()[0].data.evs


def main(address: str = "local") -> None:
    x, y = load_wine(return_X_y=True)
    x = minmax_scale(x[::3, :QUBITS], (0, 0.2))
    x_train, x_test, y_train, y_test = train_test_split(x, y[::3], random_state=0)
    kernel = ProjectedKernel("qiskit-zz", entanglement="linear", gamma=0.5, server=address)
    models = {
        "Ketstream": SVC(kernel=kernel),
        "Qiskit": make_pipeline(FunctionTransformer(in_qiskit), SVC(gamma=0.5)),
    }
    predictions = []
    for name, model in models.items():
        start = time.perf_counter()
        predicted = model.fit(x_train, y_train).predict(x_test)
        seconds = time.perf_counter() - start
        print(f"{name:10}{seconds:7.3f} s, accuracy {(predicted == y_test).mean():.3f}")
        predictions.append(predicted)
    print(f"predictions that differ: {(predictions[0] != predictions[1]).sum()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
