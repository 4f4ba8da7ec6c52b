"""The device's class: its options, and what it tells PennyLane of itself."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pennylane as qml
from numpy.typing import DTypeLike
from pennylane.devices import ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support

from ketstream._client import Client
from ketstream._client.shared import client_for
from ketstream._operations.template import state_type
from ketstream._pipeline.placement import check_engine
from ketstream.pennylane._checks import check_tape
from ketstream.pennylane._execution import Execution
from ketstream.pennylane._frameworks import (
    NUMPY,
    Target,
    framework_named,
)

# The device takes the framework's own tensors, which PennyLane calls "backprop". The derivatives
# themselves come from the adjoint method, so each of these names asks for the same.
_OWN_METHODS = ("adjoint", "backprop", "best", "device")
_CHECK = qml.transform(check_tape)


@simulator_tracking
@single_tape_support
class KetstreamQubit(qml.devices.Device):  # type: ignore[misc]
    """Stands in for default.qubit, whose arguments `wires`, `shots` and `seed` it takes.

    `server` is an address or a Client. By default it is $KETSTREAM_SERVER, or else "local".
    `c_dtype` is the states' type, as in lightning.qubit, and `engine` is as in Client's methods.
    """

    __module__ = "ketstream.pennylane"
    name = "ketstream.qubit"

    def __init__(
        self,
        wires: Any = None,
        shots: Any = None,
        seed: Any = "global",
        server: str | Client | None = None,
        c_dtype: DTypeLike = np.complex128,
        engine: str = "",
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        check_engine(engine)
        # A pickle holds these, so none is of a private class.
        self._client, self._dtype = client_for(server), state_type(c_dtype).name
        self._engine = engine
        if isinstance(seed, str) and seed == "global":
            seed = np.random.randint(10_000_000)
        # These have default.qubit's names, under which sQUlearn seeds a device.
        self._prng_key = seed if qml.math.get_interface(seed) == "jax" else None
        self._rng = np.random.default_rng(seed if self._prng_key is None else None)

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        has_shots = circuit is not None and circuit.shots
        return execution_config is None or (
            execution_config.gradient_method in _OWN_METHODS and not has_shots
        )

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        config = config or ExecutionConfig()
        method = config.gradient_method
        # With no method, PennyLane would hand over NumPy's arrays, by a callback under jax.jit.
        if method in _OWN_METHODS or (method is None and circuit is not None and not circuit.shots):
            if method == "backprop" and config.use_device_gradient:
                return config
            return dataclasses.replace(
                config,
                gradient_method="backprop",
                use_device_gradient=True,
                use_device_jacobian_product=False,
                grad_on_execution=False,
            )
        keeps_arrays = self._prng_key is not None and config.derivative_order == 1
        is_jax = config.interface.value in ("jax", "jax-jit")
        return dataclasses.replace(config, convert_to_numpy=not (keeps_arrays and is_jax))

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        return qml.CompilePipeline(_CHECK)

    def execute(self, circuits: Sequence[Any], execution_config: Any = None) -> tuple[Any, ...]:
        config = execution_config or ExecutionConfig()
        is_backprop = config.gradient_method == "backprop"
        execution = Execution(
            Target(self._client, self._dtype, self._engine),
            framework_named(config.interface.value) if is_backprop else NUMPY,
            self._rng,
            config.mcm_config.postselect_mode == "fill-shots",
        )
        with qml.QueuingManager.stop_recording():
            return execution.results(circuits, self.wires, self._prng_key)
