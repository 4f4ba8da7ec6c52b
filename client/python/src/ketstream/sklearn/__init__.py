"""Quantum kernels and features for scikit-learn."""

from ketstream._errors import needs_extra

with needs_extra("sklearn", "ketstream.sklearn"):
    from ketstream.sklearn._kernels import GaussianProcessKernel, Kernel, ProjectedKernel
    from ketstream.sklearn._transformers import Expectations, KernelTransformer

__all__ = [
    "Expectations",
    "GaussianProcessKernel",
    "Kernel",
    "KernelTransformer",
    "ProjectedKernel",
]
