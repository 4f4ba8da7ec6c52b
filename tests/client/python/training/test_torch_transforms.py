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
        return function(forward_ad.make_dual(x, torch.ones_like(x)))


def make_fx(model, **options):
    from torch.fx.experimental import proxy_tensor

    return proxy_tensor.make_fx(model, **options)(X)


def backward_with(model, cotangents_for, **options):
    x = X.clone().requires_grad_()
    y = model(x)
    return cotangents_for(lambda g: torch.autograd.grad(y, x, g, **options), torch.ones_like(y))


REFUSED = {
    "vmap": (lambda m: torch.vmap(m)(OTHER), "torch.vmap"),
    "func.grad": (lambda m: torch.func.grad(lambda x: m(x).sum())(X), "torch.func"),
    "func.jvp": (lambda m: torch.func.jvp(m, (X,), (X,)), "torch.func"),
    "vmap of backward": (
        lambda m: backward_with(m, lambda f, g: torch.vmap(f)(g[None])),
        "torch.vmap",
    ),
    "vectorize": (lambda m: torch.autograd.functional.jacobian(m, X, vectorize=True), "vectorize"),
    "symbolic_trace": (torch.fx.symbolic_trace, "torch.fx"),
    "forward mode": (lambda m: with_tangent(m, X), "reverse mode only"),
    "forward mode in no_grad": (lambda m: with_tangent(torch.no_grad()(m), X), "reverse mode only"),
    "forward over reverse": (lambda m: backward_with(m, with_tangent), "reverse mode only"),
    "hessian": (
        lambda m: torch.autograd.functional.hessian(lambda x: m(x).sum() + (x**3).sum(), X),
        "this is a second one",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused_by_name(client, method, name):
    transform, words = REFUSED[name]
    with pytest.raises(ketstream.InvalidInput, match=words):
        transform(Model(client, method, False))


@pytest.mark.parametrize("name", [name for name in REFUSED if name != "symbolic_trace"])
def test_exported_program_refuses_the_same(client, method, name):
    transform, words = REFUSED[name]
    program = make_fx(Model(client, method, False), pre_dispatch=True)
    with pytest.raises(ketstream.InvalidInput, match=words):
        transform(program)


# Under torch.func.grad the compiler itself fails at a graph break, with an error of its own.
@pytest.mark.parametrize("name", ["vmap", "func.jvp", "forward mode"])
def test_transform_inside_a_compiled_function_is_refused_too(client, name):
    (transform, words), model = REFUSED[name], Model(client, "expect", False)
    torch.compiler.reset()
    with pytest.raises(ketstream.InvalidInput, match=words):
        torch.compile(transform, backend="eager")(model)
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


def test_coefficients_and_options_are_never_frozen(client):
    factor = torch.tensor(0.7, dtype=torch.float64)
    for function in [
        lambda c: kt.expect(client, X, "angle", observables=[{"Z0": c}]),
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
