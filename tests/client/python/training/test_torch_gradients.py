import copy
import importlib

import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support.circuits import layers, pennylane_circuit, weights_for

torch = pytest.importorskip("torch")
kt = importlib.import_module("ketstream.torch")

CIRCUIT = layers(3, 1)


ON_A_GPU = [pytest.param(each, marks=pytest.mark.gpu) for each in ("cuda", "local, cuda")]


@pytest.fixture(params=["host", "shared", "local", *ON_A_GPU])
def route(request, server):
    """A client and the tensors' device. For the CPU engine, a GPU's go through the host."""
    addresses = {"host": server.tcp, "shared": server.unix, "cuda": server.unix}
    with ketstream.Client(addresses.get(request.param, "local")) as client:
        yield client, "cuda" if "cuda" in request.param else "cpu"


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


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_matrix_is_the_same_with_a_gradient(route, dtype):
    client, device = route
    x, w = leaves(device, (30, 3), CIRCUIT.weight_shape, dtype=dtype)
    for against in [x.detach().clone(), None]:
        matrix = kt.gram(client, x, CIRCUIT, against=against, weights=w)
        with torch.no_grad():
            assert torch.equal(matrix, kt.gram(client, x, CIRCUIT, against=against, weights=w))
        assert 0 <= matrix.min() <= matrix.max() <= 1
    assert torch.equal(matrix, matrix.T)
    assert (matrix.diagonal() == 1).all()
    above = matrix[tuple(torch.triu_indices(30, 30, 1))]
    expected = torch.autograd.grad(2 * (1 - above).sqrt().sum(), (x, w), retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad((1 - matrix).sqrt().sum(), (x, w)), expected)


def test_autocast_leaves_a_matrix_gradient_alone(route):
    client, device = route
    x, w = leaves(device, (30, 3), CIRCUIT.weight_shape, dtype=torch.float32)
    expected = torch.autograd.grad(kt.gram(client, x, CIRCUIT, weights=w).sum(), (x, w))
    with torch.autocast(device):
        found = torch.autograd.grad(kt.gram(client, x, CIRCUIT, weights=w).sum(), (x, w))
    torch.testing.assert_close(found, expected)


def test_matrix_of_unlike_sides(client):
    (x,), (z,) = leaves("cpu", (2, 3)), leaves("cpu", (4, 3), dtype=torch.complex128)
    for rows, against in [(x, z), (z, x), (z, None), (x.detach(), z), (z, x.detach())]:
        assert torch.autograd.gradcheck(
            lambda a, b: kt.gram(client, a, "amplitude", against=b), (rows, against)
        )


def test_matrix_too_wide_for_a_gradient_has_only_values(client):
    (x,) = leaves("cpu", (2, 40))
    matrix = kt.gram(client, x, "angle")
    assert np.array_equal(matrix.detach(), client.gram(x.detach(), "angle"))
    with pytest.raises(ketstream.InvalidInput, match="gradient takes up to 30 qubits"):
        matrix.sum().backward()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_is_kept(route, dtype):
    client, device = route

    def outcome(x, w):
        values = kt.expect(client, x, CIRCUIT, observables=["Y0 X2", "Z1"], weights=w)
        matrix = kt.gram(client, x, CIRCUIT, weights=w)
        loss = values.sum() + matrix.sum() + kt.encode(client, x, CIRCUIT, weights=w).real.sum()
        return values, matrix, *torch.autograd.grad(loss, (x, w))

    x, w = leaves(device, (4, 3), CIRCUIT.weight_shape, dtype=dtype)
    for own, exact in zip(outcome(x, w), outcome(x.double(), w.double()), strict=True):
        assert own.dtype == dtype
        torch.testing.assert_close(own.double(), exact, atol=0.05, rtol=0.02)
    model = torch.nn.Sequential(kt.CircuitLayer(client, CIRCUIT), torch.nn.Linear(3, 1))
    assert model.to(device, dtype)(x).dtype == dtype


def test_other_kinds_of_rows_are_read_as_the_client_reads_them(client):
    pandas = pytest.importorskip("pandas")
    x = np.random.default_rng(0).normal(size=(4, 3))
    table, expected = pandas.DataFrame(x, columns=list("abc")), client.gram(x, "angle")
    matrix = kt.gram(client, table[list("cab")], "angle", against=table)
    np.testing.assert_allclose(matrix, expected, atol=1e-14)
    for rows in [x.astype(">f8"), x[::-1].copy()[::-1], torch.tensor(x).to_sparse()]:
        assert np.array_equal(kt.gram(client, rows, "angle"), expected)
    with pytest.raises(ketstream.InvalidInput, match="row 1, column 0: the value is missing"):
        kt.encode(client, np.ma.masked_equal([[1, 2], [3, 4]], 3), "angle")


