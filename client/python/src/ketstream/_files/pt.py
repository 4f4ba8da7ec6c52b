"""Files from torch.save. They are loaded as weights only, so no code in them runs."""

import pickle
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ketstream._errors import needs_extra
from ketstream._files.arrays import table_of
from ketstream._files.columns import choose, choose_array
from ketstream._files.source import Source
from ketstream._files.table import Options, Table, bad_file, reading
from ketstream._inputs.frameworks import unwrap
from ketstream._inputs.names import sample_of
from ketstream._types import Array
from ketstream._versions import check_version

with needs_extra("torch", "reading a PyTorch file"):
    import torch

check_version("torch")

# How many levels of dicts within the file's own are searched for tensors.
_MAX_DEPTH = 4


def read(source: Source, options: Options) -> Table:
    path = source.path()
    # What the loader raises for a damaged file depends on where the damage is. By default it
    # doesn't check that a sparse tensor's indices are within its shape.
    with (
        reading("a PyTorch file", Exception, reason=_reason),
        torch.sparse.check_sparse_tensor_invariants(),
    ):
        loaded = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    name, names = "", []
    if isinstance(loaded, Mapping | list | tuple):
        items = loaded.items() if isinstance(loaded, Mapping) else enumerate(loaded)
        own = [(str(key), value) for key, value in items]
        entries = own + list(_nested_tensors(own, _MAX_DEPTH))
        names = [key for key, _ in entries]
        tensors = [at for at, (_, value) in enumerate(entries) if isinstance(value, torch.Tensor)]
        chosen: Sequence[int] = []
        if options.array is not None:
            name, loaded = entries[choose_array(names, options)[0]]
        elif tensors:
            usual = [at for at in tensors if at < len(own)] or tensors
            chosen = choose(options, len(names), names, usual)
        if len(chosen) > 1:
            choices = sample_of([names[at] for at in chosen])
            option = options.named("array")
            raise bad_file(f"there are several tensors; set {option} to one of {choices}")
        if chosen:
            name, loaded = entries[chosen[0]]
            options = replace(options, columns=None, exclude=None)
    if not isinstance(loaded, torch.Tensor):
        raise bad_file(f"it holds a {type(loaded).__name__}, not a tensor")
    if loaded.is_nested or loaded.is_meta:
        raise bad_file(f"it holds a {'meta' if loaded.is_meta else 'nested'} tensor, not an array")
    with reading("an array of numbers", RuntimeError, TypeError):
        tensor = loaded.detach()
        is_sparse = tensor.layout is not torch.strided and tensor.ndim > 0
        tensor = tensor.to_sparse().coalesce() if is_sparse else torch.atleast_1d(tensor.to_dense())

    def take(start: int, stop: int) -> Array:
        """`unwrap` makes a sparse or quantised part dense, and applies its conj and neg bits."""
        with reading("an array of numbers", RuntimeError, TypeError):
            part = tensor.narrow_copy(0, start, stop - start) if is_sparse else tensor[start:stop]
            values: Array = unwrap(part)
        return values

    table = table_of(tensor.shape, tensor.element_size(), take, options, name)
    return table._replace(all_names=names)


def _nested_tensors(entries: list[tuple[str, Any]], depth: int) -> Iterator[tuple[str, Any]]:
    """A checkpoint has its state dict within a dict. Names are joined: model.layer.weights."""
    for name, value in entries:
        if isinstance(value, Mapping) and depth:
            inner = [(f"{name}.{key}", each) for key, each in value.items()]
            yield from (entry for entry in inner if isinstance(entry[1], torch.Tensor))
            yield from _nested_tensors(inner, depth - 1)


def _reason(error: Exception) -> str:
    if isinstance(error, pickle.UnpicklingError):  # Its text suggests loading the file unsafely.
        if "not in the zipfile format" in str(error):
            return "this PyTorch can't safely load the format from before 1.6; save it anew"
        return "it is damaged or has objects other than tensors; save a tensor or a state_dict()"
    return str(error) or "it ends early"
