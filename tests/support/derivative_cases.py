"""Functions whose derivatives of any order are checked in PyTorch and in JAX.

A case takes ketstream.torch or ketstream.jax and a client. It gives a function of two arrays, and
the point at which to check it.
"""

import numpy as np

import ketstream
from tests.support.circuits import layers, pennylane_circuit
from tests.support.observables import hermitian, unit_vector

ENCODINGS = [
    ("amplitude", 5, {"pad_with": 0.3 - 0.2j}),
    ("angle", 3, {}),
    ("phase", 3, {}),
    ("iqp-z", 3, {}),
    ("iqp", 6, {}),
    ("pennylane-angle", 2, {"rotation": "Y"}),
    ("pennylane-iqp", 3, {"reps": 2, "entanglement": [(0, 2), (2, 0), (1, 2)]}),
    ("qiskit-z", 3, {"alpha": 0.7}),
    ("qiskit-zz", 3, {"entanglement": "circular"}),
]


def _normal(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape)


def _every_function(x, w):
    import pennylane as qml

    a, b = x[0] ** 2 / 9 + 0.1, np.tanh(w[0] * x[1]) / 2
    angles = [np.arcsin(b), np.arccos(b), np.arctan(a), np.tan(b), np.exp(-a), np.log(a), a ** w[1]]
    angles += [np.sqrt(a), abs(w[1]) * np.sign(x[0]), np.cos(b) - np.sin(a), 0.4, -(w[0] ** 3)]
    for k, angle in enumerate(angles):
        [qml.CRX, qml.IsingYY, qml.ControlledPhaseShift][k % 3](angle, [k % 2, 1 - k % 2])
        qml.RY(angle, k % 2)
    qml.GlobalPhase(a)


def _with_gates(method, **arguments):
    def case(framework, client):
        circuit = ketstream.Circuit.from_pennylane(_every_function, 2, 2, 2)
        call = getattr(framework, method)
        return lambda x, w: call(client, x, circuit, weights=w, **arguments), [
            _normal(2, 2),
            _normal(2),
        ]

    return case


def _with_amplitudes(method, is_complex=False, reads_row=False, sets=(), **options):
    def case(framework, client):
        import pennylane as qml

        def function(x, w):
            qml.AmplitudeEmbedding(x, range(2), **options)
            qml.CRY(w[0] * x[1] if reads_row else w[0], [0, 1])
            qml.RX(w[1], 0)

        circuit = ketstream.Circuit.from_pennylane(
            function, 2, 3 if options.get("pad_with") else 4, 2
        )
        rows = _normal(2, 2 * circuit.inputs).view(complex)
        rows = rows if is_complex else rows.real.copy()
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        call = getattr(framework, method)
        return lambda x, w: call(client, x, circuit, weights=w), [rows, _normal(*sets, 2)]

    return case


def _matrices(framework, client):
    import pennylane as qml

    rng, circuit = np.random.default_rng(0), layers(3, 1)
    given = [
        qml.Hermitian(hermitian(rng, 3), [2, 0, 1]),
        qml.Projector(unit_vector(rng, 3), range(3)) + qml.X(0),
    ]
    return lambda x, w: framework.variance(client, x, circuit, observables=given, weights=w), [
        _normal(2, 1, 3),
        _normal(2, 1, 2, 3),
    ]


def _coefficients(method):
    def case(framework, client):
        import pennylane as qml

        def function(x, c):
            mixed = c[0] * qml.Projector([0, 1], [0, 1]) + (c[1] * qml.Y(0)) @ qml.Z(1) + qml.X(1)
            given = [{"Z0": c[0], "X0 X1": 0.5, "Z1": c[1] ** 2}, "Y1", mixed]
            return getattr(framework, method)(client, x, "pennylane-iqp", observables=given)

        return function, [_normal(2, 2), _normal(2)]

    return case


def _against(framework, client):
    return lambda x, y: framework.gram(client, x, "qiskit-z", against=y), [
        _normal(2, 2),
        _normal(3, 2) + 1,
    ]


CASES = {
    "states": _with_gates("encode"),
    "expectations": _with_gates("expect", observables=["Z0", "X0 Y1 + 1"]),
    "probabilities": _with_gates("probabilities", of=[1]),
    "gram": _with_gates("gram"),
    "gram against other rows": _against,
    "variances of matrices with sets of weights": _matrices,
    "padded amplitudes that an angle reads": _with_amplitudes(
        "encode", reads_row=True, pad_with=1j
    ),
    "complex amplitudes": _with_amplitudes("encode", is_complex=True, normalize=True),
    "complex amplitudes with sets": _with_amplitudes("probabilities", True, sets=[2], pad_with=0.5),
    # A finite difference stays within the 1e-5 by which the norm may differ from 1.
    "amplitudes of norm 1": _with_amplitudes("probabilities"),
    "coefficients": _coefficients("expect"),
    "coefficients of variances": _coefficients("variance"),
}


class PennyLaneTwin:
    """One loss of a random circuit's row and weights, from Ketstream and from default.qubit."""

    def __init__(self, seed, qubits):
        import pennylane as qml

        self.point = np.random.default_rng(seed).normal(size=qubits + 6)
        function = pennylane_circuit(seed, qubits)
        self._circuit = ketstream.Circuit.from_pennylane(function, qubits, qubits, 6)
        self._qubits, self._observable = qubits, qml.Y(0) + 0.5 * qml.Z(qubits - 1)

        @qml.qnode(qml.device("default.qubit", wires=qubits))
        def node(point):
            function(point[:qubits], point[qubits:])
            return qml.expval(self._observable), qml.var(qml.X(0)), qml.probs(qubits - 1)

        self._node = node

    def theirs(self, point):
        mean, variance, probabilities = self._node(point)
        return mean * variance + probabilities[1] ** 2

    def ours(self, framework, client, point):
        def call(method, **arguments):
            row, weights = point[: self._qubits], point[self._qubits :]
            return method(client, row, self._circuit, weights=weights, **arguments)

        mean = call(framework.expect, observables=self._observable)[0]
        variance = call(framework.variance, observables="X0")[0]
        return mean * variance + call(framework.probabilities, of=self._qubits - 1)[1] ** 2
