// A work that waits for an engine, and those who hear what becomes of it.
#pragma once

#include <memory>

#include "absl/time/time.h"
#include "server/runtime/types.h"

namespace ketstream::server {

// Told, on a worker's thread, when parts have ended and the device no longer uses their memory.
class WorkListener {
 public:
  virtual ~WorkListener() = default;
  // It never changes.
  virtual UserKey user() const { return 0; }
  // Called for each work of a group, and then `Flush` for each.
  virtual void PartEnded(Work& work) = 0;
  virtual void Flush() = 0;
};

// Told of each step as soon as it has run, whatever becomes of its work. Thread-safe.
class StepMeter {
 public:
  virtual ~StepMeter() = default;
  // Steps that run at once share the time, so an engine's `busy` adds up to the time that passes.
  virtual void Add(absl::Time start, absl::Duration busy, absl::Duration queued) = 0;
};

// Submissions with the same listener are one flow.
struct Submission {
  std::shared_ptr<Work> work;
  std::shared_ptr<WorkListener> listener;
  // The next step's estimate, and since when it has waited.
  double seconds = 0;
  absl::Time since;
  // It may be null.
  std::shared_ptr<StepMeter> meter;
};

}  // namespace ketstream::server