def test_result_may_be_changed_in_place(client):
    (x,) = leaves("cpu", (2, 2, 1))
    kt.expect(client, x, "angle", observables="Z0").mul_(3).sum().backward()
    torch.testing.assert_close(x.grad, -6 * torch.sin(2 * x))


def test_bits_of_a_basis_embedding_have_the_gradient_zero(client):
    qml = pytest.importorskip("pennylane")

    def function(x):
        qml.BasisEmbedding(x[:2], [0, 1])
        qml.RX(x[2], 0)

    x = torch.tensor([[0, 1, 0.3], [1, 0, 0.8]], dtype=torch.float64, requires_grad=True)
    circuit = ketstream.Circuit.from_pennylane(function, 2, 3)
    kt.expect(client, x, circuit, observables="Z0 + Y1").sum().backward()
    np.testing.assert_allclose(x.grad, [[0, 0, -np.sin(0.3)], [0, 0, np.sin(0.8)]], atol=1e-14)


def flips(seed):
    """Turns by weights, between gates that all but swap a qubit's two amplitudes."""
    rng, circuit = np.random.default_rng(seed), pb.Circuit(qubits=3, inputs=1, weight_shape=[6])
    circuit.nodes.add(function="input")
    circuit.nodes.add(function="constant", value=np.pi)
    for index in range(6):
        circuit.nodes.add(function="weight", index=index)
        qubit = index % 3
        circuit.gates.add(kind="rotation", paulis="Y", qubits=[qubit], angle=2 + index)
        circuit.gates.add(kind="x", qubits=[(qubit + 1) % 3], controls=[qubit])
        for flipped in rng.permutation(3).tolist():
            circuit.gates.add(
                kind="rotation", paulis="XY"[rng.integers(2)], qubits=[flipped], angle=1
            )
        circuit.gates.add(kind="rotation", paulis="ZZ", qubits=[qubit, (qubit + 1) % 3], angle=0)
    return ketstream.Circuit(circuit)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("method", ["encode", "expect", "gram"])
def test_single_precision_takes_cotangents_of_any_size(client, method, seed):
    circuit, options = flips(seed), {"observables": "Z0 + X1 Y2"} if method == "expect" else {}

    def gradients(x, w, scale):
        result = getattr(kt, method)(client, x, circuit, weights=w, **options).real
        ramp = torch.linspace(-1, 2, result.numel(), dtype=x.dtype).reshape(result.shape)
        return [each.double() / scale for each in torch.autograd.grad(result, (x, w), scale * ramp)]

    x, w = leaves("cpu", (4, 1), 6, dtype=torch.float32)
    expected = gradients(x.double(), w.double(), 1)
    for scale in [1e-30, 1e-14, 1, 1e8, 1e30]:
        torch.testing.assert_close(gradients(x, w, scale), expected, atol=1e-4, rtol=1e-4)


def test_each_rows_cotangent_has_its_own_size(client):
    circuit, scales = flips(0), torch.tensor([[1e-30], [1], [1e30]])
    x, w = leaves("cpu", (3, 1), 6, dtype=torch.float32)
    values = kt.expect(client, x, circuit, observables="Z0 + X1 Y2", weights=w)
    (expected,) = torch.autograd.grad(values.sum(), x, retain_graph=True)
    found = torch.autograd.grad(values, x, scales)[0] / scales
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_expectations_stay_within_their_bounds(client, dtype):
    """Each weight turns a qubit fully back, so without a clamp rounding would pass 1."""
    circuit = layers(1, 2)
    weights = torch.tensor([[[1], [0]], [[-1], [0.7]]], dtype=dtype)
    for encoding, rows, options in [
        (circuit, leaves("cpu", (500, 1), dtype=dtype)[0], {"weights": weights}),
        ("amplitude", leaves("cpu", (500, 2), dtype=dtype)[0], {"qubits": 2}),
    ]:
        last = "Z0" if encoding is circuit else "Z1"
        values = kt.expect(client, rows, encoding, observables=[last, f"-2 {last}"], **options)
        assert 1 - 1e-5 < values[:, 0].min() <= values[:, 0].max() <= 1
        assert values[:, 1].min() >= -2


def test_lists_of_tensors_keep_their_gradients(client):
    def function(a, b):
        weights = [[[a, 0.3, b], [b, a, 1]]]
        return kt.expect(client, [[a, b, 0.5]], CIRCUIT, observables="X2", weights=weights)

    assert torch.autograd.gradcheck(function, leaves("cpu", (), ()))
