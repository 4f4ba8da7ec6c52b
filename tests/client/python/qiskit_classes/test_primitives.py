"""Estimator, Sampler and EstimatorGradient, against Qiskit's own."""

import pickle

import numpy as np
import pytest

import ketstream

pytest.importorskip("qiskit_machine_learning")
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit import circuit as qc
from qiskit import quantum_info as qi
from qiskit.circuit import library as lib
from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit_machine_learning import gradients

from ketstream._cache import BoundedCache
from ketstream.qiskit import Estimator, EstimatorGradient, Sampler, _circuits

CIRCUIT = lib.zz_feature_map(3).compose(lib.real_amplitudes(3, reps=1))
OBSERVABLES = [
    "ZZI",
    qi.SparsePauliOp(["XIY", "III"], [0.5, 2]),
    {"IZI": -1, "YYX": 3},
    qi.Pauli("-IXZ"),
]
RANDOM = np.random.default_rng(0)


def values(*shape):
    return RANDOM.normal(size=(*shape, CIRCUIT.num_parameters))


def assert_same_results(ours, theirs):
    assert ours.metadata == theirs.metadata
    for found, expected in zip(ours, theirs, strict=True):
        assert (found.metadata, found.data.shape) == (expected.metadata, expected.data.shape)
        for name, array in expected.data.items():
            assert (found.data[name].shape, found.data[name].dtype) == (array.shape, array.dtype)
            np.testing.assert_allclose(found.data[name], array, atol=1e-10)


def check(pubs, server=None, **options):
    both = Estimator(server=server, **options), StatevectorEstimator(**options)
    assert_same_results(*(each.run(pubs).result() for each in both))


def test_pubs_broadcast_as_qiskits_do(either):
    column, bound = [[each] for each in OBSERVABLES], CIRCUIT.assign_parameters(values())
    by_name = dict(zip(CIRCUIT.parameters[::-1], values(2).T, strict=True))
    check(
        [
            (CIRCUIT, OBSERVABLES[0], values()),
            (CIRCUIT, OBSERVABLES[0], values(2, 3)),
            (CIRCUIT, OBSERVABLES, values()),
            (CIRCUIT, OBSERVABLES, values(4)),
            (CIRCUIT, column, values(3)),
            (CIRCUIT, OBSERVABLES, values(3, 1)),
            (CIRCUIT, [column[:2], column[2:]], values(2, 1, 3)),
            (CIRCUIT, OBSERVABLES[1], by_name),
            (CIRCUIT, OBSERVABLES[0], values(0)),
            (bound, OBSERVABLES),
            (QuantumCircuit(1, metadata={"a": 1}), "Z"),
        ],
        either,
    )


def test_precision_adds_qiskits_noise():
    check(
        [(CIRCUIT, OBSERVABLES, values(3, 1)), (CIRCUIT, "ZZZ", values(), 0.5)],
        default_precision=0.1,
        seed=3,
    )


def test_projectors_of_a_sparse_observable():
    observable, row = qi.SparseObservable.from_list([("0+Z", 2), ("r1I", 1)]), values()
    expected = qi.Statevector(CIRCUIT.assign_parameters(row)).expectation_value(
        qi.SparsePauliOp.from_sparse_observable(observable)
    )
    assert Estimator().run([(CIRCUIT, observable, row)]).result()[0].data.evs == pytest.approx(
        expected
    )


def test_pubs_of_one_circuit_are_one_call(monkeypatch):
    calls, expect = [], ketstream.Client.expect
    monkeypatch.setattr(
        ketstream.Client, "expect", lambda *a, **k: calls.append(1) or expect(*a, **k)
    )
    check([(CIRCUIT.copy(), qi.SparsePauliOp("ZXI"), row) for row in values(5)])
    assert len(calls) == 1


def varied(choices):
    """Each choice is 0 or 1, and picks between two things that differ as little as they can."""
    pick, (a, b) = iter(choices), CIRCUIT.parameters[:2]

    def one(*options):
        return options[next(pick)]

    angle, nearly = 0.3, 0.3 + 1e-7
    inner = QuantumCircuit(2, global_phase=one(angle, nearly), name="block")
    inner.rxx(one(a, b), 0, 1)
    circuit = QuantumCircuit(3)
    circuit.h(range(3))
    circuit.ry(one(a - b, b - a) * one(angle, nearly), one(0, 1))
    circuit.append(one(lib.RXGate, lib.RZGate)(one(angle, nearly)), [2])
    circuit.cry(1.0, *one([0, 1], [1, 0]), ctrl_state=one(0, 1))
    circuit.append(inner.to_gate(), one([0, 2], [1, 2]))
    circuit.unitary(lib.RYGate(one(angle, nearly)), 1)
    circuit.append(
        lib.PauliEvolutionGate(qi.SparsePauliOp(one("XY", "YX"), one(angle, nearly)), a), [0, 1]
    )
    return circuit


