"""The device's derivatives in Autograd, PyTorch and JAX, against default.qubit's."""

import numpy as np
import pytest

qml = pytest.importorskip("pennylane")
torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")

from tests.support.qnodes import assert_same, on_both  # noqa: E402

X, Y, Z = qml.X, qml.Y, qml.Z
pnp, jnp = qml.numpy, jax.numpy
RANDOM = np.random.default_rng(0)
ROWS, WEIGHTS = RANDOM.normal(size=(2, 3)), RANDOM.normal(size=(1, 3, 3))


@pytest.fixture(autouse=True)
def _double_precision():
    with jax.enable_x64():
        yield


def layers(x, w):
    qml.AngleEmbedding(x, range(3))
    qml.StronglyEntanglingLayers(w, range(3))


def templates(x, w):
    layers(x, w)
    return qml.expval(Z(0)), qml.expval(X(1) @ Y(2)), qml.var(Y(1)), qml.probs([2, 0])


def gate_by_gate(x, w):
    for wire in range(3):
        qml.Rot(x[..., wire] * w[0, wire, 0], 0.4, w[0, wire, 1], wire)
        qml.CRX(w[0, 0, 2], [wire, (wire + 1) % 3])
    qml.BasicEntanglerLayers(w[0, 1:], range(3))
    return qml.expval(Z(0)), qml.expval(qml.Projector([0, 1, 1], range(3)))


def amplitudes(x, w):
    real = qml.AmplitudeEmbedding(x, [2, 0], pad_with=0.5)
    qml.QueuingManager.remove(real)
    qml.StatePrep(real.data[0] * qml.math.exp(1j * real.data[0]), [2, 0])
    qml.RY(x[..., 0], 1)
    qml.StronglyEntanglingLayers(w, range(3))
    return qml.expval(Z(0)), qml.probs(1)


def states(x, w):
    layers(x, w)
    return qml.state(), qml.density_matrix(1)


def matrix_of_the_data(x, w):
    qml.StronglyEntanglingLayers(w, range(3))
    qml.QubitUnitary(qml.CRX.compute_matrix(x[..., 0]), [2, 0])
    qml.RY(w[0, 0, 0], 0)
    qml.DiagonalQubitUnitary(qml.math.exp(1j * w[0, 1, :2]), 0)
    qml.H(0)
    return qml.expval(Z(0)), qml.probs(1)


def trainable_observables(x, w):
    layers(x, w)
    return (
        qml.expval(qml.Hamiltonian(w[0, 0], [Z(0), X(1) @ Z(2), Y(1)])),
        qml.var(qml.s_prod(w[0, 1, 0], X(0)) + Z(1)),
    )


def trainable_matrix(x, w):
    layers(x, w)
    return (qml.expval(qml.Hermitian(w[0, :2, :2] + w[0, :2, :2].T, 1)),)


def evolutions(x, w):
    layers(x, w)
    qml.qaoa.cost_layer(w[0, 0, 0], qml.Hamiltonian([0.5, 2], [Z(0) @ Z(1), Z(2)]))
    qml.evolve(X(0) + Z(0) @ Y(1), w[0, 0, 1])
    qml.TrotterProduct(qml.dot(w[0, 1, :2], [X(0), Z(0)]), 0.3)
    return (qml.expval(Y(0)),)


def measured_midway(x, w):
    layers(x, w)
    qml.cond(qml.measure(0, reset=True), qml.RY)(w[0, 0, 0], 1)
    qml.measure(2, postselect=0)
    qml.CRX(w[0, 1, 1], [1, 0])
    return (qml.expval(Z(0)),)


MODELS = [
    *(templates, gate_by_gate, amplitudes, states, matrix_of_the_data, trainable_observables),
    *(trainable_matrix, evolutions, measured_midway),
]


def loss_of(node):
    def loss(x, w):
        total = 0
        for result in node(x, w):
            flat = qml.math.reshape(result, (-1,))
            if "complex" in str(flat.dtype):
                flat = qml.math.real(flat) + 2 * qml.math.imag(flat)
            total = total + qml.math.sum(qml.math.sin(flat + 0.3 * flat[0]))
        return total

    return loss


