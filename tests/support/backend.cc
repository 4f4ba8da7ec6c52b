#include "tests/support/backend.h"

#include <unistd.h>

#include <algorithm>

#include "absl/log/check.h"
#include "kernels/cpu/backend.h"
#include "kernels/encodings/fault.h"
#include "kernels/math/norm.h"
#include "kernels/operations/shared/procedure.h"
#include "tests/support/emulated_blocks.h"

namespace ketstream::testing {
namespace {

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(std::unique_ptr<kernels::Backend> backend) : backend_(std::move(backend)) {}

  uint64_t FreeBytes() override { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2; }

  double SquaredNorm(uint64_t row) override {
    return VisitOutput(shape().output, &output_[row * state_bytes()], [&](const auto* state) {
      long double sum = 0;
      for (int64_t i = 0; i < shape().amplitudes(); ++i) sum += kernels::Square(Widen(state[i]));
      return static_cast<double>(sum);
    });
  }

 private:
  const kernels::Backend& device() const override { return *backend_; }

  uint64_t Run(std::span<const std::byte> input, uint64_t output_bytes, uint64_t scratch_bytes,
               MakeLoops make) override {
    output_.assign(output_bytes, std::byte{0xFF});
    std::vector<std::byte> scratch(scratch_bytes, std::byte{0xFF});
    kernels::cpu::Context context;
    RunInStretches(make({input.data(), output_.data(), scratch.data()}), context,
                   [&] { return context.first_fault != kernels::kNoFault; });
    return context.first_fault;
  }
  void CopyOut(uint64_t offset, std::span<std::byte> bytes) override {
    std::copy_n(output_.data() + offset, bytes.size(), bytes.begin());
  }

  std::unique_ptr<kernels::Backend> backend_;
  std::vector<std::byte> output_;
};

}  // namespace

absl::Status Backend::Encode(const Batch& batch, uint64_t repeats) {
  kernels::Request request = batch.request;
  request.rows *= repeats;
  const absl::StatusOr<kernels::Plan> plan = kernels::MakePlan(request);
  if (!plan.ok()) return plan.status();
  shape_ = plan->shape;
  const std::vector<std::byte> once = batch.Bytes();
  std::vector<std::byte> input;
  input.reserve(once.size() * repeats);
  for (uint64_t i = 0; i < repeats; ++i) input.insert(input.end(), once.begin(), once.end());
  const kernels::Fault fault =
      Run(input, shape_.output_bytes(), device().ScratchBytes(*plan),
          [&](const kernels::Arrays& arrays) { return device().WriteStates(*plan, arrays); });
  if (fault == kernels::kNoFault) return absl::OkStatus();
  return kernels::FaultStatus(fault, *plan, &input.at(EvidenceOf(fault, *plan).offset), 0);
}

std::vector<std::byte> Backend::Train(const kernels::Operation& operation,
                                      const kernels::Task& task, std::span<const std::byte> input,
                                      uint64_t group_bytes) {
  const auto procedure =
      std::get<kernels::Operation::PlanGroups>(operation.plan)(device(), task, group_bytes);
  const auto make = [&](const kernels::Arrays& arrays) {
    kernels::Loops loops;
    for (kernels::GroupPosition at; at.first_row == 0 || at.first_row < task.plan.shape.rows;
         at = procedure->After(at))
      std::ranges::move(procedure->GroupAt(at, arrays), std::back_inserter(loops));
    return loops;
  };
  CHECK_EQ(Run(input, task.outputs.bytes(), procedure->scratch_bytes(), make), kernels::kNoFault);
  std::vector<std::byte> output(task.outputs.bytes());
  CopyOut(0, output);
  return output;
}

void Backend::RunInStretches(const kernels::Loops& loops, kernels::Context& context,
                             absl::FunctionRef<bool()> has_fault) {
  for (const kernels::Loop& loop : loops) {
    for (int64_t begin = 0, end = 0; end < loop.units && !has_fault(); begin = end) {
      end = std::min(loop.units, begin + Between(cuts_, 1, loop.units / 3 + 1));
      CHECK_OK(loop.run(context, begin, end));
    }
  }
}

std::vector<Value> Backend::Read(uint64_t first, uint64_t count) {
  const auto read = [&]<typename Element>(std::vector<Element> elements) {
    CopyOut(first * sizeof(Element), std::as_writable_bytes(std::span(elements)));
    return std::vector<Value>(elements.begin(), elements.end());
  };
  return shape_.output == kernels::ScalarType::kComplex64
             ? read(std::vector<std::complex<float>>(count))
             : read(std::vector<Value>(count));
}

std::vector<Value> Backend::State(uint64_t row) {
  return Read(row << shape_.qubits, shape_.amplitudes());
}

std::unique_ptr<Backend> MakeBackend(std::string_view name) {
  using kernels::ExecutorChoice;
  if (name == "emulated_gpu")
    return std::make_unique<CpuBackend>(std::make_unique<EmulatedBlocks>());
  ExecutorChoice executor = ExecutorChoice::kCheapest;
  if (name.ends_with("_small")) executor = ExecutorChoice::kSmall;
  if (name.ends_with("_tiles")) executor = ExecutorChoice::kTiles;
  if (name.starts_with("cpu"))
    return std::make_unique<CpuBackend>(std::make_unique<kernels::cpu::Backend>(3, executor));
#if KETSTREAM_CUDA
  return MakeCudaBackend(name == "cuda_48k" ? 48 << 10 : 0, executor);
#else
  return nullptr;
#endif
}

}  // namespace ketstream::testing
