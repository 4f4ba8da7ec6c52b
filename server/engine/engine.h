// One device with its memory, its queues and the threads that feed it.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/engine/device.h"
#include "server/engine/fair_queue.h"
#include "server/engine/memory_pool.h"

namespace ketstream::server {

struct EngineOptions {
  std::string name;
  // What the engine may hold in all, what one batch may need, and what one workspace may own.
  Bytes budget;
  Bytes batch_limit;
  Bytes workspace_limit;
  absl::Duration keep_idle_memory = absl::Seconds(5);
  // Called once, if the device fails. Every job fails as unavailable from then on.
  std::function<void(const absl::Status&)> on_fatal;
};

// Small and large jobs have queues and lanes of their own, so a small one never waits for a large
// one to finish. Thread-safe.
class Engine {
 public:
  static absl::StatusOr<std::unique_ptr<Engine>> Create(std::unique_ptr<Device> device,
                                                        EngineOptions options);
  // Finishes the jobs that are queued.
  ~Engine();

  const EngineOptions& options() const { return options_; }
  const DeviceInfo& info() const { return device_->info(); }
  MemoryPool& memory() { return memory_; }
  const MemoryPool& memory() const { return memory_; }

  // The memory to reserve for a job. An input or output that it has no buffer for yet will be in
  // the reserved host memory. Fails if that is more than one batch may ever have.
  absl::StatusOr<Bytes> Need(const Job& job) const;

  // Fails if `need` is more than one batch may ever have. `purpose` says what it is for.
  absl::Status CheckLimit(const Bytes& need, absl::FunctionRef<std::string()> purpose) const;

  // Gives a job the memory that was reserved for it.
  static void Attach(MemoryPool::Lease lease, Job& job);

  void Submit(Submission submission);

  size_t queued() const { return small_.size() + large_.size(); }

 private:
  Engine(std::unique_ptr<Device> device, EngineOptions options);

  void Work(FairQueue& queue, Lane& lane);
  void RunGroup(const std::vector<Submission>& group, Lane& lane);

  const EngineOptions options_;
  const std::unique_ptr<Device> device_;
  MemoryPool memory_;
  FairQueue small_;
  FairQueue large_;
  std::atomic<bool> failed_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace ketstream::server
