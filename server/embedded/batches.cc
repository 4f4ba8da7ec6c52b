#include "server/embedded/batches.h"

namespace ketstream::embedded {

absl::Status Batches::Add(uint64_t number,
                          absl::FunctionRef<absl::StatusOr<std::shared_ptr<Batch>>()> start) {
  absl::ReleasableMutexLock before(mutex_);
  batches_[number] = nullptr;
  before.Release();
  const absl::StatusOr<std::shared_ptr<Batch>> started = start();
  const absl::MutexLock after(mutex_);
  started.ok() ? static_cast<void>(batches_[number] = *started)
               : static_cast<void>(batches_.erase(number));
  return started.status();
}

std::shared_ptr<Batch> Batches::Find(uint64_t number) const {
  const absl::MutexLock lock(mutex_);
  const auto found = batches_.find(number);
  return found != batches_.end() ? found->second : nullptr;
}

void Batches::Release(uint64_t number) {
  const std::shared_ptr<Batch> batch = Find(number);
  if (batch != nullptr) {
    batch->Cancel();
    batch->Wait(absl::InfiniteDuration());
  }
  const absl::MutexLock lock(mutex_);
  batches_.erase(number);
}

void Batches::StopAll() const {
  absl::ReleasableMutexLock lock(mutex_);
  auto all = batches_;
  lock.Release();
  absl::erase_if(all, [](const auto& each) { return each.second == nullptr; });
  for (const auto& [number, batch] : all) batch->Cancel();
  for (const auto& [number, batch] : all) batch->Wait(absl::Seconds(5));
}

}  // namespace ketstream::embedded
