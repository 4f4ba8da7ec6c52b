// Gram matrices on a GPU. Each function queues kernels on `stream`, and does not synchronise.
#pragma once

#include "kernels/cuda/encode.h"
#include "kernels/math/features.h"

namespace ketstream::kernels::cuda {

// Writes the unit rows or Bloch vectors of the plan's rows, which a RowCheck has passed. Only rows
// of more than kMaxBlockColumns need the scratch.
cudaError_t WriteFeatures(const Plan& plan, const Features& features, const Buffers& buffers,
                          cudaStream_t stream);

// Multiplies the sums of a tile of Bloch vectors by the overlaps of `count` features, or sets them
// to those if `first` is 0. Blas writes the sums of the other forms.
cudaError_t WriteOverlaps(const MatrixTile& tile, int first, int count, cudaStream_t stream);

// The same for `count` sites of a tile of chains.
cudaError_t ContractChains(const MatrixTile& tile, int first, int count, cudaStream_t stream);

cudaError_t WriteEntries(const MatrixTile& tile, cudaStream_t stream);

// The next two functions are for features that have moduli. `plain` has the rows' features without
// them.
cudaError_t MakeResidues(const Features& features, int64_t rows, void* plain, void* residues,
                         cudaStream_t stream);
cudaError_t WriteEntriesOfResidues(const MatrixTile& tile, cudaStream_t stream);

}  // namespace ketstream::kernels::cuda
