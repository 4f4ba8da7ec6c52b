"""Under each of PyTorch's compilers, tracers and derivatives, a call is right or is refused."""

import importlib

import numpy as np
import pytest

import ketstream
from tests.support.circuits import layers

torch = pytest.importorskip("torch")
kt = importlib.import_module("ketstream.torch")
forward_ad = torch.autograd.forward_ad

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

CIRCUIT = layers(2, 1)
X, OTHER = (torch.tensor(np.random.default_rng(0).normal(size=s)) for s in [(3, 2), (2, 5, 2)])


class Model(torch.nn.Module):
    def __init__(self, client, method, trains):
        super().__init__()
        self.client, self.method = client, method
        self.options = {"observables": ["Z0", "X1"]} if method == "expect" else {}
        weight = torch.linspace(0.3, 2, 4, dtype=torch.float64).reshape(CIRCUIT.weight_shape)
        self.weight = torch.nn.Parameter(weight, requires_grad=trains)

    def forward(self, x):
        call = getattr(kt, self.method)
        return call(self.client, 2 * x, CIRCUIT, weights=self.weight, **self.options).real * 3


@pytest.fixture(params=["encode", "expect", "gram"])
def method(request):
    return request.param


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("how", ["trace", "compile"])
def test_traced_and_compiled_models_follow_their_rows_and_weights(client, method, trains, how):
    model = Model(client, method, trains)
    torch.compiler.reset()
    other = torch.jit.trace(model, X) if how == "trace" else torch.compile(model, backend="eager")
    assert torch.equal(other(X), model(X))
    with torch.no_grad():
        model.weight += 1
    assert torch.equal(other(OTHER), model(OTHER))
    x = OTHER.clone().requires_grad_()
    leaves = [x, model.weight] if trains else [x]
    found, expected = (
        torch.autograd.grad(each(x).square().sum(), leaves) for each in (other, model)
    )
    torch.testing.assert_close(found, expected)


def test_compiled_training_step(client, method):
    model = Model(client, method, True)

    def step(x):
        model.zero_grad()
        model(x).square().sum().backward()
        return model.weight.grad.clone()

    compiled = torch.compile(step, backend="eager")
    for x in [X, X + 1]:
        torch.testing.assert_close(compiled(x), step(x))


def with_tangent(function, x):
    with forward_ad.dual_level():
        result = function(forward_ad.make_dual(x, torch.ones_like(x)))
        return forward_ad.unpack_dual(result[0] if isinstance(result, tuple) else result).tangent


def make_fx(model, **options):
    from torch.fx.experimental import proxy_tensor

    return proxy_tensor.make_fx(model, **options)(X)


def backward_with(model, cotangents_for, **options):
    x = X.clone().requires_grad_()
    y = model(x)
    return cotangents_for(lambda g: torch.autograd.grad(y, x, g, **options), torch.ones_like(y))


def jacobian_of(model):
    return torch.autograd.functional.jacobian(model, X)


def gradient_of(model, x=X):
    return torch.autograd.functional.jacobian(lambda x: model(x).sum(), x)


def by_differences(function):
    return (function(X + 1e-6) - function(X - 1e-6)) / 2e-6


# Each transform, and the same from plain calls and first derivatives in reverse mode.
FORWARD = {
    "vmap": (lambda m: torch.vmap(m)(OTHER), lambda m: torch.stack([m(each) for each in OTHER])),
    "func.grad": (lambda m: torch.func.grad(lambda x: m(x).sum())(X), gradient_of),
    "func.jvp": (lambda m: torch.func.jvp(m, (X,), (torch.ones_like(X),))[1], by_differences),
    "forward mode": (lambda m: with_tangent(m, X), by_differences),
    "forward mode in no_grad": (lambda m: with_tangent(torch.no_grad()(m), X), by_differences),
}
BACKWARD = {
    "vmap of backward": (
        lambda m: backward_with(m, lambda f, g: torch.vmap(f)(g[None]))[0][0],
        gradient_of,
    ),
    "vectorize": (lambda m: torch.autograd.functional.jacobian(m, X, vectorize=True), jacobian_of),
    "forward over reverse": (lambda m: backward_with(m, with_tangent), gradient_of),
    "hessian": (
        lambda m: torch.autograd.functional.hessian(lambda x: m(x).sum(), X).sum((2, 3)),
        lambda m: by_differences(lambda x: gradient_of(m, x)),
    ),
}


