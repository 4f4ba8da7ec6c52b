"""Every kind of operation on the device, with other values on a second call, and in batches."""

import numpy as np
import pytest

qml = pytest.importorskip("pennylane")
sparse = pytest.importorskip("scipy.sparse")

from ketstream.pennylane._structure import Structure  # noqa: E402
from tests.support.qnodes import assert_same, check, on_both  # noqa: E402

X, Y, Z = qml.X, qml.Y, qml.Z
WIRES = [3, "a", 0, "b", 7, 1]
A, B, C, D, E, F = WIRES
GATES = sorted(
    name
    for name in qml.ops.qubit.__ops__ | set(qml.ops.op_math.controlled_qubit_ops)
    if isinstance(getattr(getattr(qml, name, None), "num_wires", None), int)
    and isinstance(getattr(qml, name).num_params, int)
    and name not in ("AmplitudeDamping", "Hermitian")
)


def unitary(x, wires):
    size = 1 << wires
    return np.linalg.qr(np.cos(np.arange(2 * size**2) ** 2 * x).view(complex).reshape(size, size))[
        0
    ]


def unit(values):
    return values / np.linalg.norm(values, axis=-1, keepdims=True)


class Own(qml.operation.Operation):
    """It keeps a value outside its parameters, and its decomposition lacks a phase."""

    def __init__(self, angle, hidden, wires):
        super().__init__(angle, wires=wires)
        self.hidden = hidden

    def matrix(self, wire_order=None):
        return qml.RY(self.data[0] + self.hidden, self.wires).matrix(wire_order) * 1j

    def decomposition(self):
        return [qml.RY(self.data[0] + self.hidden, self.wires)]


class OwnTemplate(qml.operation.Operation):
    @staticmethod
    def compute_decomposition(angles, wires):
        return [qml.RX(each, wire) for each, wire in zip(angles, wires, strict=True) if each > 0]


def block(weights, wires):
    qml.CRX(weights[0], wires)
    qml.RY(weights[1], wires[0])


def shaped(x, *shape):
    return np.resize(x, shape)


