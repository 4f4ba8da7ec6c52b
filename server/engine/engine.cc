#include "server/engine/engine.h"

#include <algorithm>
#include <format>

#include "absl/memory/memory.h"
#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "kernels/error.h"

namespace ketstream::server {
namespace {

// Input plus output. A job of more is large, and runs alone; smaller ones are merged up to it.
constexpr uint64_t kGroupBytes = uint64_t{16} << 20U;
// For each queue: one lane each can be copying in, computing and copying out.
constexpr int kLanes = 3;

// Inline states follow inline rows in the reserved host memory.
uint64_t InlineOutputOffset(const Job& job) {
  return job.input.data != nullptr ? 0 : RoundUp(job.plan.shape.input_bytes(), 256);
}

// Reorders `jobs`.
absl::Status RunOn(Lane& lane, std::span<Job*> jobs) {
  const auto steps = std::ranges::partition(jobs, [](Job* job) { return job->gram == nullptr; });
  if (steps.size() < jobs.size()) KETSTREAM_TRY(lane.Run(jobs.first(jobs.size() - steps.size())));
  for (Job* job : steps) KETSTREAM_TRY(lane.RunStep(*job));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(std::unique_ptr<Device> device,
                                                       EngineOptions options) {
  auto engine = absl::WrapUnique(new Engine(std::move(device), std::move(options)));
  for (FairQueue* queue : {&engine->small_, &engine->large_}) {
    for (int i = 0; i < kLanes; ++i) {
      KETSTREAM_LET(lane, engine->device_->OpenLane(queue == &engine->small_));
      engine->threads_.emplace_back(
          [self = engine.get(), queue, lane = std::move(lane)] { self->Work(*queue, *lane); });
    }
  }
  return engine;
}

Engine::Engine(std::unique_ptr<Device> device, EngineOptions options)
    : options_(std::move(options)),
      device_(std::move(device)),
      memory_(*device_, options_.budget, options_.keep_idle_memory) {}

Engine::~Engine() {
  small_.Close();
  large_.Close();
}

absl::StatusOr<Bytes> Engine::Need(const Job& job) const {
  const kernels::Shape& shape = job.plan.shape;
  const Bytes need = {
      .host = InlineOutputOffset(job) + (job.output.data != nullptr ? 0 : shape.output_bytes()),
      .device = device_->WorkingBytes(job.plan, job.input.space, job.output.space)};
  KETSTREAM_TRY(CheckLimit(need, [&] {
    return std::format("{} bytes of rows and {} of states", shape.input_bytes(),
                       shape.output_bytes());
  }));
  return need;
}

absl::Status Engine::CheckLimit(const Bytes& need, absl::FunctionRef<std::string()> purpose) const {
  for (const Space space : kSpaces) {
    const uint64_t size = MemoryPool::BlockSize(need[space]);
    const uint64_t limit = options_.batch_limit[space];
    if (size <= limit) continue;
    return Error({.cause = Cause::kTooLarge, .bytes_needed = size, .bytes_limit = limit},
                 std::format("needs {} bytes of {} memory, for {}, and the limit for one batch is "
                             "{} (--batch_memory)",
                             size, NameOf(space), purpose(), limit));
  }
  return absl::OkStatus();
}

void Engine::Attach(MemoryPool::Lease lease, Job& job) {
  if (job.output.data == nullptr) {
    job.output.data = Memory(lease.host, lease.host.get() + InlineOutputOffset(job));
  }
  if (job.input.data == nullptr) job.input.data = std::move(lease.host);
  job.working = std::move(lease.device);
}

void Engine::Submit(Submission submission) {
  submission.job->submitted = absl::Now();
  (TrafficOf(*submission.job) > kGroupBytes ? large_ : small_).Push(std::move(submission));
}

void Engine::Work(FairQueue& queue, Lane& lane) {
  while (true) {
    const std::vector<Submission> group = queue.PopGroup(kMaxJobsInGroup, kGroupBytes);
    if (group.empty()) return;
    RunGroup(group, lane);
    for (const auto& [job, listener] : group) {
      job->input = {};
      job->working.reset();
      listener->Finished(*job);
    }
    for (const Submission& submission : group) submission.listener->Flush();
  }
}

void Engine::RunGroup(const std::vector<Submission>& group, Lane& lane) {
  const absl::Time now = absl::Now();
  std::vector<Job*> jobs;
  for (const Submission& submission : group) {
    Job& job = *submission.job;
    job.queue_time = now - job.submitted;
    if (job.cancelled) {
      job.status = Error(Cause::kCancelled, "the stream was cancelled");
    } else {
      jobs.push_back(&job);
    }
  }
  if (jobs.empty()) return;
  if (!failed_) {
    const absl::Status status = RunOn(lane, jobs);
    if (status.ok()) return;
    if (!failed_.exchange(true) && options_.on_fatal) options_.on_fatal(status);
  }
  for (Job* job : jobs) {
    job->status = Error(Cause::kUnavailable, std::format("{} has failed", options_.name));
  }
}

}  // namespace ketstream::server
