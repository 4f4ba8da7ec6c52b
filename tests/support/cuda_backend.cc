#include "tests/support/backend.h"
#include "tests/support/cuda_batch.h"

namespace ketstream::testing {
namespace {

class CudaBackend : public Backend {
 public:
  CudaBackend(int shared_memory_bytes, kernels::ExecutorChoice executor)
      : backend_(*kernels::cuda::Backend::Create(
            {shared_memory_bytes, shared_memory_bytes > 0 ? 2e-7 : 4e-3, executor})) {}

  uint64_t FreeBytes() override {
    batch_.reset();
    size_t free = 0;
    size_t total = 0;
    CheckCuda(cudaMemGetInfo(&free, &total));
    return free;
  }

  double SquaredNorm(uint64_t row) override {
    auto* output = batch_->arrays().output;
    return SquaredNormOnGpu(shape().output, output + row * state_bytes(), shape().amplitudes());
  }

 private:
  const kernels::Backend& device() const override { return backend_; }

  uint64_t Run(std::span<const std::byte> input, uint64_t output_bytes, uint64_t scratch_bytes,
               MakeLoops make) override {
    batch_.reset();
    batch_ = std::make_unique<CudaBatch>(input, input.size(), output_bytes, scratch_bytes);
    RunInStretches(make(batch_->arrays()), batch_->context(),
                   [&] { return batch_->FirstFault() != kernels::kNoFault; });
    return batch_->FirstFault();
  }

  void CopyOut(uint64_t offset, std::span<std::byte> bytes) override {
    const auto* output = batch_->arrays().output;
    CheckCuda(cudaMemcpy(bytes.data(), output + offset, bytes.size(), cudaMemcpyDefault));
  }

  kernels::cuda::Backend backend_;
  std::unique_ptr<CudaBatch> batch_;
};

}  // namespace

std::unique_ptr<Backend> MakeCudaBackend(int shared_memory_bytes,
                                         kernels::ExecutorChoice executor) {
  return HasGpu() ? std::make_unique<CudaBackend>(shared_memory_bytes, executor) : nullptr;
}

}  // namespace ketstream::testing
