"""OpenQASM 3 files, against the same circuits built in Qiskit."""

import math
import random
import re
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("openqasm3")
pytest.importorskip("qiskit")
from qiskit import QuantumCircuit, qasm3
from qiskit import circuit as qc
from qiskit import quantum_info as qi
from qiskit.circuit import library as lib

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::PendingDeprecationWarning"
)

HEAD = 'OPENQASM 3.0;\ninclude "stdgates.inc";\n'
STANDARD = (
    "p x y z h s sdg t tdg sx rx ry rz cx cy cz cp crx cry crz ch swap ccx cswap cu id u1 u2 u3"
)
GATES = {name: lib.get_standard_gate_name_mapping()[name] for name in STANDARD.split()}
GATES |= {"U": lib.UGate(0, 0, 0), "CX": GATES["cx"], "phase": GATES["p"], "cphase": GATES["cp"]}


@pytest.fixture
def state(command):
    def state(text, row=(0.0,), more=""):
        Path("map.qasm").write_text(text, encoding="utf-8")
        np.save("in.npy", np.array(row, float))
        return command.result(f"encode in.npy --circuit map.qasm {more}")[0]

    return state


@pytest.fixture
def refusal(command):
    def refusal(text):
        Path("map.qasm").write_bytes(text.encode() if isinstance(text, str) else text)
        np.save("in.npy", [0.5])
        return command.error("encode in.npy --circuit map.qasm")

    return refusal


def assert_same(found, circuit):
    assert np.linalg.norm(found - qi.Statevector(circuit).data) < 1e-10


def test_a_gates_arguments_go_by_position(state):
    names = [f"a{number}" for number in random.Random(0).sample(range(12), 12)]
    body = " ".join(f"r{'yz'[at % 2]}({name}) q;" for at, name in enumerate(names))
    inputs = "".join(f"input float v{at};" for at in range(12))
    call = ", ".join(f"v{at}" for at in range(12))
    row, circuit = np.arange(1, 13) / 5, QuantumCircuit(1)
    for at, value in enumerate(row):
        (circuit.rz if at % 2 else circuit.ry)(value, 0)
    text = f"{HEAD}{inputs} gate g(unused, {', '.join(names)}) q {{ {body} }} qubit r;"
    assert_same(state(f"{text} g(9, {call}) r;", row), circuit)
    assert_same(state(f"{text.replace('unused, ', '')} g({call}) r;", row), circuit)


def every_function():
    a, b = qc.ParameterVector("x", 2)
    circuit = QuantumCircuit(2)
    circuit.h([0, 1])
    circuit.rzz(a.arccos() - b.arcsin() / a.arctan() + (a - b).abs() * (a - b).sign(), 0, 1)
    circuit.r(a**2 + 2**b - (-a).exp(), (a + b).log() * a.tan() - b.cos() / a.sin(), 1)
    return circuit


EXPORTED = {
    "ZZFeatureMap": lambda: lib.ZZFeatureMap(3),
    "PauliFeatureMap": lambda: lib.PauliFeatureMap(3, paulis=["X", "XZ"], reps=1),
    "RealAmplitudes": lambda: lib.RealAmplitudes(3, reps=3),
    "EfficientSU2": lambda: lib.EfficientSU2(3, reps=1),
    "n_local": lambda: lib.n_local(3, ["u", "sx"], ["crx", "rzz"], reps=1),
    "functions": every_function,
}


@pytest.mark.parametrize("name", EXPORTED)
def test_qiskits_exports(state, name):
    circuit = EXPORTED[name]()
    row = np.random.default_rng(0).uniform(0.1, 0.9, circuit.num_parameters)
    assert_same(state(qasm3.dumps(circuit), row), circuit.assign_parameters(row))


def test_an_exported_loops_variable_divides_as_in_python(state):
    circuit, flat = QuantumCircuit(1), QuantumCircuit(1)
    with circuit.for_loop(range(4)) as i:
        circuit.rx(i / 2, 0)
    flat.rx(3, 0)
    assert_same(state(qasm3.dumps(circuit)), flat)