CASES = {
    "AngleEmbedding": lambda x: qml.AngleEmbedding(x[:4], WIRES, "Y"),
    "IQPEmbedding": lambda x: qml.IQPEmbedding(x[:3], WIRES[:3], 2, [[C, A], [A, B]]),
    "QAOAEmbedding": lambda x: qml.QAOAEmbedding(x[:2], shaped(x, 2, 6), WIRES[:3], "Z"),
    "BasisEmbedding": lambda x: qml.BasisEmbedding((x[:4] > 0).astype(int), WIRES[:4]),
    "BasisState": lambda x: qml.BasisState(int(abs(x[0]) * 5) % 8, WIRES[:3]),
    "later AmplitudeEmbedding": lambda x: qml.AmplitudeEmbedding(x[:3], [B, A], pad_with=0.5),
    "Mottonen": lambda x: qml.MottonenStatePreparation(unit(x[:8].view(complex)), [B, D]),
    "ArbitraryStatePreparation": lambda x: qml.ArbitraryStatePreparation(x[:6], [A, B]),
    "Superposition": lambda x: qml.Superposition(unit(x[:2]), [[0, 1], [1, 1]], [A, B], C),
    "QROMStatePreparation": lambda x: qml.QROMStatePreparation(unit(abs(x[:2])), [A], [B, C]),
    "StronglyEntanglingLayers": lambda x: qml.StronglyEntanglingLayers(
        shaped(x, 2, 3, 3), WIRES[:3], [2, 1], qml.CZ
    ),
    "BasicEntanglerLayers": lambda x: qml.BasicEntanglerLayers(shaped(x, 2, 4), WIRES[:4], qml.RZ),
    "RandomLayers": lambda x: qml.RandomLayers(shaped(x, 2, 4), WIRES[:4], seed=int(x[0] > 0)),
    "SimplifiedTwoDesign": lambda x: qml.SimplifiedTwoDesign(x[:3], shaped(x, 1, 2, 2), WIRES[:3]),
    "ParticleConservingU1": lambda x: qml.ParticleConservingU1(shaped(x, 1, 1, 2), [A, B], (1, 0)),
    "ParticleConservingU2": lambda x: qml.ParticleConservingU2(shaped(x, 1, 3), [A, B], (1, 0)),
    "GateFabric": lambda x: qml.GateFabric(shaped(x, 1, 1, 2), WIRES[:4], [1, 1, 0, 0], True),
    "ArbitraryUnitary": lambda x: qml.ArbitraryUnitary(shaped(x, 15), [A, B]),
    "SpecialUnitary": lambda x: qml.SpecialUnitary(shaped(x, 15), [A, B]),
    "UCCSD": lambda x: qml.UCCSD(
        x[:2], WIRES[:4], [[A, B, C]], [[[A, B], [C, D]]], np.array([1, 1, 0, 0])
    ),
    "kUpCCGSD": lambda x: qml.kUpCCGSD(shaped(x, 1, 6), WIRES[:4], init_state=[1, 1, 0, 0]),
    "AllSinglesDoubles": lambda x: qml.AllSinglesDoubles(
        x[:2], WIRES[:4], np.array([1, 1, 0, 0]), [[A, C]], [WIRES[:4]]
    ),
    "BasisRotation": lambda x: qml.BasisRotation([A, B], unitary(x[0], 1)),
    "MPS": lambda x: qml.MPS(WIRES[:3], 2, block, 2, shaped(x, 2, 2)),
    "TTN": lambda x: qml.TTN(WIRES[:4], 2, block, 2, shaped(x, 3, 2)),
    "MERA": lambda x: qml.MERA(WIRES[:4], 2, block, 2, shaped(x, 5, 2)),
    "IQP": lambda x: qml.IQP(x[:2], 2, [[[0]], [[0, 1]]], False),
    "QFT": lambda x: [qml.QFT(WIRES), qml.adjoint(qml.AQFT(1, WIRES[:4]))],
    "Grover": lambda x: [qml.FlipSign([1, 0], [A, B]), qml.GroverOperator(WIRES[:4])],
    "Permute": lambda x: qml.Permute([C, A, B], [A, B, C]),
    "Adder": lambda x: qml.Adder(int(abs(x[0]) * 9), WIRES[:3], 7, [D, E]),
    "OutAdder": lambda x: qml.OutAdder([A], [B], [C, D]),
    "IntegerComparator": lambda x: qml.IntegerComparator(1 + int(x[0] > 0), WIRES[:3]),
    "MultiControlledX": lambda x: qml.MultiControlledX(WIRES[:5], (x[:4] > 0).tolist()),
    "Select": lambda x: qml.Select([qml.RX(x[0], C), qml.RY(x[1], D)], [A]),
    "SelectPauliRot": lambda x: qml.SelectPauliRot(x[:4], [A, B], C, "Y"),
    "QROM": lambda x: qml.QROM(["01", "11"], [A], [B, C], [D, E]),
    "PrepSelPrep": lambda x: qml.PrepSelPrep(qml.dot(x[:2], [X(B), Z(C)]), [A]),
    "Qubitization": lambda x: qml.Qubitization(qml.dot(x[:2], [X(B), Z(C)]), [A]),
    "Reflection": lambda x: qml.Reflection(qml.RY(x[0], A) @ qml.H(B), x[1]),
    "AmplitudeAmplification": lambda x: qml.AmplitudeAmplification(qml.RY(x[0], A), Z(A), 2),
    "phase estimation": lambda x: qml.QuantumPhaseEstimation(qml.RX(x[0], A), None, [B, C]),
    "ControlledSequence": lambda x: qml.ControlledSequence(qml.RX(x[0], A), [B, C]),
    "BlockEncode": lambda x: qml.BlockEncode(shaped(x, 2, 2) / 9, [A, B]),
    "FABLE": lambda x: qml.FABLE(shaped(x, 2, 2) / 9, [A, B, C]),
    "QSVT": lambda x: qml.QSVT(qml.RX(x[0], A), [qml.PCPhase(each, 1, A) for each in x[1:4]]),
    "PCPhase": lambda x: qml.PCPhase(x[0], 3, [A, B, C]),
    "PauliRot": lambda x: qml.PauliRot(x[0], "XIY" if x[1] > 0 else "ZZX", [A, B, C]),
    "MultiRZ": lambda x: [qml.MultiRZ(x[0], WIRES), qml.GlobalPhase(x[1])],
    "ApproxTimeEvolution": lambda x: qml.ApproxTimeEvolution(qml.dot(x[:2], [X(A), Z(A)]), x[2], 2),
    "CommutingEvolution": lambda x: qml.CommutingEvolution(qml.dot(x[:2], [X(A), Z(B)]), x[2]),
    "TrotterProduct": lambda x: qml.TrotterProduct(qml.dot(x[:2], [X(A), Z(A)]), x[2], 2, 2),
    "QDrift": lambda x: qml.QDrift(qml.dot(x[:2], [X(A), Z(A)]), x[2], 3, seed=1),
    "evolve": lambda x: qml.evolve(x[0] * X(A) + Z(A) @ Y(B), x[1]),
    "exp": lambda x: qml.exp(X(A) @ Y(B), 1j * x[0]),
    "exp that isn't unitary": lambda x: [qml.exp(X(A), x[0] / 3), qml.RY(x[1], A)],
    "sum": lambda x: qml.sum(X(A), Z(A)) / 3,
    "product": lambda x: qml.ctrl(qml.adjoint(qml.RX(x[0], A) @ qml.RY(x[1], A)), B),
    "powers": lambda x: [qml.pow(qml.RX(x[0], A), 3), qml.pow(qml.Rot(*x[:3], B), 0.3)],
    "varying exponent": lambda x: X(A) ** x[0],
    "controlled template": lambda x: qml.ctrl(qml.AngleEmbedding(x[:2], [A, B]), [C, D], [0, 1]),
    "adjoint preparation": lambda x: qml.adjoint(qml.StatePrep(unit(x[:4]), [A, B])),
    "small matrix": lambda x: qml.QubitUnitary(unitary(x[0], 3), [C, A, B]),
    "large matrix": lambda x: [qml.QubitUnitary(unitary(x[0], 5), WIRES[:0:-1]), qml.H(A)],
    "sparse matrix": lambda x: qml.QubitUnitary(sparse.csr_matrix(unitary(x[0], 2)), [C, A]),
    "controlled matrix": lambda x: qml.ControlledQubitUnitary(unitary(x[0], 1), WIRES, x[:5] > 0),
    "diagonal": lambda x: qml.DiagonalQubitUnitary(np.exp(1j * x[:4]), [B, A]),
    "projector": lambda x: [qml.Projector([1], A), qml.CRX(x[0], [A, B])],
    "own class": lambda x: Own(0.3, x[0], A),
    "own template": lambda x: OwnTemplate(x[:3], [A, B, C]),
    "no gates": lambda x: [qml.Barrier(WIRES), qml.Snapshot(), qml.Identity(A), qml.WireCut(B)],
}


