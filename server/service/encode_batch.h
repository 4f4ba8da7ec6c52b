// A batch of an Encode call.
#pragma once

#include "server/service/batch.h"
#include "server/service/workspace.h"

namespace ketstream::server {

class EncodeBatch : public Batch {
 public:
  // Checks a batch's header, and finds its places. `workspace` may be null. A batch that is refused
  // has the reason in its status, and needs nothing.
  EncodeBatch(const v1::Batch& header, const Engine& engine, const Workspace* workspace,
              const kernels::PlanLimits& limits);

  void Attach(MemoryPool::Lease lease) override { Engine::Attach(std::move(lease), *this); }
  void Count(const Engine& engine, Metrics& metrics) override;
  bool Respond(std::string_view device, v1::EncodeResponse& response) override;

 private:
  absl::Status Prepare(const v1::Batch& header, const Engine& engine, const Workspace* workspace,
                       const kernels::PlanLimits& limits);

  // Of the inline states.
  uint64_t bytes_to_send_ = 0;
  uint64_t bytes_sent_ = 0;
};

}  // namespace ketstream::server
