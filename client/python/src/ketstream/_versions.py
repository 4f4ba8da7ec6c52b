"""The versions of optional packages that Ketstream supports, and the check made on importing one.

pip applies an extra's bounds only when the extra is named, and most users have their frameworks
installed already. A version outside the bounds can give wrong numbers with no error.
"""

import functools
import importlib
import re
from typing import NamedTuple

from ketstream._errors import MissingExtra


class Bounds(NamedTuple):
    # The name that pip knows.
    distribution: str
    lowest: str
    # The first version that is refused. Only packages whose internals we rely on have one.
    below: str | None = None

    def allow(self, version: str) -> bool:
        """A preview counts as the release that it leads to."""
        too_new = self.below is not None and _release(version) >= _release(self.below)
        return not too_new and _release(version) >= _release(self.lowest)

    def __str__(self) -> str:
        return f"{self.distribution}>={self.lowest}" + (f",<{self.below}" if self.below else "")


# By the name that is imported. The extras in pyproject.toml have the same bounds.
SUPPORTED = {
    "duckdb": Bounds("duckdb", "1.5"),
    "h5py": Bounds("h5py", "3.10"),
    "jax": Bounds("jax", "0.6.2", "0.13"),
    "openqasm3": Bounds("openqasm3", "1.0.1", "2"),
    "pennylane": Bounds("pennylane", "0.45", "0.46"),
    "pyarrow": Bounds("pyarrow", "16"),
    # Earlier versions simplify some expressions wrongly: (a + b) - (a * b) becomes 0.
    "qiskit": Bounds("qiskit", "2.5.2", "2.7"),
    "qiskit_machine_learning": Bounds("qiskit-machine-learning", "0.9"),
    "sklearn": Bounds("scikit-learn", "1.6"),
    # Earlier versions can run code from a file even when it is loaded as weights only.
    "torch": Bounds("torch", "2.10"),
}


def _release(version: str) -> tuple[int, ...]:
    """The first three numbers: (0, 46, 0) for both "0.46" and "0.46.0.dev46"."""
    numbers = re.match(r"(\d+)(?:\.(\d+))?(?:\.(\d+))?|", version)
    assert numbers
    return tuple(int(each or 0) for each in numbers.groups())


@functools.cache
def check_version(name: str) -> None:
    """Raises MissingExtra unless the package `name`, a key of SUPPORTED, is within its bounds.

    Call this after the package's own import.
    """
    bounds = SUPPORTED[name]
    found = str(getattr(importlib.import_module(name), "__version__", "of an unknown version"))
    if not bounds.allow(found):
        supported = f"{bounds.lowest} or later" + (f", before {bounds.below}" * bool(bounds.below))
        raise MissingExtra(
            f"{bounds.distribution} {found} is installed, but Ketstream supports {supported}: "
            f"pip install '{bounds}'",
            cause="unsupported_version",
        )
