// This folder's jobs, compiled for the GPU.
#include "kernels/cuda/job_kernel.cuh"
#include "kernels/operations/probabilities/jobs.h"

namespace ketstream::kernels {

KETSTREAM_GPU_JOB(SumSquares);
KETSTREAM_GPU_JOB(CollectProbabilities);
KETSTREAM_GPU_JOB(WeighAmplitudes);

}  // namespace ketstream::kernels