@pytest.mark.parametrize("seed", range(2))
def test_any_one_change_between_two_calls_gives_the_new_result(seed):
    random = np.random.default_rng(seed)
    choices = random.integers(2, size=13)
    for place in random.permutation(13):
        Estimator().run([(varied(choices), "ZZZ", [0, 0])]).result()
        assert _circuits.known.get(_circuits._key_of_circuit(varied(choices)))
        choices[place] ^= 1
        check([(varied(choices), ["XYZ", "YXI", "IZY"], [0.4, 1.1])])


def test_circuit_that_is_changed_in_place_gives_the_new_result():
    circuit = QuantumCircuit(2)
    for change in [
        lambda: circuit.h(0),
        lambda: circuit.cry(1, 0, 1, ctrl_state=0),
        lambda: circuit.data.pop(0),
        lambda: circuit.append(lib.XGate().power(0.3), [0]),
    ]:
        change()
        check([(circuit, ["ZZ", "XI", "IY"])])


def test_cache_is_used_and_bounded(monkeypatch):
    monkeypatch.setattr(_circuits, "known", BoundedCache(3, 1000))
    assert _circuits.imported(CIRCUIT) is _circuits.imported(CIRCUIT.copy())
    for row in values(5):
        _circuits.imported(CIRCUIT.assign_parameters(row))
    assert len(_circuits.known) == 3


def with_registers():
    """The outcomes are certain, with angles of 0 and pi."""
    circuit = QuantumCircuit(
        QuantumRegister(4), ClassicalRegister(10, "wide"), ClassicalRegister(2, "b")
    )
    for qubit, angle in enumerate(qc.ParameterVector("x", 4)):
        circuit.rx(angle, qubit)
    circuit.measure([3, 0, 1, 3, 0], [0, 9, 4, 11, 4])
    circuit.add_register(ClassicalRegister(1, "unused"))
    return circuit


def test_registers_are_packed_as_qiskits_are(either):
    angles = np.pi * RANDOM.integers(2, size=(2, 3, 4))
    pubs = [
        (with_registers(), angles),
        (with_registers(), angles[0, 0], 3),
        (with_registers(), angles[1]),
    ]
    ours, theirs = (
        each.run(pubs, shots=5).result() for each in (Sampler(server=either), StatevectorSampler())
    )
    for found, expected in zip(ours, theirs, strict=True):
        assert (found.metadata, found.data.shape) == (expected.metadata, expected.data.shape)
        assert dict(found.data.items()) == dict(expected.data.items())


def test_counts_follow_the_probabilities_and_the_seed():
    circuit, row, shots = CIRCUIT.measure_all(inplace=False), values(), 50_000

    def drawn(seed):
        return (
            Sampler(default_shots=shots, seed=seed)
            .run([(circuit, [row, row])])
            .result()[0]
            .data.meas
        )

    counts = drawn(1).get_int_counts(0)
    exact = qi.Statevector(CIRCUIT.assign_parameters(row)).probabilities()
    np.testing.assert_allclose([counts.get(at, 0) / shots for at in range(8)], exact, atol=0.011)
    assert drawn(1) == drawn(1) != drawn(2)
    assert drawn(1)[0] != drawn(1)[1]


def test_what_a_state_vector_cant_do_is_refused():
    circuit = QuantumCircuit(1, 1)
    circuit.measure(0, 0)
    nested = QuantumCircuit(1, 1)
    nested.append(circuit.to_instruction(), [0], [0])
    circuit.h(0)
    for each, cause in [(circuit, "measured before h uses it"), (nested, "decompose it first")]:
        with pytest.raises(ketstream.InvalidInput, match=cause):
            Sampler().run([each]).result()


def test_gradient_equals_the_shift_rules(either):
    other = lib.efficient_su2(3, reps=0)
    circuits, observables = (
        [CIRCUIT, other, CIRCUIT],
        [OBSERVABLES[1], qi.SparsePauliOp("ZZX"), OBSERVABLES[1]],
    )
    arguments = circuits, observables, [values(), RANDOM.normal(size=6), values()]
    chosen = [CIRCUIT.parameters[::-2], None, CIRCUIT.parameters[:1]]
    ours = pickle.loads(pickle.dumps(EstimatorGradient(Estimator(server=either))))
    found = ours.run(*arguments, chosen).result()
    expected = (
        gradients.ParamShiftEstimatorGradient(StatevectorEstimator())
        .run(*arguments, chosen)
        .result()
    )
    assert found.metadata == expected.metadata
    for pair in zip(found.gradients, expected.gradients, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-10)


def test_gradient_refuses_what_it_doesnt_compute():
    class Noisy(StatevectorEstimator):
        pass

    with pytest.raises(ketstream.InvalidInput, match="can't stand for Noisy"):
        EstimatorGradient(Noisy())
    with pytest.raises(ketstream.InvalidInput, match="only real derivatives"):
        EstimatorGradient(derivative_type=gradients.DerivativeType.IMAG)
