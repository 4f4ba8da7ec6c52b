"""Runs a small batch straight from its tensors' memory, by a host's `Direct`.

A method here returns None if the batch must take a transport instead, which also gives any error.
"""

import functools
import math
from typing import Any

import numpy as np
import torch

from ketstream._circuits.circuit import Circuit
from ketstream._deadline import Deadline
from ketstream._errors import InvalidInput
from ketstream._operations.shapes import table_shape
from ketstream._operations.template import Template
from ketstream._operations.weights import check_weight_shape
from ketstream._pipeline.direct import Direct, Signature
from ketstream._training.function import Function, gradient_of
from ketstream._types import DATA_TYPES, DType
from ketstream.torch._transforms import dispatch_modes, has_transform

TORCH_TYPES: dict[DType, Any] = {dtype: getattr(torch, dtype.name) for dtype in DATA_TYPES}
_ROW_TYPES = {own: dtype for dtype, own in TORCH_TYPES.items()}
_ROW_TYPES |= dict.fromkeys([torch.float16, torch.bfloat16], np.dtype("<f4"))
# A subclass may keep its values anywhere.
PLAIN = (torch.Tensor, torch.nn.Parameter)
_HOST = torch.device("cpu")


class _Layout:
    """The dense array that an operation reads or writes. `new()` makes one, not yet filled."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, device: Any) -> None:
        self.shape, self._dtype, self._device = shape, dtype, device
        self._itemsize, self._is_complex = dtype.itemsize, dtype.is_complex
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        # torch.empty takes twice as long to read its arguments.
        self.new = functools.partial(
            torch.empty_strided, shape, strides, dtype=dtype, device=device
        )

    def holding(self, tensor: Any) -> tuple[Any, int]:
        """The tensor if its memory is such an array, or else a copy that is; and its address."""
        if type(tensor) not in PLAIN or tensor.shape != self.shape or not (at := tensor.data_ptr()):
            raise RuntimeError("the tensor's memory can't be read directly")
        if (
            tensor.dtype is self._dtype
            and tensor.is_contiguous()
            and tensor.device == self._device
            and not (at % self._itemsize or tensor.is_neg())
            and not (self._is_complex and tensor.is_conj())
        ):
            return tensor, at
        copy = self.new().copy_(tensor.detach())
        return copy, copy.data_ptr()


class Shortcut:
    """A function's values and gradient, for rows and weights of one shape, type and device."""

    @classmethod
    def of(cls, function: Function, rows: Any, weights: Any) -> "Shortcut | None":
        if rows.dtype not in _ROW_TYPES or not (rows.numel() and (rows.is_cpu or rows.is_cuda)):
            return None
        # A dispatch mode or a transform would make something else of a new tensor.
        if function.unweighted.shared_inputs and (dispatch_modes() or has_transform()):
            return None
        circuit = function.encoding
        if not isinstance(circuit, Circuit) or circuit.weight_shape == (0,):
            return cls(function, rows, None) if weights is None else None
        if weights is None or not weights.dtype.is_floating_point:
            return None
        try:
            check_weight_shape(circuit, tuple(weights.shape))
        except InvalidInput:
            return None
        return cls(function, rows, weights)

    def __init__(self, function: Function, rows: Any, weights: Any) -> None:
        self._function = function
        device, row_type = rows.device, _ROW_TYPES[rows.dtype]
        leading, columns = table_shape(function.encoding, tuple(rows.shape))
        (result,) = function.unweighted.operation.arrays.outputs
        assert result.dtype is not None
        self._rows = _Layout(tuple(rows.shape), TORCH_TYPES[row_type], device)
        self._values = _Layout((*leading, result.columns), TORCH_TYPES[result.dtype], device)
        self._gpu = device.index if rows.is_cuda else None
        self._weights: _Layout | None = None
        self._weight_gradient = _Layout((0,), torch.float64, device)
        weight_type: DType = np.dtype("<f8")
        weights_on_gpu = False
        if weights is not None:
            weight_type = np.dtype("<f8" if weights.dtype is torch.float64 else "<f4")
            weights_on_gpu = rows.is_cuda and weights.device == device
            self._weights = _Layout(
                tuple(weights.shape), TORCH_TYPES[weight_type], device if weights_on_gpu else _HOST
            )
            self._weight_gradient = _Layout(tuple(weights.shape), torch.float64, device)
        self._signature = Signature(
            (math.prod(leading), columns),
            row_type,
            math.prod(self._weight_gradient.shape),
            weight_type,
            self._gpu,
            weights_on_gpu,
            function._engine or "",
        )
        # The observables' matrices, on the rows' device.
        self._shared = [
            torch.from_numpy(each).to(device) for each in function.unweighted.shared_inputs
        ]
        self._shared_at = tuple(each.data_ptr() for each in self._shared)
        # Each is prepared on first use. A gradient's key is its `of_rows` and `is_checked`.
        self._directs: dict[tuple[bool, bool] | None, Direct | None] = {}

    def values(self, rows: Any, weights: Any, deadline: Deadline | None) -> Any:
        if (direct := self._directs.get(None) or self._prepare(None, deadline)) is None:
            return None
        try:
            rows, at = self._rows.holding(rows)
            weights, weights_at = self._weights.holding(weights) if self._weights else (None, 0)
            values = self._values.new()
        except RuntimeError:  # PyTorch raises this for a sparse tensor too, and without memory.
            return None
        run = direct.run if deadline is None else functools.partial(direct.run_within, deadline)
        stream = 0 if self._gpu is None else torch._C._cuda_getCurrentRawStream(self._gpu)
        return (
            values
            if run(weights_at, (at, *self._shared_at), (values.data_ptr(),), stream)
            else None
        )

    def gradients(
        self,
        rows: Any,
        weights: Any,
        cotangents: Any,
        of_rows: bool,
        is_checked: bool,
        deadline: Deadline | None,
    ) -> tuple[Any, Any] | None:
        """The rows' gradient if `of_rows`, and the weights' in float64, on the rows' device."""
        kind = of_rows, is_checked
        if (direct := self._directs.get(kind) or self._prepare(kind, deadline)) is None:
            return None
        try:
            rows, at = self._rows.holding(rows)
            weights, weights_at = self._weights.holding(weights) if self._weights else (None, 0)
            cotangents, cotangents_at = self._values.holding(cotangents)
            row_gradient: Any = self._rows.new() if of_rows else None
            weight_gradient = self._weight_gradient.new()
        except RuntimeError:
            return None
        first = weight_gradient.data_ptr()
        outputs = (first, row_gradient.data_ptr()) if of_rows else (first,)
        run = direct.run if deadline is None else functools.partial(direct.run_within, deadline)
        stream = 0 if self._gpu is None else torch._C._cuda_getCurrentRawStream(self._gpu)
        done = run(weights_at, (at, cotangents_at, *self._shared_at), outputs, stream)
        return (row_gradient, weight_gradient) if done else None

    def _prepare(
        self, gradient: tuple[bool, bool] | None, deadline: Deadline | None
    ) -> Direct | None:
        if gradient not in self._directs:
            function, signature = self._function, self._signature
            template: Template = function.unweighted
            if gradient:
                template = gradient_of(template, signature.weights, gradient[0])
                signature = signature._replace(is_checked=gradient[1])
            host = function.client._ready(signature.engine, deadline or function.deadline())
            self._directs[gradient] = host.direct(template, signature)
        return self._directs[gradient]
