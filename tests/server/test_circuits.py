"""Circuits on the wire, through a stock client."""

import grpc
import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support.circuits import layers, layers_states, weights_for
from tests.support.wire import Call, Workspace, error_of, eventually, method

CIRCUIT = layers(3, 2)
MESSAGE = CIRCUIT.to_message()
TEXT = MESSAGE.SerializeToString()
WEIGHTS = weights_for(CIRCUIT)
ROW = np.array([[0.1, 0.2, 0.3]])
STATE = layers_states(ROW, WEIGHTS)[0]


def whole(number, text=TEXT):
    return pb.Definition(number=number, size=len(text), data=text)


def batch(weights=WEIGHTS, role=None, **encoding):
    return pb.Batch(
        encoding=pb.Encoding(**encoding), rows=1, columns=3, weights=np.ravel(weights), role=role
    )


def outcome(call, header):
    call.start(header, ROW.tobytes())
    reply, data = call.receive()
    return (reply.error.cause, reply.error.message) if reply.HasField("error") else data


def is_state(result):
    return np.abs(result - STATE).max() < 1e-14


def test_circuit_is_compiled_once_however_it_comes(device):
    with LocalServer(f"--devices={device}") as server:
        with Call(server.tcp) as call:
            call.tell(definition=pb.Definition(number=16, size=len(TEXT), data=TEXT[:5]))
            call.tell(definition=pb.Definition(data=TEXT[5:]))
            assert is_state(outcome(call, batch(circuit_number=16)))
            assert is_state(outcome(call, batch(circuit=MESSAGE)))
            call.tell(then_idle=True)
            assert is_state(outcome(call, batch(circuit_number=16, name="circuit", qubits=3)))
        with Workspace(server.tcp) as workspace, workspace.doorbell() as doorbell:
            region, memory = workspace.host_region()
            memory[:3] = ROW
            header = batch(circuit_number=1)
            header.input.region_id = header.output.region_id = region
            header.output.offset = 64
            doorbell.ring(header, definition=whole(1))
            assert not next(doorbell.replies()).HasField("error")
            assert is_state(memory[8:24].view(complex))
        with grpc.insecure_channel(server.tcp) as channel:
            request = pb.EncodeValuesRequest(
                encoding=pb.Encoding(circuit=MESSAGE),
                rows=[pb.Vector(real=ROW[0])] * 2,
                weights=WEIGHTS.ravel(),
            )
            _, state = method(channel, "EncodeValues")(request).states
            assert is_state(state.real + 1j * np.array(state.imag))
        assert server.metric("compiled_circuits_total") == 1
        assert server.metric("encoded_vectors_total", encoding="circuit") == 6


def changed(**fields):
    message = CIRCUIT.to_message()
    message.MergeFrom(pb.Circuit(**fields))
    return message


