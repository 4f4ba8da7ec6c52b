"""Circuits from Qiskit, against its own Statevector."""

import contextlib
import functools
import operator
import random
import subprocess
import sys

import numpy as np
import pytest

import ketstream

qiskit = pytest.importorskip("qiskit")
from qiskit import QuantumCircuit  # noqa: E402
from qiskit import circuit as qc  # noqa: E402
from qiskit import quantum_info as qi  # noqa: E402
from qiskit.circuit import library as lib  # noqa: E402
from qiskit.circuit.random import random_circuit  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::PendingDeprecationWarning", "ignore:.*sp(lu|solve)"
)

X = qc.ParameterVector("x", 12)


def check(client, circuit, weights=(), reference=None):
    imported = ketstream.Circuit.from_qiskit(circuit, weights=weights)
    draw = np.random.default_rng(0)
    rows, values = draw.uniform(0.1, 0.9, (2, imported.inputs)), draw.normal(size=len(weights))
    inputs = [each for each in circuit.parameters if each not in set(weights)]
    for row, state in zip(rows, client.encode(rows, imported, weights=values), strict=True):
        given = dict(zip(inputs, row, strict=False)) | dict(zip(weights, values, strict=True))
        expected = qi.Statevector((reference or circuit).assign_parameters(given)).data
        assert np.linalg.norm(state - expected) < 1e-10, circuit


def holding(operation, extra=1):
    """After a state with no symmetry, and on qubits out of order."""
    count = operation.num_qubits + extra
    circuit = QuantumCircuit(count)
    for qubit in range(count):
        circuit.u(1 + qubit / 3, 0.2 * qubit, 0.5, qubit)
        circuit.cx(qubit - 1, qubit) if qubit else None
    circuit.append(operation, random.Random(count).sample(range(count), operation.num_qubits))
    return circuit


def test_every_standard_gate_plain_inverted_and_controlled(client):
    for name, gate in lib.get_standard_gate_name_mapping().items():
        if name in ("measure", "reset", "delay"):
            continue
        check(client, holding(gate))
        check(client, holding(gate.inverse()))
        if gate.num_qubits:
            check(client, holding(gate.control(2, ctrl_state=1, annotated=False)))
            check(
                client,
                holding(gate.control(1, ctrl_state=0, annotated=True).inverse(annotated=True)),
            )


def chebyshev():
    circuit = QuantumCircuit(4, global_phase=X[0] / 3)
    for _ in range(2):
        for qubit in range(4):
            circuit.ry((qubit + 1) * X[qubit].arccos(), qubit)
            circuit.crz(X[4 + qubit], qubit, (qubit + 1) % 4)
    return circuit


def nested():
    inner = lib.efficient_su2(2, reps=1)
    inner.global_phase = 0.3
    outer = QuantumCircuit(4)
    outer.h(range(4))
    outer.append(inner.to_gate().control(2, ctrl_state=2, annotated=False), [3, 0, 2, 1])
    outer.append(inner.to_gate().inverse(), [1, 3])
    outer.append(inner.to_instruction(), [0, 2])
    outer.barrier()
    outer.delay(10, 0)
    return outer


def block(operation):
    circuit = QuantumCircuit(operation.num_qubits)
    circuit.append(operation, circuit.qubits)
    return circuit.to_gate()


class Rephased(qc.Gate):
    """A user's gate whose definition lacks its matrix's global phase."""

    def __init__(self, angle):
        super().__init__("rephased", 3, [angle])

    def __array__(self, dtype=None, copy=None):
        return 1j * np.kron(np.eye(4), lib.RXGate(*self.params).to_matrix())

    def _define(self):
        self.definition = QuantumCircuit(3)
        self.definition.rx(*self.params, 0)


class OnlyMatrix(qc.Gate):
    def to_matrix(self):
        return UNITARY.data


