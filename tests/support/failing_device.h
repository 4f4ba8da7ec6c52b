// A real device that can be made to fail for good.
#pragma once

#include <functional>
#include <memory>

#include "common/status_macros.h"
#include "kernels/error.h"
#include "server/engine/device.h"

namespace ketstream::testing {

class FailingDevice : public server::Device {
 public:
  // It is called on a lane's thread before each job. An error from it is the lane's.
  using Sabotage = std::function<absl::Status(const server::Job&)>;

  FailingDevice(std::unique_ptr<Device> real, Sabotage sabotage, bool has_descriptors = true)
      : real_(std::move(real)), sabotage_(std::move(sabotage)), has_descriptors_(has_descriptors) {}

  const server::DeviceInfo& info() const override { return real_->info(); }
  uint64_t WorkingBytes(const kernels::Plan& plan, server::Space input,
                        server::Space output) const override {
    return real_->WorkingBytes(plan, input, output);
  }
  absl::StatusOr<server::Memory> Allocate(server::Space space, uint64_t bytes) override {
    return real_->Allocate(space, bytes);
  }
  absl::StatusOr<server::Region> AllocateRegion(server::RegionKind kind, uint64_t bytes) override {
    if (!has_descriptors_ && kind != server::RegionKind::kDeviceIpcHandle) {
      return Error(Cause::kCannotShare, "can't be shared by descriptor");
    }
    return real_->AllocateRegion(kind, bytes);
  }
  absl::StatusOr<std::unique_ptr<server::Lane>> OpenLane(bool urgent) override {
    KETSTREAM_LET(lane, real_->OpenLane(urgent));
    return std::make_unique<FailingLane>(std::move(lane), sabotage_);
  }

 private:
  class FailingLane : public server::Lane {
   public:
    FailingLane(std::unique_ptr<Lane> real, const Sabotage& sabotage)
        : real_(std::move(real)), sabotage_(sabotage) {}

    absl::Status Run(std::span<server::Job* const> jobs) override {
      for (const server::Job* job : jobs) KETSTREAM_TRY(sabotage_(*job));
      return real_->Run(jobs);
    }
    absl::Status RunStep(server::Job& job) override {
      KETSTREAM_TRY(sabotage_(job));
      return real_->RunStep(job);
    }

   private:
    std::unique_ptr<Lane> real_;
    const Sabotage& sabotage_;
  };

  std::unique_ptr<Device> real_;
  Sabotage sabotage_;
  bool has_descriptors_;
};

}  // namespace ketstream::testing
