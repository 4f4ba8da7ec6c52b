// This folder's jobs, compiled for the GPU.
#include "kernels/cuda/job_kernel.cuh"
#include "kernels/operations/methods/jobs.h"

namespace ketstream::kernels {

KETSTREAM_GPU_JOB(WriteAngles);
KETSTREAM_GPU_JOB(CopyConeTable);
KETSTREAM_GPU_JOB(CopyAmplitudes);

}  // namespace ketstream::kernels
