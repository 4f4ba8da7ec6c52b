// An engine is one device with its memory, its queues and the workers that feed it.
//
//   Submit --> short queue --> urgent workers --+--> the listener hears of the part's end
//          --> long queue  --> workers ---------+--> or the work is queued for its next step
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "server/runtime/busy_clock.h"
#include "server/runtime/device.h"
#include "server/runtime/fair_queue.h"
#include "server/runtime/memory_pool.h"

namespace ketstream::server {

struct EngineOptions {
  std::string name;
  MemoryPool::Limits memory;
  // What one workspace may own.
  Bytes workspace_limit;
  // Called once, if the device fails. All work fails as unavailable from then on.
  std::function<void(const absl::Status&)> on_fatal;
};

// Short and long work have queues and workers of their own, so that short work never waits for
// long. Long work is queued again after each step. Thread-safe.
class Engine {
 public:
  static absl::StatusOr<std::unique_ptr<Engine>> Create(std::unique_ptr<Device> device,
                                                        EngineOptions options);
  // Finishes the work that is queued and not cancelled.
  ~Engine();

  const EngineOptions& options() const { return options_; }
  const Device& device() const { return *device_; }
  const DeviceInfo& info() const { return device_->info(); }
  MemoryPool& memory() { return memory_; }
  const MemoryPool& memory() const { return memory_; }

  // Runs the work's next part.
  void Submit(std::shared_ptr<Work> work, std::shared_ptr<WorkListener> listener,
              std::shared_ptr<StepMeter> meter = nullptr);

  // Runs a whole work, which has its memory, on the calling thread. It is for work that is short,
  // since nothing can stop it. False after any error or bad value, which Submit would explain. With
  // `guest.left_running`, only the last step is left running.
  bool RunAsGuest(Work& work, const Guest& guest);

  // Copies from the device's memory, after the work that the guest's stream has.
  absl::Status Fetch(const Copy& copy, const Guest& guest);

  // Drops what the listener has queued, of which it hears no more. The caller keeps it alive.
  void Withdraw(const WorkListener& listener);

  size_t queued() const { return short_.size() + long_.size(); }

 private:
  Engine(std::unique_ptr<Device> device, EngineOptions options);

  void Serve(FairQueue& queue, Worker& worker);
  void RunGroup(const std::vector<Submission>& group, Worker& worker, FairQueue::Running& users);

  const EngineOptions options_;
  const std::unique_ptr<Device> device_;
  MemoryPool memory_;
  ActiveUsers users_{absl::Milliseconds(20)};
  FairQueue short_{users_, info().workers};
  FairQueue long_{users_, info().workers};
  BusyClock busy_;
  std::atomic<bool> failed_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace ketstream::server
