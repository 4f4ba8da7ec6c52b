"""What the device needs of NumPy, Autograd, PyTorch and JAX. Only those in use are imported."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from autograd.tracer import isbox

from ketstream._circuits.circuit import Circuit
from ketstream._client import Client
from ketstream._training import autograd


class Target(NamedTuple):
    """Where a device's calls run, and in which precision."""

    client: Client
    dtype: str
    engine: str


class Framework:
    """NumPy, and the base of the others. `name` is as `qml.math` takes it for `like`."""

    name = "numpy"
    xp: Any = np

    def is_variable(self, value: Any) -> bool:
        """Whether the framework follows an array, so that it can't be read as a constant."""
        return False

    def arrays(self, values: Sequence[Any]) -> Sequence[Any]:
        """The values as arrays that the framework can join."""
        return [np.asarray(each) for each in values]

    def deferred(self, parts: Iterable[Any]) -> Any:
        """Stands for the weights that these arrays make, or is None to have them joined now."""
        return None

    def unused_row(self, weights: Any) -> Any:
        """The row of a circuit that reads none."""
        return np.zeros(1)

    def columns(self, values: Any) -> Sequence[Any]:
        """The slices along the last axis."""
        return tuple(values.T)

    def result(self, values: Any) -> Any:
        """In the type that default.qubit returns."""
        return values

    def as_precise_as(self, values: Any, amplitudes: Any) -> Any:
        """Probabilities or a state, from a tape that starts with these amplitudes."""
        return values

    def call(
        self, target: Target, method: str, rows: Any, circuit: Circuit, weights: Any, **options: Any
    ) -> Any:
        """A method of Client, on real rows of one or two dimensions and one set of weights."""
        options |= {"weights": weights, "dtype": target.dtype, "engine": target.engine}
        values = self._method(target.client, method)(rows, circuit, **options)
        return values if values.ndim == rows.ndim else values[0]

    def _method(self, client: Client, name: str) -> Any:
        return getattr(client, name)


class _Autograd(Framework):
    name = "autograd"
    xp = autograd.xp

    def is_variable(self, value: Any) -> bool:
        return bool(isbox(value))

    def arrays(self, values: Sequence[Any]) -> Sequence[Any]:
        return [each if isbox(each) else np.asarray(each) for each in values]

    def columns(self, values: Any) -> Sequence[Any]:
        return [values[..., column] for column in range(values.shape[-1])]

    def result(self, values: Any) -> Any:
        return values if isbox(values) else qml.numpy.tensor(values)

    def _method(self, client: Client, name: str) -> Any:
        return functools.partial(autograd.call, client, name)


class _Torch(Framework):
    name = "torch"

    def __init__(self) -> None:
        import torch

        import ketstream.torch
        from ketstream.torch._transforms import is_variable

        self.xp, self._functions, self._is_variable = torch, ketstream.torch, is_variable

    def is_variable(self, value: Any) -> bool:
        return self._is_variable(value)

    def arrays(self, values: Sequence[Any]) -> Sequence[Any]:
        """If any of them is on a GPU, all go there."""
        torch = self.xp
        tensors = [
            each if isinstance(each, torch.Tensor) else torch.from_numpy(np.array(each))
            for each in values
        ]
        device = next((each.device for each in tensors if not each.is_cpu), None)
        return tensors if device is None else [each.to(device) for each in tensors]

    def unused_row(self, weights: Any) -> Any:
        return self.xp.zeros(1, device="cpu" if weights is None else weights.device)

    def as_precise_as(self, values: Any, amplitudes: Any) -> Any:
        """default.qubit keeps their single precision, and a model's next layer may rely on that."""
        torch = self.xp
        if amplitudes.dtype not in (torch.float32, torch.complex64):
            return values
        return values.to(torch.complex64 if values.is_complex() else torch.float32)

    def columns(self, values: Any) -> Sequence[Any]:
        return values.unbind(-1)  # type: ignore[no-any-return]

    def _method(self, client: Client, name: str) -> Any:
        return functools.partial(getattr(self._functions, name), client)


class _Jax(Framework):
    name = "jax"

    def __init__(self) -> None:
        import jax

        import ketstream.jax

        self.xp, self._functions, self._tracer = jax.numpy, ketstream.jax, jax.core.Tracer

    def is_variable(self, value: Any) -> bool:
        return isinstance(value, self._tracer)

    def arrays(self, values: Sequence[Any]) -> Sequence[Any]:
        return [self.xp.asarray(each) for each in values]

    def deferred(self, parts: Iterable[Any]) -> Any:
        arrays = list(parts)
        return self._functions._parts.Parts(arrays) if any(map(self.is_variable, arrays)) else None

    def columns(self, values: Any) -> Sequence[Any]:
        return self.xp.unstack(values, axis=-1)  # type: ignore[no-any-return]

    def _method(self, client: Client, name: str) -> Any:
        return functools.partial(getattr(self._functions, name), client)


NUMPY = Framework()
_BY_NAME = {"autograd": _Autograd, "torch": _Torch, "jax": _Jax, "jax-jit": _Jax}


@functools.cache
def framework_named(name: str) -> Framework:
    """By the name of one of PennyLane's interfaces."""
    return _BY_NAME[name]() if name in _BY_NAME else NUMPY


@functools.lru_cache(maxsize=256)
def _framework_of_type(kind: type) -> Framework:
    if issubclass(kind, qml.numpy.tensor):
        return framework_named("autograd")
    packages = {each.__module__.partition(".")[0].replace("jaxlib", "jax") for each in kind.__mro__}
    return framework_named(min(packages & _BY_NAME.keys(), default=""))


def framework_of(values: Iterable[Any], otherwise: Framework) -> Framework:
    """The arrays of pennylane.numpy count as constants beside those of PyTorch or JAX."""
    found = {otherwise, *map(_framework_of_type, set(map(type, values)))} - {NUMPY}
    return max(found, key=lambda each: each.name != "autograd", default=NUMPY)


def is_variable(value: Any) -> bool:
    kind: type = type(value)
    return _framework_of_type(kind).is_variable(value)
