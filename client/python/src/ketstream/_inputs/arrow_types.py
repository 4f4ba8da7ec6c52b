"""Refuses Arrow's extension types whose stored numbers aren't the values that they stand for."""

import re
from collections.abc import Iterable
from typing import Any

from ketstream._errors import bad_rows

# Arrow's own, Hugging Face's arrays, and Ray's tensors.
_STORED_AS_THEY_ARE = re.compile(
    r"arrow\.(bool8|fixed_shape_tensor)|datasets\.features\.features\.Array\dDExtensionType"
    r"|ray\.data\.arrow_tensor(_v2)?"
)


def check_extension_types(fields: Iterable[Any]) -> None:
    """pandas' periods, for one, are stored as counts of months or days since 1970."""
    for column in fields:
        field = column
        while field is not None:
            kind = field.type
            # A type whose library isn't loaded leaves only its name, in the field's metadata.
            marked = (field.metadata or {}).get(b"ARROW:extension:name", b"")
            name = getattr(kind, "extension_name", marked.decode(errors="replace"))
            if name and not _STORED_AS_THEY_ARE.fullmatch(name):
                raise bad_rows(f"column {column.name!r} has the extension type {name}, not numbers")
            order = getattr(kind, "permutation", None)
            if order and order != sorted(order):
                raise bad_rows(
                    f"column {column.name!r} has tensors with the permutation {order}; "
                    "store them from numpy.ascontiguousarray(tensors)"
                )
            field = getattr(getattr(kind, "storage_type", kind), "value_field", None)
