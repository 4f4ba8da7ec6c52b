"""Tells which of Qiskit's objects are plain simulators, whose work an engine may take over.

Any other, such as a primitive with a noise model or on hardware, computes something else. So does
a subclass of the user's own.
"""

from typing import Any

from qiskit.primitives import StatevectorEstimator, StatevectorSampler
from qiskit_machine_learning.primitives import QMLEstimator, QMLSampler

from ketstream.qiskit._primitives import Estimator, Sampler, Server

_PRIMITIVES = {
    Estimator,
    QMLEstimator,
    StatevectorEstimator,
    Sampler,
    QMLSampler,
    StatevectorSampler,
}


def is_simulator(primitive: Any) -> bool:
    return type(primitive) in _PRIMITIVES


def shots_of(sampler: Any) -> int | None:
    """For a simulator. It is None for Qiskit Machine Learning's own, which by default is exact."""
    return None if getattr(sampler, "_exact_mode", False) else int(sampler.default_shots)


def server_of(server: Server, primitive: Any) -> Server:
    """The one that was given, or else that of the primitive if it is ours."""
    return (
        primitive.server
        if server is None and isinstance(primitive, Estimator | Sampler)
        else server
    )
