"""The attributes of an HDF5 data set that change what its numbers mean.

Those of the CF conventions, which netCDF files follow, are honoured. A stored number is missing
if it is a fill value or outside the valid range. Otherwise it means number * scale_factor +
add_offset.
"""

import contextlib
from typing import Any

import numpy as np

from ketstream._errors import missing_value
from ketstream._files.table import bad_file
from ketstream._types import Array, filled

# These names are in lower case and without underscores, since programs spell them in many ways.
_MISSING = {"fillvalue", "missingvalue", "codemissingvalue", "nodata", "nodatavalue"}
# Other conventions for packing numbers differ in their formulas, so they are refused unless they
# have the value that changes nothing.
_FOREIGN = {"scalefactor": 1, "scalingfactor": 1, "bscale": 1, "addoffset": 0, "bzero": 0}
# On floats, these everyday words more likely describe an instrument.
_FOREIGN_ON_INTEGERS = {
    "scale": 1,
    "slope": 1,
    "gain": 1,
    "conversion": 1,
    "offset": 0,
    "intercept": 0,
}


class Unpacker:
    def __init__(self, data: Any, fill: float | None) -> None:
        self._data, self._fill = data, fill
        # netCDF's classic model has no unsigned types, so an attribute marks them.
        unsigned = data.dtype.kind == "i" and data.attrs.get("_Unsigned") in ("true", b"true")
        self._type = np.dtype(data.dtype.str.replace("i", "u")) if unsigned else data.dtype
        foreign = _FOREIGN | (_FOREIGN_ON_INTEGERS if data.dtype.kind in "iu" else {})
        self._missing: list[Any] = []
        for name in data.attrs:
            plain = name.lower().replace("_", "")
            if plain in _MISSING:
                self._missing += list(self._stored(name))
            elif plain in foreign and name not in ("scale_factor", "add_offset"):
                value = np.asarray(data.attrs[name])
                if value.dtype.kind in "iuf" and (value != foreign[plain]).any():
                    raise bad_file(
                        f"the attribute {name!r} of {data.name!r} scales its numbers in a way that "
                        "Ketstream doesn't know; apply it with h5py, and save the result"
                    )
        # netCDF leaves a default fill value, which no attribute states, where nothing was written.
        if "_NCProperties" in data.file.attrs and data.dtype.itemsize > 1 and data.fillvalue:
            self._missing.append(np.asarray(data.fillvalue, data.dtype).view(self._type))
        self._least, self._most = self._stored("valid_range", 2) or [
            next(iter(self._stored(name, 1)), None) for name in ("valid_min", "valid_max")
        ]
        self._scale, self._offset = (
            self._numbers(name, 1) for name in ("scale_factor", "add_offset")
        )

    def _numbers(self, name: str, count: int | None = None) -> Array:
        """None of them, if there is no such attribute."""
        if name not in self._data.attrs:
            return np.empty(0)
        values = np.ravel(self._data.attrs[name])
        if values.dtype.kind in "OSU":  # Some programs write "-9999.9".
            with contextlib.suppress(TypeError, ValueError):
                values = values.astype(np.float64)
        if values.dtype.kind not in "iufc" or count not in (None, len(values)):
            wanted = f"{count} number{'s' * (count > 1)}" if count else "numbers"
            raise bad_file(f"the attribute {name!r} of {self._data.name!r} must be {wanted}")
        return values

    def _stored(self, name: str, count: int | None = None) -> list[Any]:
        """An attribute that is compared with stored numbers. 1e20 must be rounded as they were."""
        values = self._numbers(name, count)
        if values.dtype == self._data.dtype:
            return list(values.view(self._type))
        with np.errstate(over="ignore"):
            return list(values.astype(self._type) if self._type.kind == "f" else values)

    def unpack(self, stored: Array, first_row: int) -> Array:
        """`stored` has two dimensions."""
        stored = stored.view(self._type)
        values: Array = stored
        if len(self._scale):
            values = values * self._scale.astype(np.float64)
        if len(self._offset):
            values = values + self._offset.astype(np.float64)
        tests = [stored == each for each in self._missing]
        for bound, is_beyond in ((self._least, np.less), (self._most, np.greater)):
            if bound is not None:
                # A bound of integers that is a float applies to the unpacked values.
                is_unpacked = stored.dtype.kind in "iu" and bound.dtype.kind == "f"
                tests.append(is_beyond(values if is_unpacked else stored, bound))
        if not tests or not (gaps := np.logical_or.reduce(tests)).any():
            return values
        if self._fill is None:
            row, column = np.argwhere(gaps)[0].tolist()
            raise missing_value(first_row + row, column)
        return filled(values, gaps, self._fill)
