"""Classes that stand in for those of Qiskit and Qiskit Machine Learning."""

from ketstream._errors import needs_extra
from ketstream._versions import check_version

with needs_extra("qiskit", "ketstream.qiskit"):
    check_version("qiskit")
    check_version("qiskit_machine_learning")

    from ketstream.qiskit._kernels import Kernel, TrainableKernel

__all__ = ["Kernel", "TrainableKernel"]
