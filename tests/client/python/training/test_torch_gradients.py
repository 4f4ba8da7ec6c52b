import copy

import numpy as np
import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.circuits import layers, pennylane_circuit, weights_for

torch = pytest.importorskip("torch")
kt = pytest.importorskip("ketstream.torch")

CIRCUIT = layers(3, 1)


@pytest.fixture(params=["host", "shared", pytest.param("cuda", marks=pytest.mark.gpu)])
def route(request, server):
    """A client and the tensors' device. For the CPU engine, a GPU's go through the host."""
    with ketstream.Client(server.tcp if request.param == "host" else server.unix) as client:
        yield client, "cuda" if request.param == "cuda" else "cpu"


def leaves(device, *shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    values = [torch.randn(shape, dtype=dtype, generator=generator) for shape in shapes]
    return [each.to(device).requires_grad_() for each in values]


def test_gradcheck(route):
    client, device = route
    x, y, w = leaves(device, (3, 3), (2, 3), CIRCUIT.weight_shape)
    for function in [
        lambda x, y, w: kt.encode(client, x, CIRCUIT, weights=w),
        lambda x, y, w: kt.expect(client, x, CIRCUIT, observables=["Y0 X2", "Z1"], weights=w),
        lambda x, y, w: kt.gram(client, x, CIRCUIT, weights=w),
        lambda x, y, w: kt.gram(client, x, CIRCUIT, against=y, weights=w),
    ]:
        assert function(x, y, w).device == x.device
        assert torch.autograd.gradcheck(function, (x, y, w))
    (z,) = leaves(device, (2, 3), dtype=torch.complex128)
    assert torch.autograd.gradcheck(lambda z: kt.encode(client, z, "amplitude", 2, pad_with=1j), z)


def test_every_encoding(client):
    for each in client.describe().encodings:
        (x,) = leaves("cpu", (2, {"iqp": 3, "basis": 1}.get(each.name, 2)))
        if "basis" not in each.name:
            assert torch.autograd.gradcheck(lambda x, e=each: kt.encode(client, x, e.name, 2), x)
            continue
        with pytest.raises(ketstream.InvalidInput, match="basis has no gradient"):
            kt.encode(client, x * 0, each.name, 2).real.sum().backward()


@pytest.mark.parametrize(("seed", "qubits"), list(enumerate([1, 2, 3, 5, 8, 13])))
def test_equals_pennylane(client, seed, qubits):
    qml = pytest.importorskip("pennylane")
    function = pennylane_circuit(seed, qubits)
    circuit = ketstream.Circuit.from_pennylane(function, qubits, qubits, 6)
    observables = [qml.Z(0), qml.Y(qubits - 1) - 0.3 * qml.prod(*map(qml.X, range(qubits)))]

    @qml.qnode(qml.device("default.qubit", wires=qubits))
    def theirs(x, w):
        function(x, w)
        return qml.state(), *map(qml.expval, observables)

    def outcome(states, values):
        ramp = torch.linspace(-1, 2, states.shape[1], dtype=torch.float64)
        losses = [(states.real * ramp + states.imag**3).sum(), (values**3).sum()]
        return values, [torch.autograd.grad(each, (x, w), retain_graph=True) for each in losses]

    x, w = leaves("cpu", (2, qubits), 6)
    rows = [theirs(row, w) for row in x]
    expected = outcome(
        torch.stack([row[0] for row in rows]), torch.stack([torch.stack(row[1:]) for row in rows])
    )
    ours = outcome(
        kt.encode(client, x, circuit, weights=w),
        kt.expect(client, x, circuit, observables=observables, weights=w),
    )
    torch.testing.assert_close(ours, expected, atol=1e-9, rtol=0)


def test_layer_is_an_ordinary_module(route):
    client, device = route
    model = torch.nn.Sequential(torch.nn.Linear(5, 3), kt.CircuitLayer(client, CIRCUIT))
    other = copy.deepcopy(model)
    other[1].reset_parameters()
    other.load_state_dict(model.state_dict())
    model.to(device)
    other.to(device, torch.float64)
    x = torch.rand(4, 2, 5, device=device)
    results = [model(x), other(x.double())]
    assert (results[0].shape, results[0].dtype) == ((4, 2, 3), torch.float32)
    sum(each.square().sum() for each in results).backward()
    for single, double in zip(model.parameters(), other.parameters(), strict=True):
        assert double.grad.abs().max() > 0
        torch.testing.assert_close(single.grad, double.grad.float(), atol=1e-4, rtol=1e-4)
    assert model(x[0, 0]).shape == (3,)
    assert model(x[:0]).shape == (0, 2, 3)


def test_second_derivative_is_an_error(client):
    x, w = leaves("cpu", (2, 3), CIRCUIT.weight_shape)
    loss = kt.expect(client, x, CIRCUIT, observables="Z0", weights=w).sum() + (w**3).sum()
    (first,) = torch.autograd.grad(loss, w, create_graph=True)
    with pytest.raises(ketstream.Error, match="first derivatives only"):
        first.sum().backward()


def test_backward_may_reach_another_server_and_take_several_batches(device, tmp_path):
    address = f"unix:{tmp_path}/socket"
    (x,), w = leaves("cpu" if device == "cpu" else "cuda", (9, 3)), weights_for(CIRCUIT)
    w = torch.tensor(w, requires_grad=True)
    flags = f"--devices={device}", f"--listen=127.0.0.1:0,{address}"
    with ketstream.Client(address) as client:
        with LocalServer(*flags):
            loss = kt.expect(client, x, CIRCUIT, observables="X1", weights=w).sum()
            expected = torch.autograd.grad(loss, (x, w), retain_graph=True)
        with LocalServer(*flags, "--max_rows=4"):
            torch.testing.assert_close(torch.autograd.grad(loss, (x, w)), expected)


def test_integer_rows_still_train_the_weights(client):
    (w,) = leaves("cpu", CIRCUIT.weight_shape)
    rows = np.array([[1, 0, 2]])
    assert torch.autograd.gradcheck(lambda w: kt.encode(client, rows, CIRCUIT, weights=w), w)


def test_clients_own_refusal_points_here(client):
    with pytest.raises(ketstream.InvalidInput, match=r"use ketstream\.torch"):
        client.encode(leaves("cpu", 2)[0], "angle", 2)
