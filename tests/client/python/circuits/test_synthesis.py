"""The gates that importers make for matrices and Hamiltonians."""

import itertools

import numpy as np
import pytest

import ketstream
from ketstream._circuits import gates, synthesis
from ketstream.v1 import encoder_pb2 as pb


def commute(terms):
    """Beyond 8 qubits, only terms that commute have an evolution."""
    try:
        return bool(synthesis.evolution([(each, 1) for each in terms], 1, range(9), None, "it"))
    except ketstream.InvalidInput:
        return False


def test_commutation_agrees_with_comparing_each_pair():
    draw, outcomes = np.random.default_rng(0), set()
    for _ in range(500):
        terms = [
            {qubit: "XYZ"[draw.integers(3)] for qubit in draw.permutation(4)[:2].tolist()}
            for _ in range(draw.integers(1, 5))
        ]
        expected = all(
            sum(a[qubit] != b[qubit] for qubit in a.keys() & b.keys()) % 2 == 0
            for a, b in itertools.combinations(terms, 2)
        )
        assert commute(terms) == expected, terms
        outcomes.add(expected)
    assert outcomes == {True, False}


def test_commutation_reads_each_term_a_few_times():
    reads = itertools.count()

    class Counted(dict):
        def items(self):
            next(reads)
            return super().items()

    terms = [Counted({q: pauli, q + 1: pauli}) for q in range(0, 400, 2) for pauli in "XYZ"]
    assert commute(terms)
    assert next(reads) <= 4 * len(terms)


@pytest.mark.parametrize("qubits", [3, 4])
def test_nearly_unitary_matrix_becomes_the_nearest_unitary(client, qubits):
    size = 1 << qubits
    exact = np.linalg.qr(np.random.default_rng(0).normal(size=(size, 2 * size)).view(complex))[0]
    typed = exact.round(7)
    left, _, right = np.linalg.svd(typed)
    message = pb.Circuit(qubits=qubits, qubit0_is_high=True, inputs=1)
    gates.add_gates(message, synthesis.unitary(typed, range(qubits), "it") * 20)
    (state,) = client.encode([[0.0]], ketstream.Circuit(message))
    expected = np.linalg.matrix_power(left @ right, 20)[:, 0]
    np.testing.assert_allclose(state, expected, rtol=0, atol=1e-12)
