// The runtime: the engines, the cache of programs, and the way from a request to its outputs. It
// knows nothing of gRPC or of metrics. A host, such as the service, turns its own calls into
// requests.
//
//   Request --Bind--> Plan --check--> Task --plan--> Work --memory, steps--> Observer
#pragma once

#include "kernels/operations/operation.h"
#include "server/runtime/fleet.h"
#include "server/runtime/program_cache.h"

namespace ketstream::server {

// One operation on one batch.
struct Request {
  Fleet::Hold engine;
  const kernels::Operation* operation;
  // From the runtime's cache, compiled for the operation's use.
  std::shared_ptr<const kernels::Program> program;
  // Only the rows, the columns, the types and the weights are read.
  kernels::Request batch;
  kernels::Arguments arguments;
};

// Says where a task's arrays are, now that their names, types and sizes are known.
using FindArrays = absl::FunctionRef<absl::StatusOr<Places>(const kernels::Task& task)>;

class Observer {
 public:
  virtual ~Observer() = default;

  // Called on a worker's thread at the end of each part of a work. The last call is for a work that
  // is done, or whose status is an error. A tile's memory is reused after the call.
  virtual void PartEnded(const Engine& engine, const Work& work, const Output& output) = 0;
};

// Thread-safe.
class Runtime {
 public:
  Runtime(std::unique_ptr<Fleet> fleet, const ProgramCache::Limits& programs)
      : fleet_(std::move(fleet)), programs_(programs) {}

  Fleet& fleet() const { return *fleet_; }
  ProgramCache& programs() { return programs_; }
  const ProgramCache& programs() const { return programs_; }

  // Checks a request and plans its work, which has no memory yet. This is for a host that paces the
  // work itself, as a stream does while rows arrive and tiles leave.
  absl::StatusOr<std::shared_ptr<Work>> Prepare(Request request, FindArrays arrays) const;

  // Prepares a request whose inputs all have a place, waits for memory, and runs it to its end. It
  // returns at once, and the work can then be cancelled. After an error the observer hears nothing.
  absl::StatusOr<std::shared_ptr<Work>> Submit(Request request, FindArrays arrays,
                                               std::shared_ptr<Observer> observer) const;

 private:
  std::unique_ptr<Fleet> fleet_;
  ProgramCache programs_;
};

}  // namespace ketstream::server
