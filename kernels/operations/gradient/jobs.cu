// This folder's jobs, compiled for the GPU.
#include "kernels/cuda/job_kernel.cuh"
#include "kernels/operations/gradient/jobs.h"

namespace ketstream::kernels {

KETSTREAM_GPU_JOB(SumCotangentSizes);
KETSTREAM_GPU_JOB(ScaleCotangents);
KETSTREAM_GPU_JOB(RowArithmetic);
KETSTREAM_GPU_JOB(Project);
KETSTREAM_GPU_JOB(WriteRowGradient);
KETSTREAM_GPU_JOB(WriteWeightGradient);
KETSTREAM_GPU_JOB(Fill);

}  // namespace ketstream::kernels
