"""Files from torch.save. They are loaded as weights only, so no code in them runs."""

import pickle
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ketstream._errors import needs_extra
from ketstream._files.arrays import table_of
from ketstream._files.columns import choose, choose_array
from ketstream._files.source import Source
from ketstream._files.table import Options, Table, bad_file, reading
from ketstream._inputs.frameworks import unwrap
from ketstream._inputs.names import sample_of

with needs_extra("torch", "reading a PyTorch file"):
    import torch


def read(source: Source, options: Options) -> Table:
    path = source.path()
    # What the loader raises for a damaged file depends on where the damage is.
    with reading("a PyTorch file", Exception, reason=_reason):
        loaded = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    names: list[str] = []
    if isinstance(loaded, Mapping | list | tuple):
        entries = dict(loaded if isinstance(loaded, Mapping) else enumerate(loaded))
        names, values = list(map(str, entries)), list(entries.values())
        tensors = [at for at, value in enumerate(values) if isinstance(value, torch.Tensor)]
        chosen: Sequence[int] = []
        if options.array is not None:
            loaded = values[choose_array(names, options)[0]]
        elif tensors:
            chosen = choose(options, len(names), names, tensors)
        if len(chosen) > 1:
            choices = sample_of([names[at] for at in chosen])
            raise bad_file(f"there are several tensors; set columns to one of {choices}")
        if chosen:
            loaded, options = values[chosen[0]], replace(options, columns=None, exclude=None)
    if not isinstance(loaded, torch.Tensor):
        raise bad_file(f"it holds a {type(loaded).__name__}, not a tensor")
    tensor = torch.atleast_1d(loaded.detach().to_dense())
    table = table_of(tensor.shape, tensor.element_size(), lambda i, j: unwrap(tensor[i:j]), options)
    return table._replace(all_names=names)


def _reason(error: Exception) -> str:
    if isinstance(error, pickle.UnpicklingError):  # Its text suggests loading the file unsafely.
        return "it is damaged or has objects other than tensors; save the tensor alone"
    return str(error) or "it ends early"
