// This folder's jobs, compiled for the GPU.
#include "kernels/cuda/job_kernel.cuh"
#include "kernels/operations/expectations/applied_jobs.h"
#include "kernels/operations/expectations/basis_jobs.h"
#include "kernels/operations/expectations/chain_jobs.h"

namespace ketstream::kernels {

KETSTREAM_GPU_JOB(MeasureBasis);
KETSTREAM_GPU_JOB(ApplyPaulis);
KETSTREAM_GPU_JOB(SumOverlaps);
KETSTREAM_GPU_JOB(ApplyTerm);
KETSTREAM_GPU_JOB(SumProducts);
KETSTREAM_GPU_JOB(SubtractSquares);
KETSTREAM_GPU_JOB(chain::ExtendEnvironments);
KETSTREAM_GPU_JOB(chain::MeasureTerms);
KETSTREAM_GPU_JOB(chain::AddUpTerms);

}  // namespace ketstream::kernels
