"""A QNode's transforms, device and shots are followed exactly, or refused by name."""

import functools

import numpy as np
import pytest

import ketstream

qml = pytest.importorskip("pennylane")

ROWS = np.random.default_rng(0).uniform(-4, 4, (2, 3))


def gates(x):
    """It starts on the last wire, and gives each optimising transform something to do."""
    qml.RY(x[0], 2)
    qml.RY(x[1], 2)
    qml.Rot(*x, 0)
    qml.Rot(*x[::-1], 0)
    qml.SWAP([0, 1])
    qml.Barrier([0, 1])
    qml.CNOT([2, 0])
    qml.RZ(x[2], 2)
    qml.CNOT([2, 0])
    qml.GlobalPhase(x[0])
    qml.AngleEmbedding(x, [1, 0, 2])
    qml.CRY(x[1], [1, 2])
    return qml.state()


def node_on(name="default.qubit", **options):
    return qml.QNode(gates, qml.device(name, **{"wires": 3} | options))


def imported(node):
    return ketstream.Circuit.from_pennylane(node, 3, 3)


@pytest.mark.parametrize(
    "measure", [lambda: [qml.expval(qml.X(0)), qml.var(qml.Y(1))], lambda: qml.probs(op=qml.X(2))]
)
def test_state_is_the_one_before_the_measurements(client, measure):
    def function(x):
        qml.QueuingManager.remove(gates(x))
        return measure()

    node = qml.QNode(function, qml.device("default.qubit", wires=3))
    np.testing.assert_allclose(
        client.encode(ROWS, imported(node)), [*map(node_on(), ROWS)], atol=1e-12
    )


def rotate_wires(node):
    return qml.map_wires(node, {0: 1, 1: 2, 2: 0})


@pytest.mark.parametrize(
    "transform",
    [
        rotate_wires,
        lambda node: qml.map_wires(qml.compile(rotate_wires(node)), {0: 1, 1: 0}),
        lambda node: qml.decompose(node, gate_set={"RX", "RY", "RZ", "CZ", "GlobalPhase"}),
        qml.compile,
        qml.defer_measurements,
        qml.transforms.broadcast_expand,
        qml.transforms.cancel_inverses,
        qml.transforms.combine_global_phases,
        qml.transforms.commute_controlled,
        qml.transforms.merge_rotations,
        qml.transforms.remove_barrier,
        qml.transforms.split_non_commuting,
        qml.transforms.split_to_single_terms,
        qml.transforms.undo_swaps,
    ],
)
def test_transform_that_is_known_gives_the_qnodes_state(client, transform):
    node = transform(node_on())
    expected = [node(row) for row in ROWS]
    np.testing.assert_allclose(client.encode(ROWS, imported(node)), expected, rtol=0, atol=1e-10)


@qml.transform
def drop_last(tape):
    return [tape.copy(operations=tape.operations[:-1])], lambda results: results[0]


NOISE = qml.NoiseModel({qml.noise.op_eq("RY"): qml.noise.partial_wires(qml.BitFlip, 0.1)})


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: drop_last(node_on()), "transform drop_last"),
        (lambda: qml.compile(node_on(), [drop_last]), "transform compile with options"),
        (lambda: qml.transforms.merge_rotations(node_on(), atol=1), "merge_rotations with options"),
        (lambda: qml.transforms.single_qubit_fusion(node_on()), "transform single_qubit_fusion"),
        (lambda: qml.gradients.param_shift(node_on()), "transform param_shift"),
        (lambda: qml.noise.insert(node_on("default.mixed"), qml.BitFlip, 0.3), "insert adds noise"),
        (lambda: qml.add_noise(node_on("default.mixed"), NOISE), "add_noise adds noise"),
        (
            lambda: qml.QNode(gates, qml.add_noise(qml.device("default.mixed", wires=3), NOISE)),
            "device.*noise",
        ),
        (lambda: node_on("default.mixed", readout_prob=0.1), "readout noise"),
        (lambda: node_on("null.qubit"), "device, null.qubit"),
        (lambda: qml.set_shots(node_on(), 100), "has shots"),
        (lambda: node_on(wires=[2, 1, 0]), r"wires \[2, 1, 0\].* wire order"),
        (lambda: node_on(wires=[0, 2, 1]), "wire order"),
        (lambda: node_on(wires=["spare", 0, 1, 2]), "wire order"),
        (lambda: qml.map_wires(node_on(), {0: 7}), "no wire 7"),
        (lambda: functools.partial(node_on()), "calls a QNode"),
    ],
)
def test_what_would_change_the_result_is_refused_by_name(make, text):
    with pytest.raises(ketstream.InvalidInput, match=text):
        imported(make())


@pytest.mark.parametrize("name", ["default.qubit", "lightning.qubit", "default.mixed"])
@pytest.mark.parametrize("wires", [3, None])
def test_exact_simulators(client, name, wires):
    if name == "lightning.qubit":
        pytest.importorskip("pennylane_lightning")
    node = node_on(name, wires=wires)
    (state,) = client.encode(ROWS[:1], imported(node))
    found = np.outer(state, state.conj()) if name == "default.mixed" else state
    np.testing.assert_allclose(found, node(ROWS[0]), rtol=0, atol=1e-10)
