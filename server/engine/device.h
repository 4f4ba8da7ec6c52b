// What an engine needs from a CPU or a GPU.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "common/descriptors.h"
#include "server/engine/job.h"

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

// Runs jobs for one thread. Different lanes of a device overlap.
class Lane {
 public:
  virtual ~Lane() = default;

  // Runs the jobs to their end, and sets each one's status and times. An error from this means that
  // the device can't be used any more.
  virtual absl::Status Run(std::span<Job* const> jobs) = 0;

  // The same for a job that is a step of a Gram batch.
  virtual absl::Status RunStep(Job& job) = 0;
};

inline constexpr size_t kMaxJobsInGroup = 32;

struct DeviceInfo {
  std::string name;
  std::string model;
  std::string uuid;
  // What was free when the device was opened.
  uint64_t free_device_bytes = 0;
  // Where it computes.
  Space space = Space::kHost;
  // The most work in one tile of a Gram matrix, which other streams may have to wait for.
  double step_flops = 0;
};

// Thread-safe. Allocating and freeing may be slow, and may wait for the device to be idle.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;

  // The device memory that a job needs besides its input and output, which are in these spaces.
  virtual uint64_t WorkingBytes(const kernels::Plan& plan, Space input, Space output) const = 0;

  virtual absl::StatusOr<Memory> Allocate(Space space, uint64_t bytes) = 0;
  virtual absl::StatusOr<Region> AllocateRegion(RegionKind kind, uint64_t bytes) = 0;

  // An `urgent` lane's kernels go ahead of the others'.
  virtual absl::StatusOr<std::unique_ptr<Lane>> OpenLane(bool urgent) = 0;
};

std::unique_ptr<Device> OpenCpu(int threads);

// Both fail, with the reason, if there is no usable driver or this build has no CUDA.
absl::StatusOr<int> CountGpus();
absl::StatusOr<std::unique_ptr<Device>> OpenGpu(int ordinal);

// A host region that is not pinned.
absl::StatusOr<Region> AllocateHostRegion(uint64_t bytes);

}  // namespace ketstream::server
