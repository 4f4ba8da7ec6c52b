// Launches the kernels that write the catalogue's states.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/encodings/program.h"
#include "kernels/math/fault_code.h"

namespace ketstream::kernels::cuda {

// Where kernels report bad values. A batch without one touches neither word, so it costs no reset
// and no copy.
struct FaultSink {
  // Device memory that holds kNoFault at the launch, and afterwards the batch's first fault.
  Fault* first = nullptr;
  // Mapped host memory that is set to 1 when `first` changes.
  uint32_t* raised = nullptr;
  // The batch's number for the launch's first row.
  int64_t first_row = 0;
};

// Device memory, each part aligned to its elements. After a fault the output is unspecified.
struct Buffers {
  const void* input = nullptr;
  void* output = nullptr;
  void* scratch = nullptr;  // ScratchBytes(plan) of it.
  FaultSink faults;
};

struct DeviceLimits {
  // The most that one block may use. Less makes the layered family take more passes.
  int shared_memory_bytes = 0;
};

// Readies the kernels for the current device. Fails if this build has no code for it.
cudaError_t Prepare(DeviceLimits* limits);

// One block would take more than a few milliseconds to sum a longer row.
inline constexpr int64_t kMaxBlockColumns = 1 << 20;

uint64_t ScratchBytes(const Plan& plan);

// The number of passes over the states, of which any run may be launched by itself. Two that make a
// relay count as one.
int CountPasses(const Plan& plan, const DeviceLimits& limits);

struct PassRange {
  int begin;
  int end;
};

// Queues those passes on `stream`, for at least one row, and does not synchronise.
cudaError_t Encode(const Plan& plan, PassRange passes, const Buffers& buffers,
                   const DeviceLimits& limits, cudaStream_t stream);

}  // namespace ketstream::kernels::cuda