@pytest.mark.parametrize("seed", range(3))
def test_standard_gates_under_random_modifiers(state, seed):
    draw, circuit, lines = random.Random(seed), QuantumCircuit(5), ["qubit[5] q;"]
    for qubit in range(5):
        circuit.u(1 + qubit / 3, qubit, 0.5, qubit)
        lines.append(f"U({1 + qubit / 3}, {qubit}, 0.5) q[{qubit}];")
    for name, model in GATES.items():
        angles = [draw.uniform(-1, 1) for _ in model.params]
        gate, words = model.base_class(*angles), f"{name}({', '.join(map(str, angles))})"
        for _ in range(draw.randrange(3)):
            word, modifier = draw.choice(
                [
                    ("inv", qc.InverseModifier()),
                    ("ctrl", qc.ControlModifier(1)),
                    ("negctrl", qc.ControlModifier(1, 0)),
                    ("pow(-2)", qc.PowerModifier(-2)),
                    ("pow(0.3)", qc.PowerModifier(0.3)),
                ]
            )
            gate, words = qc.AnnotatedOperation(gate, modifier), f"{word} @ {words}"
        qubits = draw.sample(range(5), gate.num_qubits)
        circuit.append(gate, qubits)
        lines.append(f"{words} {', '.join(f'q[{each}]' for each in qubits)};")
    assert_same(state(HEAD + "\n".join(lines)), circuit)


def test_random_expressions(state):
    draw, values = random.Random(0), {"a": 0.3, "b": 0.8, "pi": math.pi, "0.7": 0.7, "τ": math.tau}

    def expression(depth):
        """Its text, and its value, which is positive."""
        if not depth:
            return draw.choice(list(values.items()))
        (left, x), (right, y) = expression(depth - 1), expression(depth - 1)
        return draw.choice(
            [
                (f"({left} + {right})", x + y),
                (f"(2 - cos({left} - {right}))", 2 - math.cos(x - y)),
                (f"sqrt({left} * {right})", math.sqrt(x * y)),
                (f"arctan({left} / {right})", math.atan(x / y)),
                (f"exp(-{left} ** 0.5)", math.exp(-(x**0.5))),
                (f"arccos(sin({left}) / 2)", math.acos(math.sin(x) / 2)),
                (f"log(1 + {left})", math.log(1 + x)),
            ]
        )

    circuit, text = QuantumCircuit(1), f"{HEAD}input float a; input angle b; qubit q;"
    for _ in range(20):
        words, value = expression(3)
        circuit.u(value, 1, 2, 0)
        text += f"U({words}, 1, 2) q;"
    assert_same(state(text, [0.3, 0.8]), circuit)


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("ry(1) q; cx q[0], q[1:2];", "ry(1) q; cx q[0], q[1]; cx q[0], q[2];"),
        ("let r = q[{2, 0}] ++ q[1:1]; ry(1) r[0]; cx r[0], r[-1];", "ry(1) q[2]; cx q[2], q[1];"),
        ("let r = q[2:-1:0]; ry(1) r[0]; let u = q[-2:-1]; h u;", "ry(1) q[2]; h q[1]; h q[2];"),
        ("for int i in [0:2:3] ry(i + 1) q[i];", "ry(1) q[0]; ry(3) q[2];"),
        (
            "for uint i in [2:-1:1] { h q[i]; cx q[i], q[i-1]; }",
            "h q[2]; cx q[2], q[1]; h q[1]; cx q[1], q[0];",
        ),
        ("for float v in {0.5, 1} for int i in [1:0] x q; h q[0];", "h q[0];"),
        (
            "const int n = 7 / 2; const float c = n * 0.5; rx(c) q[n / 2]; x q[5 % n];",
            "rx(1.5) q[1]; x q[2];",
        ),
        (
            "array[float[64], 2, 2] c = {{1, 2}, {3, 4}}; rx(c[1, 0]) q[0]; rx(c[0][1]) q[1];",
            "rx(3) q[0]; rx(2) q[1];",
        ),
        ("rx(4 / 2 + int(3 / 2) + float(1) / 2 + 2 ** -1) q[0];", "rx(4) q[0];"),
        (
            "const float k = 2; gate g(t) x, h { rx(t * k) x; h h; } g(1) q[2], q[0];",
            "rx(2) q[2]; h q[0];",
        ),
        (
            "gate g a { gphase(0.5); } h q; ctrl @ g q[0], q[1]; negctrl @ gphase(1) q[2];",
            "h q; p(0.5) q[0]; x q[2]; p(1) q[2]; x q[2];",
        ),
        (
            "h q; pow(0.5) @ rz(7) q[0]; pow(0.5) @ x q[1]; pow(0.25) @ z q[2];",
            "h q; rz(3.5) q[0]; sx q[1]; t q[2];",
        ),
        (
            "x q[0]; negctrl @ ctrl @ x q[1], q[0], q[2]; ctrl(2) @ h q[0], q[2], q[1];",
            "x q[0]; x q[2]; h q[1];",
        ),
        ("bit[3] c; box { h q; barrier q; delay[10ns] q[0]; } pow(1e30) @ id q;", "h q;"),
    ],
)
def test_statements_mean_what_their_plain_forms_do(state, text, plain):
    found, expected = (state(f"{HEAD}qubit[3] q; {each}") for each in (text, plain))
    assert np.linalg.norm(found - expected) < 1e-14


