"""Classes that stand in for those of Qiskit and Qiskit Machine Learning."""

from ketstream._errors import needs_extra
from ketstream._versions import check_version

with needs_extra("qiskit", "ketstream.qiskit"):
    check_version("qiskit")
    check_version("qiskit_machine_learning")

    from ketstream.qiskit._gradient import EstimatorGradient
    from ketstream.qiskit._kernels import Kernel, TrainableKernel
    from ketstream.qiskit._models import VQC, VQR
    from ketstream.qiskit._networks import EstimatorQNN, SamplerQNN
    from ketstream.qiskit._primitives import Estimator, Sampler

__all__ = [
    "VQC",
    "VQR",
    "Estimator",
    "EstimatorGradient",
    "EstimatorQNN",
    "Kernel",
    "Sampler",
    "SamplerQNN",
    "TrainableKernel",
]
