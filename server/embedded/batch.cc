#include "server/embedded/batch.h"

#include "absl/status/status_macros.h"
#include "common/error.h"

namespace ketstream::embedded {

class Batch::Watcher : public server::Observer {
 public:
  Watcher(std::shared_ptr<Batch> batch, bool is_symmetric)
      : batch_(std::move(batch)), is_symmetric_(is_symmetric) {}

  // The runtime drops the observer of a batch that is cancelled while it waits for memory.
  ~Watcher() override {
    const absl::MutexLock lock(batch_->mutex_);
    Progress& progress = batch_->progress_;
    if (!std::exchange(progress.has_ended, true))
      progress.status = Error(Cause::kCancelled, "it was cancelled");
  }

  void PartEnded(const server::Engine& /*engine*/, const server::Work& work,
                 const server::Output& output) override {
    const absl::MutexLock lock(batch_->mutex_);
    Progress& progress = batch_->progress_;
    if (const auto& tile = output.tile) {
      const uint64_t copies = is_symmetric_ && tile->row != tile->column ? 2 : 1;
      progress.entries += copies * tile->rows * tile->columns;
    } else {
      progress.output = output;
    }
    progress.status = work.status();
    progress.has_ended = !work.status().ok() || work.done();
  }

 private:
  const std::shared_ptr<Batch> batch_;
  const bool is_symmetric_;
};

absl::StatusOr<std::shared_ptr<Batch>> Batch::Start(const server::Runtime& runtime,
                                                    server::Request request,
                                                    server::FindArrays arrays, bool is_symmetric) {
  auto batch = std::make_shared<Batch>();
  ABSL_ASSIGN_OR_RETURN(
      batch->submitted_,
      runtime.Submit(std::move(request), arrays, std::make_shared<Watcher>(batch, is_symmetric)));
  return batch;
}

Batch::Progress Batch::Wait(absl::Duration patience) const {
  const absl::MutexLock lock(mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(&progress_.has_ended), patience);
  return progress_;
}

}  // namespace ketstream::embedded
