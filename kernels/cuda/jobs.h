// Launches jobs and the primitives. Each function queues kernels on the stream, does not
// synchronise, and leaves any error to cudaGetLastError.
#pragma once

#include "kernels/backend/chain_stage.h"
#include "kernels/backend/job.h"
#include "kernels/backend/primitives.h"
#include "kernels/cuda/encode.h"

namespace ketstream::kernels::cuda {

// Each warp gives a partial sum of its own.
inline constexpr int kSummedQubits = circuit::kWarpQubits;

// A block adds up each weight's gradients, with a thread for each partial sum.
inline constexpr int64_t kMostWeightSums = 1024;

// A launch starts at a multiple of this many indices.
inline constexpr int64_t kJobAlignment = 256;

// A job's indices from `begin` up to `end`, and where they run.
struct JobLaunch {
  int64_t begin;
  int64_t end;
  FaultSink faults;
  cudaStream_t stream;
};

struct SmallLaunch;

cudaError_t PrepareBackwardPass();
cudaError_t PrepareSmallCircuits(const DeviceLimits& limits);

// Copies weights to `to`. One that isn't finite is reported as a fault of the first row.
void LaunchWeights(RealInput weights, double* to, const JobLaunch& launch);
void LaunchSumWeights(const SumWeights& sum, const JobLaunch& launch);
void LaunchSmall(const SmallLaunch& launch, FaultSink faults, cudaStream_t stream);
void LaunchChainStage(const ChainStage& stage, const JobLaunch& launch);
void LaunchMeasure(const Measure& measure, const JobLaunch& launch);
void LaunchBackwardPass(const BackwardPass& job, const JobLaunch& launch);

}  // namespace ketstream::kernels::cuda