def tensors(*arrays):
    return [torch.tensor(each, requires_grad=True) for each in arrays]


def gradients(framework, node, x):
    loss = loss_of(node)
    if framework == "autograd":
        return [np.array(each) for each in qml.grad(loss)(pnp.array(x), pnp.array(WEIGHTS))]
    if framework == "torch":
        point = tensors(x, WEIGHTS)
        return [each.numpy() for each in torch.autograd.grad(loss(*point), point)]
    return [np.array(each) for each in jax.jit(jax.grad(loss, (0, 1)))(x, WEIGHTS)]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("x", [ROWS[0], ROWS], ids=["row", "batch"])
def test_results_and_gradients_in_each_framework(model, x):
    ours, theirs = on_both(model)
    exact = theirs(x, WEIGHTS)
    for convert in (pnp.array, torch.tensor):
        assert_same(ours(convert(x), convert(WEIGHTS)), tuple(map(convert, exact)))
    expected = gradients("torch", theirs, x)
    for framework in ("autograd", "torch", "jax"):
        assert_same(gradients(framework, ours, x), expected)


@pytest.mark.parametrize("model", [templates, amplitudes, states])
def test_second_derivatives_in_each_framework(model):
    def of(node):
        return lambda v: loss_of(node)(v[:3], qml.math.reshape(v[3:], (1, 3, 3)))

    point = np.concatenate([ROWS[0], WEIGHTS.ravel()])
    ours, theirs = map(of, on_both(model))
    expected = torch.autograd.functional.hessian(theirs, torch.tensor(point)).numpy()
    assert_same(torch.autograd.functional.hessian(ours, torch.tensor(point)).numpy(), expected)
    assert_same(np.array(qml.jacobian(qml.grad(ours))(pnp.array(point))), expected)
    assert_same(np.array(jax.jit(jax.hessian(ours))(point)), expected)


@pytest.mark.parametrize("model", [templates, gate_by_gate, amplitudes, matrix_of_the_data])
def test_vmap_equals_broadcasting(model):
    ours, theirs = on_both(model)
    expected = theirs(ROWS, WEIGHTS)
    found = jax.vmap(jax.jit(ours), (0, None))(ROWS, jnp.array(WEIGHTS))
    assert_same(tuple(map(np.array, found)), expected)
    mapped = jax.vmap(ours, (0, None))
    assert_same(gradients("jax", mapped, ROWS), gradients("torch", theirs, ROWS))


def test_vmap_puts_only_what_it_maps_into_the_rows():
    ours, theirs = on_both(gate_by_gate)
    sets = np.stack([WEIGHTS, 2 * WEIGHTS])
    nested = jax.vmap(jax.vmap(jax.jit(ours), (0, None)), (None, 0))
    expected = [theirs(ROWS, each)[0] for each in sets]
    assert_same(list(np.array(nested(ROWS, sets)[0])), expected)
    program = jax.make_jaxpr(jax.vmap(jax.jit(on_both(templates)[0]), (0, None)))(ROWS, WEIGHTS)
    assert "f64[2,4]" in str(program)  # Three angles and the unused value, but no weight.


def test_shift_rule_under_jit_and_vmap():
    def model(x, w):
        layers(x, w)
        return (qml.expval(Z(0)),)

    ours, theirs = on_both(model, 3, diff_method="parameter-shift")[0], on_both(model)[1]
    assert_same(gradients("jax", jax.vmap(ours, (0, None)), ROWS), gradients("torch", theirs, ROWS))


def test_torch_vmap():
    ours, theirs = on_both(templates)
    x, w = tensors(ROWS, WEIGHTS)
    assert_same(torch.vmap(ours, (0, None))(x, w), theirs(x, w))


def test_jax_in_single_precision():
    with jax.enable_x64(False):
        ours, theirs = on_both(templates)
        point = jnp.array(ROWS), jnp.array(WEIGHTS)
        # On a GPU, default.qubit's products would otherwise have only ten bits.
        with jax.default_matmul_precision("highest"):
            expected = theirs(*point)
        assert_same(jax.jit(ours)(*point), expected, 1e-5)


