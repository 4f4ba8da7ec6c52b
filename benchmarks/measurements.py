"""Times each kind of measurement beside the call that it should cost little more than.

The calls are whole ones to "local", with the reference circuit and rows in NumPy. They take turns,
so that each sees the same machine. docs/performance.md has the method.
"""

import numpy as np
import pennylane as qml

import ketstream
from benchmarks.timing import best_seconds
from tests.support.circuits import layers, weights_for
from tests.support.observables import unit_vector

# Qubits and rows.
SIZES = [(4, 32), (8, 32), (10, 256), (12, 32), (16, 32)]
SHOTS, PROJECTED_WIRES = 1000, 7
TURNS, TURN_SECONDS = 7, 0.03
# A call, the call that it is divided by, and the most that the ratio should be.
RATIOS = [
    ("probabilities of 3 qubits", "expect", 1.5),
    ("1,000 samples", "expect", 1.5),
    ("expect from 1,000 shots", "expect", 1.5),
    ("variance", "expect", None),
    ("a set of weights for each row", "expect", None),
    ("a Jacobian of one observable", "gradient", 1.5),
    ("a projector on 7 bits", "encode", 2),
    ("a projector on a vector of 7 wires", "encode", 2),
]


def calls_for(client, qubits, count, engine):
    """Each call by its name, after a check of its result against the states."""
    rng, circuit = np.random.default_rng(qubits), layers(qubits)
    rows, weights = rng.normal(size=(count, qubits)), weights_for(circuit)
    ones, sets = np.ones((count, 1)), np.stack([weights] * count)
    each_z = [f"Z{qubit}" for qubit in range(qubits)]

    def call(method, *more, weights=weights, **options):
        return lambda: method(rows, circuit, *more, weights=weights, engine=engine, **options)

    states = client.encode(rows, circuit, weights=weights)
    signs = 1 - 2 * (np.arange(1 << qubits)[:, None] >> np.arange(qubits)[::-1] & 1)
    z, margin = abs(states) ** 2 @ signs, 6 / np.sqrt(SHOTS)
    calls = {
        "encode": call(client.encode),
        "expect": call(client.expect, observables=each_z),
        "gradient": call(client.gradient, ones, observables="Z0"),
        "probabilities of 3 qubits": call(client.probabilities, of=[0, 1, 2]),
        "1,000 samples": call(client.sample, shots=SHOTS, seed=0),
        "expect from 1,000 shots": call(client.expect, observables=each_z, shots=SHOTS, seed=0),
        "variance": call(client.variance, observables=each_z),
        "a set of weights for each row": call(client.expect, observables=each_z, weights=sets),
        "a Jacobian of one observable": call(client.jacobian, observables="Z0"),
    }
    checks = [
        (
            calls["probabilities of 3 qubits"](),
            (abs(states) ** 2).reshape(count, 8, -1).sum(2),
            1e-9,
        ),
        (signs[calls["1,000 samples"]()].mean(1), z, margin),
        (calls["expect from 1,000 shots"](), z, margin),
        (calls["variance"](), 1 - z**2, 1e-9),
        (calls["a set of weights for each row"](), z, 1e-9),
        (
            calls["a Jacobian of one observable"]().weights.sum((0, 1)),
            calls["gradient"]().weights,
            1e-9,
        ),
    ]
    if qubits >= PROJECTED_WIRES:
        vector, wires = unit_vector(rng, PROJECTED_WIRES), range(PROJECTED_WIRES)
        for name, given, own in [
            ("a projector on 7 bits", [0] * PROJECTED_WIRES, np.eye(len(vector))[0]),
            ("a projector on a vector of 7 wires", vector, vector),
        ]:
            calls[name] = call(client.expect, observables=qml.Projector(given, wires))
            overlaps = own.conj() @ states.reshape(count, len(vector), -1)
            checks.append((calls[name]()[:, 0], (abs(overlaps) ** 2).sum(1), 1e-9))
    for found, expected, tolerance in checks:
        assert abs(found - expected).max() < tolerance
    return calls


def main():
    client = ketstream.Client("local")
    for device in client.describe().devices:
        print(device.model)
        for qubits, count in SIZES:
            calls = calls_for(client, qubits, count, device.name)
            turns = [
                {name: best_seconds(call, 1, TURN_SECONDS) for name, call in calls.items()}
                for _ in range(TURNS)
            ]
            best = {name: min(turn[name] for turn in turns) * 1e6 for name in calls}
            bases = ", ".join(
                f"{name} {best[name]:,.0f}" for name in ["encode", "expect", "gradient"]
            )
            print(f"{qubits} qubits, {count} rows, in µs: {bases}")
            for name, base, most in RATIOS:
                if name in best:
                    ratio = best[name] / best[base]
                    verdict = (
                        f"; the target is {most}, {'met' if ratio <= most else 'MISSED'}"
                        if most
                        else ""
                    )
                    print(f"  {name}: {best[name]:,.0f}, {ratio:.2f} times {base}{verdict}")


if __name__ == "__main__":
    main()
