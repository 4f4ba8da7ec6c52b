"""Quantum kernels and features for scikit-learn."""

from ketstream._errors import needs_extra

with needs_extra("sklearn", "ketstream.sklearn"):
    from ketstream.sklearn._kernels import Kernel, ProjectedKernel
    from ketstream.sklearn._transformers import Expectations

__all__ = ["Expectations", "Kernel", "ProjectedKernel"]
