// What an engine needs from a CPU or a GPU.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "common/descriptors.h"
#include "kernels/backend/backend.h"
#include "server/runtime/types.h"

namespace ketstream::server {

enum class RegionKind : uint8_t { kDeviceIpcHandle, kDeviceDescriptor, kHostDescriptor };

constexpr Space SpaceOf(RegionKind kind) {
  return kind == RegionKind::kHostDescriptor ? Space::kHost : Space::kDevice;
}

// Zeroed memory that a client can map, through either `ipc_handle` or `descriptor`.
struct Region {
  Buffer buffer;
  uint64_t bytes = 0;
  std::string ipc_handle;
  Descriptor descriptor;
};

// Runs steps for one thread. Different workers of a device overlap.
class Worker {
 public:
  virtual ~Worker() = default;

  // Runs a group of steps, and sets each one's outcome. When it returns, the device no longer uses
  // their memory. An error from this means that the device can't be used any more.
  virtual absl::Status Run(std::span<Step* const> steps) = 0;
};

inline constexpr size_t kMaxStepsInGroup = 32;

// A thread that isn't an engine's own, and runs short work itself.
struct Guest {
  // The CUDA stream on which the work is ordered. With none, the device takes one of its own.
  std::optional<void*> stream;
  // If set, the step may still be running on `stream` afterwards, and its faults go unseen. The
  // device keeps this owner of the step's memory until then.
  std::shared_ptr<void> left_running;
};

struct DeviceInfo {
  std::string name;
  std::string model;
  std::string uuid;
  // What was free when the device was opened.
  uint64_t free_device_bytes = 0;
  uint64_t total_device_bytes = 0;
  // Work that takes no longer than this is short. It has workers of its own.
  double short_seconds = 0;
  // Steps that are already queued run together, up to this long in all.
  double group_seconds = 0;
  // The number of workers for short work, and as many again for long.
  int workers = 1;
};

// Thread-safe. Allocating and freeing may be slow, and may wait for the device to be idle.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual const kernels::Backend& backend() const = 0;

  virtual absl::StatusOr<Memory> Allocate(Space space, uint64_t bytes) = 0;
  virtual absl::StatusOr<Region> AllocateRegion(RegionKind kind, uint64_t bytes) = 0;

  // An `urgent` worker's kernels go ahead of the others'.
  virtual absl::StatusOr<std::unique_ptr<Worker>> OpenWorker(bool urgent) = 0;

  // Runs one step on the calling thread, and leaves that thread's CUDA state as it was. The status
  // is the step's. If the step's fault isn't kNoFault afterwards, it met a bad value somewhere.
  virtual absl::Status RunAsGuest(Step& step, const Guest& guest);
};

// Each worker computes beside the `threads` that share its loops. With one worker for each queue,
// long work never takes more than `threads` cores.
std::unique_ptr<Device> OpenCpuWith(int threads, int workers);
std::unique_ptr<Device> OpenCpu(int threads);

// CountGpus, DescribeGpu and OpenGpu fail, with the reason, if there is no usable driver or this
// build has no CUDA.
absl::StatusOr<int> CountGpus();
// Makes no CUDA context, so all of the GPU's memory counts as free.
absl::StatusOr<DeviceInfo> DescribeGpu(int ordinal);
// `copy_threads` share each large copy of host memory that isn't pinned. A server's own is pinned.
absl::StatusOr<std::unique_ptr<Device>> OpenGpuWith(int ordinal, int copy_threads);
inline absl::StatusOr<std::unique_ptr<Device>> OpenGpu(int ordinal) {
  return OpenGpuWith(ordinal, 1);
}

// Empty if the machine has no NVIDIA driver. Otherwise whether its version will do. This doesn't
// start CUDA, so the process's forked children can still use a GPU.
std::optional<absl::Status> CheckDriver();

// The ordinal of the GPU that a CUDA stream belongs to.
absl::StatusOr<int> GpuOf(void* stream);

// A host region that is not pinned.
absl::StatusOr<Region> AllocateHostRegion(uint64_t bytes);

}  // namespace ketstream::server
