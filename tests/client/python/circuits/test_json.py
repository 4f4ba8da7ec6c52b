"""A circuit's JSON means one thing, or is refused with the place of its fault."""

import copy
import json
import random

import numpy as np
import pytest
from google.protobuf import json_format

import ketstream
from ketstream.v1 import encoder_pb2 as pb

GOOD = {
    "version": 1,
    "qubits": 2,
    "qubit0_is_high": True,
    "inputs": 2,
    "weight_shape": [2],
    "amplitude_start": {"pad_with": {"real": 0.5, "imag": 0.1}},
    "nodes": [
        {"function": "constant", "value": 0.3},
        {"function": "input", "index": 1},
        {"function": "weight", "index": 1},
        {"function": "add", "operands": [0, 1]},
    ],
    "gates": [
        {"kind": "rotation", "qubits": [0], "paulis": "Y", "angle": 3, "label": "turn"},
        {"kind": "phase", "angle": 2, "controls": [0], "open_controls": [1]},
        {"kind": "matrix", "qubits": [1], "matrix": {"real": [0, 0, 0, 0], "imag": [0, 1, 1, 0]}},
        {"kind": "swap", "qubits": [0, 1]},
    ],
}
TEXT = json.dumps(GOOD)


def paths(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from paths(value[key], (*path, key))


def changed(path, value):
    fields = place = copy.deepcopy(GOOD)
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return fields


def test_null_is_refused_everywhere():
    for path in paths(GOOD):
        name = [key for key in path if isinstance(key, str)][-1]
        with pytest.raises(ketstream.InvalidInput, match=name):
            ketstream.Circuit.from_json(json.dumps(changed(path, None)))


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ('"value": 0.3', '"value": null', r"nodes\[0\].value can't be null"),
        ('"value": 0.3', '"value": true', "value can't be true"),
        ('"value": 0.3', '"value": ' + "9" * 400, "value is too large"),
        ('"value": 0.3', '"value": "NaN"', "node 0: nan is not a finite number"),
        ('"value": 0.3', '"value": 0.3, "value": 0', '"value" twice'),
        ('"value": 0.3', '"index": 3', 'node 0: only an input or a weight has an "index"'),
        ('"input", "index": 1', '"input", "value": 1', 'node 1: only a constant has a "value"'),
        ('"inputs": 2', '"inputs": 2, "qubit0IsHigh": false', "qubit0_is_high is given twice"),
        ('"inputs": 2,', "", '1 or more "inputs"'),
        ('{"real": 0.5, "imag": 0.1}', "[]", "pad_with must be an object"),
        ('"swap"', '"SWAP"', "gate 3: unknown kind 'SWAP'; choose one of"),
        ('"add"', '"plus"', "node 3: unknown function 'plus'"),
        ('"angle": 2, ', "", "gate 1: it has no angle"),
    ],
    ids=lambda text: text[:30],
)
def test_fault_is_named_with_its_file(tmp_path, old, new, text):
    assert old in TEXT
    (tmp_path / "map.json").write_text(TEXT.replace(old, new))
    with pytest.raises(ketstream.InvalidInput, match=f"map.json: .*{text}"):
        ketstream.Circuit.load(tmp_path / "map.json")


def test_file_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(ketstream.InvalidInput, match=r"absent\.json: No such file"):
        ketstream.Circuit.load(tmp_path / "absent.json")


def test_zeros_may_be_left_out():
    message = json_format.ParseDict(changed(("nodes", 0, "value"), 0), pb.Circuit())
    circuit = ketstream.Circuit(message)
    assert '{"function": "constant"}' in circuit.to_json()
    assert ketstream.Circuit.from_json(circuit.to_json()) == circuit
    assert ketstream.Circuit.from_json(json_format.MessageToJson(message)) == circuit


def test_file_opens_exactly_when_the_server_takes_its_circuit(client):
    values = [0, 1, 2, 5, -1, 0.5, "", "x", "sin", "XZ", [], [0], [0, 0], [1, 0], [7], {}]
    cases = [(path, value) for path in paths(GOOD) for value in values if path != ("version",)]
    opened = 0
    for path, value in random.Random(0).sample(cases, 400):
        fields = changed(path, value)
        fault = fault_of(fields)
        opened += not fault
        # The server sees no JSON, and ignores a value or an index that a node has no use for.
        if not any(word in fault for word in ["JSON", '"value"', '"index"']):
            assert takes(client, fields) == (not fault), (path, value, fault)
    assert 20 < opened < 380


def fault_of(fields):
    try:
        ketstream.Circuit.from_json(json.dumps(fields))
    except ketstream.InvalidInput as error:
        return str(error)
    return ""


def takes(client, fields):
    try:
        circuit = ketstream.Circuit(json_format.ParseDict(fields, pb.Circuit()))
        client.encode(np.ones((1, circuit.inputs)), circuit, weights=np.ones(circuit.weight_shape))
    except ketstream.InvalidInput:
        return False
    return True


@pytest.mark.parametrize("message", [b"\xff", b"\x3a\x03\x0a\x01\xff", TEXT, None, pb.Batch(id=1)])
def test_only_a_circuits_message_makes_a_circuit(message):
    with pytest.raises(ketstream.InvalidInput, match=r"not a serialized circuit|message or its"):
        ketstream.Circuit(message)
