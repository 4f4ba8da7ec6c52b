"""Puts a server between a PyTorch DataLoader and a training loop."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ketstream._client import Client
from ketstream._errors import InvalidInput
from ketstream._operations.catalogue import Encoding


def _snapshot(value: Any) -> Any:
    """A copy of every array in `value`, which keeps its contents if the source refills them."""
    if isinstance(value, torch.Tensor):
        return value.clone()
    if isinstance(value, np.ndarray):
        return value.copy()
    if type(value) is dict:
        return {key: _snapshot(each) for key, each in value.items()}
    if type(value) in (list, tuple) or hasattr(value, "_make"):
        return getattr(value, "_make", type(value))(map(_snapshot, value))
    return value


class EncodedLoader:
    """Yields `loader`'s batches with their features replaced by tensors of states.

    A batch is a tensor, or a tuple, list or dict in which `key` selects the features. The rest,
    such as labels, passes through. Features are flattened after their first dimension.
    `options` are those of Client.stream, such as `device`, `dtype` and `prefetch`.
    """

    __module__ = "ketstream.torch"

    def __init__(
        self,
        loader: Iterable[Any],
        client: Client,
        encoding: Encoding,
        qubits: int | None = None,
        *,
        key: int | str = 0,
        **options: Any,
    ) -> None:
        self.loader = loader
        self._client = client
        self._key = key
        self._arguments = {"encoding": encoding, "qubits": qubits, **options}

    def __len__(self) -> int:
        return len(self.loader)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        # Workers fork here, which is best done before the stream has threads.
        batches = iter(self.loader)
        waiting: deque[Any] = deque()
        # Batches are taken ahead of the loop. Only a list's can't be refilled meanwhile.
        may_refill = not isinstance(self.loader, Sequence)

        def features() -> Iterator[Any]:
            for batch in batches:
                rows = self._features(batch)
                rest = self._replace(batch, None)
                waiting.append(_snapshot(rest) if may_refill else rest)
                yield rows

        with self._client.stream(features(), **self._arguments) as stream:
            for states in stream:
                # Given a capsule, PyTorch doesn't look up its stream, which takes longer.
                yield self._replace(waiting.popleft(), torch.from_dlpack(states.__dlpack__()))

    def _features(self, batch: Any) -> Any:
        rows = batch
        if isinstance(batch, Mapping | list | tuple):
            try:
                rows = batch[self._key]  # type: ignore[index]
            except (LookupError, TypeError):
                keys = list(batch if isinstance(batch, Mapping) else range(len(batch)))
                raise InvalidInput(
                    f"the batch has no item {self._key!r}; set key to one of {keys}"
                ) from None
        # A loader's first dimension always counts its samples.
        return rows.reshape(len(rows), -1) if getattr(rows, "ndim", 2) != 2 else rows

    def _replace(self, batch: Any, value: Any) -> Any:
        if isinstance(batch, Mapping):
            return {**batch, self._key: value}
        if not isinstance(batch, list | tuple):
            return value
        items = list(batch)
        items[self._key] = value  # type: ignore[index]
        return getattr(batch, "_make", type(batch))(items)
