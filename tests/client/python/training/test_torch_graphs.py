"""torch.compile and torch.export hold a call as an operator, and never keep a stale argument."""

import base64
import copy
import importlib
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.circuits import layers, weights_for

torch = pytest.importorskip("torch")
kt = importlib.import_module("ketstream.torch")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

CIRCUIT = layers(2, 1)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def place(device):
    return "cpu" if device == "cpu" else "cuda"


def random(*shape, dtype=torch.float64, device="cpu"):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=dtype, generator=generator).to(device)


def whole(function, **options):
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager"} | options)


class Everything(torch.nn.Module):
    def __init__(self, client):
        super().__init__()
        self.client = client
        self.layer = kt.CircuitLayer(client, CIRCUIT, ["Z0", {"X0 Y1": -1e-5, "I": 1 / 3}]).double()

    def forward(self, x):
        client, w = self.client, self.layer.weight
        x = self.layer(2 * x) + x
        return (
            kt.encode(client, x, CIRCUIT, weights=w).imag,
            kt.encode(client, x, "amplitude", 2, pad_with=0.5j).imag,
            kt.expect(client, x[None], "qiskit-zz", observables="X1", entanglement=[(0, 1)]),
            kt.probabilities(client, x, CIRCUIT, of=[1], weights=w, timeout=60),
            kt.probabilities(client, x, "angle", dtype=torch.float32),
            kt.gram(client, x, CIRCUIT, weights=w),
            kt.gram(client, x, "qiskit-z", against=x[:2].cos(), reps=3, alpha=0.7),
        )


def outcome(model, x):
    x = x.clone().requires_grad_()
    results = model(x)
    loss = sum(each.sin().sum() for each in results)
    return results, torch.autograd.grad(loss, [x, *model.parameters()])


def test_compiles_whole_and_once_for_any_batch_size(either, place):
    model = Everything(either).to(place)
    compiled = whole(model)
    for rows in [3, 4, 7]:
        x = random(rows, 2, device=place)
        with torch.compiler.set_stance("fail_on_recompile" if rows > 4 else "default"):
            torch.testing.assert_close(outcome(compiled, x), outcome(model, x))


def test_inductor_and_its_cuda_graphs(either, place):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), kt.CircuitLayer(either, CIRCUIT)).to(place)
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    for step in range(4):  # A graph is recorded in the second step, and replayed in the third.
        x = random(4, 3, dtype=torch.float32, device=place) + step
        torch.compiler.cudagraph_mark_step_begin()
        torch.testing.assert_close(outcome(compiled, x), outcome(model, x))


@pytest.mark.parametrize("strict", [False, True])
def test_exports_with_any_batch_size(either, place, strict):
    model = Everything(either).to(place)
    shapes = [{0: torch.export.Dim("rows", min=3)}]
    example = (random(4, 2, device=place),)
    program = torch.export.export(model, example, dynamic_shapes=shapes, strict=strict)
    for each in [program.module(), program.run_decompositions().module()]:
        x = random(9, 2, device=place)
        torch.testing.assert_close(outcome(each, x), outcome(model, x))


LOAD = """
import sys, torch, ketstream.torch
assert "torch._dynamo" not in sys.modules
x, results = torch.load(sys.argv[1]), []
for path in sys.argv[2:]:
    values = torch.export.load(path).module()(x.requires_grad_())
    results.append((values, *torch.autograd.grad(values.sum(), x)))
assert "pennylane" not in sys.modules
torch.save(results, sys.argv[1])
"""