PAULIS = qi.SparsePauliOp(["ZZI", "IXY", "III", "YIZ"], [0.5, 1.5, 0.3, -1])
UNITARY = qi.random_unitary(8, seed=1)
LIBRARY = {
    "pauli": lambda: lib.pauli_feature_map(
        5,
        paulis=["X", "ZY", "XZZ"],
        data_map_func=lambda x: functools.reduce(lambda a, b: a * b.sin(), x, 2),
    ),
    "zz": lambda: lib.zz_feature_map(13, reps=2),
    "z": lambda: lib.z_feature_map(3, insert_barriers=True),
    "ZZFeatureMap": lambda: lib.ZZFeatureMap(4, entanglement="sca"),
    "efficient_su2": lambda: lib.efficient_su2(6, entanglement="circular"),
    "EfficientSU2": lambda: lib.EfficientSU2(3),
    "real_amplitudes": lambda: lib.real_amplitudes(14, reps=1),
    "excitation_preserving": lambda: holding(lib.excitation_preserving(3, mode="fsim").to_gate()),
    "n_local": lambda: lib.n_local(4, ["rx", "u"], ["crx", "rzz"], reps=2),
    "pauli_two_design": lambda: lib.pauli_two_design(4, seed=1),
    "qaoa": lambda: lib.qaoa_ansatz(qi.SparsePauliOp(["ZZI", "IZZ"]), reps=2),
    "QAOAAnsatz": lambda: lib.QAOAAnsatz(qi.SparsePauliOp(["ZZI", "IZZ"]), reps=2),
    "evolved": lambda: lib.evolved_operator_ansatz(PAULIS, reps=2),
    "variational": lambda: lib.hamiltonian_variational_ansatz(PAULIS),
    "iqp": lambda: lib.iqp([[1, 2, 3], [2, 4, 1], [3, 1, 5]]),
    "volume": lambda: lib.quantum_volume(5, seed=1),
    "chebyshev": chebyshev,
    "nested": nested,
    "qft": lambda: holding(lib.QFTGate(5)),
    "evolution": lambda: holding(lib.PauliEvolutionGate(PAULIS, X[0])),
    "commuting": lambda: holding(
        lib.PauliEvolutionGate(qi.SparsePauliOp(["XXI", "YYZ", "III"], [1, 2, 3]), X[0])
    ),
    "hamiltonian": lambda: holding(lib.HamiltonianGate(PAULIS.to_matrix(), X[0])),
    "unitary": lambda: holding(lib.UnitaryGate(UNITARY)),
    "controlled unitary": lambda: holding(
        lib.UnitaryGate(qi.random_unitary(4, seed=2)).control(2, annotated=False)
    ),
    "permutation": lambda: holding(lib.PermutationGate([2, 0, 3, 1])),
    "diagonal": lambda: holding(lib.DiagonalGate(np.exp(1j * np.arange(8)))),
    "preparation": lambda: holding(lib.StatePreparation(UNITARY.data[0])),
    "clifford": lambda: holding(qi.random_clifford(3, seed=1)),
    "mcx": lambda: holding(lib.MCXGate(5, ctrl_state=9)),
    "mcphase": lambda: holding(lib.MCPhaseGate(X[0], 4, ctrl_state=6)),
    "mcmt": lambda: holding(lib.MCMTGate(lib.RYGate(0.3), 2, 2)),
    "pauli gate": lambda: holding(lib.PauliGate("XYZ")),
    "power": lambda: holding(lib.RXXGate(X[0]).power(-3, annotated=True)),
    "controlled block with an evolution": lambda: holding(
        block(block(lib.PauliEvolutionGate(PAULIS, 0.7))).control(1, annotated=False)
    ),
    "controlled block with its own matrix": lambda: holding(
        block(Rephased(0.5)).control(1, annotated=False)
    ),
    "projectors": lambda: holding(lib.PauliEvolutionGate(PAULIS, X[0]).control(2, ctrl_state=1)),
    "dirty v-chain": lambda: holding(lib.MCXVChain(3, dirty_ancillas=True)),
    "matrix and definition": lambda: holding(Rephased(0.5)),
    "only to_matrix": lambda: holding(OnlyMatrix("own", 3, [])),
    "root": lambda: holding(lib.iSwapGate().power(0.3, annotated=True)),
}


@pytest.mark.parametrize("name", LIBRARY)
def test_library(client, name):
    check(client, LIBRARY[name]())


@pytest.mark.parametrize("seed", range(4))
def test_random_circuits(client, seed):
    check(client, random_circuit(3 + 3 * seed, 12, seed=seed))


def test_random_expressions(client):
    choose = random.Random(0)

    def draw(depth):
        if depth == 0:
            return choose.choice(X)
        a, b = draw(depth - 1), choose.choice([draw(depth - 1), 0.7])
        a, b = choose.sample([a.sin() * 0.4 + 0.5, b.cos() * 0.4 + 0.5 if b != 0.7 else b], 2)
        both = choose.choice([a + b, a - b, a * b, a / b, a**b])
        name = choose.choice(
            ["tan", "arcsin", "arccos", "arctan", "exp", "log", "abs", "sign", "conjugate"]
        )
        return both - getattr(a if a != 0.7 else b, name)()

    for _ in range(40):
        check(client, holding(lib.RXGate(draw(2)), 0))


