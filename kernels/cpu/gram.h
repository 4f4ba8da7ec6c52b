// Gram matrices on the CPU.
#pragma once

#include "common/thread_pool.h"
#include "kernels/gram.h"

namespace ketstream::kernels::cpu {

// Writes the features of the plan's rows, which CheckRows has passed.
void WriteFeatures(const Plan& plan, const Features& features, const void* input, void* output,
                   ThreadPool& pool);

void WriteTile(const Tile& tile, ThreadPool& pool);

}  // namespace ketstream::kernels::cpu
