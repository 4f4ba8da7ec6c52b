"""Computes a call's values and gradients on tensors, outside any graph."""

import math
from typing import Any

import numpy as np
import torch

from ketstream._deadline import Deadline
from ketstream._operations.shapes import table_shape
from ketstream._operations.template import Template
from ketstream._training.function import Function
from ketstream.torch._arguments import Prepared
from ketstream.torch._transforms import dispatch_modes


def _gpu_of(tensor: Any) -> int | None:
    return tensor.get_device() if tensor.is_cuda else None


def _tensor_of(result: Any) -> Any:
    if isinstance(result, np.ndarray):
        return torch.from_numpy(result)
    return torch.from_dlpack(result.__dlpack__())


def _plain(tensor: Any) -> Any:
    return None if tensor is None else tensor.detach()


def _table(function: Function, rows: Any) -> Any:
    """The rows in two dimensions, outside the graph."""
    leading, columns = table_shape(function.encoding, tuple(rows.shape))
    if rows.shape[1:] == (columns,):
        return rows.detach()
    return rows.detach().reshape(math.prod(leading), columns)


def _values(
    function: Function, template: Template, table: Any, deadline: Deadline | None = None
) -> Any:
    return _tensor_of(function.values(template, table, _gpu_of(table), deadline)).to(table.device)


def _gradients(
    function: Function,
    template: Template,
    table: Any,
    cotangents: Any,
    of_rows: bool,
    deadline: Deadline | None = None,
) -> tuple[Any, list[Any]]:
    """The table's gradient if `of_rows`, and the terms of the weights' gradient."""
    shares = function.gradient(template, table, cotangents, of_rows, _gpu_of(table), deadline)
    parts = [_tensor_of(share[1]) for share in shares if of_rows]
    rows = None if not parts else torch.cat(parts) if len(parts) > 1 else parts[0]
    return rows, [_tensor_of(share[0]) for share in shares]


def _like(tensor: Any, gradient: Any) -> Any:
    if gradient is None:
        return None
    if gradient.shape != tensor.shape:
        gradient = gradient.reshape(tensor.shape)
    is_alike = gradient.dtype is tensor.dtype and gradient.device == tensor.device
    return gradient if is_alike else gradient.to(tensor)


def values(prepared: Prepared, rows: Any, weights: Any) -> Any:
    """States, expectations or probabilities, of rows with the shape (..., values)."""
    function, shortcut = prepared
    # One timeout covers the shortcut, and the transport that follows if that fails.
    deadline = None if function._timeout is None else function.deadline()
    # Under a dispatch mode, a new tensor may have no memory.
    if shortcut and not dispatch_modes():
        result = shortcut.values(rows, weights, deadline)
        if result is not None:
            return result
    template = function.template(_plain(weights))
    result = _values(function, template, _table(function, rows), deadline)
    leading = table_shape(function.encoding, tuple(rows.shape))[0]
    if len(leading) == 1:
        return result
    # PyTorch would refuse to change a view in place.
    return result.reshape(*leading, result.shape[1]).detach()


def value_gradients(
    prepared: Prepared,
    wanted: Any,
    cotangents: Any,
    rows: Any,
    weights: Any,
    is_checked: bool = True,
) -> tuple[Any, Any]:
    """`wanted` has a flag for each tensor. `is_checked` says that `values` has accepted them."""
    function, shortcut = prepared
    deadline = None if function._timeout is None else function.deadline()
    both = None
    if shortcut and not dispatch_modes():
        both = shortcut.gradients(rows, weights, cotangents, wanted[0], is_checked, deadline)
    if both is None:
        template, table = function.template(_plain(weights)), _table(function, rows)
        cotangents = cotangents.detach()
        if cotangents.ndim != 2:
            cotangents = cotangents.reshape(len(table), cotangents.shape[-1])
        of_rows, terms = _gradients(function, template, table, cotangents, wanted[0], deadline)
        both = of_rows, sum(terms[1:], terms[0])
    return _like(rows, both[0]), _like(weights, both[1]) if wanted[1] else None


def matrix(function: Function, rows: Any, against: Any, weights: Any) -> Any:
    """The host's own Gram matrix, so its values are the same with and without a gradient."""
    x = _table(function, rows)
    y = None if against is None else _table(function, against).to(x.device)
    return _tensor_of(function.matrix(x, y, _plain(weights), _gpu_of(x))).to(x.device)


def _of_symmetric_states(states: Any, cotangents: Any) -> Any:
    """M S, where M = (G + G^T) * O and O = S S^H, in five real matrix products instead of eight.

    For S = A + iB, the real matrix P = (A + B) A^T + (B - A) B^T is Re O + Im O. O is Hermitian, so
    P^T is Re O - Im O. Q = (G + G^T) * P holds M in the same way, and Gauss's rule gives M S.
    """
    real, imag = states.real.contiguous(), states.imag.contiguous()
    del states
    both = real + imag
    factors = torch.addmm(both @ real.T, imag - real, imag.T).mul_(cotangents + cotangents.T)
    # The diagonal is constant, so its cotangent is dropped. In sqrt(1 - K) that is infinite.
    factors.fill_diagonal_(0)
    shared = (factors + factors.T).mul_(0.5) @ both
    # Each array is as large as half of the states, and there are never more than four.
    del both
    of_real = torch.addmm(shared, factors, imag, alpha=-1)
    of_imag = shared.addmm_(factors.T, real, alpha=-1)
    del real, imag
    return torch.complex(of_real, of_imag)


def matrix_gradients(
    function: Function, wanted: Any, cotangents: Any, rows: Any, against: Any, weights: Any
) -> tuple[Any, Any, Any]:
    """With the states L and R, K = |O|^2 for O = L R^H.

    So for K's cotangent G and M = 2 G * O, the cotangent of L is M R, and that of R is M^H L.
    """
    function.check_matrix_has_gradient()
    template = function.template(_plain(weights))
    x = _table(function, rows)
    cotangents = 2 * cotangents.detach()
    of_rows = of_against = None
    terms: list[Any] = []
    if against is None:
        # Autocast would take real products, unlike complex ones, to half precision.
        with torch.autocast(x.device.type, enabled=False):
            of_states = _of_symmetric_states(_values(function, template, x), cotangents)
        of_rows, terms = _gradients(function, template, x, of_states, wanted[0])
    else:
        y = _table(function, against).to(x.device)
        left, right = _values(function, template, x), _values(function, template, y)
        factors = (left @ right.mH).mul_(cotangents)
        if wanted[0] or wanted[2]:
            of_rows, terms = _gradients(function, template, x, factors @ right, wanted[0])
        if wanted[1] or wanted[2]:
            of_against, more = _gradients(function, template, y, factors.mH @ left, wanted[1])
            terms += more
    of_weights = sum(terms[1:], terms[0]) if wanted[2] else None
    return _like(rows, of_rows), _like(against, of_against), _like(weights, of_weights)
