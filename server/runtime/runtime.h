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
  // The task of an earlier request that differed only in its weights and its seed. If it is set,
  // the operation doesn't check the arguments again, and all but the seed may be left out.
  const kernels::Task* checked = nullptr;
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

// Names the flag of an option that is out of range.
absl::Status CheckOptions(const FleetOptions& fleet, const kernels::PlanLimits& plan);

struct Submitted {
  // The work stops at the end of its step, or before it starts. In the second case its observer
  // may be dropped without hearing of it.
  void Cancel() const {
    work->Cancel();
    engine->memory().Cancel(ticket);
  }

  Fleet::Hold engine;
  std::shared_ptr<Work> work;
  Ticket ticket = 0;
};

// Thread-safe.
class Runtime {
 public:
  Runtime(std::unique_ptr<Fleet> fleet, const ProgramCache::Limits& programs)
      : fleet_(std::move(fleet)), programs_(programs) {}

  Fleet& fleet() const { return *fleet_; }
  ProgramCache& programs() { return programs_; }
  const ProgramCache& programs() const { return programs_; }

  // Binds a request's program, and has its operation check it. No engine is needed for that.
  absl::StatusOr<kernels::Task> Check(Request& request) const;

  // Checks a request and plans its work, which has no memory yet. This is for a host that paces the
  // work itself, as a stream does while rows arrive and tiles leave.
  absl::StatusOr<std::shared_ptr<Work>> Prepare(Request request, FindArrays arrays) const;

  // Prepares a request whose inputs all have a place, waits for memory, and runs it to its end. It
  // returns at once. After an error the observer hears nothing.
  absl::StatusOr<Submitted> Submit(Request request, FindArrays arrays,
                                   std::shared_ptr<Observer> observer) const;

 private:
  std::unique_ptr<Fleet> fleet_;
  ProgramCache programs_;
};

}  // namespace ketstream::server
