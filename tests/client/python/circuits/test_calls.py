"""A circuit wherever an encoding goes."""

import copy
import json
import pickle

import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support.circuits import layers, layers_states, weights_for

RANDOM = np.random.default_rng(0)
CIRCUIT = layers(5)
WEIGHTS = weights_for(CIRCUIT)
ROWS = RANDOM.normal(size=(1100, 5))
STATES = layers_states(ROWS, WEIGHTS)


@pytest.fixture(params=["tcp", "unix"])
def client(request, server):
    with ketstream.Client(getattr(server, request.param)) as connected:
        yield connected


@pytest.mark.parametrize(("dtype", "tolerance"), [("complex128", 1e-13), ("complex64", 5e-6)])
def test_states_and_matrices(client, dtype, tolerance):
    def check(found, expected):
        assert np.abs(found - expected).max() < tolerance

    options = {"weights": WEIGHTS, "dtype": dtype}
    matrix = np.abs(STATES @ STATES.conj().T) ** 2
    check(client.encode(ROWS, CIRCUIT, **options), STATES)
    check(np.concatenate(list(client.stream(np.split(ROWS, 100), CIRCUIT, 5, **options))), STATES)
    check(client.gram(ROWS, CIRCUIT, **options), matrix)
    check(client.gram(ROWS[:3], CIRCUIT, against=ROWS, **options), matrix[:3])
    check(next(client.gram_stream([ROWS], CIRCUIT, against=ROWS[:3], **options)), matrix[:, :3])
    assert client.encode(ROWS[:0], CIRCUIT, **options).shape == (0, 32)


def test_rows_bits_depend_on_neither_the_call_nor_the_batch(client):
    circuit = layers(13, 2, "tanh")
    rows, options = RANDOM.normal(size=(300, 13)), {"weights": weights_for(circuit)}
    whole = client.encode(rows, circuit, **options)
    assert np.abs(whole[:2] - layers_states(np.tanh(rows[:2]), options["weights"])).max() < 1e-13
    assert np.array_equal(client.encode(rows[277], circuit, **options), whole[277:278])
    assert np.array_equal(next(client.stream([rows[5:40]], circuit, **options)), whole[5:40])


@pytest.mark.gpu
def test_rows_weights_and_states_on_the_gpu():
    torch = pytest.importorskip("torch")
    rows, weights = (torch.from_numpy(each).cuda() for each in (ROWS, WEIGHTS))
    with LocalServer("--devices=0") as server:
        for address in [server.unix, server.tcp]:
            with ketstream.Client(address) as client:
                states = client.encode(rows, CIRCUIT, weights=weights, device="cuda")
                assert np.abs(states.numpy() - STATES).max() < 1e-13
                with pytest.raises(ketstream.InvalidInput, match=r"row 0: sqrt\(-2\)"):
                    client.encode(
                        rows * 0 - 2, layers(5, 4, "sqrt"), weights=weights, device="cuda"
                    )


@pytest.mark.parametrize("address", ["tcp", "unix"])
def test_circuit_is_sent_once_and_compiled_once_while_its_weights_change(address, monkeypatch):
    # It takes many pieces, and its weights don't fit a doorbell's packet.
    long, short = layers(4, 1500), layers(5)
    sent = []
    requests = type(long._definition).requests
    monkeypatch.setattr(
        type(long._definition), "requests", lambda self: sent.append(self) or requests(self)
    )
    with (
        LocalServer("--devices=cpu") as server,
        ketstream.Client(getattr(server, address)) as client,
    ):
        for seed in range(3):
            for circuit in [long, short]:
                weights, rows = weights_for(circuit, seed), ROWS[:2, : circuit.qubits]
                found = client.encode(rows, circuit, weights=weights)
                assert np.abs(found - layers_states(rows, weights)).max() < 1e-11
        assert (len(sent), server.metric("compiled_circuits_total")) == (2, 2)


def test_more_circuits_than_a_call_keeps(client):
    circuits = [layers(2, count) for count in [*range(1, 20), 1900]]
    for circuit in circuits * 2:
        weights = weights_for(circuit)
        found = client.encode(ROWS[:1, :2], circuit, weights=weights)
        assert np.abs(found - layers_states(ROWS[:1, :2], weights)).max() < 1e-11


@pytest.mark.parametrize("address", ["tcp", "unix"])
def test_circuit_that_the_server_has_dropped_is_sent_again(address):
    circuits = [layers(2, count) for count in (1, 2, 3)]
    with (
        LocalServer("--devices=cpu", "--circuit_memory=9KiB") as server,
        ketstream.Client(getattr(server, address), retries=0) as client,
    ):
        for circuit in circuits * 100:
            weights = weights_for(circuit)
            found = client.encode(ROWS[:1, :2], circuit, weights=weights)
            assert np.abs(found - layers_states(ROWS[:1, :2], weights)).max() < 1e-13
        assert server.metric("compiled_circuits_total") > 3


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"weights": None}, r"needs weights, of shape \(4, 2, 5\)"),
        ({"weights": WEIGHTS.T}, r"not an array of shape \(5, 2, 4\)"),
        ({"weights": WEIGHTS * 1j}, "real numbers"),
        ({"weights": "abc"}, "real numbers"),
        ({"weights": WEIGHTS * np.inf}, "weight 0: inf is not a finite number"),
        ({"qubits": 4}, "has 5 qubits, not 4"),
        ({"reps": 2}, "no option 'reps'"),
        ({"rows": ROWS[:, :4]}, "takes 5 values a row, not 4"),
        ({"rows": ROWS * 1j}, "takes real values"),
        ({"encoding": "angle", "qubits": 5}, "only a circuit has weights"),
        ({"encoding": pb.Circuit()}, "a name or a ketstream.Circuit"),
    ],
)
def test_bad_arguments(client, arguments, text):
    for call in [client.encode, client.gram]:
        with pytest.raises(ketstream.InvalidInput, match=text):
            call(**{"rows": ROWS, "encoding": CIRCUIT, "weights": WEIGHTS} | arguments)


