#include "server/runtime/engine.h"

#include <algorithm>
#include <format>
#include <limits>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "common/error.h"
#include "common/start_thread.h"

namespace ketstream::server {
namespace {

// Long enough that a step's fixed costs are under 1% of it.
constexpr double kStepSeconds = 0.01;
// What any step costs, so that a flood of empty ones gets no more than its share.
constexpr double kLeastSeconds = 2e-6;

void Enqueue(FairQueue& queue, Submission submission, bool has_started) {
  submission.seconds = std::clamp(submission.work->part_seconds(), kLeastSeconds, kStepSeconds);
  submission.since = absl::Now();
  queue.Push(std::move(submission), has_started);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(std::unique_ptr<Device> device,
                                                       EngineOptions options) {
  auto engine = absl::WrapUnique(new Engine(std::move(device), std::move(options)));
  engine->threads_.reserve(size_t{2} * engine->info().workers);
  for (FairQueue* queue : {&engine->short_, &engine->long_}) {
    for (int i = 0; i < engine->info().workers; ++i) {
      ABSL_ASSIGN_OR_RETURN(auto worker, engine->device_->OpenWorker(queue == &engine->short_));
      engine->threads_.push_back(
          StartThread([self = engine.get(), queue, worker = std::move(worker)] {
            self->Serve(*queue, *worker);
          }));
    }
  }
  return engine;
}

Engine::Engine(std::unique_ptr<Device> device, EngineOptions options)
    : options_(std::move(options)),
      device_(std::move(device)),
      memory_(*device_, options_.memory) {}

Engine::~Engine() {
  short_.Close();
  long_.Close();
}

void Engine::Submit(std::shared_ptr<Work> work, std::shared_ptr<WorkListener> listener,
                    std::shared_ptr<StepMeter> meter) {
  const bool has_started = work->StartPart() > 0;
  FairQueue& queue = work->part_seconds() <= info().short_seconds ? short_ : long_;
  Enqueue(queue,
          {.work = std::move(work), .listener = std::move(listener), .meter = std::move(meter)},
          has_started);
}

bool Engine::RunAsGuest(Work& work, const Guest& guest) {
  while (true) {
    work.StartPart();
    while (!work.part_is_over()) {
      Step& step = work.NextStep(std::numeric_limits<double>::infinity());
      const bool is_last = work.done() && work.part_is_over();
      const Guest own = {guest.stream, is_last ? guest.left_running : nullptr};
      if (!device_->RunAsGuest(step, own).ok() || step.fault != kernels::kNoFault) return false;
    }
    if (!work.status().ok() || work.done()) return work.status().ok();
    work.FinishPart();
  }
}

absl::Status Engine::Fetch(const Copy& copy, const Guest& guest) {
  Step step;
  if (copy.bytes > 0) step.copies_out.push_back(copy);
  return device_->RunAsGuest(step, guest);
}

void Engine::Withdraw(const WorkListener& listener) {
  short_.Withdraw(listener);
  long_.Withdraw(listener);
}

void Engine::Serve(FairQueue& queue, Worker& worker) {
  FairQueue::Running running;
  while (true) {
    std::vector<Submission> group = queue.PopGroup(kMaxStepsInGroup, info().group_seconds, running);
    if (group.empty()) return;
    RunGroup(group, worker, running);
    for (Submission& each : group) {
      if (each.work->cancelled()) each.work->Fail(Error(Cause::kCancelled, "it was cancelled"));
      if (each.work->part_is_over()) {
        each.listener->PartEnded(*each.work);
      } else {
        Enqueue(queue, std::exchange(each, {}), true);
      }
    }
    for (const Submission& each : group) {
      if (each.listener != nullptr) each.listener->Flush();
    }
  }
}

void Engine::RunGroup(const std::vector<Submission>& group, Worker& worker,
                      FairQueue::Running& users) {
  const absl::Time start = absl::Now();
  absl::InlinedVector<const Submission*, kMaxStepsInGroup> running;
  absl::InlinedVector<Step*, kMaxStepsInGroup> steps;
  double seconds = 0;
  for (const Submission& each : group) {
    if (each.work->cancelled() || each.work->part_is_over()) continue;
    running.push_back(&each);
    steps.push_back(&each.work->NextStep(kStepSeconds));
    seconds += steps.back()->seconds;
  }
  if (steps.empty()) return;
  if (!failed_) {
    const absl::Duration before = busy_.Start(start);
    const absl::Status status = worker.Run({steps.data(), steps.size()});
    const absl::Duration busy = busy_.Stop(absl::Now()) - before;
    for (size_t i = 0; i < running.size(); ++i) {
      const Submission& own = *running[i];
      // A GPU times only the whole group, so its steps share that by their estimates.
      const double share = (steps[i]->seconds + kLeastSeconds) /
                           (seconds + kLeastSeconds * static_cast<double>(steps.size()));
      std::ranges::find(users, own.listener->user(), &FairQueue::RunningUser::key)
          ->excess_seconds += absl::ToDoubleSeconds(busy * share) - own.seconds;
      if (own.meter != nullptr) own.meter->Add(start, busy * share, start - own.since);
    }
    if (status.ok()) {
      for (const Submission* each : running) each->work->FinishStep(seconds, start - each->since);
      return;
    }
    if (!failed_.exchange(true) && options_.on_fatal) options_.on_fatal(status);
  }
  for (const Submission* each : running) {
    each->work->Fail(Error(Cause::kUnavailable, std::format("{} has failed", options_.name)));
  }
}

}  // namespace ketstream::server
