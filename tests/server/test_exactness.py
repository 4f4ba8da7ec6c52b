"""Results at the edges of the engines' arithmetic and of the stated limits."""

import itertools

import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from tests.support.wire import Call, normalised


def circuit_of(qubits, gates, inputs=1, **fields):
    """Node k is input k."""
    nodes = [pb.Node(function="input", index=k) for k in range(inputs)]
    message = pb.Circuit(
        version=1, qubits=qubits, inputs=inputs, nodes=nodes, gates=gates, **fields
    )
    return ketstream.Circuit(message)


def matrix_gate(matrix, *qubits):
    entries = pb.Vector(real=matrix.real.ravel(), imag=matrix.imag.ravel())
    return pb.Gate(kind="matrix", qubits=qubits, matrix=entries)


def rotation(paulis, qubits, angle=0):
    return pb.Gate(kind="rotation", paulis=paulis, qubits=qubits, angle=angle)


def test_error_of_a_matrix_typed_to_six_digits_does_not_add_up(client):
    hadamard = 0.707107 * np.array([[1, 1], [1, -1]])
    wide = circuit_of(4096, [matrix_gate(hadamard, q) for q in range(4096)] * 2)
    assert client.expect([0], wide, observables="Z0") == pytest.approx(1, abs=1e-11)
    long = circuit_of(1, [matrix_gate(hadamard, 0), rotation("Z", [0])] * 2000)
    assert client.encode([0], long)[0] == pytest.approx([1, 0], abs=1e-11)


@pytest.mark.parametrize("seed", range(3))
def test_states_and_chains_both_apply_the_nearest_unitary(client, seed):
    random = np.random.default_rng(seed)
    gates, state = [], np.eye(4)[0]
    for qubits in [(1,), (1, 0), (0,), (1, 0)]:
        side = 2 * len(qubits)
        exact, _ = np.linalg.qr(random.normal(size=(side, side, 2)) @ [1, 1j])
        rounded = exact.round(7)
        gates.append(matrix_gate(rounded, *qubits))
        left, _, right = np.linalg.svd(rounded)
        nearest = left @ right
        whole = {(1,): np.kron(nearest, np.eye(2)), (0,): np.kron(np.eye(2), nearest)}
        state = whole.get(qubits, nearest) @ state
    assert client.encode([0], circuit_of(2, gates))[0] == pytest.approx(state, abs=1e-14)
    in_chain = client.expect([0], circuit_of(40, gates), observables="Z0")
    assert in_chain == pytest.approx(np.abs(state) ** 2 @ [1, -1, 1, -1], abs=1e-14)


