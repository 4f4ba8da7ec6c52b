// A batch as its stream sees it.
#pragma once

#include "kernels/encodings.h"
#include "ketstream/v1/encoder.pb.h"
#include "server/engine/engine.h"
#include "server/service/workspace.h"

namespace ketstream::server {

struct Batch : Job {
  // Checks a batch's header, and finds its places. `workspace` may be null. A batch that is refused
  // has the reason in its status, and needs nothing.
  Batch(const v1::Batch& header, const Engine& engine, const Workspace* workspace,
        const kernels::PlanLimits& limits);

  // Copies the next chunk of inline rows, which may not go beyond their end.
  absl::Status Append(const absl::Cord& chunk);

  // The next piece of the inline states, which shares their memory.
  absl::Cord NextChunk();

  uint64_t id;
  absl::Time admitted;
  Bytes need;
  // Of the inline rows and the inline states.
  uint64_t bytes_expected = 0;
  uint64_t bytes_received = 0;
  uint64_t bytes_to_send = 0;
  uint64_t bytes_sent = 0;
  // Whether the status is final, so that the reply can go.
  bool settled = false;

 private:
  absl::Status Prepare(const v1::Batch& header, const Engine& engine, const Workspace* workspace,
                       const kernels::PlanLimits& limits);
};

}  // namespace ketstream::server
