"""Gradients of expectations by the adjoint method, behind Qiskit Machine Learning's interface."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from qiskit.providers import Options
from qiskit_machine_learning import gradients

from ketstream._client.shared import client_for
from ketstream._errors import InvalidInput
from ketstream.qiskit._circuits import Imports
from ketstream.qiskit._primitives import Estimator, Server
from ketstream.qiskit._simulators import is_simulator, server_of


class EstimatorGradient(gradients.BaseEstimatorGradient):  # type: ignore[misc]
    """Stands in for ParamShiftEstimatorGradient and its kind. Its gradients are exact.

    `server` is as for Estimator, and by default that of `estimator`. A pass manager isn't run.
    """

    __module__ = "ketstream.qiskit"

    def __init__(
        self,
        estimator: Any = None,
        options: Any = None,
        derivative_type: Any = gradients.DerivativeType.REAL,
        pass_manager: Any = None,
        *,
        server: Server = None,
    ) -> None:
        if not (estimator is None or is_simulator(estimator)):
            raise InvalidInput(
                f"EstimatorGradient is exact, so it can't stand for {type(estimator).__name__}; "
                "leave the estimator out"
            )
        if derivative_type != gradients.DerivativeType.REAL:
            raise InvalidInput(
                f"EstimatorGradient gives only real derivatives, not {derivative_type}"
            )
        self.server = server_of(server, estimator)
        super().__init__(estimator or Estimator(server=self.server), options, derivative_type)

    @property
    def options(self) -> Any:
        return Options(**vars(self._default_options))

    def _run(
        self,
        circuits: Sequence[Any],
        observables: Sequence[Any],
        parameter_values: Any,
        parameters: Sequence[Sequence[Any]],
        **options: Any,
    ) -> Any:
        imports, groups = Imports(), defaultdict(list)
        for number, pair in enumerate(zip(circuits, observables, strict=True)):
            groups[tuple(map(id, pair))].append(number)
        found: list[Any] = [None] * len(circuits)
        for numbers in groups.values():
            circuit, row = imports.of(circuits[numbers[0]])
            rows = np.array([parameter_values[number] for number in numbers], float)
            wanted = [observables[numbers[0]]]
            jacobian = client_for(self.server).jacobian(rows, circuit, observables=wanted).rows
            columns, chosen = {parameter: column for column, parameter in enumerate(row)}, {}
            for number, own in zip(numbers, jacobian[:, 0], strict=True):
                if (key := id(parameters[number])) not in chosen:
                    chosen[key] = [columns[each] for each in parameters[number]]
                found[number] = own[chosen[key]]
        about = [{"parameters": each} for each in parameters]
        return gradients.EstimatorGradientResult(found, about, Options(**options))
