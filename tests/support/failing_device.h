// A real device that can be made to fail.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "server/runtime/device.h"

namespace ketstream::testing {

class FailingDevice : public server::Device, private kernels::Backend {
 public:
  // It runs as a kernel after those of each plan. If its error is kDataLoss, the worker fails for
  // good.
  using Sabotage = std::function<absl::Status(const kernels::Plan&)>;

  FailingDevice(std::unique_ptr<Device> real, Sabotage sabotage, bool has_descriptors = true)
      : real_(std::move(real)), sabotage_(std::move(sabotage)), has_descriptors_(has_descriptors) {}

  const server::DeviceInfo& info() const override { return real_->info(); }
  const kernels::Backend& backend() const override { return *this; }
  absl::StatusOr<server::Memory> Allocate(server::Space space, uint64_t bytes) override {
    return real_->Allocate(space, bytes);
  }
  absl::StatusOr<server::Region> AllocateRegion(server::RegionKind kind, uint64_t bytes) override {
    if (!has_descriptors_ && kind != server::RegionKind::kDeviceIpcHandle) {
      return Error(Cause::kCannotShare, "can't be shared by descriptor");
    }
    return real_->AllocateRegion(kind, bytes);
  }
  absl::StatusOr<std::unique_ptr<server::Worker>> OpenWorker(bool urgent) override {
    ABSL_ASSIGN_OR_RETURN(auto worker, real_->OpenWorker(urgent));
    return std::make_unique<FailingWorker>(std::move(worker));
  }

 private:
  class FailingWorker : public server::Worker {
   public:
    explicit FailingWorker(std::unique_ptr<Worker> real) : real_(std::move(real)) {}

    absl::Status Run(std::span<server::Step* const> steps) override {
      ABSL_RETURN_IF_ERROR(real_->Run(steps));
      for (const server::Step* step : steps) {
        if (absl::IsDataLoss(step->status)) return step->status;
      }
      return absl::OkStatus();
    }

   private:
    std::unique_ptr<Worker> real_;
  };

  Traits traits() const override { return real_->backend().traits(); }
  uint64_t ScratchBytes(const kernels::Plan& plan) const override {
    return real_->backend().ScratchBytes(plan);
  }
  uint64_t FeatureScratchBytes(const kernels::Plan& plan,
                               const kernels::Features& features) const override {
    return real_->backend().FeatureScratchBytes(plan, features);
  }
  kernels::Features FeaturesFor(const kernels::Plan& plan) const override {
    return real_->backend().FeaturesFor(plan);
  }
  kernels::Loops WriteStates(const kernels::Plan& plan,
                             const kernels::Arrays& arrays) const override {
    return Sabotaged(plan, real_->backend().WriteStates(plan, arrays));
  }
  kernels::Loops CheckAngles(const kernels::Plan& plan,
                             const kernels::Arrays& arrays) const override {
    return real_->backend().CheckAngles(plan, arrays);
  }
  kernels::Loops WriteFeatures(const kernels::Plan& plan, const kernels::Features& features,
                               const kernels::Arrays& arrays) const override {
    return Sabotaged(plan, real_->backend().WriteFeatures(plan, features, arrays));
  }
  kernels::Loop Upload(std::shared_ptr<const void> owner, std::span<const std::byte> bytes,
                       std::byte* to) const override {
    return real_->backend().Upload(std::move(owner), bytes, to);
  }
  const std::byte* Prepare(const std::shared_ptr<const void>& owner,
                           std::span<const std::byte> tables, std::byte* spare,
                           kernels::Loops& loops) const override {
    return real_->backend().Prepare(owner, tables, spare, loops);
  }
  kernels::Loop Run(kernels::Job job, int64_t indices, kernels::Effort effort) const override {
    return real_->backend().Run(std::move(job), indices, effort);
  }
  kernels::Loop Run(const kernels::Measure& measure, int64_t shares,
                    kernels::Effort effort) const override {
    return real_->backend().Run(measure, shares, effort);
  }
  kernels::Loop Run(const kernels::Observe& observe, int64_t shares,
                    kernels::Effort effort) const override {
    return real_->backend().Run(observe, shares, effort);
  }
  kernels::Loop Run(const kernels::BackwardPass& pass, int64_t tiles,
                    kernels::Effort effort) const override {
    return real_->backend().Run(pass, tiles, effort);
  }
  kernels::Loop Run(const kernels::SumWeights& sum, int64_t indices,
                    kernels::Effort effort) const override {
    return real_->backend().Run(sum, indices, effort);
  }
  kernels::Loop Run(const kernels::ChainStage& stage, int64_t indices,
                    kernels::Effort effort) const override {
    return real_->backend().Run(stage, indices, effort);
  }
  bool IsSmall(const kernels::Plan& plan, kernels::SmallRun::Result result) const override {
    return real_->backend().IsSmall(plan, result);
  }
  uint64_t SmallScratchBytes(const kernels::Plan& plan, size_t terms) const override {
    return real_->backend().SmallScratchBytes(plan, terms);
  }
  kernels::Loops RunSmall(const kernels::Plan& plan, const kernels::SmallRun& run) const override {
    return Sabotaged(plan, real_->backend().RunSmall(plan, run));
  }
  bool MeasuresOnChip(const kernels::Plan& plan) const override {
    return real_->backend().MeasuresOnChip(plan);
  }
  kernels::Loops WriteTile(const kernels::MatrixTile& tile) const override {
    return real_->backend().WriteTile(tile);
  }

  kernels::Loops Sabotaged(const kernels::Plan& plan, kernels::Loops loops) const {
    loops.push_back(
        {1, 1e-9, [this, plan](kernels::Context&, int64_t, int64_t) { return sabotage_(plan); }});
    return loops;
  }

  std::unique_ptr<Device> real_;
  Sabotage sabotage_;
  bool has_descriptors_;
};

}  // namespace ketstream::testing
