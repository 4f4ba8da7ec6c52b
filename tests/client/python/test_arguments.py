"""What a caller may leave out, and what editors and `help` show."""

import functools
import inspect
import pydoc
import typing

import numpy as np
import pytest

import ketstream
from ketstream._operations import catalogue


def test_the_clients_catalogue_is_the_servers(client):
    served = {each.name: list(each.options) for each in client.describe().encodings}
    assert served == {name: list(options) for name, options in catalogue.OPTIONS.items()}
    assert list(served) == list(typing.get_args(catalogue.Name))
    for name, defaults in catalogue.OPTIONS.items():
        if defaults:
            rows = [[0.3, 0.5, 0.9]]
            assert np.array_equal(client.encode(rows, name), client.encode(rows, name, **defaults))


@pytest.mark.parametrize("method", ["encode", "expect", "stream", "gram", "gram_stream"])
def test_help_shows_encodings_and_options(method):
    bound = getattr(ketstream.Client(), method)
    assert {"reps", "pad_with", "weights"} < set(inspect.signature(bound).parameters)
    assert "qiskit-zz        reps=2, alpha=2, entanglement='full'" in pydoc.render_doc(bound)


def test_wrong_option_lists_only_the_encodings_own(client):
    for options in [{"rep": 1}, {"reps": 1}]:
        with pytest.raises(ketstream.InvalidInput, match=r"it takes rotation$"):
            client.encode([1], "pennylane-angle", **options)
        with pytest.raises(ketstream.InvalidInput, match=r"it takes none$"):
            client.encode([1], "angle", **options)


@pytest.mark.parametrize("name", catalogue.OPTIONS)
def test_qubits_are_inferred_everywhere(client, name):
    width = {"amplitude": 5, "basis": 1, "iqp": 6}.get(name, 3)
    x = np.random.default_rng(0).uniform(1, 2, (4, width))
    x = {"basis": [[0], [5], [2], [1]], "pennylane-basis": x > 1.5}.get(name, x)
    states, matrix = client.encode(x, name, 3), client.gram(x, name, 3)
    assert np.array_equal(client.encode(x, name), states)
    assert np.array_equal(*[client.expect(x, name, n, observables="Z2") for n in (None, 3)])
    np.testing.assert_allclose(client.gram(x, name), matrix, atol=1e-14)
    np.testing.assert_allclose(next(client.gram_stream([x], name, against=x)), matrix, atol=1e-14)
    if name == "basis":
        with pytest.raises(ketstream.InvalidInput, match="basis needs qubits"):
            next(client.stream([x], name))
    else:
        assert np.array_equal(np.vstack(list(client.stream([x[:1], x[1:]], name))), states)


def test_frameworks_infer_qubits_too(client):
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    import ketstream.jax
    import ketstream.torch

    assert ketstream.torch.encode(client, torch.ones(2, 3), "angle").shape == (2, 8)
    assert ketstream.jax.encode(client, jax.numpy.ones((2, 3)), "amplitude").shape == (2, 4)
    (states,) = ketstream.torch.EncodedLoader([torch.ones(2, 3, 3)], client, "amplitude")
    assert states.shape == (2, 16)


def test_stream_that_infers_qubits_takes_nothing_early_and_goes_on_after_a_bad_batch(client):
    source = iter(["text", [0.0], [0.0]])
    with client.stream(source, "angle") as stream:
        assert source.__length_hint__() == 3
        with pytest.raises(ketstream.InvalidInput, match="batch 0"):
            next(stream)
        assert next(stream).tolist() == [[1, 0]]
    assert list(stream) == list(client.stream([], "angle")) == []


def test_too_many_columns_are_named(client):
    with pytest.raises(ketstream.InvalidInput, match="784 columns need 784 qubits"):
        client.encode(np.ones(784), "angle")


def test_real_results_take_a_real_dtype(client):
    x = [[0.1, 0.2], [0.3, 0.4]]
    single = client.gram(x, "qiskit-zz", dtype="float32")
    assert single.dtype == np.float32
    assert np.array_equal(single, client.gram(x, "qiskit-zz", dtype="complex64"))
    assert client.expect(x, "angle", observables="Z0", dtype=np.float64).dtype == np.float64
    with pytest.raises(ketstream.InvalidInput, match="complex64 or complex128"):
        client.encode(x, "angle", dtype="float32")


def test_frameworks_take_a_real_dtype_for_real_results(client):
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    import ketstream.jax
    import ketstream.torch

    x = [[0.1, 0.2], [0.3, 0.4]]
    for name, options in [("gram", {}), ("expect", {"observables": "Z0"})]:
        options = {"encoding": "angle", "dtype": "float32", **options}
        tensor = torch.tensor(x, dtype=torch.float64, requires_grad=True)
        values = getattr(ketstream.torch, name)(client, tensor, **options)
        values.sum().backward()
        assert values.dtype == torch.float32
        call = functools.partial(getattr(ketstream.jax, name), client, **options)
        own, pull_back = jax.vjp(call, jax.numpy.array(x))
        assert own.dtype == jax.jit(call)(jax.numpy.array(x)).dtype == np.float32
        np.testing.assert_allclose(pull_back(own * 0 + 1)[0], tensor.grad, atol=1e-5)
    for module in (ketstream.torch, ketstream.jax):
        with pytest.raises(ketstream.InvalidInput, match="complex64 or complex128"):
            module.encode(client, x, "angle", dtype="float32")


@pytest.mark.parametrize("library", ["pandas", "pyarrow"])
def test_tables_are_matched_by_column_name(client, library):
    module = pytest.importorskip(library)
    make = module.DataFrame if library == "pandas" else module.table
    x = np.random.default_rng(0).uniform(size=(5, 3))

    def table(names, order=(0, 1, 2)):
        return make({name: x[:, at] for name, at in zip(names, order, strict=True)})

    train, expected = table("abc"), client.gram(x, "qiskit-zz")
    for test in [table("cab", (2, 0, 1)), table("CAB", (2, 0, 1)), table("xyz"), x]:
        (streamed,) = client.gram_stream([test], "qiskit-zz", against=train)
        for matrix in [client.gram(test, "qiskit-zz", against=train), streamed]:
            np.testing.assert_allclose(matrix, expected, atol=1e-14)
    with pytest.raises(
        ketstream.InvalidInput, match="this table has 'i', and only the other has 'c'"
    ):
        client.gram(table("iab"), "qiskit-zz", against=train)