@pytest.mark.parametrize("size", [1e-30, 1e-14, 1e8, 1e30])
@pytest.mark.parametrize("axis", "XY")
def test_gradient_in_single_precision_takes_cotangents_of_any_size(server, axis, size):
    """Qubit 0 is turned by the row's first value, and then each qubit by pi."""
    gates = [rotation("Y", [0])] + [pb.Gate(kind="x", qubits=[q], controls=[0]) for q in (1, 2, 3)]
    gates += [rotation(each, [q], 1) for each in axis + "Z" for q in range(4)]
    header = pb.Batch(
        encoding=pb.Encoding(circuit=circuit_of(4, gates, 2).to_message()),
        rows=2,
        columns=2,
        output_type=pb.DATA_TYPE_COMPLEX64,
        role=pb.ROLE_GRADIENT,
        row_gradient=True,
        observables=[pb.Observable(terms=[pb.PauliTerm(paulis="Z", qubits=[0])])],
    )
    cotangents = np.float32([size, 1])
    with Call(server.tcp) as call:
        call.start(header, np.array([[0.4, np.pi]] * 2).tobytes() + cotangents.tobytes())
        gradient = call.receive()[1].view(float).reshape(2, 2)
    assert gradient[:, 0] / cotangents == pytest.approx([np.sin(0.4)] * 2, abs=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("qubits", [3, 40])
def test_rounding_takes_no_expectation_past_its_eigenvalues(client, qubits, dtype):
    """Each qubit is turned away from |0> and back, about two axes."""
    gates = [rotation(axis, [q], q) for axis in "YX" for q in range(3)]
    gates += [pb.Gate(kind="z", qubits=[1], controls=[q]) for q in (0, 2, 2, 0)]
    gates += [rotation(axis, [q], 3 + q) for axis in "XY" for q in range(3)]
    angles = np.random.default_rng(0).uniform(-3, 3, (500, 3))
    observables = [
        "Z0",
        "3 - 2 Z1",
        "0.25 - 0.25 Z0 - 0.25 Z2 + 0.25 Z0 Z2",
        " + ".join(["Z2"] * 600),
    ]
    rows, circuit = np.hstack([angles, -angles]), circuit_of(qubits, gates, 6)
    values = client.expect(rows, circuit, observables=observables, dtype=dtype)
    assert np.allclose(values, [1, 1, 0, 600], 1e-5, 1e-5)
    assert (values * [1, -1, -1, 1] <= [1, -1, 0, 600]).all()


@pytest.mark.parametrize("qubits", [5, 31, 63, 4096])
def test_expectations_in_basis_states_of_any_width(client, qubits):
    random = np.random.default_rng(qubits)
    bits = random.integers(0, 2, (7, qubits))
    chosen = [random.choice(qubits, 3, replace=False) for _ in range(20)]
    observables = [f"2 Z{a} Z{b} - Z{c} + X{a} Z{c} + Y{b} + 0.5" for a, b, c in chosen]

    def expected():
        z = 1 - 2 * bits
        return np.transpose([2 * z[:, a] * z[:, b] - z[:, c] + 0.5 for a, b, c in chosen]).tolist()

    assert client.expect(bits, "pennylane-basis", observables=observables).tolist() == expected()
    bits[:, 63:] = 0
    indices = bits[:, :63] @ (1 << np.arange(min(qubits, 63)))
    assert client.expect(indices, "basis", qubits, observables=observables).tolist() == expected()
    bits[3, 4] = 2
    with pytest.raises(ketstream.InvalidInput, match="row 3, column 4: 2 is not a bit"):
        client.expect(bits, "pennylane-basis", observables="Z0")


def test_gate_may_name_every_qubit_of_a_wide_circuit(client):
    for qubits in [100, 4096]:
        paulis = "I" * (qubits - 2) + "XX"
        circuit = circuit_of(qubits, [rotation(paulis, range(qubits))])
        value = client.expect([0.4], circuit, observables=f"Z{qubits - 1}")
        assert value == pytest.approx(np.cos(0.4), abs=1e-12)
    value = client.expect(
        [0.4], circuit_of(100, [rotation("X" * 100, range(100))]), observables="Z0"
    )
    assert value == pytest.approx(np.cos(0.4), abs=1e-12)


def test_one_batch_takes_the_most_terms_paulis_and_weights_together(server):
    circuit = pb.Circuit(qubits=160, inputs=1, weight_shape=[100_000])
    term = pb.PauliTerm(coefficient=0.5, paulis="Z" * 32, qubits=range(128, 160))
    header = pb.Batch(
        encoding=pb.Encoding(circuit=circuit),
        rows=1,
        columns=1,
        role=pb.ROLE_EXPECT,
        weights=np.ones(100_000),
        observables=[pb.Observable(terms=[term])] * 16_384,
    )
    with Call(server.tcp) as call:
        call.start(header, bytes(8))
        assert call.receive()[1].view(float).tolist() == [0.5] * 16_384
        header.observables[0].terms[0].MergeFrom(pb.PauliTerm(paulis="Z" * 33, qubits=[0]))
        call.start(header, bytes(8))
        assert "524289 Paulis and the limit is 524288" in call.receive()[0].error.message


@pytest.mark.parametrize("qubits", [1, 7, 13, 16, 21])
def test_unit_rows_are_taken_as_they_are_and_others_refused(server, qubits):
    start = pb.AmplitudeStart(unit_rows=True)
    circuit = ketstream.Circuit(
        pb.Circuit(version=2, qubits=qubits, inputs=1 << qubits, amplitude_start=start)
    )
    rows = normalised(np.random.default_rng(0).normal(size=(2, 1 << qubits))) * [[1], [1 + 9e-6]]
    for address in [server.tcp, server.unix]:
        with ketstream.Client(address) as client:
            assert np.array_equal(client.encode(rows, circuit), rows)
            assert client.gram(rows, circuit)[0, 1] == pytest.approx((rows[0] @ rows[1]) ** 2)
            for factor, method in itertools.product(
                [1 + 2e-6, 1e-200, 1e200], [client.encode, client.gram]
            ):
                with pytest.raises(ketstream.InvalidInput, match="row 1: its norm is not 1"):
                    method(rows * [[1], [factor]], circuit)
