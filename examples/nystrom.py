"""Nyström's method: a linear model on features from a few landmark rows stands in for a kernel SVM.

It needs the matrix of all rows against the landmarks, not against each other.

python examples/nystrom.py [ADDRESS]
"""

import sys

from sklearn.datasets import make_moons
from sklearn.decomposition import KernelPCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from ketstream.sklearn import KernelTransformer

ROWS, LANDMARKS = 100_000, 64


def main(address: str = "local") -> None:
    x, y = make_moons(ROWS, noise=0.2, random_state=0)
    x = x[:, [0, 1, 0, 1, 0, 1]] / 2  # Three qubits for each feature.
    x_train, x_test, y_train, y_test = train_test_split(x, y, random_state=0)
    features = make_pipeline(
        KernelTransformer("angle", server=address), KernelPCA(kernel="precomputed")
    ).fit(x_train[:LANDMARKS])
    model = make_pipeline(FrozenEstimator(features), RidgeClassifier(1e-3)).fit(x_train, y_train)
    print(f"{ROWS} rows, {LANDMARKS} landmarks, accuracy {model.score(x_test, y_test):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
