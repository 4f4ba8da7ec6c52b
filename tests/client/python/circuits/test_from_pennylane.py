"""Circuits from PennyLane, against its own default.qubit."""

import inspect
import math

import numpy as np
import pytest

import ketstream
from tests.support.circuits import check_pennylane as check
from tests.support.circuits import scrambled

qml = pytest.importorskip("pennylane")

W4 = [2, 0, 3, 1]


def plain_gates():
    """Every gate of a fixed size that takes only numbers and wires."""
    for name in sorted(qml.ops.qubit.__all__ + qml.ops.op_math.controlled_ops.__dir__()):
        kind = getattr(qml, name, None)
        if inspect.isclass(kind) and issubclass(kind, qml.operation.Operation):
            counts = kind.num_wires, kind.num_params
            if all(isinstance(each, int) for each in counts) and kind.num_wires <= 4:
                yield kind


def test_every_plain_gate_inverted_controlled_and_constant(client):
    kinds = list(plain_gates())
    assert len(kinds) > 45
    for kind in kinds:

        def gate(x, kind=kind):
            return kind(*x[: kind.num_params], wires=W4[: kind.num_wires])

        check(client, scrambled(gate), 5)
        check(client, scrambled(lambda x: qml.ctrl(qml.adjoint(gate(x)), 4, [0])), 5)
        check(client, scrambled(lambda x: gate([0.3, 0.5, 0.7])), 5)


def reuploading(x, w):
    for layer in w:
        for wire in range(4):
            qml.Rot(*(layer[wire] * x[:3] + np.sin(x[3])), wires=wire)
        for wire in range(3):
            qml.CZ([wire, wire + 1])


def chebyshev(x, w):
    for wire, angle in enumerate(w * np.arccos(x)):
        qml.RY((wire + 1) * angle, wire)
        qml.CRZ(qml.math.tanh(x[wire]) ** 2 / (1 + abs(w[0])), [wire, (wire + 1) % 4])


def dense(x, w):
    qml.AngleEmbedding(np.tanh(w @ x.ravel() - np.mean(x)), W4, rotation="Y")
    qml.IsingZZ(np.sqrt(np.exp(-np.sum(x**2))) + 2 ** x[0, 1] - np.log(x[1, 2]), [0, 1])


def block(weights, wires):
    qml.CNOT(wires)
    qml.RY(weights[0], wires[0])


