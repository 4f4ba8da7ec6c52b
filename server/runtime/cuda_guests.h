// Runs steps on a GPU for threads that aren't an engine's own, each on its caller's stream.
//
// Unlike a worker's, a guest's step records no event and takes no time, since each of those costs
// about as much as a small kernel. A step comes to its launches and one wait.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/thread_pool.h"
#include "kernels/cuda/backend.h"
#include "server/runtime/device.h"

namespace ketstream::server {

// Thread-safe.
class CudaGuests {
 public:
  // `copiers` are for CudaStaging.
  CudaGuests(int ordinal, ThreadPool* copiers);
  ~CudaGuests();

  // As Device::RunAsGuest.
  absl::Status Run(Step& step, const Guest& guest);

 private:
  // What one guest at a time uses: a stream, somewhere for faults, and a handle of cuBLAS.
  class Lane;
  // A step that was left running, and an event at its end.
  struct Running {
    std::shared_ptr<void> owner;
    cudaEvent_t end;
  };

  absl::StatusOr<std::unique_ptr<Lane>> TakeLane();
  // Keeps `owner` until the stream has caught up. False if too many steps are running already.
  bool KeepWhileRunning(std::shared_ptr<void> owner, cudaStream_t stream);
  void DropFinished();

  const int ordinal_;
  ThreadPool* const copiers_;
  absl::Mutex mutex_;
  std::vector<std::unique_ptr<Lane>> idle_lanes_ ABSL_GUARDED_BY(mutex_);
  std::deque<Running> running_ ABSL_GUARDED_BY(mutex_);
  std::vector<cudaEvent_t> spare_events_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace ketstream::server
