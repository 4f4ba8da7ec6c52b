// Cuts jobs and uploads into launches on a GPU.
#include <algorithm>

#include "absl/status/status_macros.h"
#include "kernels/compiler/compiled.h"
#include "kernels/cuda/backend.h"

namespace ketstream::kernels::cuda {

bool Backend::MeasuresOnChip(const Plan& plan) const {
  const auto* family = std::get_if<Interpreted>(&plan.family());
  return family != nullptr && family->start == nullptr && plan.shape.qubits <= circuit::kTileBits &&
         family->compiled->passes().size() == 1 && !WritesSmallStates(plan);
}

// The bytes aren't pinned, so a copy has read them when it returns.
Loop Backend::Upload(std::shared_ptr<const void> owner, std::span<const std::byte> bytes,
                     std::byte* to) const {
  constexpr int64_t kPiece = 4 << 20;
  constexpr double kBytesInSecond = 8e9;
  const int64_t size = std::ssize(bytes);
  return {CeilDiv(size, kPiece),
          5e-6 + static_cast<double>(std::min(size, kPiece)) / kBytesInSecond,
          [=, owner = std::move(owner)](kernels::Context& context, int64_t begin, int64_t end) {
            const int64_t first = begin * kPiece;
            return CudaStatus(cudaMemcpyAsync(to + first, bytes.data() + first,
                                              std::min(end * kPiece, size) - first,
                                              cudaMemcpyHostToDevice, Own(context).stream),
                              "cudaMemcpyAsync");
          }};
}

Loop Backend::UploadWeights(const Plan& plan, std::byte* to) const {
  if (plan.weights_on_gpu.data == nullptr) return kernels::Backend::UploadWeights(plan, to);
  return Run(Job{.on_gpu = std::bind_front(LaunchWeights, plan.weights_on_gpu,
                                           reinterpret_cast<double*>(to))},
             std::ssize(plan.weight_values()), {16, 1});
}

const std::byte* Backend::Prepare(const std::shared_ptr<const void>& owner,
                                  std::span<const std::byte> tables, std::byte* spare,
                                  Loops& loops) const {
  const std::shared_ptr<TableStore::Entry> entry = tables_->Find(owner, tables);
  if (entry != nullptr && entry->is_filled) return entry->address;
  std::byte* const address = entry != nullptr ? entry->address : spare;
  Loop& upload = loops.emplace_back(Upload(owner, tables, address));
  if (entry == nullptr) return address;
  // Other streams will read the tables, so they must have arrived before they are marked. Batches
  // that get here together write the same bytes. A table of the store is one unit.
  upload.run = [entry, copy = std::move(upload.run)](kernels::Context& context, int64_t begin,
                                                     int64_t end) -> absl::Status {
    if (entry->is_filled) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(copy(context, begin, end));
    ABSL_RETURN_IF_ERROR(
        CudaStatus(cudaStreamSynchronize(Own(context).stream), "a kernel or copy"));
    entry->is_filled = true;
    return absl::OkStatus();
  };
  return address;
}

Loop Backend::Run(Job job, int64_t indices, Effort effort) const {
  const double each =
      Seconds(static_cast<uint64_t>(effort.bytes), effort.flops, ScalarType::kFloat64);
  const int64_t in_launch =
      (static_cast<int64_t>(launch_seconds_ / each) / kJobAlignment + 1) * kJobAlignment;
  return {
      CeilDiv(indices, in_launch),
      kLaunchSeconds + each * static_cast<double>(std::min(indices, in_launch)),
      [=, launch = std::move(job.on_gpu)](kernels::Context& context, int64_t begin, int64_t end) {
        const auto& own = Own(context);
        launch({begin * in_launch, std::min(end * in_launch, indices), own.faults, own.stream});
        return Launched(cudaGetLastError());
      }};
}

Loop Backend::Run(const Measure& measure, int64_t shares, Effort effort) const {
  return Run(Job{.on_gpu = std::bind_front(LaunchMeasure, measure)}, shares, effort);
}

Loop Backend::Run(const Observe& observe, int64_t shares, Effort effort) const {
  return Run(Job::Of(observe), shares, effort);
}

Loop Backend::Run(const SumWeights& sum, int64_t indices, Effort effort) const {
  return Run(Job{.on_gpu = std::bind_front(LaunchSumWeights, sum)}, indices, effort);
}

Loop Backend::Run(const ChainStage& stage, int64_t indices, Effort effort) const {
  // A team's threads are mostly idle in a small chain, and its flops are counted without its waits.
  const double flops = stage.needs_team() ? 8 * effort.flops + 20'000 : effort.flops;
  return Run(Job{.on_gpu = std::bind_front(LaunchChainStage, stage)}, indices,
             {effort.bytes, flops});
}

Loop Backend::Run(const BackwardPass& pass, int64_t tiles, Effort effort) const {
  return Run(Job{.on_gpu = std::bind_front(LaunchBackwardPass, pass)}, tiles, effort);
}

}  // namespace ketstream::kernels::cuda
