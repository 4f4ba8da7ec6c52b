// One interface to the CPU and CUDA kernels, so that one suite tests both.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/operations/operation.h"
#include "tests/support/batches.h"

namespace ketstream::testing {

class Backend {
 public:
  virtual ~Backend() = default;

  // Encodes `repeats` copies of the batch's rows as one batch, into output that starts as NaNs.
  absl::Status Encode(const Batch& batch, uint64_t repeats = 1);

  // The output of a task that has no fault, with its rows in groups of about `group_bytes`.
  std::vector<std::byte> Train(const kernels::Operation& operation, const kernels::Task& task,
                               std::span<const std::byte> input, uint64_t group_bytes);

  // Amplitudes of the last batch, counted from its first row's first.
  std::vector<Value> Read(uint64_t first, uint64_t count);
  std::vector<Value> State(uint64_t row);

  virtual double SquaredNorm(uint64_t row) = 0;

  // How much memory a batch may take.
  virtual uint64_t FreeBytes() = 0;

 protected:
  using MakeLoops = absl::FunctionRef<kernels::Loops(const kernels::Arrays&)>;

  // Cuts the loops at random, and stops after the first stretch with a fault, as an engine does.
  void RunInStretches(const kernels::Loops& loops, kernels::Context& context,
                      absl::FunctionRef<bool()> has_fault);

  const kernels::Shape& shape() const { return shape_; }
  uint64_t state_bytes() const { return SizeOf(shape_.output) << shape_.qubits; }

 private:
  virtual const kernels::Backend& device() const = 0;
  virtual uint64_t Run(std::span<const std::byte> input, uint64_t output_bytes,
                       uint64_t scratch_bytes, MakeLoops make) = 0;
  virtual void CopyOut(uint64_t offset, std::span<std::byte> bytes) = 0;

  kernels::Shape shape_;
  Random cuts_{1};
};

// Null if the backend needs a GPU, and there is none.
//
//   cpu, cuda                as an engine has them
//   cpu_small, cuda_small    the executor for small circuits takes every circuit that it can
//   cpu_tiles, cuda_tiles    it takes none
//   cuda_48k                 only the shared memory that every GPU offers, and few rows in a launch
//   emulated_gpu             as cpu_small, but with a GPU's kernel for those circuits
std::unique_ptr<Backend> MakeBackend(std::string_view name);

// Null if there is no GPU. A `shared_memory_bytes` of zero means all that the device has.
std::unique_ptr<Backend> MakeCudaBackend(int shared_memory_bytes, kernels::ExecutorChoice executor);

}  // namespace ketstream::testing
