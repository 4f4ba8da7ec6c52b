#include "server/embedded/process.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "common/error.h"
#include "common/start_thread.h"

namespace ketstream::embedded {

struct Process {
  pid_t id;
  KetstreamLimits limits;
  Host host;
  std::atomic<int> visits = 0;
  std::atomic<bool> is_exiting = false;
};

namespace {

// This process's, or its parent's, or null.
std::atomic<Process*> latest = nullptr;

Process* OwnProcess() {
  Process* process = latest;
  return process != nullptr && process->id == getpid() ? process : nullptr;
}

KetstreamLimits LimitsOf(const Options& options) {
  const server::FleetOptions& fleet = options.fleet;
  // No GPU has been looked at yet, so only a flag can say that one has little memory.
  const server::DeviceInfo gpu = {.total_device_bytes = fleet.device_memory};
  const server::Bytes most = server::EngineOptionsFor(fleet, gpu, {}).memory.batch;
  return {.keep_idle = absl::ToDoubleSeconds(fleet.keep_idle_memory),
          .max_rows = options.programs.plan.max_rows,
          .batch_bytes = most.device > 0 ? std::min(most.host, most.device) : most.host};
}

void StopAtExit() {
  Process* process = OwnProcess();
  if (process == nullptr) return;
  process->is_exiting = true;
  // A visit that compiles, or that waits for a GPU which hangs, holds up the exit only so long.
  const absl::Time give_up = absl::Now() + absl::Seconds(5);
  for (bool has_visits = true; has_visits && absl::Now() < give_up;) {
    has_visits = process->visits > 0;
    process->host.batches().StopAll();
    if (has_visits) absl::SleepFor(absl::Milliseconds(1));
  }
}

}  // namespace

absl::StatusOr<KetstreamLimits> OpenHost() {
  AllocateThreadLocals();
  if (const Process* own = OwnProcess()) return own->limits;
  const Process* parent = latest;
  ABSL_ASSIGN_OR_RETURN(const Options options, ReadOptions());
  ABSL_ASSIGN_OR_RETURN(
      auto engines,
      Engines::Create(options.fleet, parent != nullptr && parent->host.engines().used_cuda()));
  if (parent == nullptr && std::atexit(StopAtExit) != 0) throw std::bad_alloc();
  latest = new Process{getpid(), LimitsOf(options), {std::move(engines), options}};
  return LimitsOf(options);
}

Visit::Visit() : process_(OwnProcess()) {
  if (process_ == nullptr) return;
  ++process_->visits;
  is_admitted_ = !process_->is_exiting;
}

Visit::~Visit() {
  if (process_ != nullptr) --process_->visits;
}

Host* Visit::host() const { return is_admitted_ ? &process_->host : nullptr; }

absl::Status Visit::NoHost() {
  return Error(Cause::kCancelled,
               "this process is exiting, or has made no call with the address \"local\" yet");
}

}  // namespace ketstream::embedded
