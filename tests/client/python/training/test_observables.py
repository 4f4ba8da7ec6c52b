"""Observables are read exactly at any scale, and refused early past their limits."""

import functools
import itertools

import numpy as np
import pytest

import ketstream
from ketstream._operations import observables

ROWS = np.random.default_rng(0).normal(size=(2, 16)).view(complex)
STATES = ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True)


def expect(client, given):
    return client.expect(ROWS, "amplitude", 3, observables=given)[:, 0]


@pytest.mark.parametrize("scale", [0, 1e-200, 1e-8, 1, 1e12])
def test_matrix_at_any_scale(client, scale):
    qml = pytest.importorskip("pennylane")
    sparse = pytest.importorskip("scipy.sparse")
    matrix = np.random.default_rng(1).normal(size=(8, 16)).view(complex)
    matrix = scale * (matrix + matrix.conj().T)
    expected = np.einsum("ri,ij,rj->r", STATES.conj(), matrix, STATES).real
    for given in [
        qml.Hermitian(matrix, range(3)),
        qml.SparseHamiltonian(sparse.csr_matrix(matrix), range(3)),
    ]:
        np.testing.assert_allclose(expect(client, given), expected, rtol=1e-12)


def test_small_term_beside_a_large_one(client):
    qml = pytest.importorskip("pennylane")
    given = qml.Hermitian(np.array([[1, 1e-20], [1e-20, -1]]), 0)
    value = client.expect([[1, 1]], "amplitude", 1, observables=given)
    np.testing.assert_allclose(value, [[1e-20]], rtol=1e-12)


def test_what_is_not_hermitian_or_finite_is_refused_at_any_scale(client):
    qml = pytest.importorskip("pennylane")
    info = pytest.importorskip("qiskit.quantum_info")
    for given, text in [
        ({"Z0": 1e-13j}, "not Hermitian"),
        ({"Z0": 1e-20, "X0": 1e-20j}, "not Hermitian"),
        (qml.Hermitian(np.array([[0, 1e-9], [0, 0]]), 0), "not Hermitian"),
        (info.SparsePauliOp("IIZ", 1e-15j), "not Hermitian"),
        ("0.5i X0", "can't read"),
        ({"Z0": complex(1, np.nan)}, "not a finite number"),
        (info.SparsePauliOp("IIZ", np.nan), "not a finite number"),
        (qml.QubitUnitary(np.full((2, 2), np.nan), 0), "not a finite number"),
        ({"Z0": 10**5000}, "too large"),
        (qml.RX(np.zeros(3), 0), "shape"),
        (np.array(3), "it must be text"),
    ]:
        with pytest.raises(ketstream.InvalidInput, match=text):
            expect(client, given)


def test_rounding_error_is_not_taken_for_an_imaginary_part(client):
    for scale in [1e-20, 1, 1e20]:
        found = expect(client, {"Z0": scale, "X1": scale * 1e-16j})
        np.testing.assert_allclose(found, scale * expect(client, "Z0"), rtol=1e-14)


def sparse_pauli_op(count):
    info = pytest.importorskip("qiskit.quantum_info")
    bits = (np.arange(count)[:, None] >> np.arange(20) & 1).astype(bool)
    return info.SparsePauliOp(info.PauliList.from_symplectic(bits, bits))


def pennylane_sum(count):
    qml = pytest.importorskip("pennylane")
    words = itertools.islice(itertools.product("XYZ", repeat=10), count)
    sentence = {qml.pauli.PauliWord(dict(enumerate(word))): 1.0 for word in words}
    return qml.ops.Sum(qml.Z(0), qml.Z(1), _pauli_rep=qml.pauli.PauliSentence(sentence))


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: "Z0 + " * 100_000 + "Z0", "16384 terms"),
        (lambda: "1 + " * 1_000_000 + "1", "16384 terms"),
        (lambda: "Z0 " * 1_000_000, "524288 Pauli factors"),
        (lambda: {f"{number} Z0": 1 for number in range(100_000)}, "16384 terms"),
        (lambda: itertools.islice(itertools.repeat("Z0"), 1_000_000), "16384 terms"),
        (functools.partial(sparse_pauli_op, 300_000), "16384 terms"),
        (lambda: sparse_pauli_op(20_000).paulis, "16384 terms"),
        (functools.partial(pennylane_sum, 20_000), "16384 terms"),
    ],
)
def test_terms_past_the_limit_are_not_read(client, monkeypatch, make, limit):
    given, terms_of, read = make(), observables._terms_of, itertools.count()

    def counted(*arguments):
        terms = terms_of(*arguments)
        assert not isinstance(terms, list) or len(terms) <= 16_384
        return (term for term, _ in zip(terms, read, strict=False))

    monkeypatch.setattr(observables, "_terms_of", counted)
    with pytest.raises(ketstream.TooLarge, match=limit):
        client.expect(np.zeros(20), "angle", 20, observables=given)
    assert next(read) <= 16_385


def test_limit_on_factors():
    string = " ".join(f"Z{qubit}" for qubit in range(4096))
    assert observables.observables_of([string] * 128, "angle", 4096).size == 128
    with pytest.raises(ketstream.TooLarge, match="524288 Pauli factors"):
        observables.observables_of([string] * 128 + ["Z0"], "angle", 4096)
