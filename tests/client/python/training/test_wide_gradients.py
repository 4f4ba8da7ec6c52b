"""Expectations, marginals and their gradients past the width of any state vector."""

import importlib

import numpy as np
import pytest

import ketstream
from tests.support import chains
from tests.support.circuits import layers, weights_for

QUBITS, LAYERS, MEASURED = 60, 3, 41
RANDOM = np.random.default_rng(0)
CIRCUIT = layers(QUBITS, LAYERS)
# With small angles, the expectations far down a ladder of CX stay well away from zero.
ROWS = RANDOM.normal(0, 0.4, (2, QUBITS))
WEIGHTS = 0.4 * weights_for(CIRCUIT)
ALONG_ROWS, ALONG_WEIGHTS = RANDOM.normal(size=ROWS.shape), RANDOM.normal(size=WEIGHTS.shape)


def contracted(rows, weights):
    """Each row's <Z> on the measured qubit, by singular value decompositions in NumPy."""

    def gates(x):
        for w, b in weights:
            for q in range(QUBITS):
                yield from [("Y", [q], w[q] * x[q]), ("Z", [q], b[q])]
            yield from (("cx", [q, q + 1], None) for q in range(QUBITS - 1))

    states = [chains.sites_of(gates, row) for row in rows]
    return np.array([chains.overlap(each, each, [(MEASURED, "Z")]).real for each in states])


@pytest.fixture(scope="module")
def check():
    """Checks each row's <Z>, and the gradients of their sum."""

    def derivative(along_rows, along_weights, step=1e-6):
        ahead, behind = (
            contracted(ROWS + each * along_rows, WEIGHTS + each * along_weights).sum()
            for each in (step, -step)
        )
        return (ahead - behind) / (2 * step)

    expected = contracted(ROWS, WEIGHTS), derivative(ALONG_ROWS, 0), derivative(0, ALONG_WEIGHTS)
    assert all(np.abs(each).min() > 1e-3 for each in expected)

    def own(values, of_rows, of_weights):
        np.testing.assert_allclose(np.ravel(values), expected[0], rtol=0, atol=1e-12)
        assert np.vdot(of_rows, ALONG_ROWS) == pytest.approx(expected[1], abs=1e-7)
        assert np.vdot(of_weights, ALONG_WEIGHTS) == pytest.approx(expected[2], abs=1e-7)

    return own


def test_gradient_and_jacobian(either, check):
    call = {"observables": [f"Z{MEASURED}"], "weights": WEIGHTS}
    values = either.expect(ROWS, CIRCUIT, **call)
    gradient = either.gradient(ROWS, CIRCUIT, np.ones((2, 1)), **call)
    check(values, gradient.rows, gradient.weights)
    jacobian = either.jacobian(ROWS, CIRCUIT, **call)
    check(values, jacobian.rows, jacobian.weights.sum(0))


def z_by(module, route, client, x, w):
    if route == "expect":
        return module.expect(client, x, CIRCUIT, observables=[f"Z{MEASURED}"], weights=w)
    both = module.probabilities(client, x, CIRCUIT, of=[MEASURED, 7], weights=w)
    return both[:, 0] + both[:, 1] - both[:, 2] - both[:, 3]


def check_in_torch(check, z_of):
    torch = pytest.importorskip("torch")
    x, w = (torch.tensor(each, requires_grad=True) for each in (ROWS, WEIGHTS))
    values = z_of(x, w)
    values.sum().backward()
    check(values.detach().numpy(), x.grad.numpy(), w.grad.numpy())


@pytest.mark.parametrize("route", ["expect", "probabilities"])
def test_torch(either, check, route):
    pytest.importorskip("torch")
    module = importlib.import_module("ketstream.torch")
    check_in_torch(check, lambda x, w: z_by(module, route, either, x, w))


@pytest.mark.parametrize("route", ["expect", "probabilities"])
def test_jax_under_jit(either, check, route):
    jax, module = pytest.importorskip("jax"), importlib.import_module("ketstream.jax")

    def loss(x, w):
        values = z_by(module, route, either, x, w)
        return values.sum(), values

    with jax.enable_x64():
        gradients, values = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(ROWS, WEIGHTS)
        check(*map(np.asarray, (values, *gradients)))


@pytest.mark.parametrize("route", ["expval", "probs"])
def test_pennylane_device(server, check, route):
    qml = pytest.importorskip("pennylane")

    @qml.qnode(qml.device("ketstream.qubit", server=server.unix))
    def node(x, weights):
        for w, b in weights:
            for q in range(QUBITS):
                qml.RY(w[q] * x[:, q], q)
                qml.RZ(b[q], q)
            for q in range(QUBITS - 1):
                qml.CNOT([q, q + 1])
        return qml.expval(qml.Z(MEASURED)) if route == "expval" else qml.probs(MEASURED)

    check_in_torch(check, node if route == "expval" else lambda x, w: 2 * node(x, w)[:, 0] - 1)


def test_qiskit_network(server, check):
    pytest.importorskip("qiskit_machine_learning")
    from qiskit.circuit import ParameterVector, QuantumCircuit
    from qiskit.quantum_info import SparsePauliOp

    from ketstream.qiskit import EstimatorQNN

    x, weights = ParameterVector("x", QUBITS), ParameterVector("w", WEIGHTS.size)
    circuit = QuantumCircuit(QUBITS)
    for w, b in np.reshape(weights.params, WEIGHTS.shape):
        for q in range(QUBITS):
            circuit.ry(w[q] * x[q], q)
            circuit.rz(b[q], q)
        circuit.cx(range(QUBITS - 1), range(1, QUBITS))
    network = EstimatorQNN(
        circuit=circuit,
        server=server.unix,
        observables=SparsePauliOp.from_sparse_list([("Z", [MEASURED], 1)], QUBITS),
        input_params=x,
        weight_params=weights,
        input_gradients=True,
        default_precision=0,
    )
    of_rows, of_weights = network.backward(ROWS, WEIGHTS.ravel())
    check(network.forward(ROWS, WEIGHTS.ravel()), of_rows, of_weights.sum(0))


def test_second_derivative_is_the_change_of_the_gradient(client):
    torch, module = pytest.importorskip("torch"), importlib.import_module("ketstream.torch")
    circuit = layers(40, 2)
    row, weights = torch.tensor(ROWS[:1, :40]), torch.tensor(0.4 * weights_for(circuit))

    def z_of(x):
        return module.expect(client, x, circuit, observables="Z35", weights=weights).sum()

    along, gradient = torch.tensor(ALONG_ROWS[:1, :40]), torch.func.grad(z_of)
    product = torch.autograd.functional.vhp(z_of, row, along)[1]
    expected = (gradient(row + 1e-6 * along) - gradient(row - 1e-6 * along)) / 2e-6
    assert expected.abs().max() > 1e-2
    torch.testing.assert_close(product, expected, rtol=0, atol=1e-8)


def test_circuit_that_no_method_takes_is_refused_with_its_bond_and_its_cone(either):
    deep = layers(QUBITS, 12)
    with pytest.raises(ketstream.InvalidInput, match=r"bond is 2\^1\d.*the widest has 5\d qubits"):
        either.gradient(
            ROWS, deep, np.ones((2, 1)), observables=[f"Z{MEASURED}"], weights=weights_for(deep)
        )