def scrambled(gates):
    def function(x):
        for number, wire in enumerate(WIRES):
            qml.Rot(number + 1, 2 - number, 0.5, wire)
        gates(x)
        return qml.state()

    return function


@pytest.mark.parametrize("name", CASES)
def test_operation_equals_default_qubit_on_each_call(name):
    ours, theirs = on_both(scrambled(CASES[name]), WIRES)
    for x in np.random.default_rng(3).uniform(-3, 3, (3, 12)):
        assert_same(ours(x), theirs(x))


@pytest.mark.parametrize("name", GATES)
def test_gate_equals_default_qubit_alone_and_in_batches(name):
    kind = getattr(qml, name)

    def gates(x):
        arguments = *x[: kind.num_params], WIRES[: kind.num_wires]
        kind(*arguments)
        qml.ctrl(qml.adjoint(kind(*arguments)), F)

    ours, theirs = on_both(scrambled(gates), WIRES)
    random = np.random.default_rng(0)
    for shape in [(3,), (3,), (3, 4), (3, 1)]:
        x = random.uniform(-7, 7, shape)
        assert_same(ours(x), theirs(x))


BATCHED = {
    "AngleEmbedding": lambda x: qml.AngleEmbedding(x[:, :4], WIRES[:4]),
    "IQPEmbedding": lambda x: qml.IQPEmbedding(x[:, :3], WIRES[:3]),
    "QAOAEmbedding": lambda x: qml.QAOAEmbedding(x[:, :2], shaped(x[0], 1, 3), [A, B]),
    "layers": lambda x: qml.StronglyEntanglingLayers(x.reshape(-1, 2, 2, 3), [A, B]),
    "basic layers": lambda x: qml.BasicEntanglerLayers(x.reshape(-1, 4, 3), [A, B, C]),
    "some parameters": lambda x: qml.Rot(0.3, x[:, 0], x[0, 1], A),
    "PauliRot": lambda x: qml.PauliRot(x[:, 0], "XY", [A, B]),
    "global phase": lambda x: qml.GlobalPhase(x[:, 0]),
    "evolve": lambda x: qml.evolve(X(A) @ Z(B), x[:, 0]),
    "matrices": lambda x: [qml.QubitUnitary(np.array([unitary(v, 1) for v in x[:, 0]]), A), X(A)],
    "batch after a matrix": lambda x: [
        qml.QubitUnitary(unitary(1, 4), WIRES[:4]),
        qml.RX(x[:, 0], A),
    ],
    "diagonal": lambda x: qml.DiagonalQubitUnitary(np.exp(1j * x[:, :4]), [B, A]),
    "Mottonen": lambda x: qml.StatePrep(unit(x[:, :4]), [B, A]),
    "own class": lambda x: Own(x[:, 0], 0.2, A),
}


