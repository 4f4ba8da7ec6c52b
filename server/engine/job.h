// One batch on its way through an engine.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "kernels/gram.h"
#include "server/engine/memory.h"

namespace ketstream::server {

// Memory with shared ownership. Aliasing pointers keep the whole of a block or region alive.
using Memory = std::shared_ptr<std::byte>;

struct Buffer {
  Memory data;
  Space space = Space::kHost;
};

// Rows in host memory whose features are to be written.
struct Strip {
  kernels::Plan plan;
  const std::byte* rows = nullptr;
  std::byte* features = nullptr;
};

// One step of a Gram batch: strips, and then a tile unless that is empty. All that it points to is
// in the device's own space, except for the strips' rows and the result.
struct GramStep {
  std::vector<Strip> strips;
  kernels::Tile tile;
  // Room for any one strip's rows.
  std::byte* staging = nullptr;
  // Where the tile's entries end up, and where they belong in the matrix.
  std::byte* result = nullptr;
  int64_t row = 0;
  int64_t column = 0;
};

struct Job {
  kernels::Plan plan;
  uint64_t first_row = 0;

  Buffer input;
  Buffer output;
  // Device::WorkingBytes of device memory.
  Memory working;
  // If set, the job is this step, and the engine uses none of the above.
  const GramStep* gram = nullptr;

  // A job that is cancelled before it starts is not run.
  std::atomic<bool> cancelled = false;

  // The engine sets these. The last two are those of the whole group that the job ran in.
  absl::Status status;
  absl::Time submitted;
  absl::Duration queue_time;
  absl::Duration copy_time;
  absl::Duration kernel_time;
};

// Told, on an engine's thread, when jobs have finished and the device no longer uses their buffers.
class JobListener {
 public:
  virtual ~JobListener() = default;
  // Called for each job of a group, and then `Flush` for each.
  virtual void Finished(Job& job) = 0;
  virtual void Flush() = 0;
};

// Jobs with the same listener take their turns in the queue as one.
struct Submission {
  std::shared_ptr<Job> job;
  std::shared_ptr<JobListener> listener;
};

}  // namespace ketstream::server
