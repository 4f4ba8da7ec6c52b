"""Trains an SVM on scikit-learn's breast-cancer data, with Ketstream's kernel and with Qiskit's.

python examples/svm_breast_cancer.py [ADDRESS]
"""

import sys
import time

from qiskit.circuit.library import zz_feature_map
from qiskit_machine_learning.kernels import FidelityStatevectorKernel
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

from ketstream.sklearn import Kernel

QUBITS = 8


def main(address: str = "local") -> None:
    x, y = load_breast_cancer(return_X_y=True)
    x_train, x_test, y_train, y_test = train_test_split(x, y, random_state=0)
    # Over a wide range of angles, all states would be nearly orthogonal.
    prepare = make_pipeline(StandardScaler(), PCA(QUBITS), MinMaxScaler((0, 0.1))).fit(x_train)
    x_train, x_test = prepare.transform(x_train), prepare.transform(x_test)

    kernels = {
        "Ketstream": Kernel("qiskit-zz", QUBITS, server=address),
        "Qiskit": FidelityStatevectorKernel(feature_map=zz_feature_map(QUBITS)).evaluate,
    }
    predictions = []
    for name, kernel in kernels.items():
        start = time.perf_counter()
        predicted = SVC(kernel=kernel).fit(x_train, y_train).predict(x_test)
        seconds = time.perf_counter() - start
        print(f"{name:10}{seconds:7.3f} s, accuracy {(predicted == y_test).mean():.3f}")
        predictions.append(predicted)
    print(f"predictions that differ: {(predictions[0] != predictions[1]).sum()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
