// This folder's jobs, compiled for the GPU.
#include "kernels/cuda/job_kernel.cuh"
#include "kernels/operations/shots/draw_jobs.h"
#include "kernels/operations/shots/estimate_jobs.h"

namespace ketstream::kernels {

KETSTREAM_GPU_JOB(Accumulate);
KETSTREAM_GPU_JOB(Draw);
KETSTREAM_GPU_JOB(RotateQubit);
KETSTREAM_GPU_JOB(SumValues);
KETSTREAM_GPU_JOB(AddUpEstimates);

}  // namespace ketstream::kernels
