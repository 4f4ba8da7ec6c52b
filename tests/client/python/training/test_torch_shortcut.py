"""A small step takes no transport, and gives what a transport does, whatever its tensors are."""

import gc
import importlib
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ketstream
from tests.support.circuits import layers, weights_for

torch = pytest.importorskip("torch")
kt = importlib.import_module("ketstream.torch")

CIRCUIT = layers(3, 1)
OPTIONS = {"encode": {}, "expect": {"observables": ["Z0", "X1 Y2"]}, "probabilities": {"of": 1}}


@pytest.fixture(params=["local", "socket"])
def near(request, server):
    """A client whose host has a shortcut. The fixture `client` has none."""
    with ketstream.Client("local" if request.param == "local" else server.unix) as connected:
        yield connected


@pytest.fixture
def place(device):
    """The tensors' device."""
    return "cpu" if device == "cpu" else "cuda"


@pytest.fixture
def transports(near, monkeypatch):
    """Gets an item for each call of `near` that takes no shortcut."""
    calls = []
    for name in ["_by_batch", "_values"]:
        real = getattr(near, name)
        monkeypatch.setattr(near, name, lambda *each, real=real: calls.append(each) or real(*each))
    return calls


def random(*shape, dtype=torch.float64, device="cpu"):
    generator = torch.Generator().manual_seed(len(shape))
    return torch.randn(shape, dtype=dtype, generator=generator).to(device)


def misaligned(tensor):
    if tensor.is_cuda:
        return tensor
    memory = bytearray(tensor.numel() * tensor.element_size() + 1)
    return torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view(tensor.shape).copy_(tensor)


# Each keeps a tensor's shape and type.
LAYOUTS = {
    "dense": lambda t: t,
    "transposed": lambda t: t.mT.contiguous().mT,
    "strided": lambda t: torch.stack([t, -t], -1)[..., 0],
    "offset": lambda t: torch.stack([-t, t])[1],
    "expanded": lambda t: t.flatten()[0].expand(t.shape),
    "negated": torch._neg_view,
    "conjugated": torch.conj,
    "misaligned": misaligned,
}


def step(client, method, x, w, layout=LAYOUTS["dense"], encoding=CIRCUIT):
    leaves = [layout(each).detach().requires_grad_() for each in (x, w) if each is not None]
    weights = None if w is None else leaves[1]
    values = getattr(kt, method)(client, leaves[0], encoding, weights=weights, **OPTIONS[method])
    cotangents = layout(random(*values.shape, dtype=values.dtype, device=values.device))
    return values, *torch.autograd.grad(values, leaves, cotangents)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("method", OPTIONS)
def test_any_layout(client, near, transports, place, method, layout):
    x, w = random(2, 4, 3, device=place), random(*CIRCUIT.weight_shape, device=place)
    z = random(5, 8, dtype=torch.complex128, device=place)
    for arguments in [(x, w, LAYOUTS[layout]), (z, None, LAYOUTS[layout], "amplitude")]:
        torch.testing.assert_close(step(near, method, *arguments), step(client, method, *arguments))
    assert not transports


