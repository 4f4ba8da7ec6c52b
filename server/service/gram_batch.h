// A batch of a Gram call.
#pragma once

#include <deque>
#include <optional>

#include "server/engine/gram_work.h"
#include "server/service/batch.h"

namespace ketstream::server {

// A stream's latest reference batch.
struct Reference {
  uint64_t batch_id = 0;
  // Unset until there has been one.
  std::optional<v1::Encoding> encoding;
  // Null unless it has succeeded.
  std::shared_ptr<const Operand> rows;
};

class GramBatch : public Batch {
 public:
  // A batch that is refused has the reason in its status. `reference` is the stream's, and must
  // last as long as the batch may respond.
  GramBatch(const v1::Batch& header, const Engine& engine, const kernels::PlanLimits& limits,
            Reference& reference);

  void Attach(MemoryPool::Lease lease) override;
  void Count(const Engine& engine, Metrics& metrics) override;
  void Finish() override;
  bool Resume() override;
  bool HasResponse() const override { return settled || !ready_.empty(); }
  bool Respond(std::string_view device, v1::EncodeResponse& response) override;

 private:
  struct ReadyTile {
    v1::Tile place;
    std::string_view unsent;
    bool announced = false;
  };

  absl::Status Prepare(const v1::Batch& header, const Engine& engine,
                       const kernels::PlanLimits& limits);
  absl::Status CheckQuery(const v1::Encoding& encoding) const;
  absl::Status Inspect() override;

  Reference& reference_;
  // Empty if the batch was refused.
  std::unique_ptr<GramWork> work_;
  int64_t rows_checked_ = 0;
  GramStep step_;
  // From the start until the first step has finished, and then during each step.
  bool busy_ = true;
  Tally tally_;
  std::deque<ReadyTile> ready_;
};

}  // namespace ketstream::server