def test_saved_program_runs_in_another_process_and_holds_no_token(tmp_path):
    qml = pytest.importorskip("pennylane")
    token, x = b"n0t-f0r-the-f1le", random(5, 2).requires_grad_()
    (tmp_path / "tokens").write_bytes(token)
    paths, expected = [], []
    with LocalServer("--devices=cpu", f"--token_file={tmp_path}/tokens") as server:
        guarded = ketstream.Client(server.tcp, token=token.decode())
        for client, strict in [
            (guarded, False),
            (guarded, True),
            (ketstream.Client("local"), True),
        ]:
            layer = kt.CircuitLayer(client, CIRCUIT, qml.Z(0) @ qml.X(1)).double()
            paths.append(tmp_path / f"{len(paths)}.pt2")
            torch.export.save(torch.export.export(layer, (x.detach(),), strict=strict), paths[-1])
            expected.append((layer(x), *torch.autograd.grad(layer(x).sum(), x)))
            with zipfile.ZipFile(paths[-1]) as archive:
                contents = b"".join(map(archive.read, archive.namelist()))
            assert client._settings.address.encode() in contents
            assert not any(
                f in contents for f in [token, token.hex().encode(), base64.b64encode(token)]
            )
        torch.save(x, tmp_path / "x.pt")
        environment = {
            name: value for name, value in os.environ.items() if name != "KETSTREAM_SERVER"
        }
        subprocess.run(
            [sys.executable, "-c", LOAD, tmp_path / "x.pt", *paths], check=True, env=environment
        )
    torch.testing.assert_close(torch.load(tmp_path / "x.pt"), expected)


@pytest.mark.parametrize("strict", [False, True])
def test_exported_program_has_its_own_client(client, strict):
    layer, x = kt.CircuitLayer(client, CIRCUIT), random(3, 2)
    program, expected = torch.export.export(layer, (x,), strict=strict), layer(x)
    client.close()
    assert torch.equal(program.module()(x), expected)


def follows(function, changes, x=None):
    """Each change must alter the result, and the compiled function must agree after each."""
    compiled, x, last = whole(function), random(3, 2) if x is None else x, None
    x.requires_grad_()
    for change in [lambda: None, *changes]:
        change()
        found, expected = (
            (values := each(x), *torch.autograd.grad(values.sin().sum(), x))
            for each in (compiled, function)
        )
        torch.testing.assert_close(found, expected)
        assert last is None or last.shape != values.shape or not torch.allclose(last, values)
        last = values


def test_layers_circuit_and_observables_are_never_stale(either):
    layer, terms = kt.CircuitLayer(either, CIRCUIT).double(), {"X0": 0.5}
    follows(
        layer,
        [
            lambda: setattr(layer, "circuit", layers(2, 1, "sin")),
            lambda: setattr(layer, "observables", ["X1", terms]),
            lambda: layer.observables.__setitem__(0, "Y1"),
            lambda: terms.update(X0=0.25),
            lambda: terms.update(X0=4.0),
            lambda: terms.update(Z1=1),
        ],
    )


def test_options_are_never_stale(client):
    options = {"encoding": "qiskit-zz", "reps": 2, "entanglement": [[0, 1]], "of": [0, 1]}
    follows(
        lambda x: kt.probabilities(client, x, **options),
        [
            lambda: options.update(reps=3),
            lambda: options.update(reps=4),
            lambda: options.update(alpha=0.3),
            lambda: options["entanglement"][0].__setitem__(1, 2),
            lambda: options["of"].reverse(),
            lambda: options.update(encoding="angle", reps=None, alpha=None, entanglement=None),
        ],
        random(3, 3),
    )


def test_pennylanes_observables_are_never_stale(client):
    qml = pytest.importorskip("pennylane")
    matrix, observables = np.array([[1, 2j], [-2j, 0]]), [qml.Z(0)]

    def replace(*new):
        return lambda: observables.__setitem__(slice(None), new)

    follows(
        lambda x: kt.expect(client, x, "amplitude", observables=observables),
        [
            replace(qml.Z(1)),
            replace(qml.X(0) @ qml.Z(1) - 0.5 * qml.H(1), qml.I(0), qml.Projector([1], 0)),
            replace(qml.Hamiltonian(np.array([0.3, 2]), [qml.X(0), qml.Z(1)])),
            replace(qml.Hamiltonian(np.array([0.4, 1]), [qml.X(0), qml.Z(1)])),
            replace(qml.Hermitian(matrix, 1)),
            lambda: observables[0].data[0].__imul__(2),
        ],
        random(3, 4),
    )