@pytest.mark.parametrize("method", ["adjoint", "backprop", "parameter-shift", "finite-diff"])
@pytest.mark.parametrize("framework", ["autograd", "torch", "jax"])
def test_each_diff_method(method, framework):
    def model(x, w):
        layers(x, w)
        return qml.expval(Z(0)), qml.expval(X(1))

    ours, _ = on_both(model, 3, diff_method=method, device_vjp=method == "adjoint")
    expected = gradients("torch", on_both(model)[1], ROWS[0])
    assert_same(
        gradients(framework, ours, ROWS[0]), expected, 1e-5 if "finite" in method else 1e-10
    )


@pytest.mark.parametrize("interface", ["autograd", "torch", "jax", None])
def test_named_interface_is_that_of_the_results(interface):
    ours, theirs = on_both(templates, interface=interface)
    assert_same(ours(ROWS, WEIGHTS), theirs(ROWS, WEIGHTS))


@pytest.mark.parametrize("model", [templates, amplitudes])
def test_float32_tensors_give_the_types_that_default_qubit_does(model):
    ours, theirs = on_both(model)
    point = torch.tensor(ROWS).float(), torch.tensor(WEIGHTS).float()
    assert_same(ours(*point), theirs(*point), 1e-5)


def train_layer(name, device="cpu", **options):
    def circuit(inputs, first, second):
        qml.AngleEmbedding(inputs, range(3))
        qml.BasicEntanglerLayers(first, range(3))
        qml.RY(second, 1)
        return [qml.expval(Z(wire)) for wire in range(3)]

    torch.manual_seed(0)
    node = qml.QNode(circuit, qml.device(name, wires=3, **options))
    layer = qml.qnn.TorchLayer(node, {"first": (2, 3), "second": ()})
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), layer, torch.nn.Linear(3, 1))
    x, y = torch.randn(2, 5, 4).to(device), torch.randn(2, 5, 1).to(device)
    optimizer = torch.optim.SGD(model.to(device).parameters(), 0.3)
    for _ in range(5):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
    return [each.detach().cpu() for each in model.parameters()]


@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_hybrid_network_trains_alike(either, where):
    found = train_layer("ketstream.qubit", where, server=either)
    assert_same(found, train_layer("default.qubit"), 1e-5)


def energy(w):
    for wire in range(2):
        qml.RY(w[wire], wire)
    qml.CNOT([0, 1])
    qml.RX(w[2], 1)
    return qml.expval(Z(0) @ X(1) + 0.5 * Y(1))


@pytest.mark.parametrize("approx", ["block-diag", None])
def test_metric_tensor(approx):
    for convert in (pnp.array, lambda each: tensors(each)[0]):
        ours, theirs = (
            qml.metric_tensor(node, approx=approx)(convert(ROWS[0])) for node in on_both(energy, 3)
        )
        assert_same(ours, theirs)


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: qml.AdamOptimizer(0.1),
        lambda: qml.NesterovMomentumOptimizer(0.1),
        lambda: qml.QNGOptimizer(0.1, lam=0.01),
        lambda: qml.SPSAOptimizer(3),
        lambda: qml.QNSPSAOptimizer(seed=1),
    ],
)
def test_optimizer_takes_the_same_steps(optimizer):
    ends = []
    for node in on_both(energy, 2):
        np.random.seed(0)
        own, w = optimizer(), pnp.array(ROWS[0])
        for _ in range(3):
            w, _ = own.step_and_cost(node, w)
        ends.append(w)
    assert_same(*ends, 1e-8)


def test_kernel_alignment_has_the_same_gradient():
    def overlap(x, y, w):
        layers(x, w)
        qml.adjoint(layers)(y, w[:, ::-1])
        return qml.probs(range(3))

    def alignment(node):
        def of(w):
            return qml.kernels.target_alignment(ROWS, [1, -1], lambda x, y: node(x, y, w)[0])

        return qml.grad(of)(pnp.array(WEIGHTS))

    assert_same(*map(alignment, on_both(overlap)))
