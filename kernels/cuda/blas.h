// A tile's sums by cuBLAS, which is loaded on first use: it is large, and only Gram matrices need
// it.
#pragma once

#include <cuda_runtime_api.h>

#include "absl/status/status.h"
#include "kernels/math/features.h"

struct cublasContext;  // NOLINT(readability-identifier-naming)

namespace ketstream::kernels::cuda {

// For one stream, whose device is current in every call.
class Blas {
 public:
  Blas() = default;
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  // Queues the products of `count` features of each slice on `stream`, and does not synchronise.
  // They are added to the tile's sums unless `first` is 0.
  absl::Status AddProducts(const MatrixTile& tile, int first, int count, cudaStream_t stream);

 private:
  cublasContext* handle_ = nullptr;
};

}  // namespace ketstream::kernels::cuda