def test_arrays_among_the_arguments_are_never_stale(client):
    info = pytest.importorskip("qiskit.quantum_info")
    sparse, factor = info.SparsePauliOp(["YZ", "YY"], [1, -2]), torch.tensor(0.5)
    weights = weights_for(CIRCUIT)
    follows(
        lambda x: kt.expect(
            client, x, CIRCUIT, observables=[sparse, {"X0": factor}], weights=weights
        ),
        [
            lambda: sparse.coeffs.fill(3),
            lambda: sparse.paulis.__setitem__(0, "XY"),
            lambda: factor.add_(1),
            lambda: weights.fill(0.3),
        ],
    )


def test_compiled_function_uses_the_very_client_that_it_is_given(client, tmp_path):
    layer, x = kt.CircuitLayer(client, CIRCUIT), random(3, 2)
    compiled, expected = whole(layer), layer(x)
    assert torch.equal(compiled(x), expected)
    layer.client = ketstream.Client(f"unix:{tmp_path}/absent", connect_timeout=0.1, retries=0)
    with pytest.raises(ketstream.Unavailable, match="absent"):
        compiled(x)
    layer.client = copy.deepcopy(client)
    client.close()
    assert torch.equal(compiled(x), expected)
    layer.client.close()
    with pytest.raises(ketstream.Error, match="the client is closed"):
        compiled(x)


def test_what_no_graph_holds_runs_eagerly_or_is_named(client):
    x, seen = random(3, 2), []

    def report(done, _):
        seen.append(done)

    def with_progress(x):
        return kt.gram(client, 2 * x, "angle", progress=report)

    assert torch.equal(whole(with_progress, fullgraph=False)(x), kt.gram(client, 2 * x, "angle"))
    assert seen[-1] == 9
    factor = torch.tensor(0.5, requires_grad=True)
    for function, words, eager_words in [
        (with_progress, "no graph can hold progress", None),
        (lambda x: kt.expect(client, x, "angle", observables="Q0"), "can't read", "can't read"),
        (lambda x: kt.gram(client, x, "qiskit-z", alpha=factor), *["requires a gradient"] * 2),
    ]:
        torch.compiler.reset()
        with pytest.raises(torch._dynamo.exc.Unsupported, match=words):
            whole(function)(x)
        if eager_words:
            with pytest.raises(ketstream.InvalidInput, match=eager_words):
                whole(function, fullgraph=False)(x)


def test_bad_row_is_named_when_the_graph_runs(either):
    x = random(3, 2)
    compiled = whole(lambda x: kt.probabilities(either, x, "angle"))
    compiled(x)
    x[1, 0] = torch.inf
    with pytest.raises(ketstream.InvalidInput, match="row 1, column 0"):
        compiled(x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_operators_pass_pytorchs_own_checks(either, place, dtype):
    from torch.fx.experimental.proxy_tensor import make_fx

    x, w = random(2, 3, dtype=dtype, device=place).T, random(4, dtype=dtype, device=place)
    operators = torch.ops.ketstream
    for function, against, weights in [
        (lambda x: kt.encode(either, x, "amplitude"), None, None),
        (lambda x: kt.expect(either, x, CIRCUIT, observables="X1", weights=w), None, w),
        (lambda x: kt.probabilities(either, x, CIRCUIT, of=0, weights=w), None, w),
        (lambda x: kt.gram(either, x, CIRCUIT, weights=w), x[:2].cos(), w),
    ]:
        graph = make_fx(function)(x).graph
        (node,) = graph.find_nodes(op="call_function", target=operators.compute.default)
        text, tensors = node.args[0], (x, against, weights)
        leaves = [t if t is None else t.detach().requires_grad_() for t in tensors]
        report = torch.library.opcheck(operators.compute, (text, *leaves, []))
        cotangents = torch.ones_like(operators.compute(text, *tensors, []))
        backward = text, *tensors, [], cotangents, [t is not None for t in tensors]
        more = torch.library.opcheck(operators.compute_backward, backward)
        assert {*report.values(), *more.values()} == {"SUCCESS"}
    for each in (operators.compute, operators.compute_backward):
        assert torch.Tag.cudagraph_unsafe in each.default.tags
