"""NumPy on a row's symbols, against NumPy on its numbers."""

import functools
import operator

import numpy as np
import pytest

import ketstream
from tests.support.circuits import check_pennylane

qml = pytest.importorskip("pennylane")

FUNCTIONS = "sin cos tan arcsin arccos arctan exp log sqrt tanh abs sign negative square"


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_function_of_a_value_or_any_array(client, name):
    function = getattr(np, name)

    def gates(x):
        qml.RX(function(x[0]), 0)
        qml.RY(function(x)[1], 0)
        qml.RX(function(np.concatenate([x * x, [0.5]]))[1:].sum(), 0)
        qml.RY(getattr(np, name)(np.array([x[1], x[0]]))[0], 0)
        qml.RX(getattr(qml.numpy, name)(qml.numpy.array([0.5, 0.25]) * x)[0], 0)

    rows = [[0.3, 0.8]] if name in ("log", "sqrt") else [[0.3, -0.8], [-0.2, 0]]
    check_pennylane(client, gates, 1, 2, rows=rows)


def test_real_and_imaginary_parts(client):
    def gates(x):
        qml.RX(np.imag(2j * x)[0] + np.real(1j * x)[1] + np.imag(x[0] / 1j) + np.real(x[1]), 0)

    check_pennylane(client, gates, 1, 2)


def test_log1p_of_a_small_value(client):
    rows = [[1e-12], [-3e-17], [0]]
    check_pennylane(client, lambda x: qml.RX(np.log1p(x[0]) * 1e12, 0), 1, 1, rows=rows)


SIZE = 4100
LONG = {
    "matrix product": lambda x, w: x @ w,
    "dot": lambda x, w: np.dot(w, x),
    "sum": lambda x, w: np.sum(x * w),
    "product": lambda x, w: np.prod(1 + x * w / 100),
    "Python's sum": lambda x, w: sum(a * b for a, b in zip(x, w, strict=True)),
    "from the right": lambda x, w: functools.reduce(lambda total, term: term + total, x * w),
    "differences": lambda x, w: functools.reduce(operator.sub, x * w),
    "running sums": lambda x, w: np.cumsum(x * w).mean(),
    "norm": lambda x, w: np.linalg.norm(x - w),
}


@pytest.mark.parametrize("name", LONG)
def test_sum_or_product_longer_than_the_nesting_limit(client, name):
    check_pennylane(client, lambda x, w: qml.RY(LONG[name](x, w), 0), 1, SIZE, SIZE)


@pytest.mark.parametrize("seed", range(5))
def test_long_chains_that_share_their_parts(client, seed):
    def gates(x):
        draw, totals = np.random.default_rng(seed), list(x)
        for _ in range(600):
            term = (
                totals[draw.integers(len(totals))] if draw.random() < 0.03 else x[draw.integers(4)]
            )
            last = totals[-1]
            totals.append([last + term, term + last, last - term][draw.integers(3)])
        for total in totals[::50]:
            qml.RY(total / 1000, 0)
            qml.S(0)

    check_pennylane(client, gates, 1)


def test_short_sum_keeps_its_order():
    circuit = ketstream.Circuit.from_pennylane(lambda x: qml.RY(sum(x), 0), 1, 4)
    assert "RY(x[0] + x[1] + x[2] + x[3])" in str(circuit)