@pytest.mark.parametrize(
    ("header", "cause", "text"),
    [
        (batch(circuit_number=2), "bad_framing", "no definition of circuit 2"),
        (batch(circuit_number=1, qubits=4), "bad_encoding", "has 3 qubits, not 4"),
        (batch(circuit_number=1, reps=2), "bad_encoding", "no options"),
        (batch(circuit_number=1, name="angle"), "bad_encoding", "no other encoding's name"),
        (batch(circuit_number=1, circuit=MESSAGE), "bad_encoding", "both a circuit and"),
        (batch([1], circuit_number=1), "bad_shape", "takes 12 weights, not 1"),
        (batch([0, np.nan] * 6, circuit_number=1), "not_finite", "weight 1: nan"),
        (batch([1], name="angle", qubits=3), "bad_shape", "angle takes 0 weights"),
        (batch(circuit=changed(inputs=4)), "bad_shape", "takes 4 values a row, not 3"),
        (batch(circuit=changed(version=3)), "bad_encoding", "has version 3"),
        (batch(circuit=changed(weight_shape=[1 << 31] * 4)), "too_large", "weights and the limit"),
        (
            batch(circuit=changed(nodes=[pb.Node(function="erf")])),
            "bad_encoding",
            'node 21: unknown function "erf"',
        ),
        (
            batch(circuit=changed(gates=[pb.Gate(kind="reset", label="a\nb")])),
            "bad_encoding",
            r'gate 16 ("a\nb"): unknown kind "reset"',
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_batch_fails_alone(server, header, cause, text):
    with Call(server.tcp) as call:
        call.tell(definition=whole(1))
        found, message = outcome(call, header)
        assert (found, text in message) == (cause, True), message
        assert is_state(outcome(call, batch(circuit_number=1)))


def test_bad_definition_fails_the_batches_that_name_it(server):
    many = pb.Circuit(gates=[pb.Gate()]).SerializeToString() * 200_001
    with Call(server.tcp) as call:
        for number, text in enumerate([TEXT, b"\xff", many], 1):
            call.tell(definition=whole(number, text))
        call.tell(definition=pb.Definition(number=4, size=len(TEXT)))
        call.tell(definition=pb.Definition(number=5, size=1 << 60, data=TEXT))
        for number, text in enumerate(
            [
                "not a valid circuit",
                "200001 gates",
                "lacks some of its pieces",
                "bytes and the limit",
            ],
            2,
        ):
            assert text in outcome(call, batch(circuit_number=number))[1]
        assert is_state(outcome(call, batch(circuit_number=1)))


@pytest.mark.parametrize("piece", [whole(17), whole(0), pb.Definition(number=1, size=1, data=TEXT)])
def test_badly_framed_definition_ends_the_stream(server, piece):
    with Call(server.tcp) as call:
        call.tell(definition=piece)
        with pytest.raises(grpc.RpcError) as failure:
            call.receive()
    assert error_of(failure.value).cause == "bad_framing"


def test_query_has_the_circuit_and_the_weights_of_its_reference(server):
    with Call(server.tcp, "Gram") as call:
        call.tell(definition=whole(1))
        assert not len(outcome(call, batch(role=pb.ROLE_REFERENCE, circuit_number=1)))
        assert (
            "same weights" in outcome(call, batch(2 * WEIGHTS, pb.ROLE_QUERY, circuit_number=1))[1]
        )
        call.tell(
            definition=whole(1, changed(gates=[pb.Gate(kind="h", qubits=[0])]).SerializeToString())
        )
        assert "same encoding" in outcome(call, batch(role=pb.ROLE_QUERY, circuit_number=1))[1]
        assert outcome(call, batch(role=pb.ROLE_QUERY, circuit=MESSAGE)) == pytest.approx([1])


def test_no_tile_goes_out_before_a_bad_angle_is_found(server):
    circuit = layers(2, 1, "arccos")
    rows = np.zeros((3000, 2))
    rows[2999, 1] = 1.2
    header = pb.Batch(
        encoding=pb.Encoding(circuit=circuit.to_message()),
        rows=3000,
        columns=2,
        weights=[1] * 4,
        first_row=10,
    )
    for header.role in [pb.ROLE_SYMMETRIC, pb.ROLE_REFERENCE]:
        with Call(server.tcp, "Gram") as call:
            call.start(header, rows.tobytes())
            error = call.receive()[0].error
        assert (error.cause, error.row) == ("out_of_domain", 3009)
        assert "row 3009: arccos(1.2) is not a finite number, in gate 2" in error.message


def test_long_circuit_holds_nobody_up_and_stops_with_its_caller(device):
    circuit = layers(24, 2000)
    header = pb.Batch(
        encoding=pb.Encoding(circuit_number=1),
        rows=4,
        columns=24,
        weights=weights_for(circuit).ravel(),
    )
    with LocalServer(f"--devices={device}") as server, Call(server.tcp) as call:
        for request in circuit._definition.requests():
            call.tell(definition=pb.EncodeRequest.FromString(request).definition)
        header.encoding.circuit_number = circuit._definition.number
        call.start(header, np.ones((4, 24)).tobytes())
        assert eventually(lambda: server.metric("memory_bytes", use="batches") > 0)
        with ketstream.Client(server.tcp) as client:
            assert is_state(client.encode(ROW, CIRCUIT, weights=WEIGHTS)[0])
        call.responses.cancel()
        assert eventually(lambda: server.metric("memory_bytes", use="batches") == 0)
        assert server.metric("encoded_batches_total") == 1


def test_weights_count_towards_a_batchs_memory():
    message = pb.Circuit(qubits=3, inputs=3, weight_shape=[100_000])
    with LocalServer("--devices=cpu", "--batch_memory=512KiB") as server, Call(server.tcp) as call:
        assert outcome(call, batch(np.zeros(100_000), circuit=message))[0] == "too_large"
        assert is_state(outcome(call, batch(circuit=MESSAGE)))
