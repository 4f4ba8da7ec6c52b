#include "server/runtime/runtime.h"

#include <format>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "kernels/operations/shared/grouped_work.h"

namespace ketstream::server {
namespace {

// Submits each part of a work as soon as the last has ended.
class Runner : public WorkListener, public std::enable_shared_from_this<Runner> {
 public:
  Runner(Fleet::Hold engine, std::shared_ptr<Work> work, std::shared_ptr<Observer> observer)
      : engine_(std::move(engine)), work_(std::move(work)), observer_(std::move(observer)) {}

  void Start(absl::StatusOr<Grant> grant) {
    if (!grant.ok()) {
      work_->Fail(grant.status());
      return PartEnded(*work_);
    }
    work_->Attach(*std::move(grant));
    engine_->Submit(work_, shared_from_this());
  }

  void PartEnded(Work& work) override {
    observer_->PartEnded(*engine_, work, work.status().ok() ? work.FinishPart() : Output());
    if (work.status().ok() && !work.done()) engine_->Submit(work_, shared_from_this());
  }
  void Flush() override {}

 private:
  const Fleet::Hold engine_;
  const std::shared_ptr<Work> work_;
  const std::shared_ptr<Observer> observer_;
};

}  // namespace

absl::Status CheckOptions(const FleetOptions& fleet, const kernels::PlanLimits& plan) {
  if (!(fleet.device_share > 0 &&
        fleet.device_share <= 1))  // NOLINT(readability-simplify-boolean-expr): for NaN.
    return absl::InvalidArgumentError("--device_share must be more than 0, and 1 at most");
  if (plan.max_rows > kernels::kMaxRows)
    return absl::InvalidArgumentError(
        std::format("--max_rows can be {} at most", kernels::kMaxRows));
  if (plan.max_pairs > UINT16_MAX)
    return absl::InvalidArgumentError("--max_pairs can be 65535 at most");
  return absl::OkStatus();
}

absl::StatusOr<kernels::Task> Runtime::Check(Request& request) const {
  request.batch.use = request.operation->use;
  ABSL_ASSIGN_OR_RETURN(auto plan,
                        kernels::Bind(request.program, request.batch, programs_.plan_limits()));
  kernels::Task task;
  if (request.checked == nullptr) {
    ABSL_ASSIGN_OR_RETURN(task, request.operation->check(std::move(plan), request.arguments));
  } else {
    task = *request.checked;
    task.plan = std::move(plan);
  }
  task.seed = request.arguments.seed;
  return task;
}

absl::StatusOr<std::shared_ptr<Work>> Runtime::Prepare(Request request, FindArrays arrays) const {
  const kernels::Operation& operation = *request.operation;
  ABSL_ASSIGN_OR_RETURN(auto task, Check(request));
  ABSL_ASSIGN_OR_RETURN(auto places, arrays(task));
  const kernels::Backend& backend = request.engine->device().backend();
  if (const auto* whole = std::get_if<kernels::Operation::PlanWhole>(&operation.plan))
    return (*whole)(backend, task, std::move(places));
  return std::make_shared<kernels::GroupedWork>(
      backend, task, std::move(places), std::get<kernels::Operation::PlanGroups>(operation.plan));
}

absl::StatusOr<Submitted> Runtime::Submit(Request request, FindArrays arrays,
                                          std::shared_ptr<Observer> observer) const {
  const Fleet::Hold engine = request.engine;
  ABSL_ASSIGN_OR_RETURN(auto work, Prepare(std::move(request), arrays));
  if (work->inline_bytes() > 0) return Error(Cause::kBadPlace, "its rows have no place");
  const auto runner = std::make_shared<Runner>(engine, work, std::move(observer));
  ABSL_ASSIGN_OR_RETURN(auto answer, engine->memory().Reserve(
                                         work->need(), [&] { return work->Purpose(); },
                                         std::bind_front(&Runner::Start, runner)));
  if (answer.grant) runner->Start(*std::move(answer.grant));
  return Submitted{engine, std::move(work), answer.ticket};
}

}  // namespace ketstream::server