@pytest.mark.parametrize("name", FORWARD | BACKWARD)
def test_transforms_equal_plain_calls(client, method, name):
    (transform, plain), model = (FORWARD | BACKWARD)[name], Model(client, method, False)
    torch.testing.assert_close(transform(model), plain(model), atol=1e-6, rtol=0)


def test_symbolic_trace_is_refused(client, method):
    with pytest.raises(ketstream.InvalidInput, match=r"torch\.fx"):
        torch.fx.symbolic_trace(Model(client, method, False))


@pytest.mark.parametrize("name", FORWARD | BACKWARD)
def test_recorded_graph_has_any_backward_call_and_refuses_the_rest(client, method, name):
    (transform, plain), model = (FORWARD | BACKWARD)[name], Model(client, method, False)
    program = make_fx(model, pre_dispatch=True)
    if name in BACKWARD:
        torch.testing.assert_close(transform(program), plain(model), atol=1e-6, rtol=0)
    else:
        with pytest.raises(ketstream.InvalidInput, match="once it is in a recorded graph"):
            transform(program)


# Under torch.func.grad the compiler itself fails at a graph break, with an error of its own.
@pytest.mark.parametrize("name", ["vmap", "func.jvp", "forward mode"])
def test_transform_inside_a_compiled_function(client, name):
    (transform, plain), model = FORWARD[name], Model(client, "expect", False)
    torch.compiler.reset()
    found = torch.compile(transform, backend="eager")(model)
    torch.testing.assert_close(found, plain(model), atol=1e-6, rtol=0)
    torch.compiler.reset()


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_fx_graph_follows_its_rows(client, method, pre_dispatch):
    model = Model(client, method, False)
    assert torch.equal(make_fx(model, pre_dispatch=pre_dispatch)(X + 1), model(X + 1))


def test_clients_own_methods_are_never_frozen(client):
    def function(x):
        return torch.from_numpy(client.gram(x, "angle")) + x.sum()

    for transform, words in [
        (lambda: torch.jit.trace(function, X), "torch.jit.trace"),
        (lambda: make_fx(function), "torch.fx"),
        (lambda: with_tangent(function, X), "forward-mode"),
        (lambda: torch.vmap(function)(OTHER), "torch.vmap"),
        (lambda: function(X.to("meta")), "meta"),
    ]:
        with pytest.raises(ketstream.InvalidInput, match=words):
            transform()


def test_traced_coefficient_stays_variable(client):
    def function(c):
        return kt.expect(client, X, "angle", observables=[{"Z0": c}])

    factor = torch.tensor(0.7, dtype=torch.float64)
    for other in [torch.jit.trace(function, factor), torch.compile(function, backend="eager")]:
        torch.testing.assert_close(other(2 * factor), function(1.4))
    torch.testing.assert_close(with_tangent(function, factor), function(1))
    torch.testing.assert_close(torch.vmap(function)(factor[None])[0], function(0.7))


def test_options_are_never_frozen(client):
    factor = torch.tensor(0.7, dtype=torch.float64)
    for function in [
        lambda c: kt.gram(client, X, "qiskit-z", alpha=c),
        lambda c: kt.encode(client, X, "amplitude", 2, pad_with=c),
    ]:
        assert torch.equal(function(factor), function(0.7))
        for transform in [
            lambda f, c: f(c.clone().requires_grad_()),
            torch.jit.trace,
            with_tangent,
        ]:
            with pytest.raises(ketstream.InvalidInput, match="rows and the weights"):
                transform(function, factor)


@pytest.mark.gpu
def test_call_during_a_cuda_graphs_capture_is_refused(client):
    x, graph = X.cuda(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = 2 * x
        with pytest.raises(ketstream.InvalidInput, match="CUDA graph"):
            kt.encode(client, doubled, "angle")
    graph.replay()
    assert torch.equal(doubled.cpu(), 2 * X)
