"""Qiskit Machine Learning's variational classifier and regressor, on our networks."""

from typing import Any

from qiskit_machine_learning import algorithms

from ketstream.qiskit._networks import EstimatorQNN, SamplerQNN
from ketstream.qiskit._primitives import Server


def _shared_arguments(network: Any) -> dict[str, Any]:
    names = "circuit", "input_params", "weight_params", "gradient", "input_gradients"
    return {name: getattr(network, name) for name in names}


class VQC(algorithms.VQC):  # type: ignore[misc]
    """Takes the arguments of Qiskit's, and `server` as Estimator does."""

    __module__ = "ketstream.qiskit"

    def __init__(self, *arguments: Any, server: Server = None, **named: Any) -> None:
        super().__init__(*arguments, **named)
        theirs = self.neural_network
        self._neural_network = SamplerQNN(
            **_shared_arguments(theirs),
            sampler=theirs.sampler,
            interpret=self.interpret,
            output_shape=self.output_shape,
            server=server,
        )


class VQR(algorithms.VQR):  # type: ignore[misc]
    """Takes the arguments of Qiskit's, and `server` as Estimator does."""

    __module__ = "ketstream.qiskit"

    def __init__(self, *arguments: Any, server: Server = None, **named: Any) -> None:
        super().__init__(*arguments, **named)
        theirs = self.neural_network
        self._neural_network = EstimatorQNN(
            **_shared_arguments(theirs),
            estimator=theirs.estimator,
            observables=theirs.observables,
            server=server,
        )