@pytest.mark.parametrize("name", BATCHED)
def test_broadcast_operation_equals_default_qubit(name):
    ours, theirs = on_both(scrambled(BATCHED[name]), WIRES)
    # default.qubit gives a batch of one evolution the wrong shape.
    for rows in (3, 2) if name == "evolve" else (3, 2, 1):
        x = np.random.default_rng(rows).uniform(-3, 3, (rows, 12))
        assert_same(ours(x), theirs(x))


STARTS = {
    "real": lambda x: qml.StatePrep(unit(x[..., :4]), [C, A]),
    "complex": lambda x: qml.StatePrep(unit(x[..., :8] + 1j * x[..., 4:]), [C, F, A]),
    "padded": lambda x: qml.AmplitudeEmbedding(x, WIRES[:4], pad_with=0.3),
    "rounded": lambda x: qml.StatePrep(unit(x[..., :2]).round(2), B),
    "integers": lambda x: qml.StatePrep(np.array([0, 1]), B),
    "sparse": lambda x: qml.StatePrep(sparse.csr_matrix([[0, 0.6, 0, 0.8j]]), [B, A]),
    "basis": lambda x: qml.BasisState([1, 0, 1], [B, A, F]),
}


@pytest.mark.parametrize("name", STARTS)
@pytest.mark.parametrize("shape", [(12,), (3, 12)])
@pytest.mark.parametrize("then", ["gates", "a matrix"])
def test_leading_preparation(name, shape, then):
    def function(x):
        STARTS[name](x)
        if then == "a matrix":
            qml.QubitUnitary(unitary(1, 4), WIRES[:4])
        qml.CRY(x[..., 0], [A, B])
        qml.RX(0.3, C)
        return qml.state()

    check(function, np.random.default_rng(0).normal(size=shape), wires=WIRES)


@pytest.mark.parametrize(
    "name",
    [
        *("AngleEmbedding", "IQPEmbedding", "QAOAEmbedding", "BasisEmbedding", "RandomLayers"),
        *("StronglyEntanglingLayers", "BasicEntanglerLayers", "SimplifiedTwoDesign", "evolve"),
        *("ArbitraryUnitary", "ApproxTimeEvolution", "TrotterProduct", "controlled template"),
    ],
)
def test_common_templates_are_kept_whole(name):
    structure = Structure([CASES[name](np.linspace(-1, 1, 12))])
    assert (len(structure.segments[0].operations), structure.opaque) == (1, [])


def test_layers_with_no_seed_are_drawn_anew_for_each_call():
    node, _ = on_both(scrambled(lambda x: qml.RandomLayers(x, WIRES, seed=None)), WIRES)
    assert not np.allclose(node(np.ones((3, 9))), node(np.ones((3, 9))))


@pytest.mark.parametrize(
    ("gates", "kind", "text"),
    [
        (lambda x: qml.BitFlip(0.1, A), qml.exceptions.DeviceError, "BitFlip is noise"),
        (lambda x: qml.QubitDensityMatrix(np.eye(2) / 2, A), qml.exceptions.DeviceError, "mixed"),
        (lambda x: qml.TRX(0.1, A), qml.exceptions.DeviceError, "TRX doesn't act on qubits"),
        (lambda x: qml.Displacement(0.1, 0, A), qml.exceptions.DeviceError, "act on qubits"),
        (lambda x: X("z"), qml.exceptions.WireError, "not found on the device: {'z'}"),
        (lambda x: [qml.RX(x[:2], A), qml.RY(x[:3], B)], ValueError, "include 2 and 3"),
        (lambda x: qml.RX(x.reshape(3, 4), A), ValueError, "wrong number"),
    ],
)
def test_refusal_names_its_cause(gates, kind, text):
    with pytest.raises(kind, match=text):
        on_both(scrambled(gates), WIRES)[0](np.ones(12))