@pytest.mark.parametrize("seed", range(3))
def test_expressions_equal_qiskits_own_binding(client, seed):
    """With few parameters and round constants, so that Qiskit simplifies many of them."""
    choose, row = random.Random(seed), [0.3, 0.7, 1.1]
    values = dict(zip(X, row, strict=False))
    of_two = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow]

    def draw(depth):
        if depth == 0:
            return choose.choice(X[:3])
        left = draw(depth - 1)
        if choose.random() < 0.25:
            return getattr(left, choose.choice(["sin", "cos", "arctan", "abs", "__neg__"]))()
        right = choose.choice([draw(depth - 1), draw(0), left, choose.choice([1, 2, -1, 0.5])])
        function, operands = choose.choice(of_two), choose.sample([left, right], 2)
        result = function(*operands)
        if not abs((value := result.bind_all(values)) - value.real) == 0 or abs(value) > 100:
            raise ZeroDivisionError
        return result

    expressions = []
    while len(expressions) < 100:
        with contextlib.suppress(ZeroDivisionError):
            expressions.append(draw(choose.randint(1, 3)))
    circuit = QuantumCircuit(len(expressions))
    for qubit, expression in enumerate(expressions):
        circuit.ry(expression, qubit)
    imported = ketstream.Circuit.from_qiskit(circuit, inputs=X[:3])
    found = client.expect([row], imported, observables=[f"X{at}" for at in range(100)])[0]
    assert found == pytest.approx(
        [np.sin(each.bind_all(values)) for each in expressions], abs=1e-10
    )


