"""Layered circuits, and a training step through them in each simulator.

A layer has the reference circuit's rotations, and then CX gates in a pattern. A step gives the
gradients of the sum of the squares of <Z> on each qubit, for the rows and for the weights.
"""

import importlib.util
from typing import NamedTuple

import numpy as np

import ketstream
from ketstream.v1 import encoder_pb2 as pb
from tests.support.circuits import layers


class Case(NamedTuple):
    # "ladder", "bricks", or "ring" as in StronglyEntanglingLayers.
    pattern: str
    layers: int
    qubits: int
    rows: int

    def __str__(self):
        return "{}, {} layers, {} qubits, {} rows".format(*self)

    def pairs(self, layer):
        n = self.qubits
        if self.pattern == "ring":
            return [(q, (q + layer % (n - 1) + 1) % n) for q in range(n)]
        return [
            (q, q + 1) for q in range(n - 1) if self.pattern == "ladder" or (q + layer) % 2 == 0
        ]

    def arrays(self):
        random = np.random.default_rng(1)
        weights = random.normal(size=(self.layers, 2, self.qubits))
        return random.normal(size=(self.rows, self.qubits)), weights

    def circuit(self):
        message = layers(self.qubits, self.layers).to_message()
        rotations = [each for each in message.gates if each.kind == "rotation"]
        gates = []
        for layer in range(self.layers):
            gates += rotations[2 * layer * self.qubits :][: 2 * self.qubits]
            gates += [pb.Gate(kind="x", controls=[a], qubits=[b]) for a, b in self.pairs(layer)]
        message.ClearField("gates")
        message.gates.extend(gates)
        return ketstream.Circuit(message)


def jax_in_double():
    import jax

    jax.config.update("jax_enable_x64", True)
    # PennyLane 0.45 calls this function by a name that JAX 0.11 has removed.
    jax.core.is_concrete = jax._src.core.is_concrete
    return jax


def jitted(loss, *arrays):
    jax = jax_in_double()
    run, arrays = jax.jit(jax.grad(loss, tuple(range(len(arrays))))), jax.device_put(arrays)
    return lambda: jax.block_until_ready(run(*arrays))


def with_ketstream(case):
    import ketstream.jax

    client, circuit = ketstream.Client("local"), case.circuit()
    each_z = [f"Z{q}" for q in range(case.qubits)]

    def loss(x, w):
        return (ketstream.jax.expect(client, x, circuit, observables=each_z, weights=w) ** 2).sum()

    return jitted(loss, *case.arrays())


def tensorcircuit(dtype="complex128"):
    """With the contraction orders that were its quickest."""
    jax_in_double()
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype(dtype)
    tc.set_contractor("omeco-16-32")
    return tc


def rotations(x, w):
    """RZ(b) RY(w x) for each layer and qubit, as one matrix."""
    import jax.numpy as jnp

    cosine, sine, turn = jnp.cos(w[:, 0] * x / 2), jnp.sin(w[:, 0] * x / 2), jnp.exp(0.5j * w[:, 1])
    entries = jnp.stack([cosine / turn, -sine / turn, sine * turn, cosine * turn], -1)
    return entries.reshape(*cosine.shape, 2, 2)


def with_tensorcircuit(case):
    """Each qubit's two gates are one matrix, and <Z> comes from the marginals of the two halves."""
    jax, tc = jax_in_double(), tensorcircuit()
    half = case.qubits // 2

    def signs(qubits):
        return 1.0 - 2 * (np.arange(1 << qubits)[:, None] >> np.arange(qubits) & 1)

    def loss_of(x, w):
        circuit = tc.Circuit(case.qubits)
        for layer, matrices in enumerate(rotations(x, w)):
            for q, matrix in enumerate(matrices):
                circuit.any(q, unitary=matrix)
            for pair in case.pairs(layer):
                circuit.cx(*pair)
        state = circuit.state().reshape(1 << half, -1)
        squares = state.real**2 + state.imag**2
        high, low = squares.sum(1) @ signs(half), squares.sum(0) @ signs(case.qubits - half)
        return (high**2).sum() + (low**2).sum()

    return jitted(lambda x, w: jax.vmap(loss_of, (0, None))(x, w).sum(), *case.arrays())


def with_a_chain_in_jax(case):
    """A ladder as a matrix product state, written by hand. One pair of sweeps gives every <Z>."""
    jax = jax_in_double()
    import jax.numpy as jnp

    flips, projectors = np.array([np.eye(2), np.eye(2)[::-1]]), np.eye(2)[:, None] * np.eye(2)
    bond = 1 << case.layers

    def site_of(matrices):
        site = jnp.array([1 + 0j, 0]).reshape(2, 1, 1)
        for matrix in matrices:
            site = jnp.einsum("bsu,aut,tv,vlr->slarb", projectors, flips, matrix, site)
            site = site.reshape(2, 2 * site.shape[1], -1)
        return site

    def sweep(sites, start):
        def step(before, site):
            return jnp.einsum("ab,sac,sbd->cd", before, site, site.conj()), before

        return jax.lax.scan(step, jnp.outer(start, start) + 0j, sites)[1]

    def loss_of(x, w):
        sites = jax.vmap(site_of, 1)(rotations(x, w))
        left = sweep(sites, np.eye(bond)[0])
        right = sweep(sites[::-1].swapaxes(2, 3), np.ones(bond))[::-1]
        z = jnp.einsum(
            "qab,qsac,s,qsbd,qcd->q", left, sites, np.array([1, -1]), sites.conj(), right
        )
        return (z.real**2).sum()

    return jitted(lambda x, w: jax.vmap(loss_of, (0, None))(x, w).sum(), *case.arrays())


def pennylane_node(case, device, **options):
    import pennylane as qml

    @qml.qnode(qml.device(device, wires=case.qubits), **options)
    def node(x, w):
        for layer in range(case.layers):
            for q in range(case.qubits):
                qml.RY(w[layer, 0, q] * x[..., q], q)
                qml.RZ(w[layer, 1, q], q)
            for pair in case.pairs(layer):
                qml.CNOT(pair)
        return [qml.expval(qml.Z(q)) for q in range(case.qubits)]

    return node


def with_default_qubit(case):
    jax = jax_in_double()
    node = pennylane_node(case, "default.qubit", diff_method="backprop")
    return jitted(lambda x, w: (jax.numpy.stack(node(x, w)) ** 2).sum(), *case.arrays())


def with_lightning(case):
    import torch

    from benchmarks.training import torch_step

    node = pennylane_node(case, "lightning.qubit", diff_method="adjoint", device_vjp=True)
    return torch_step(lambda x, w: torch.stack(node(x, w)), *case.arrays(), "cpu")


def is_installed(module):
    return importlib.util.find_spec(module) is not None
