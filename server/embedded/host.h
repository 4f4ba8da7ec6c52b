// The runtime's second host, beside the service: it turns calls from its own process into requests.
//
//   call --Prepare--> what is kept: the parsed header, the checked task, the engine, an estimate
//                       |-- short --RunShort--> the caller's thread, and its CUDA stream
//                       `-- any ----Start-----> Runtime::Submit, in steps that can be cancelled
//
// Both ways read and write the caller's arrays where they lie. RunShort says nothing of errors, so
// that it needs no wait for weights on a GPU and no copy of a bad value: a batch that fails there
// is run again by Start.
#pragma once

#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "server/embedded/batches.h"
#include "server/embedded/engines.h"
#include "server/embedded/ketstream.h"
#include "server/embedded/options.h"

namespace ketstream::embedded {

inline std::string_view View(KetstreamBytes bytes) { return {bytes.data, bytes.size}; }

// All that follows from a call, whatever its arrays and weights hold. It never changes.
struct Prepared {
  v1::Batch header;
  const kernels::Operation* operation = nullptr;
  std::string program_key;
  // The rows, the columns and the types, with zeros for the weights.
  kernels::Request batch;
  // The task's plan is empty, so that the cache alone decides how long a program is kept. A Gram
  // query has no task, since that depends on its reference.
  std::optional<kernels::Task> task;
  Route route;
  bool is_short = false;
  // Whether its scratch is so small that it may stay taken until a later call.
  bool may_be_left_running = false;
};

// Thread-safe. It is never destroyed, since a process may exit or fork with work in flight.
class Host {
 public:
  Host(std::unique_ptr<Engines> engines, const Options& options);

  Engines& engines() const { return *engines_; }
  Batches& batches() { return batches_; }
  absl::StatusOr<v1::DescribeResponse> Describe() const;

  absl::StatusOr<std::shared_ptr<const Prepared>> Prepare(const KetstreamCall& call);

  // As ketstream_run and ketstream_start.
  bool RunShort(const KetstreamCall& call, const KetstreamArrays& arrays);
  absl::StatusOr<std::shared_ptr<Batch>> Start(const KetstreamCall& call,
                                               const KetstreamArrays& arrays,
                                               const Batch* reference);

 private:
  absl::StatusOr<Prepared> PrepareAfresh(const KetstreamCall& call);
  absl::Status ChooseEngine(const KetstreamCall& call, const server::Request& request,
                            Prepared& prepared);
  server::ProgramCache::Result ProgramOf(const KetstreamCall& call, const Prepared& prepared);
  // Without an engine, and with zeros for the weights.
  absl::StatusOr<server::Request> RequestOf(const KetstreamCall& call, const Prepared& prepared);

  const std::unique_ptr<Engines> engines_;
  const kernels::PlanLimits limits_;
  // The runtime has no fleet of its own, since each request names one of `engines_`.
  server::Runtime runtime_;
  Batches batches_;

  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<const Prepared>> prepared_
      ABSL_GUARDED_BY(mutex_);
  uint64_t prepared_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace ketstream::embedded
