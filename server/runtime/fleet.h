// A server's engines, and the choice among them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/runtime/engine.h"

namespace ketstream::server {

// How devices are found. Only a test changes these.
struct Hardware {
  std::function<absl::StatusOr<int>()> count_gpus = CountGpus;
  std::function<absl::StatusOr<std::unique_ptr<Device>>(int ordinal)> open_gpu = OpenGpu;
  std::function<std::unique_ptr<Device>(int threads)> open_cpu = OpenCpu;
};

// A memory size of zero, other than `host_memory`, is chosen from what the device has.
struct FleetOptions {
  // "auto" alone, or any of "cpu" and GPU ordinals. A repeated device gets several engines.
  std::vector<std::string> devices = {"auto"};
  int cpu_threads = 0;         // For each CPU engine. Zero shares out the cores.
  uint64_t host_memory = 0;    // For all engines together.
  uint64_t device_memory = 0;  // For each GPU.
  double device_share = 1;     // Of each GPU, where other servers have the rest.
  uint64_t batch_memory = 0;
  uint64_t workspace_memory = 0;
  absl::Duration keep_idle_memory = absl::Seconds(5);
  std::function<void(const absl::Status&)> on_fatal;
  Hardware hardware;
};

// The CPU, among GPUs' ordinals.
inline constexpr int kCpu = -1;

bool IsAuto(const FleetOptions& options);
// For any list of devices but "auto".
absl::StatusOr<std::vector<int>> Ordinals(const std::vector<std::string>& devices);

// `sharers` engines have a device, and this is the `number`th. `engines` share the host's memory.
struct Share {
  int number = 1;
  int sharers = 1;
  size_t engines = 1;
};

// An engine's name and limits.
EngineOptions EngineOptionsFor(const FleetOptions& options, const DeviceInfo& info, Share share);

class Fleet {
 public:
  // A stream's or a workspace's hold on an engine, which counts towards that engine's load.
  using Hold = std::shared_ptr<Engine>;

  static absl::StatusOr<std::unique_ptr<Fleet>> Create(const FleetOptions& options);
  // How many GPUs Create will try to open.
  static int MostGpus(const FleetOptions& options);
  explicit Fleet(std::vector<std::unique_ptr<Engine>> engines);

  const std::vector<std::unique_ptr<Engine>>& engines() const { return engines_; }

  // The least loaded engine with this name or UUID, or of all if `device` is empty.
  absl::StatusOr<Hold> Choose(std::string_view device);

 private:
  std::vector<std::unique_ptr<Engine>> engines_;
  absl::Mutex mutex_;
  // One hold for each engine, whose use count is that engine's load.
  std::vector<Hold> holds_ ABSL_GUARDED_BY(mutex_);
  // Among equally loaded engines, the search starts here.
  size_t next_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace ketstream::server
