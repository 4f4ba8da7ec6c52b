// This folder's jobs, compiled for the GPU.
#include "kernels/cuda/job_kernel.cuh"
#include "kernels/operations/shared/row_check_jobs.h"
#include "kernels/operations/shared/site_jobs.h"
#include "kernels/operations/shared/start_jobs.h"
#include "kernels/operations/shared/total_jobs.h"

namespace ketstream::kernels {

KETSTREAM_GPU_JOB(Fold);
KETSTREAM_GPU_JOB(Collect);
KETSTREAM_GPU_JOB(chain::Evaluate);
KETSTREAM_GPU_JOB(chain::MakeSites);
KETSTREAM_GPU_JOB(CheckFactors<Product>);
KETSTREAM_GPU_JOB(CheckFactors<Basis>);
KETSTREAM_GPU_JOB(CheckFactors<Layered>);
KETSTREAM_GPU_JOB(CheckAmplitudes);
KETSTREAM_GPU_JOB(GatherAmplitudes);

}  // namespace ketstream::kernels
