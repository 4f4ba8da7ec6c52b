"""How circuits wait for the compiler and for room in --circuit_memory."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from scripts.local_server import LocalServer
from tests.support.circuits import layers, layers_states, weights_for
from tests.support.wire import MIB, Call, error_of, eventually

ROW = np.array([[0.1, 0.2, 0.3]])


def define(call, message, number=1):
    text = message.SerializeToString()
    call.tell(definition=pb.Definition(number=number, size=len(text)))
    for start in range(0, len(text), MIB):
        call.tell(definition=pb.Definition(data=text[start : start + MIB]))


def start(call, circuit):
    header = pb.Batch(rows=1, columns=3, weights=weights_for(circuit).ravel())
    header.encoding.circuit_number = 1
    call.start(header, ROW.tobytes())


def is_right(states, circuit):
    return np.abs(states - layers_states(ROW, weights_for(circuit))).max() < 1e-10


def program_bytes(circuit):
    with LocalServer("--devices=cpu") as server, ketstream.Client(server.tcp) as client:
        client.encode(ROW, circuit, weights=weights_for(circuit))
        return int(server.metric("circuit_memory_bytes"))


def test_program_that_is_kept_does_not_wait_for_other_clients_compiling():
    own, wide = layers(3, 600), np.ones((1, 784))
    assert own.to_message().ByteSize() > 64 << 10
    strings = [
        pb.Gate(kind="rotation", paulis=each * 15, qubits=range(30), angle=0)
        for each in ("XY", "YX")
    ]
    slow = pb.Circuit(qubits=30, inputs=1, nodes=[pb.Node(function="input")], gates=strings * 5000)
    with LocalServer("--devices=cpu") as server, contextlib.ExitStack() as stack:

        def use_own():
            with ketstream.Client(server.tcp) as client:
                assert is_right(client.encode(ROW, own, weights=weights_for(own)), own)
                assert client.expect(wide, "angle", observables="Z5") == pytest.approx(np.cos(2))

        use_own()
        kept = server.metric("circuit_memory_bytes")
        for slow.inputs in range(1, 21):
            define(stack.enter_context(Call(server.tcp)), slow)
        assert eventually(
            lambda: server.metric("circuit_memory_bytes") > kept + 18 * slow.ByteSize()
        )
        use_own()
        assert server.metric("compiled_circuits_total") < 2 + 10


def test_calls_wait_for_room_when_their_circuits_do_not_all_fit():
    circuits = [layers(3, 600 + k) for k in range(16)]
    budget = int(2.5 * program_bytes(circuits[-1]))
    with (
        LocalServer("--devices=cpu", f"--circuit_memory={budget}") as server,
        ketstream.Client(server.tcp) as client,
        ThreadPoolExecutor(16) as pool,
    ):
        rows = ROW.repeat(300, 0)
        results = pool.map(
            lambda each: client.encode(rows, each, weights=weights_for(each)), circuits * 2
        )
        assert all(map(is_right, results, circuits * 2))
        assert server.metric("circuit_memory_bytes") <= budget


def test_circuit_waits_for_one_in_use_and_then_takes_the_room_of_an_idle_call():
    first, second = layers(3, 100), layers(3, 101)
    flags = "--devices=cpu", f"--circuit_memory={program_bytes(second) * 3 // 2}"
    with LocalServer(*flags) as server, Call(server.tcp) as holder, Call(server.tcp) as other:
        define(holder, first.to_message())
        start(holder, first)
        assert is_right(holder.receive()[1], first)
        define(other, second.to_message())
        start(other, second)
        assert eventually(lambda: server.metric("compiled_circuits_total") == 2)
        holder.tell(then_idle=True)
        assert is_right(other.receive()[1], second)
        # The idle call's circuit has had to make room, so the call ends with OK.
        start(holder, first)
        assert list(holder.responses) == []


def test_circuit_that_gets_no_room_fails_by_name():
    first, second = layers(3, 100), layers(3, 101)
    flags = "--devices=cpu", f"--circuit_memory={program_bytes(second) * 3 // 2}"
    with LocalServer(*flags, "--stall_timeout=2s") as server, Call(server.tcp) as holder:
        define(holder, first.to_message())
        define(holder, second.to_message())  # It takes the first one's number, and so its room.
        start(holder, second)
        assert is_right(holder.receive()[1], second)
        with ketstream.Client(server.tcp) as client:
            with pytest.raises(ketstream.TooLarge, match="--circuit_memory") as raised:
                client.encode(ROW, first, weights=weights_for(first))
            assert raised.value.cause == "out_of_memory"


def test_few_programs_of_built_in_encodings_are_kept():
    """A search over an option makes a new one for each value."""
    with LocalServer("--devices=cpu") as server, ketstream.Client(server.unix) as client:
        sizes = []
        for alphas in np.linspace(1, 2, 900).reshape(3, -1):
            for alpha in alphas:
                state = client.encode([1], "qiskit-z", alpha=float(alpha), reps=1)
                assert np.angle(state[0, 1]) == pytest.approx(alpha)
            sizes.append(server.metric("circuit_memory_bytes"))
        assert sizes[0] == sizes[1] == sizes[2]


def test_long_circuit_arrives_once_a_stalled_one_is_dropped():
    circuit = layers(3, 600)
    flags = "--devices=cpu", "--circuit_memory=2MiB", "--stall_timeout=2s"
    with LocalServer(*flags) as server, Call(server.tcp) as hog, Call(server.tcp) as other:
        hog.tell(definition=pb.Definition(number=1, size=2 * MIB))
        assert eventually(lambda: server.metric("circuit_memory_bytes") == 2 * MIB)
        define(other, circuit.to_message())
        start(other, circuit)
        assert is_right(other.receive()[1], circuit)
        assert server.metric("circuit_memory_bytes") < 2 * MIB
        with pytest.raises(grpc.RpcError) as failure:
            hog.receive()
        assert error_of(failure.value).cause == "stalled"
