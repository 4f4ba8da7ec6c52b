"""A circuit as a layer of a network."""

import math
from typing import Any

import torch

from ketstream._circuits.circuit import Circuit
from ketstream._client import Client
from ketstream._errors import bad_circuit
from ketstream._operations.observables import as_list, on_each_qubit
from ketstream.torch._functions import expect


class CircuitLayer(torch.nn.Module):  # type: ignore[misc]
    """Maps (..., inputs) to (..., observables), which by default are Z on each qubit.

    Its parameter `weight` has the circuit's shape, and starts uniform in [0, 2 pi). If the circuit
    names its arrays of weights, there is a parameter of each name instead. `device` and `dtype` are
    the parameters'. `options` are `engine` and `timeout`.
    """

    __module__ = "ketstream.torch"

    def __init__(
        self,
        client: Client,
        circuit: Circuit,
        observables: object = None,
        *,
        device: Any = None,
        dtype: Any = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if not isinstance(circuit, Circuit):
            raise bad_circuit(f"a layer takes a ketstream.Circuit, not {type(circuit).__name__}")
        self.client, self.circuit, self.options = client, circuit, options
        self.observables = (
            on_each_qubit("Z", circuit.qubits) if observables is None else as_list(observables)
        )
        for name, shape in (circuit.weight_shapes or {"weight": circuit.weight_shape}).items():
            if hasattr(self, name) or "." in name:
                raise bad_circuit(f"a layer's parameter can't have the name {name!r}")
            weight = torch.empty(shape, device=device, dtype=dtype)
            self.register_parameter(name, torch.nn.Parameter(weight) if weight.numel() else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for name in self.circuit.weight_shapes or ["weight"]:
            if (weight := getattr(self, name)) is not None:
                torch.nn.init.uniform_(weight, 0, 2 * math.pi)

    def forward(self, rows: Any = None) -> Any:
        names = self.circuit.weight_shapes
        return expect(
            self.client,
            rows,
            self.circuit,
            observables=self.observables,
            weights={name: getattr(self, name) for name in names} if names else self.weight,
            **self.options,
        )

    def extra_repr(self) -> str:
        return f"{self.circuit!r}, observables={len(self.observables)}"
