"""Circuit.from_qasm on OpenQASM 2, and on the dialects of OpenQASM 3. The command's tests have the
rest of version 3."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import ketstream
from tests.support.tools import run

pytest.importorskip("openqasm3")
pytest.importorskip("qiskit")
from qiskit import QuantumCircuit, qasm2, qasm3
from qiskit import quantum_info as qi
from qiskit.circuit import library as lib
from qiskit.circuit.random import random_circuit

HEAD = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'


def state_of(client, text, row=()):
    return client.encode([row] if len(row) else None, ketstream.Circuit.from_qasm(text))[0]


def assert_same_but_for_a_phase(found, expected, tolerance=1e-10):
    overlap = np.vdot(expected, found)
    assert np.linalg.norm(found - expected * overlap / abs(overlap)) < tolerance


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("writer", [qasm2, qasm3])
def test_what_qiskit_writes(client, writer, seed):
    circuit = random_circuit(5, 6, max_operands=4, seed=seed)
    whole = QuantumCircuit(5)
    whole.reset(range(5))
    whole.compose(circuit, inplace=True)
    whole.measure_all()
    assert_same_but_for_a_phase(state_of(client, writer.dumps(whole)), qi.Statevector(circuit).data)


@pytest.mark.parametrize(
    "text",
    [
        # Registers are joined, and a gate is broadcast over one.
        f"// A title\n\n{HEAD}qreg a[2]; qreg b[2]; creg c[2]; h a; cx a, b; ry(pi/3) b[1];",
        f"{HEAD}qreg q[2]; u(1/2, -2^2, ln(3)) q[0]; sxdg q; rzz(asin(0.3)) q[0], q[1]; u0(1) q;",
        # These names are keywords in version 3.
        f"{HEAD}gate ctrl(angle) in, bit {{ cu1(angle/2) in, bit; }}\n"
        "qreg input[2]; h input; ctrl(1.e-1) input[1], input[0];",
        "OPENQASM 2;\r\nqreg q[2];\r\nU(1, 2, 3) q[0];\r\nCX q[0], q[1];\r\n",
        'include "qelib1.inc"; opaque unused(a) b; qreg q[1]; t q; h q; barrier q;',
    ],
    ids=range(5),
)
def test_version_2_equals_qiskits_own_reading(client, text):
    expected = qi.Statevector(QuantumCircuit.from_qasm_str(text)).data
    np.testing.assert_allclose(state_of(client, text), expected, atol=1e-12)


def test_files_own_definition_stands_under_a_name_that_qiskit_knows(client):
    text = f"{HEAD}gate swap a, b {{ x a; }} qreg p[2]; swap p[1], p[0];"
    np.testing.assert_allclose(state_of(client, text), [0, 0, 1, 0], atol=1e-15)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("hh q[0];", "'hh' is not defined"),
        ("h q[2];", "out-of-range"),
        ("rx(1, 2) q[0];", "takes 1 parameter"),
        ("rx q[0];", "missing 1 required positional argument"),
        ('include "mine.inc";', "mine.inc"),
        ("measure q -> c; cz q[1], q[0];", "qubit 0 is measured before cz uses it"),
        ("reset q[0];", "qubit 0 is reset after it has been used"),
        ("if (c == 1) x q[0];", "branches on data"),
        ("opaque magic a; magic q[0];", "magic is not a unitary gate, or has no definition"),
    ],
)
def test_refusal_of_version_2_gives_the_line_and_the_cause(statement, cause):
    text = HEAD + "qreg q[2]; creg c[2]; // a; b {\ngate g a {\n h a; }\ng q[0];\n"
    text += f"{statement}\nx q[1];"
    with pytest.raises(ketstream.InvalidInput, match=f"^line 7: .*{re.escape(cause)}"):
        ketstream.Circuit.from_qasm(text)


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "declares no qubits"),
        ("qreg q[99999999999];", "1 to 4096 qubits"),
        ("qreg q[1]; creg c[99999999999];", "more than 1000000"),
        (f"qreg q[1]; rx({'(' * 5000}1{')' * 5000}) q;", "nested too deeply"),
    ],
    ids=range(4),
)
def test_version_2_past_a_limit_is_refused(text, cause):
    with pytest.raises(ketstream.Error, match=cause):
        ketstream.Circuit.from_qasm(HEAD + text)


def test_weights_are_named(client):
    text = """OPENQASM 3; include "stdgates.inc"; qubit q; output bit c;
        input float w0; input float v; input float w1; input array[float, 2] bias;
        ry(w0 * v + bias[0]) q; rx(w1 * bias[1]) q; c = measure q;"""
    assert ketstream.Circuit.from_qasm(text).inputs == 5
    assert ketstream.Circuit.from_qasm(text, weights="bias").weight_shape == (2,)
    circuit = ketstream.Circuit.from_qasm(text, weights=["w", "bias"])
    found = client.expect([[0.3]], circuit, observables="Z0", weights=[[2, 3], [0.1, 0.2]])
    assert found == pytest.approx(np.cos(0.7) * np.cos(0.6))
    for weights, cause in [
        ("u", "no parameter 'u'"),
        (["v", "v"], "weights names v twice"),
        (3, "names"),
    ]:
        with pytest.raises(ketstream.InvalidInput, match=cause):
            ketstream.Circuit.from_qasm(text, weights=weights)
    with pytest.raises(ketstream.InvalidInput, match="a program's text, not PosixPath"):
        ketstream.Circuit.from_qasm(Path("map.qasm"))


BRAKET = {
    "v q[0]; vi q[1]; si q[0]; ti q[1]; i q[0];": [
        qi.Operator(lib.SdgGate()) @ qi.Operator(lib.SXGate()),
        qi.Operator(lib.TdgGate()) @ qi.Operator(lib.SXdgGate()),
    ],
    "prx(0.3, v) q[0]; gpi2(v) q[1];": [lib.RGate(0.3, 0.7), lib.RGate(np.pi / 2, 0.7)],
    "cnot q[0], q[1];": lib.CXGate(),
    "cv q[0], q[1];": lib.CSXGate(),
    "ecr q[0], q[1];": lib.ECRGate(),
    "iswap q[0], q[1];": lib.iSwapGate(),
    "xy(v) q[0], q[1];": lib.XXPlusYYGate(-0.7),
    "pow(0.5) @ yy(0.6) q[0], q[1];": lib.RYYGate(0.3),
    "ms(0, 0, v) q[0], q[1];": lib.RXXGate(0.7),
    "cphaseshift01(v) q[0], q[1];": np.diag([1, 1, np.exp(0.7j), 1]),
    "#pragma braket verbatim\nbox{ zz(v) q[0], q[1]; }": lib.RZZGate(0.7),
    "#pragma braket unitary([[0.6, 0 - 0.8im], [0.8im, -0.6 + 0im]]) q[1]\n": [
        np.eye(2),
        np.array([[0.6, -0.8j], [0.8j, -0.6]]),
    ],
}


@pytest.mark.parametrize("statements", BRAKET)
def test_brakets_dialect(client, statements):
    text = f"""OPENQASM 3.0;\ninput float v;\nbit[2] b;\nqubit[2] q;\nry(1) q[0];\nrx(2) q[1];
        {statements}\nb[0] = measure q[0];\n#pragma braket result expectation z(q[0])"""
    circuit, gate = QuantumCircuit(2), BRAKET[statements]
    circuit.ry(1, 0)
    circuit.rx(2, 1)
    circuit.unitary(np.kron(*map(np.array, gate[::-1])) if isinstance(gate, list) else gate, [0, 1])
    np.testing.assert_allclose(state_of(client, text, [0.7]), qi.Statevector(circuit), atol=1e-12)


def test_cirqs_version_3_has_sxdg(client):
    text = 'OPENQASM 3.0;\ninclude "stdgates.inc";\nqubit[1] q;\nsxdg q[0];'
    np.testing.assert_allclose(state_of(client, text), [0.5 - 0.5j, 0.5 + 0.5j])


@pytest.mark.long
@pytest.mark.checkout
@pytest.mark.parametrize(
    ("name", "packages"),
    [("cirq", ["cirq-core==1.8.0"]), ("braket", ["amazon-braket-sdk==1.127.5", "numba==0.68.1"])],
)
def test_what_cirq_and_braket_write(client, name, packages):
    environment = ["uv", "run", "--quiet", "--isolated", "--no-project", "--python", sys.executable]
    script = Path(__file__).with_name("qasm_writers.py")
    programs = json.loads(run(*environment, *(f"--with={each}" for each in packages), script, name))
    assert len(programs) > 50
    for text, row, state in programs:
        found, expected = state_of(client, text, row), np.array(state).view(complex)
        if name == "cirq":  # It writes no global phase, and rounds its decompositions.
            assert_same_but_for_a_phase(found, expected, 1e-7)
        else:
            np.testing.assert_allclose(found, expected, atol=1e-12, err_msg=text)