@pytest.mark.parametrize("of_weights", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("of_rows", [torch.float16, torch.float32, torch.float64])
def test_any_precision_and_place_of_weights(client, near, transports, place, of_rows, of_weights):
    x = random(5, 3, dtype=of_rows, device=place)
    for rows, weights_at in [(x, place), (x, "cpu"), (x[0].cpu(), place)]:
        w = random(6, dtype=of_weights, device=weights_at)
        torch.testing.assert_close(step(near, "expect", rows, w), step(client, "expect", rows, w))
    assert not transports


def test_only_some_tensors_train(client, near, transports, place):
    def gradient(client, x, w, leaf):
        values = kt.expect(client, x, CIRCUIT, observables="X2", weights=w)
        return torch.autograd.grad(values.sum(), leaf)

    x, w = random(4, 3, device=place), random(6, device=place)
    a, b = x.clone().requires_grad_(), w.clone().requires_grad_()
    for arguments in [(a, w, a), (x, b, b), ((3 * x).long(), b, b)]:
        torch.testing.assert_close(gradient(near, *arguments), gradient(client, *arguments))
    assert not transports


def test_cotangents_and_saved_tensors_without_dense_memory(client, near):
    def gradients(client):
        x, w = random(4, 3).requires_grad_(), random(*CIRCUIT.weight_shape).requires_grad_()
        with torch.autograd.graph.saved_tensors_hooks(LAYOUTS["transposed"], lambda t: t):
            values = kt.expect(client, x, CIRCUIT, observables=["X2", "Z0"], weights=w)
        ones = torch.ones_like(values)
        zeros = torch._efficientzerotensor(values.shape, dtype=values.dtype)
        return [
            torch.autograd.grad(values, (x, w), each, retain_graph=True)
            for each in (ones, ones.to_sparse(), zeros)
        ]

    torch.testing.assert_close(gradients(near), gradients(client))


def test_bad_batch_gets_its_error_and_the_next_is_unharmed(client, near, place):
    x, w = random(4, 3, device=place), random(6, device=place)
    expected, bad = step(client, "expect", x, w), x.clone()
    bad[2, 1] = torch.nan
    for rows, weights, words in [
        (bad, w, "row 2, column 1"),
        (x, w / 0, "weight"),
        (x[:, :2], w, "3"),
        (x, w[:5], "takes weights of shape"),
        (x, w * 1j, "real numbers"),
        (x, None, "needs weights"),
    ]:
        with pytest.raises(ketstream.InvalidInput, match=words):
            step(near, "expect", rows, weights)
        torch.testing.assert_close(step(near, "expect", x, w), expected)


def test_arguments_that_change_in_place_are_read_again(client, near):
    qml, info = pytest.importorskip("pennylane"), pytest.importorskip("qiskit.quantum_info")
    x = random(2, 3)
    texts, terms, pairs, factor = ["Z0"], {"Z0": 1.0}, [[0, 1]], torch.tensor(0.5)
    sparse, summed = info.SparsePauliOp("IXZ"), qml.Z(0) + 2 * qml.X(1)
    matrix = qml.Hermitian(np.diag([1.0, 2.0]), 0)
    for options, change in [
        ({"observables": texts}, lambda: texts.__setitem__(0, "X1")),
        ({"observables": terms}, lambda: terms.update(Z0=2.0)),
        ({"observables": [{"X0": factor}]}, lambda: factor.add_(1)),
        ({"observables": "X0", "entanglement": pairs}, lambda: pairs[0].__setitem__(1, 2)),
        ({"observables": sparse}, lambda: sparse.coeffs.fill(3)),
        ({"observables": sparse}, lambda: sparse.paulis.__setitem__(0, "XII")),
        ({"observables": summed}, lambda: summed.pauli_rep.update((3 * qml.X(1)).pauli_rep)),
        ({"observables": matrix}, lambda: matrix.data[0].fill(1)),
    ]:
        before = kt.expect(near, x, "qiskit-zz", **options)
        change()
        after = kt.expect(near, x, "qiskit-zz", **options)
        np.testing.assert_allclose(after, client.expect(x, "qiskit-zz", **options), atol=1e-12)
        assert not torch.allclose(before, after)


def test_equal_arguments_of_another_type_are_checked_again(near):
    x = random(2, 3)
    kt.encode(near, x, "qiskit-z", 3, reps=2)
    for qubits, reps in [(3.0, 2), (3, 2.0)]:
        with pytest.raises(ketstream.InvalidInput, match="must be an integer"):
            kt.encode(near, x, "qiskit-z", qubits, reps=reps)


def test_backward_keeps_the_observables_and_the_client_of_its_forward(client, server):
    x, texts = random(2, 3).requires_grad_(), ["Z0"]
    expected = torch.autograd.grad(kt.expect(client, x, "angle", observables=texts).sum(), x)
    own = ketstream.Client(server.unix)
    values, dropped = kt.expect(own, x, "angle", observables=texts), weakref.ref(own)
    texts[0] = "X1"
    del own
    gc.collect()
    torch.testing.assert_close(torch.autograd.grad(values.sum(), x), expected)
    del values
    assert dropped() is None


def test_many_shapes_and_circuits_on_several_threads(client, near):
    """There are more of them than a client prepares, and than a link keeps circuits."""
    circuits = [layers(3, count) for count in range(1, 20)]

    def check(rows):
        circuit = circuits[rows % len(circuits)]
        arguments = "expect", random(rows, 3), torch.tensor(weights_for(circuit))
        found, expected = (step(each, *arguments, encoding=circuit) for each in (near, client))
        torch.testing.assert_close(found, expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [*range(1, 150), *range(1, 40)]))


def test_closed_client_is_refused(near):
    x, w = random(2, 3), random(6)
    step(near, "expect", x, w)
    near.close()
    with pytest.raises(ketstream.Error, match="the client is closed"):
        step(near, "expect", x, w)


@pytest.mark.gpu
def test_step_is_ordered_on_the_callers_stream(client, near, transports):
    """Before each call, its inputs are written late. After it, they are overwritten at once."""
    rows, weights = random(4, 3), random(6)
    expected = step(client, "expect", rows, weights)
    sources = [each.cuda() for each in (rows, weights, random(4, 2))]
    x, w, cotangents = (torch.zeros_like(each) for each in sources)
    x.requires_grad_(), w.requires_grad_()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            torch.cuda._sleep(100_000_000)
            x.data.copy_(sources[0]), w.data.copy_(sources[1])
            values = kt.expect(near, x, CIRCUIT, weights=w, **OPTIONS["expect"])
            found = [values.clone()]
            torch.cuda._sleep(100_000_000)
            cotangents.copy_(sources[2])
            gradients = torch.autograd.grad(values, (x, w), cotangents)
            for each in (x, w, cotangents):
                each.data.zero_()
            found += [each.clone() for each in gradients]
            torch.cuda._sleep(100_000_000)
            torch.testing.assert_close([each.cpu() for each in found], list(expected))
    assert not transports
