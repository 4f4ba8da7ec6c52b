// Encoding on the CPU.
#pragma once

#include "common/thread_pool.h"
#include "kernels/fault_code.h"
#include "kernels/plan.h"

namespace ketstream::kernels::cpu {

// Writes the batch's states, and returns its first fault, after which `output` is unspecified.
// Both buffers are aligned to their elements. The result doesn't depend on the number of threads.
Fault Encode(const Plan& plan, const void* input, void* output, ThreadPool& pool);

}  // namespace ketstream::kernels::cpu
