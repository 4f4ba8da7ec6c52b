"""Second derivatives, forward mode and vmap in PyTorch."""

import importlib

import numpy as np
import pytest

import ketstream
from tests.support.circuits import layers, pennylane_circuit
from tests.support.derivative_cases import CASES, ENCODINGS, PennyLaneTwin

torch, qml = pytest.importorskip("torch"), pytest.importorskip("pennylane")
kt = importlib.import_module("ketstream.torch")
func, functional = torch.func, torch.autograd.functional

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

CIRCUIT = layers(2, 1)
RNG = np.random.default_rng(0)
X, W = (torch.tensor(RNG.normal(size=each)) for each in [(3, 2), CIRCUIT.weight_shape])


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    return request.param


@pytest.fixture
def local():
    return ketstream.Client("local")


def check_both_orders(function, arrays, place="cpu"):
    tensors = [torch.tensor(each, device=place, requires_grad=True) for each in arrays]
    options = {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(
        function, tensors, check_forward_ad=True, check_batched_forward_grad=True, **options
    )
    assert torch.autograd.gradgradcheck(function, tensors, check_fwd_over_rev=True, **options)


@pytest.mark.parametrize("name", CASES)
def test_gradgradcheck(local, place, name):
    function, arrays = CASES[name](kt, local)
    check_both_orders(function, arrays, place)


@pytest.mark.parametrize(("encoding", "columns", "options"), ENCODINGS)
def test_built_in_encodings(local, encoding, columns, options):
    rows = RNG.uniform(0.2, 1, (2, columns))
    check_both_orders(lambda x: kt.encode(local, x, encoding, 3, **options), [rows])


HESSIANS = {
    "create_graph": functional.hessian,
    "vectorize": lambda f, x: functional.hessian(f, x, vectorize=True),
    "forward-mode": lambda f, x: functional.hessian(
        f, x, vectorize=True, outer_jacobian_strategy="forward-mode"
    ),
    "func.hessian": lambda f, x: func.hessian(f)(x),
    "reverse twice": lambda f, x: func.jacrev(func.jacrev(f))(x),
    "forward twice": lambda f, x: func.jacfwd(func.jacfwd(f))(x),
    "reverse over forward": lambda f, x: func.jacrev(func.jacfwd(f))(x),
}


@pytest.mark.parametrize(("seed", "qubits"), [(0, 1), (1, 3), (2, 5)])
def test_hessians_equal_pennylanes(either, seed, qubits):
    twin = PennyLaneTwin(seed, qubits)
    point = torch.tensor(twin.point)
    expected = functional.hessian(twin.theirs, point)
    for name, hessian in HESSIANS.items():
        found = hessian(lambda point: twin.ours(kt, either, point), point)
        torch.testing.assert_close(found, expected, atol=1e-10, rtol=0, msg=name)


def test_third_derivative(local):
    circuit = ketstream.Circuit.from_pennylane(lambda x: qml.RX(x[0] ** 2, 0), 1, 1)

    def function(x):
        return kt.expect(local, x[None], circuit, observables="Z0")[0]

    x = torch.tensor(0.7, dtype=torch.float64)
    expected = func.grad(func.grad(func.grad(lambda x: torch.cos(x**2))))(x)
    for a, b, c in np.ndindex(2, 2, 2):
        modes = func.jacrev, func.jacfwd
        torch.testing.assert_close(modes[a](modes[b](modes[c](function)))(x), expected)


def test_vmap_is_one_call(server, client):
    def loss(w, x):
        return kt.expect(client, x, CIRCUIT, observables=["Z0", "Y1"], weights=w).square().sum()

    sets = torch.stack([W, 2 * W, -W])
    for function, calls in [(loss, 1), (func.grad(loss), 2), (func.grad(loss, 1), 2)]:
        for axes in [(None, 0), (0, None), (0, 0)]:
            w, x = sets if axes[0] == 0 else W, X
            before = server.metric("encoded_batches_total")
            found = torch.vmap(function, axes)(w, x)
            assert server.metric("encoded_batches_total") == before + calls
            each = [
                function(w[k] if axes[0] == 0 else w, x[k] if axes[1] == 0 else x) for k in range(3)
            ]
            torch.testing.assert_close(found, torch.stack(each), atol=1e-13, rtol=0)


def test_vmap_of_every_case_equals_a_loop(local):
    for name, case in CASES.items():
        function, arrays = case(kt, local)
        many = [torch.tensor(np.stack([each, -each])) for each in arrays]
        gradient = func.grad(lambda *own, f=function: f(*own).real.sin().sum(), (0, 1))
        for axes in [(0, None), (None, 0)]:
            given = [each if axis == 0 else each[0] for each, axis in zip(many, axes, strict=True)]
            found = torch.vmap(gradient, axes)(*given)
            expected = gradient(
                *(each[int(axis == 0)] for each, axis in zip(many, axes, strict=True))
            )
            torch.testing.assert_close([each[1] for each in found], list(expected), msg=name)


def test_derivative_by_the_rows_shifts_only_their_gates(server, client):
    circuit = layers(3, 4)
    x, w = (
        torch.tensor(RNG.normal(size=each), requires_grad=True)
        for each in [(5, 3), circuit.weight_shape]
    )
    values = kt.expect(client, x, circuit, observables="Z0", weights=w)
    (slope,) = torch.autograd.grad(values.sum(), x, create_graph=True)
    before = server.metric("encoded_vectors_total")
    slope.square().sum().backward()
    # Half of the 24 gates read the rows. Each gets two shifts, and each row a value and a gradient.
    assert server.metric("encoded_vectors_total") - before == 5 * (2 * 12 + 1) * 2


def test_many_shifts_go_in_several_calls(local, monkeypatch):
    def loss(w):
        return kt.probabilities(local, X, CIRCUIT, weights=w).square().sum()

    expected = func.hessian(loss)(W)
    monkeypatch.setattr("ketstream._training.shift_rule._MOST_VALUES", 80)
    torch.testing.assert_close(func.hessian(loss)(W), expected)


def test_row_at_the_edge_of_a_functions_domain(local):
    circuit, x = layers(2, 1, "arccos"), torch.tensor([[1.0, -1.0]], dtype=torch.float64)
    for w in [W, W[None]]:

        def loss(w):
            return kt.expect(local, x, circuit, observables="X1", weights=w).sum()

        torch.testing.assert_close(func.jacfwd(loss)(w), func.grad(loss)(w))
        assert functional.hessian(loss, w).isfinite().all()


def test_both_modes_of_a_wide_encoding(local):
    x = torch.tensor(RNG.normal(size=(2, 40)))

    def function(x):
        return kt.expect(local, x, "pennylane-angle", observables="Z3 Z39")[:, 0]

    expected = -torch.sin(x[:, 3] + x[:, 39])
    torch.testing.assert_close(func.jvp(function, (x,), (torch.ones_like(x),))[1], expected)
    torch.testing.assert_close(func.grad(lambda x: function(x).sum())(x).sum(1), expected)


def test_what_has_no_derivative_is_an_error(local):
    x = torch.tensor([[1.0, 0.0]], dtype=torch.float64)
    for derivative in [func.jacfwd, func.jacrev]:
        with pytest.raises(ketstream.InvalidInput, match="pennylane-basis has no"):
            derivative(lambda x: kt.probabilities(local, x, "pennylane-basis"))(x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_lower_precisions(local, dtype):
    function = pennylane_circuit(0, 2)
    circuit = ketstream.Circuit.from_pennylane(function, 2, 2, 6)
    x, w = X.to(dtype), torch.linspace(0.1, 1, 6).to(dtype)

    def loss(x, w):
        return kt.variance(local, x, circuit, observables="Z0 + X1", weights=w).sum()

    for hessian in [functional.hessian, lambda f, x: func.hessian(f)(x)]:
        found = hessian(lambda w: loss(x, w), w)
        expected = hessian(lambda w: loss(x.double(), w), w.double())
        assert found.dtype == dtype
        torch.testing.assert_close(
            found.double(), expected, atol=100 * torch.finfo(dtype).eps, rtol=0
        )
