import numpy as np
import pytest

import ketstream
from ketstream._command import main
from ketstream.v1 import encoder_pb2 as pb
from tests.support import wire
from tests.support.circuits import layers

EXPLANATION = (
    "16 qubits, 16 inputs and 64 weights, in complex128\n"
    "States: 2 passes over each state\n"
    "  pass 0: 2 ops in 4 rounds, on q0-q8 q13-q15\n"
    "  pass 1: 2 ops in 4 rounds, on q4-q15\n"
    "  memory for each row: 1 MiB for its state, and 1.5 KiB for its angles\n"
    "Gradient: those, and 2 passes back over the state and its cotangent\n"
    "  memory for each row: 2 MiB for the two, and 4.75 KiB for its angles and their gradients\n"
    "Method for Z on each qubit, and its gradient: a chain of 16 qubits and bond 2\n"
    "  estimate for each row: 3.5 microseconds on a core, where the state vector takes 3799\n"
    "Chain for Gram matrices: yes, a matrix product state of bond 4\n"
    "  memory for each row: 8 KiB\n"
)


def with_far_gate(circuit):
    message = circuit.to_message()
    message.gates.add(kind="x", qubits=[0], controls=[circuit.qubits - 1], label="ring")
    return ketstream.Circuit(message)


def test_the_command_gives_passes_memory_and_the_chain(command, capsys):
    layers(16, 2).save("c.json")
    assert main(["explain", "c.json"]) == 0
    assert capsys.readouterr().out == EXPLANATION
    assert main(["explain", "c.json", "--dtype", "complex64", "--disassemble"]) == 0
    text = capsys.readouterr().out
    assert "512 KiB for its state" in text
    assert "\nv0 = x[0]\n" in text
    assert "real layer" in text

    layers(40, 12).save("wide.json")
    assert main(["explain", "wide.json"]) == 0
    assert "its gradient: none. 40 qubits are too many for states" in capsys.readouterr().out


@pytest.mark.parametrize("address", ["tcp", "unix"])
def test_says_why_there_is_no_chain_or_no_state(server, address):
    with ketstream.Client(getattr(server, address)) as client:
        ring = client.explain(with_far_gate(layers(5, 1)))
        assert 'matrices: no, since gate 14 ("ring") joins qubits 0 and 4, which are not' in ring
        assert "its gradient: the state vector, since" in ring
        wide = client.explain(layers(100, 1), disassemble=True)
        assert "States: none, since they take up to 30 qubits" in wide
        assert "of bond 2" in wide
        assert client.encode([1], "basis", 1).tolist() == [[0, 1]]


def test_a_long_disassembly_is_cut(client):
    text = client.explain(layers(20, 1500), disassemble=True)
    assert 1_000_000 < len(text) < 1_100_000
    assert text.endswith("\n...\n")


def test_only_a_circuit_with_no_rows_is_explained(server, client):
    with pytest.raises(ketstream.InvalidInput, match="not str"):
        client.explain("angle")
    circuit = pb.Encoding(circuit=pb.Circuit(qubits=1, inputs=1))
    for batch, words in [
        (wire.header(np.zeros((0, 2)), "angle", 2, role=pb.ROLE_EXPLAIN), "only a circuit"),
        (pb.Batch(encoding=circuit, rows=1, columns=1, role=pb.ROLE_EXPLAIN), "takes no rows"),
    ]:
        with wire.Call(server.tcp) as call:
            call.start(batch)
            assert words in next(call.responses).replies[0].error.message


def test_describe_lists_the_operations(client):
    assert {"states", "gram", "explain", "probabilities"} < set(client.describe().operations)
