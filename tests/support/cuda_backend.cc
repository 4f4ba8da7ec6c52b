#include "tests/support/backend.h"
#include "tests/support/cuda_batch.h"

namespace ketstream::testing {
namespace {

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(int shared_memory_bytes) {
    CheckCuda(kernels::cuda::Prepare(&limits_));
    if (shared_memory_bytes > 0) limits_.shared_memory_bytes = shared_memory_bytes;
  }

  uint64_t FreeBytes() override {
    batch_.reset();
    size_t free = 0;
    size_t total = 0;
    CheckCuda(cudaMemGetInfo(&free, &total));
    return free;
  }

  double SquaredNorm(uint64_t row) override {
    auto* output = static_cast<std::byte*>(batch_->buffers().output);
    return SquaredNormOnGpu(shape().output, output + row * state_bytes(), shape().amplitudes());
  }

 private:
  uint64_t Run(const kernels::Plan& plan, std::span<const std::byte> input) override {
    batch_.reset();
    batch_ = std::make_unique<CudaBatch>(plan, input);
    CheckCuda(kernels::cuda::Encode(plan, batch_->buffers(), limits_, nullptr));
    return batch_->FirstFault();
  }

  void CopyOut(uint64_t offset, std::span<std::byte> bytes) override {
    const auto* output = static_cast<const std::byte*>(batch_->buffers().output);
    CheckCuda(cudaMemcpy(bytes.data(), output + offset, bytes.size(), cudaMemcpyDefault));
  }

  kernels::cuda::DeviceLimits limits_;
  std::unique_ptr<CudaBatch> batch_;
};

}  // namespace

std::unique_ptr<Backend> MakeCudaBackend(int shared_memory_bytes) {
  return HasGpu() ? std::make_unique<CudaBackend>(shared_memory_bytes) : nullptr;
}

}  // namespace ketstream::testing
