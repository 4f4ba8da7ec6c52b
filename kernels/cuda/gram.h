// Gram matrices on a GPU. Each function queues kernels on `stream`, and does not synchronise.
#pragma once

#include "kernels/cuda/encode.h"
#include "kernels/gram.h"

namespace ketstream::kernels::cuda {

// Writes the features of the plan's rows, which CheckRows has passed. It needs no scratch.
cudaError_t WriteFeatures(const Plan& plan, const Features& features, const Buffers& buffers,
                          const DeviceLimits& limits, cudaStream_t stream);

// The sums of a tile of Bloch vectors. Blas writes those of the other forms.
cudaError_t WriteOverlaps(const Tile& tile, cudaStream_t stream);

cudaError_t WriteEntries(const Tile& tile, cudaStream_t stream);

}  // namespace ketstream::kernels::cuda