def test_value_outside_a_domain_names_its_row(client):
    circuit, rows = layers(5, 4, "arccos"), np.tanh(ROWS)
    rows[1050, 2] = 1.2
    for call in [
        client.encode,
        client.gram,
        lambda x, *a, **k: client.gram(x[:1], *a, against=x, **k),
    ]:
        with pytest.raises(ketstream.InvalidInput, match=r"row 1050: arccos\(1.2\)") as failure:
            call(rows, circuit, weights=WEIGHTS)
        assert (failure.value.cause, failure.value.row) == ("out_of_domain", 1050)


def test_kernel_and_loader_take_a_circuit(client):
    svm, torch = pytest.importorskip("sklearn.svm"), pytest.importorskip("torch")
    from sklearn.base import clone

    from ketstream.sklearn import Kernel
    from ketstream.torch import EncodedLoader

    matrix, labels = np.abs(STATES[:60] @ STATES[:60].conj().T) ** 2, ROWS[:60, 0] > 0
    model = clone(svm.SVC(kernel=Kernel(CIRCUIT, weights=WEIGHTS, server=client))).fit(
        ROWS[:60], labels
    )
    expected = svm.SVC(kernel="precomputed").fit(matrix, labels).decision_function(matrix)
    assert pickle.loads(pickle.dumps(model)).decision_function(ROWS[:60]) == pytest.approx(expected)
    (states,) = EncodedLoader([torch.from_numpy(ROWS)], client, CIRCUIT, weights=WEIGHTS)
    assert np.abs(states.numpy() - STATES).max() < 1e-13


STORED = """{
 "version": 1,
 "qubits": 2,
 "inputs": 3,
 "weight_shape": [2, 2],
 "amplitude_start": {"pad_with": {"real": 0.5}},
 "nodes": [
  {"function": "input", "index": 1},
  {"function": "weight", "index": 2},
  {"function": "constant", "value": -0.1},
  {"function": "subtract", "operands": [0, 1]},
  {"function": "power", "operands": [2, 3]},
  {"function": "subtract", "operands": [0, 3]},
  {"function": "sin", "operands": [5]},
  {"function": "multiply", "operands": [3, 6]}
 ],
 "gates": [
  {"kind": "rotation", "qubits": [0, 1], "paulis": "XZ", "angle": 7, "label": "a\\nb"},
  {"kind": "phase", "angle": 4, "controls": [0], "open_controls": [1]},
  {"kind": "matrix", "qubits": [1], "matrix": {"real": [0.0, 1.0, 1.0, 0.0]}}
 ]
}
"""


def test_printing():
    assert str(ketstream.Circuit.from_json(STORED)).splitlines() == [
        "<Circuit of 2 qubits, 3 inputs, weights (2, 2) and 3 gates>",
        "start from the row's amplitudes, padded with 0.5+0j",
        r"0  RXZ((x[1] - w[1, 0]) * sin(x[1] - (x[1] - w[1, 0]))) on 0, 1  # 'a\nb'",
        "1  PHASE((-0.1)**(x[1] - w[1, 0])) where 0=1, 1=0",
        "2  MATRIX on 1",
    ]
    assert str(layers(3, 1000)).count("\n") == 1001


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_and_pickles(tmp_path, encoding):
    (tmp_path / "a.json").write_text(STORED, encoding, newline="\r\n")
    circuit = ketstream.Circuit.load(tmp_path / "a.json")
    circuit.save(tmp_path / "a.json")
    assert (tmp_path / "a.json").read_text() == STORED
    assert {pickle.loads(pickle.dumps(circuit)), copy.deepcopy(circuit)} == {circuit}
    assert circuit != CIRCUIT
    assert b"_circuits" not in pickle.dumps(circuit)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"version": 2, "new": 1}), 'has version 2.* no field named "new"'),
        (json.dumps({"version": 3, "new": 1}), "has version 3, and this package reads"),
        ("[]", 'no "version"'),
        (STORED[:99], "not a circuit's JSON"),
        ("[" * 100_000, "not a circuit's JSON"),
        (STORED.replace("paulis", "pauli"), 'no field named "pauli"'),
        (STORED.replace('"qubits": 2', '"qubits": 4097'), "1 to 4096 qubits, not 4097"),
    ],
    ids=range(7),
)
def test_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(ketstream.InvalidInput, match=f"a.json: .*{message}"):
        ketstream.Circuit.load(tmp_path / "a.json")