HAMILTONIAN = qml.X(0) @ qml.Y(2) + 0.5 * qml.Z(0) - qml.Y(1) @ qml.Z(3) + 0.2 * qml.I(0)
UNITARY = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 16)).view(complex))[0]
PAIRS = {
    "s_wires": [[0, 1, 2]],
    "d_wires": [[[0, 1], [2, 3]]],
    "init_state": np.array([1, 1, 0, 0]),
}
HF = np.array([1, 1, 0, 0])
TEMPLATES = {
    "AngleEmbedding": (lambda x: [qml.AngleEmbedding(x[:3], W4, rotation=r) for r in "XYZ"], None),
    "IQPEmbedding": (lambda x: qml.IQPEmbedding(x, W4, n_repeats=2), None),
    "QAOAEmbedding": (lambda x, w: qml.QAOAEmbedding(x[:3], w, W4), (2, 8)),
    "StronglyEntanglingLayers": (lambda x, w: qml.StronglyEntanglingLayers(w, W4), (3, 4, 3)),
    "BasicEntanglerLayers": (lambda x, w: qml.BasicEntanglerLayers(w * x, W4, qml.RY), (2, 4)),
    "RandomLayers": (lambda x, w: qml.RandomLayers(w, W4), (2, 7)),
    "SimplifiedTwoDesign": (lambda x, w: qml.SimplifiedTwoDesign(x, w, W4), (2, 3, 2)),
    "GateFabric": (lambda x, w: qml.GateFabric(w, W4, HF * 0, include_pi=True), (2, 1, 2)),
    "ParticleConservingU1": (lambda x, w: qml.ParticleConservingU1(w, W4, HF), (1, 3, 2)),
    "ParticleConservingU2": (lambda x, w: qml.ParticleConservingU2(w, W4, HF), (1, 7)),
    "UCCSD": (lambda x: qml.UCCSD(x[:2], range(4), **PAIRS), None),
    "kUpCCGSD": (lambda x, w: qml.kUpCCGSD(w, range(4), init_state=HF), (1, 6)),
    "AllSinglesDoubles": (
        lambda x: qml.AllSinglesDoubles(x[:2], range(4), HF, [[0, 2]], [[0, 1, 2, 3]]),
        None,
    ),
    "ArbitraryUnitary": (lambda x, w: qml.ArbitraryUnitary(w, [3, 1]), 15),
    "ArbitraryStatePreparation": (lambda x, w: qml.ArbitraryStatePreparation(w, [3, 1]), 6),
    "MPS": (lambda x, w: qml.MPS(W4, 2, block, 1, w), (3, 1)),
    "TTN": (lambda x, w: qml.TTN(W4, 2, block, 1, w), (3, 1)),
    "MERA": (lambda x, w: qml.MERA(W4, 2, block, 1, w), (5, 1)),
    "ApproxTimeEvolution": (lambda x: qml.ApproxTimeEvolution(HAMILTONIAN, x[0], 2), None),
    "TrotterProduct": (lambda x: qml.TrotterProduct(HAMILTONIAN, x[0], 2, order=2), None),
    "CommutingEvolution": (
        lambda x: qml.CommutingEvolution(qml.X(0) @ qml.Y(1) - qml.Y(0) @ qml.X(1), x[0]),
        None,
    ),
    "evolve": (
        lambda x: [qml.evolve(HAMILTONIAN, x[0]), qml.exp(qml.X(1) @ qml.Z(0), -0.5j * x[1])],
        None,
    ),
    "Pauli strings": (
        lambda x: [qml.PauliRot(x[0], "XIYZ", W4), qml.MultiRZ(x[1], W4), qml.GlobalPhase(x[2])],
        None,
    ),
    "IQP": (lambda x: qml.IQP(x[:3], 3, [[[0]], [[0, 1]], [[1, 2]]], spin_sym=True), None),
    "logs": (lambda x: qml.Rot(np.log2(x[0]), np.log10(x[1]), np.deg2rad(np.log1p(x[2])), 0), None),
    "PCPhase": (lambda x: qml.PCPhase(x[0], 3, [2, 0, 1]), None),
    "SelectPauliRot": (lambda x: qml.SelectPauliRot(x, [0, 3], 1, "Y"), None),
    "fixed": (
        lambda x: [
            qml.QFT(W4),
            qml.GroverOperator(W4),
            qml.Permute(W4, range(4)),
            qml.FlipSign(5, W4),
            qml.Barrier(),
        ],
        None,
    ),
    "controls": (
        lambda x: [
            qml.MultiControlledX(range(5), [1, 0, 0, 1]),
            qml.ctrl(qml.GlobalPhase(x[0]), [1, 2]),
        ],
        None,
    ),
    "matrices": (
        lambda x: [
            qml.QubitUnitary(UNITARY, [3, 0, 1]),
            qml.ControlledQubitUnitary(UNITARY, W4),
            qml.DiagonalQubitUnitary(np.exp(1j * np.arange(8)), W4[:3]),
        ],
        None,
    ),
    "powers": (
        lambda x: [
            qml.pow(qml.CRX(x[0], [0, 1]), -2),
            qml.pow(qml.SWAP([1, 2]), 0.3),
            qml.RY(x[1], 0) ** 0.5,
        ],
        None,
    ),
    "product": (lambda x: qml.prod(qml.RX(x[0], 0), qml.CNOT([0, 1]), qml.RY(x[1], 0)), None),
    "reuploading": (reuploading, (3, 4, 3)),
    "chebyshev": (chebyshev, 4),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_templates(client, name):
    function, weights = TEMPLATES[name]
    check(client, scrambled(function), 5, weights=weights)


def test_rows_of_a_shape_and_a_qnode(client):
    check(client, dense, inputs=(2, 3), weights=(4, 6))
    node = qml.QNode(lambda x, w: (chebyshev(x, w), qml.state())[1], qml.device("default.qubit"))
    assert ketstream.Circuit.from_pennylane(node, 4, 4, 4) == ketstream.Circuit.from_pennylane(
        chebyshev, 4, 4, 4
    )


@pytest.mark.parametrize(
    ("start", "inputs"),
    [
        (lambda x: qml.AmplitudeEmbedding(x, range(4), normalize=True), 16),
        (lambda x: qml.AmplitudeEmbedding(x, W4, pad_with=0.3), 11),
        (lambda x: qml.AmplitudeEmbedding(features=x, wires=[2, 0], pad_with=0.0), 3),
        (lambda x: qml.AmplitudeEmbedding(x / np.linalg.norm(x), [0, 1]), 4),
        (lambda x: qml.StatePrep(UNITARY[0], [3, 0, 1]), 1),
        (lambda x: qml.BasisState(np.array([1, 0, 1]), [3, 0, 1]), 1),
    ],
)
def test_leading_state(client, start, inputs):
    def function(x, w):
        start(x)
        qml.StronglyEntanglingLayers(w * x[0], range(4))

    check(client, function, inputs=inputs, weights=(2, 4, 3))


def test_basis_embedding_takes_only_bits(client):
    def function(x):
        qml.BasisEmbedding(x, W4)
        qml.Hadamard(0)

    check(client, function, rows=[[1, 0, 1, 1], [0, 1, 1, 0]])
    with pytest.raises(ketstream.InvalidInput, match=r"row 1: .*BasisEmbedding"):
        client.encode(
            [[1, 0, 1, 1], [0, 2, 0, 0]], ketstream.Circuit.from_pennylane(function, 4, 4)
        )
    with pytest.raises(ValueError, match="0s and 1s"):
        function(np.array([0, 2, 0, 0]))


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x: qml.measure(0, reset=True), r"operation 0 \(MidMeasure\w*\): .*measure, reset"),
        (lambda x: [qml.X(0), qml.BitFlip(0.1, 0)], r"operation 1 \(BitFlip\): .*noise"),
        (lambda x: qml.X(0) if x[0] > 0 else None, "branch on a value of its row"),
        (lambda x: qml.cond(x[0], qml.X)(0), "branch on a value of its row"),
        (lambda x: qml.RX(math.sin(x[0]), 0), "use NumPy's functions"),
        (lambda x: qml.RX(np.sinh(x[0]), 0), "sinh"),
        (lambda x: qml.RX(x, 0), "one number, not an array"),
        (lambda x: qml.RX(x[9], 0), "IndexError"),
        (lambda x: qml.X("a"), "no wire 'a'"),
        (lambda x: qml.Projector([1], 0), r"\(Projector\): it is not unitary"),
        (lambda x: qml.exp(qml.X(0), x[0]), "Exp is not unitary"),
        (lambda x: qml.SpecialUnitary(x[:3], 0), r"\(SpecialUnitary\): it has no gates"),
        (lambda x: [qml.X(0), qml.AmplitudeEmbedding(x, [0, 1])], "the row or a slice of it"),
        (lambda x: qml.AmplitudeEmbedding(x[::-1], [0, 1]), "the row or a slice of it"),
        (lambda x: qml.AmplitudeEmbedding(x, [0]), "2 amplitudes, but the row has 4"),
    ],
)
def test_what_a_circuit_cannot_do_is_named(function, text):
    with pytest.raises(ketstream.InvalidInput, match=text):
        ketstream.Circuit.from_pennylane(function, 2, 4)


@pytest.mark.parametrize(
    "sizes", [(0, 1), (4097, 1), (1, -1), (1, "a"), (1, 1, (1 << 20, 1 << 20))]
)
def test_bad_sizes(sizes):
    with pytest.raises(ketstream.InvalidInput, match=r"1 to \d+"):
        ketstream.Circuit.from_pennylane(lambda *_: None, *sizes)