def test_a_qiskit_that_stores_expressions_differently_is_refused():
    """The meaning of the opcodes with swapped operands has changed before."""
    code = """
import types, ketstream, qiskit
expression = qiskit.circuit.ParameterExpression
stored = expression._qpy_replay
expression._qpy_replay = property(lambda self: [
    types.SimpleNamespace(op=str(step.op).replace("RSUB", "SUB"), lhs=step.lhs, rhs=step.rhs)
    for step in stored.__get__(self)
])
ketstream.Circuit.from_qiskit(qiskit.QuantumCircuit(1))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MissingExtra: Ketstream can't read the expressions of qiskit" in result.stderr


def test_feature_map_with_weights_and_rows_in_a_chosen_order(client):
    ansatz = lib.efficient_su2(3, reps=1)
    check(client, lib.zz_feature_map(3).compose(ansatz), list(ansatz.parameters)[::-1])
    circuit, w = QuantumCircuit(1), [qc.ParameterVector(name, 2) for name in "ab"]
    circuit.ry(X[0] * w[1][0], 0)
    imported = ketstream.Circuit.from_qiskit(circuit, w, inputs=[X[1], X[0]])
    assert (imported.inputs, imported.weight_shape) == (2, (2, 2))
    assert client.encode([9, 2], imported, weights=[[0, 0], [0.5, 0]])[0] == pytest.approx(
        [np.cos(0.5), np.sin(0.5)]
    )


def test_raw_feature_vector_is_an_amplitude_start(client):
    library = pytest.importorskip("qiskit_machine_learning.circuit.library")
    ansatz = lib.real_amplitudes(3, reps=1)
    check(client, library.raw_feature_vector(8).compose(ansatz), list(ansatz.parameters))
    with pytest.raises(ketstream.InvalidInput, match="raw_feature_vector must come first"):
        ketstream.Circuit.from_qiskit(ansatz.compose(library.raw_feature_vector(8)))


@pytest.mark.parametrize("name", ["a", "z"])
def test_raw_feature_vector_on_some_qubits_and_columns(client, name):
    library = pytest.importorskip("qiskit_machine_learning.circuit.library")
    circuit = QuantumCircuit(3)
    circuit.ry(qc.ParameterVector(name, 1)[0], 1)
    circuit.compose(library.raw_feature_vector(4), [2, 0], inplace=True)
    circuit.cx(1, 0)
    check(client, circuit)


@pytest.mark.parametrize("state", [[0.5, 0.5j, -0.1, 0.7], "+r", 2])
def test_leading_resets_initialize_and_final_measurements(client, state):
    circuit = QuantumCircuit(3, 1)
    circuit.reset(range(3))
    circuit.ry(X[0], 1)
    circuit.initialize(state, [2, 0])
    circuit.cx(1, 2)
    unmeasured = circuit.copy()
    circuit.measure(1, 0)
    for each in (circuit, unmeasured):
        each.crx(X[1], 2, 0)
    circuit.measure_all()
    check(client, circuit, reference=unmeasured)


def test_loops_and_boxes_are_unrolled(client):
    circuit, flat = QuantumCircuit(2), QuantumCircuit(2)
    with circuit.for_loop(range(1, 4)) as i, circuit.box():
        circuit.rxx(i * X[0], 1, 0)
    flat.rxx(6 * X[0], 1, 0)
    check(client, circuit, reference=flat)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("lengths", [[1000] * 4, [2, 10**18]])
def test_loops_count_even_if_they_hold_no_gates(lengths):
    circuit = QuantumCircuit(1)
    with contextlib.ExitStack() as loops:
        for length in lengths:
            loops.enter_context(circuit.for_loop(range(length)))
        circuit.id(0)
    with pytest.raises(ketstream.TooLarge, match="more than 1000000 gates"):
        ketstream.Circuit.from_qiskit(circuit)


@pytest.mark.timeout(60)
def test_an_evolutions_projectors_count_before_they_are_expanded():
    circuit = QuantumCircuit(27)
    circuit.append(lib.PauliEvolutionGate(qi.Pauli("X"), X[0]).control(26), circuit.qubits)
    with pytest.raises(ketstream.TooLarge, match="more than 1000000 gates"):
        ketstream.Circuit.from_qiskit(circuit)


def branch(circuit):
    with circuit.if_test((0, 1)):
        circuit.x(0)


@pytest.mark.parametrize(
    ("add", "text"),
    [
        (lambda c: [c.measure(0, 0), c.cz(1, 0)], "measure: qubit 0 is measured before cz uses it"),
        (lambda c: [c.h(0), c.reset(0)], "reset: qubit 0 is reset after it has been used"),
        (lambda c: [c.h(0), c.initialize([0, 1], 0)], "initialize: qubit 0 is reset after"),
        (branch, "if_else branches on data"),
        (
            lambda c: c.append(qi.Kraus([np.eye(2) * 0.6, np.eye(2) * 0.8]), [0]),
            "kraus is not a unitary",
        ),
        (
            lambda c: c.append(qc.Gate("h", 1, []), [0]),
            "h is not a unitary gate, or has no definition",
        ),
        (lambda c: c.rx(X[0] * 1j, 0), "rx is not unitary"),
        (lambda c: c.rx(10**400, 0), "rx.*too large"),
        (lambda c: c.append(Rephased(X[0]), [0, 1, 2]), "a matrix and a definition that differ"),
        (lambda c: c.append(lib.XGate().power(np.nan, True), [0]), "power of x must be a finite"),
        (lambda c: c.append(lib.XGate().power(X[0], True), [0]), "power of x must be a finite"),
        (
            lambda c: c.append(qc.AnnotatedOperation(qc.Reset(), qc.PowerModifier(0.5)), [0]),
            "reset is not a unitary gate",
        ),
    ],
)
def test_what_is_no_unitary_is_named(add, text):
    circuit = QuantumCircuit(3, 1)
    add(circuit)
    with pytest.raises(ketstream.InvalidInput, match=text):
        ketstream.Circuit.from_qiskit(circuit)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"circuit": "zz"}, "takes a QuantumCircuit"),
        ({"circuit": QuantumCircuit(4097)}, "1 to 4096 qubits"),
        ({"weights": [0.5]}, "must be Qiskit parameters"),
        ({"weights": qc.ParameterVector("x", 1)}, "has none of the weights"),
        ({"weights": set(X[:4])}, "weights must be in an order"),
        ({"weights": [X[0], X[0]]}, "named twice"),
        ({"inputs": X[:2]}, r"x\[4\] is neither an input nor a weight"),
    ],
)
def test_bad_arguments(arguments, text):
    with pytest.raises(ketstream.InvalidInput, match=text):
        ketstream.Circuit.from_qiskit(**{"circuit": chebyshev()} | arguments)


def test_qiskits_kernel_takes_a_circuit(client):
    kernels = pytest.importorskip("qiskit_machine_learning.kernels")
    from ketstream.qiskit import Kernel

    rows = np.random.default_rng(0).uniform(size=(6, 8))
    found = Kernel(ketstream.Circuit.from_qiskit(chebyshev()), server=client).evaluate(rows)
    expected = kernels.FidelityStatevectorKernel(feature_map=chebyshev()).evaluate(rows)
    assert np.abs(found - expected).max() < 1e-10
