// The kernel that runs any job, with a thread for each index. kernels/backend/job.h says what a job
// is.
#pragma once

#include "kernels/cuda/families.cuh"
#include "kernels/cuda/jobs.h"

namespace ketstream::kernels::cuda {

inline constexpr int kJobThreadBits = 7;

template <typename Own>
__global__ void __launch_bounds__(1 << kJobThreadBits)
    JobKernel(const __grid_constant__ Own job, int64_t begin, int64_t end, Reporter report) {
  const int64_t i = begin + (int64_t{blockIdx.x} << kJobThreadBits) + threadIdx.x;
  if (i < end) RunIndex(job, i, report);
}

template <typename Own>
void LaunchJob(const Own& job, const JobLaunch& launch) {
  JobKernel<<<Tiles(launch.end - launch.begin, kJobThreadBits), 1 << kJobThreadBits, 0,
              launch.stream>>>(job, launch.begin, launch.end, Reporter{launch.faults});
}

// Compiles a job for the GPU. Write it in the namespace ketstream::kernels.
#define KETSTREAM_GPU_JOB(Own) template void cuda::LaunchJob(const Own&, const cuda::JobLaunch&)

}  // namespace ketstream::kernels::cuda
