"""Qiskit's Estimator and Sampler. The pubs of a job that share a circuit go as one call."""

import types
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from qiskit import primitives
from qiskit.primitives import BitArray, DataBin, PrimitiveResult, PubResult, SamplerPubResult
from qiskit.providers import Options

from ketstream._circuits.circuit import Circuit
from ketstream._client import Client
from ketstream._client.shared import client_for
from ketstream._types import Array
from ketstream.qiskit._circuits import Imports, Measured

Server = str | Client | None


class _Primitive:
    server: Server

    @property
    def backend(self) -> Any:
        """A description, with a name and options. sQUlearn's Executor needs one of a primitive."""
        return types.SimpleNamespace(name="ketstream_statevector", options=Options(shots=None))


class _Expectations:
    """Gathers rows by their circuit and observables, and then makes one call for each."""

    def __init__(self) -> None:
        self._observables: dict[Hashable, Any] = {}
        # Rows, and an array to fill at some indices with a result for each row and observable.
        self._parts: dict[tuple[Circuit, tuple[Hashable, ...]], list[Any]] = defaultdict(list)

    def add(self, circuit: Circuit, rows: Array, pub: Any) -> Array:
        """Returns the pub's results, which `compute` fills in."""
        observables = pub.observables.sparse_observables_array().ravel()
        keys = [(each.num_qubits, repr(each.to_sparse_list())) for each in observables]
        self._observables.update(zip(keys, observables, strict=True))
        row_at, observable_at = (
            np.broadcast_to(np.arange(each.size).reshape(each.shape), pub.shape).ravel()
            for each in (pub.parameter_values, pub.observables)
        )
        results = np.empty(len(row_at))
        if results.size and results.size == len(rows) * len(keys):
            places = np.empty((len(rows), len(keys)), int)
            places[row_at, observable_at] = np.arange(results.size)
            self._parts[circuit, tuple(keys)].append((rows, results, places))
        elif results.size:  # Rows and observables are paired along some axis.
            by_observable = np.argsort(observable_at, kind="stable").reshape(len(keys), -1)
            for key, places in zip(keys, by_observable, strict=True):
                self._parts[circuit, (key,)].append(
                    (rows[row_at[places]], results, places[:, None])
                )
        return results.reshape(pub.shape)

    def compute(self, client: Client) -> None:
        for (circuit, keys), parts in self._parts.items():
            observables = [self._observables[key] for key in keys]
            table = np.concatenate([rows for rows, _, _ in parts])
            values, first = client.expect(table, circuit, observables=observables), 0
            for rows, results, places in parts:
                results[places] = values[first : (first := first + len(rows))]


class Estimator(_Primitive, primitives.StatevectorEstimator):  # type: ignore[misc]
    """Stands in for StatevectorEstimator. A precision adds the same normal noise as it does there.

    `server` is an address or a Client. By default it is $KETSTREAM_SERVER, or else "local".
    """

    __module__ = "ketstream.qiskit"

    def __init__(
        self, *, default_precision: float = 0.0, seed: Any = None, server: Server = None
    ) -> None:
        super().__init__(default_precision=default_precision, seed=seed)
        client_for(server)
        self.server = server

    def _run(self, pubs: list[Any]) -> Any:
        imports, wanted = Imports(), _Expectations()
        exact = [wanted.add(*imports.rows_of(pub), pub) for pub in pubs]
        wanted.compute(client_for(self.server))
        results = []
        for pub, values in zip(pubs, exact, strict=True):
            if pub.precision:
                values += np.random.default_rng(self.seed).normal(0, pub.precision, values.shape)
            data = DataBin(evs=values, stds=np.zeros(values.shape), shape=values.shape)
            about = {"target_precision": pub.precision, "circuit_metadata": pub.circuit.metadata}
            results.append(PubResult(data, metadata=about))
        return PrimitiveResult(results, metadata={"version": 2})


def _register_of(outcomes: Array, register: Any, measured: Measured) -> Any:
    """A BitArray's bytes are in big-endian order. A bit that nothing measures is 0."""
    packed = np.zeros((*outcomes.shape, -(-register.size // 8)), np.uint8)
    for place, bit in enumerate(register):
        if bit in measured.bits:
            value = (outcomes >> measured.bits[bit]).astype(np.uint8) & 1
            packed[..., -1 - place // 8] |= value << place % 8
    return BitArray(packed, register.size)


class Sampler(_Primitive, primitives.StatevectorSampler):  # type: ignore[misc]
    """Stands in for StatevectorSampler. `server` is as for Estimator."""

    __module__ = "ketstream.qiskit"

    def __init__(
        self, *, default_shots: int = 1024, seed: Any = None, server: Server = None
    ) -> None:
        super().__init__(default_shots=default_shots, seed=seed)
        client_for(server)
        self.server = server

    def _run(self, pubs: Iterable[Any]) -> Any:
        imports, random, pubs = Imports(), np.random.default_rng(self.seed), list(pubs)
        measured = {id(pub.circuit): pub.circuit for pub in pubs}
        measured = {key: Measured.of(circuit) for key, circuit in measured.items()}
        groups = defaultdict(list)
        for number, pub in enumerate(pubs):
            circuit, rows = imports.rows_of(pub)
            groups[circuit, measured[id(pub.circuit)].qubits, pub.shots].append((number, rows))
        results: list[Any] = [None] * len(pubs)
        for (circuit, qubits, shots), members in groups.items():
            table, first = np.concatenate([rows for _, rows in members]), 0
            outcomes = np.zeros((len(table), shots), int)
            if qubits and len(table):
                client = client_for(self.server)
                outcomes = client.sample(table, circuit, of=qubits, shots=shots, seed=random)
            for number, rows in members:
                pub = pubs[number]
                own = outcomes[first : (first := first + len(rows))].reshape(*pub.shape, shots)
                registers = {
                    each.name: _register_of(own, each, measured[id(pub.circuit)])
                    for each in pub.circuit.cregs
                }
                about = {"shots": shots, "circuit_metadata": pub.circuit.metadata}
                results[number] = SamplerPubResult(DataBin(**registers, shape=pub.shape), about)
        return PrimitiveResult(results, metadata={"version": 2})
