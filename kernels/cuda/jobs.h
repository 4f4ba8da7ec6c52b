// Launches jobs. Each is queued on `stream`, and none
// synchronises.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/encode.h"
#include "kernels/executor.h"

namespace ketstream::kernels::cuda {

// A warp's amplitudes.
inline constexpr int kSummedQubits = circuit::kWarpQubits;
// A launch starts at a multiple of this many indices.
inline constexpr int64_t kJobAlignment = 256;

cudaError_t PrepareBackwardPass();

// These are for the indices from `begin` up to `end`.
cudaError_t RunJob(const Job& job, int64_t begin, int64_t end, FaultSink faults,
                   cudaStream_t stream);
void LaunchBackwardPass(const training::BackwardPass& job, int64_t begin, int64_t end,
                        cudaStream_t stream);

}  // namespace ketstream::kernels::cuda