def test_qubits_are_numbered_as_they_are_declared(state):
    assert state(f"{HEAD}qubit b; qreg a[2]; x a[1];")[4] == 1
    assert state(f"{HEAD}x $2; x $0;")[5] == 1


def test_an_input_array_keeps_its_shape(state, command):
    text = f"{HEAD}input array[float[64], 2, 3] w; input array[float[64], 2] v; qubit[2] q;"
    text += "for int i in [0:1] U(w[i, 0] * v[i], w[i][1], w[i, -1]) q[i];"
    weights, circuit = np.arange(1, 7).reshape(2, 3) / 4, QuantumCircuit(2)
    for qubit, value in enumerate([0.5, 2]):
        circuit.u(weights[qubit, 0] * value, *weights[qubit, 1:], qubit)
    np.save("w.npy", weights)
    assert_same(state(text, [0.5, 2], "--weights w.npy"), circuit)
    np.save("w.npy", weights.T)
    assert "w.npy: the circuit takes weights of shape (2, 3)" in command.error(
        "encode in.npy --circuit map.qasm --weights w.npy"
    )


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("h q[0]\nh q[1];", "is a ';' missing"),
        ("h q[0]", "the end of the file"),
        ("h q[0]];", "']' can't follow"),
        ("h q[0]; ?", "'?' is not OpenQASM"),
        ("break;", "outside loop"),
        ("input float x;", "x is already the name of a gate in stdgates.inc"),
        ("input float v;", "the name v is already in use"),
        ("input int n;", "an input must be a float or an angle"),
        ("input array[float, 99999, 99999] a;", "the inputs have more than"),
        ("gate h a { }", "h is already the name of a gate"),
        ("gate g a { g a; }", "the gate g is not defined"),
        ("gate g a { x q; } g q[0];", "q is not defined here"),
        ("gate g(a) a { }", "have the same name"),
        ("cnot q[0], q[1];", "it is Braket's, whose files have no include"),
        ("rx q[0];", "rx takes 1 angles, not 0"),
        ("ctrl @ x q[0];", "x takes 2 qubits here, not 1"),
        ("cx q[0], q;", "the same qubit twice"),
        ("qubit[3] r; cx q, r;", "registers of different sizes"),
        ("qubit[99999999999] r;", "1 to 4096 qubits"),
        ("x $0;", "can't be mixed"),
        ("x q[2];", "the index 2 in 'q[2]' is outside 0 to 1"),
        ("x q[0:2];", "is outside 0 to 1"),
        ("x q[v];", "must be a constant integer"),
        ("rx(u) q;", "u is not defined"),
        ("rx(1 / 2 * pi) q;", "'1 / 2' divides integers"),
        ("for int i in [0:1] rx(i / 2) q;", "divides integers"),
        ("rx(v ^ 2) q;", "a power is written **"),
        ("rx(v % 2) q;", "can't take % of an input"),
        ("rx(cosh(v)) q;", "'cosh(v)' is not supported"),
        ("rx(1 / 0) q;", "not a finite number"),
        ("rx(9 ** 9 ** 9) q;", "not a finite number"),
        (f"rx({'9' * 400}) q;", "not a finite number"),
        ("const angle[4] a = 1;", "the type 'angle[4]' is not supported"),
        ("const uint[2] n = 4;", "4 doesn't fit"),
        ("pow(0.5) @ U(v, 0, 0) q;", "its power must be whole"),
        ("pow(v) @ x q;", "must be a constant"),
        ("bit[2] c = measure q; cx q[1], q[0];", "qubit 0 is measured before cx uses it"),
        ("measure q[1]; reset q;", "qubit 1 is measured before a reset uses it"),
        ("ry(v) q[1]; reset q;", "qubit 1 is reset after it has been used"),
        ("v = measure q;", "'v' is not a qubit or a register"),
        ("bit c; if (c) x q;", "'if (c) {' is not supported"),
        ("while (true) x q;", "'while (true) {' is not supported"),
        ("for int i in [0:3] { x q; break; }", "'break;' is not supported"),
        ("float a = 1; a += 1;", "'a += 1;' is not supported"),
        ("def f(qubit a) { x a; }", "is not supported"),
        ("output float o;", "'output float o;' is not supported"),
        ("x[10ns] q;", "is not supported"),
        ("pragma braket noise bit_flip(0.1) q[0]", "bit_flip(0.1) q[0]' is noise"),
        ("pragma braket unitary([[1, 0], [0, 2im]]) q[0]", "the matrix is not unitary"),
        ("pragma braket unitary([[1, 0], [0, 1]]) q", "doesn't fit 2 qubits"),
        ("pragma braket unitary([[1, 0], [0]]) q[0]", "a square table of numbers"),
        ("pragma mine", "is not supported"),
        ("@noise 0.1\nx q;", "the annotation @noise"),
        ('include "mine.inc";', "only stdgates.inc"),
    ],
)
def test_a_refusal_gives_the_file_the_line_and_the_cause(refusal, statement, cause):
    said = refusal(f"{HEAD}input float v;\nqubit[2] q;\n{statement}\n")
    assert said.startswith("ketstream: map.qasm: line 5: ")
    assert cause in said


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it has no OpenQASM statements"),
        (HEAD, "it declares no qubits"),
        ("// A title\nOPENQASM 4.0;", "line 2: OpenQASM 4.0 is not read"),
        ("qubit q;\nv q;\ngate v a { }", "line 3: the gate v is used before its definition"),
        (HEAD.encode("utf-16"), "it is not text in UTF-8"),
        (f"{HEAD}qubit q; rx({'(' * 2000}1{')' * 2000}) q;", "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_program(refusal, text, cause):
    assert re.match(f"ketstream: map.qasm: .*{re.escape(cause)}", refusal(text))


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "text",
    [
        "for int i in [0:9999] for int j in [0:9999] for int k in [0:9999] barrier q;",
        "for int i in [0:999] for int j in [0:999] for int k in [0:999] { }",
        "for int i in [0:9007199254740991] id q;",
        "gate g0 a { }"
        + "".join(f"gate g{n + 1} a {{ g{n} a; g{n} a; }}" for n in range(50))
        + "g50 q;",
        "pow(1000) @ pow(1000) @ pow(1000) @ x q;",
    ],
    ids=range(5),
)
def test_unrolling_is_counted(refusal, text):
    assert "line 3: the circuit has more than 1000000 gates" in refusal(f"{HEAD}qubit q; {text}")
