"""Quantum kernels and features for scikit-learn."""

from ketstream._errors import needs_extra
from ketstream._versions import check_version

with needs_extra("sklearn", "ketstream.sklearn"):
    check_version("sklearn")

    from ketstream.sklearn._kernels import GaussianProcessKernel, Kernel, ProjectedKernel
    from ketstream.sklearn._transformers import Expectations, KernelTransformer

__all__ = [
    "Expectations",
    "GaussianProcessKernel",
    "Kernel",
    "KernelTransformer",
    "ProjectedKernel",
]
