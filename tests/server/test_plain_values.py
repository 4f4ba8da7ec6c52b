"""Every operation through grpcurl, with plain numbers, beside the Python client's results."""

import functools
import json
import subprocess

import numpy as np
import pytest

import ketstream
from scripts.local_server import LocalServer
from tests.support.circuits import layers, weights_for
from tests.support.tools import needs

pytestmark = needs("grpcurl")

CIRCUIT = layers(3, 1)
WEIGHTS = weights_for(CIRCUIT)
RANDOM = np.random.default_rng(0)
# Odd sizes, so that arrays need padding between them.
ROWS, OTHERS, COTANGENTS = (RANDOM.normal(size=(count, 3)) for count in (5, 7, 5))
NAMES = ["Z0", "X1 Y2", "Z2"]
OBSERVABLES = [
    {"terms": [{"paulis": paulis, "qubits": qubits}]}
    for paulis, qubits in [("Z", [0]), ("XY", [1, 2]), ("Z", [2])]
]


def vectors(array):
    imaginary = np.iscomplexobj(array)
    return [{"real": row.real.tolist(), "imag": row.imag.tolist() * imaginary} for row in array]


def array(vectors):
    return np.array([each["real"] + 1j * np.array(each.get("imag", 0)) for each in vectors])


def call_on(server, role, **fields):
    """The response, or else grpcurl's error."""
    encoding = {"circuit": json.loads(CIRCUIT.to_json())}
    request = {"encoding": encoding, "rows": vectors(ROWS), "weights": WEIGHTS.ravel().tolist()}
    done = subprocess.run(
        ["grpcurl", "-plaintext", "-d", "@", server.tcp, "ketstream.v1.Encoder/EncodeValues"],
        input=json.dumps(request | {"role": f"ROLE_{role}"} | fields),
        capture_output=True,
        text=True,
    )
    return done.stderr or json.loads(done.stdout)


@pytest.fixture
def call(server):
    return functools.partial(call_on, server)


def assert_same(found, expected):
    np.testing.assert_allclose(array(found), np.reshape(expected, (len(found), -1)), atol=1e-14)


SHOTS = {"shots": 9, "seed": 4}


@pytest.mark.parametrize(
    ("role", "fields", "method", "options"),
    [
        ("EXPECT", {"observables": OBSERVABLES}, "expect", {"observables": NAMES}),
        ("VARIANCE", {"observables": OBSERVABLES}, "variance", {"observables": NAMES}),
        (
            "ESTIMATE",
            {"observables": OBSERVABLES} | SHOTS,
            "expect",
            {"observables": NAMES} | SHOTS,
        ),
        ("PROBABILITIES", {"measuredQubits": [2, 0]}, "probabilities", {"of": [2, 0]}),
        ("SAMPLE", SHOTS, "sample", SHOTS),
        ("SYMMETRIC", {}, "gram", {}),
        ("QUERY", {"against": vectors(OTHERS)}, "gram", {"against": OTHERS}),
    ],
)
def test_values_equal_the_clients(call, client, role, fields, method, options):
    expected = getattr(client, method)(ROWS, CIRCUIT, weights=WEIGHTS, **options)
    assert_same(call(role, **fields)["values"], expected)


@pytest.mark.parametrize(
    ("role", "fields", "options", "cotangents"),
    [
        ("GRADIENT", {"observables": OBSERVABLES}, {"observables": NAMES}, COTANGENTS),
        ("GRADIENT", {}, {}, RANDOM.normal(size=(5, 8, 2)) @ [1, 1j]),
        ("PROBABILITY_GRADIENT", {"measuredQubits": [1]}, {"of": [1]}, COTANGENTS[:, :2]),
        ("JACOBIAN", {"observables": OBSERVABLES}, {"observables": NAMES}, None),
        ("PROBABILITY_JACOBIAN", {"measuredQubits": [1]}, {"of": [1]}, None),
    ],
)
def test_derivatives_equal_the_clients(call, client, role, fields, options, cotangents):
    if cotangents is None:
        expected = client.jacobian(ROWS, CIRCUIT, weights=WEIGHTS, **options)
    else:
        expected = client.gradient(ROWS, CIRCUIT, cotangents, weights=WEIGHTS, **options)
        fields = fields | {"cotangents": vectors(cotangents)}
    found = call(role, rowGradient=True, **fields)
    assert_same(found["by_rows"], expected.rows)
    assert_same(found["by_weights"], expected.weights)
    assert "by_rows" not in call(role, **fields)


def test_matrix_observable_and_explanation(call, client):
    matrix = {"qubits": [2], "least": -1, "most": 1}
    z = [1, 0, 0, 0, 0, 0, -1, 0]
    found = call("EXPECT", observables=[{"terms": [{"matrix": matrix}]}], matrices=z)
    assert_same(found["values"], client.expect(ROWS, CIRCUIT, observables="Z2", weights=WEIGHTS))
    assert "3 qubits" in call("EXPLAIN", rows=[])["text"]


def test_matrix_of_many_tiles_is_put_together():
    rows, encoding = RANDOM.normal(size=(500, 14)), {"name": "qiskit-zz", "qubits": 14}
    with LocalServer("--devices=cpu", "--host_memory=64MiB") as small:
        found = call_on(small, "SYMMETRIC", encoding=encoding, weights=[], rows=vectors(rows))
        assert small.metric("gram_entries_total") < 500**2
        assert_same(found["values"], ketstream.Client(small.tcp).gram(rows, "qiskit-zz"))


@pytest.mark.parametrize(
    ("role", "fields", "words"),
    [
        ("SAMPLE", {"shots": 10**8}, "EncodeValues returns 2097152 at most"),
        ("QUERY", {}, "go in `against`"),
        ("QUERY", {"against": vectors(OTHERS[:, :2])}, "3 values a row, not 2"),
        ("GRADIENT", {"observables": OBSERVABLES}, "there are 0 cotangents"),
        (
            "GRADIENT",
            {"observables": OBSERVABLES, "cotangents": vectors(COTANGENTS[:, :2])},
            "a cotangent must have 3 values, not 2",
        ),
        (
            "GRADIENT",
            {"observables": OBSERVABLES, "cotangents": vectors(COTANGENTS * 1j)},
            "only the cotangents of states",
        ),
    ],
)
def test_bad_request_names_its_cause(call, role, fields, words):
    assert words in call(role, **fields)
