// The engines of a caller's process, and the choice among them.
//
// A server opens every engine at its start. Here each device gets its engines when a batch first
// goes there, because a CUDA context takes a second and half a gigabyte, and bars the process's
// forked children from the GPU.
#pragma once

#include <list>
#include <string>

#include "absl/functional/function_ref.h"
#include "ketstream/v1/encoder.pb.h"
#include "server/runtime/fleet.h"

namespace ketstream::embedded {

// The engines of one device, and which of them to take.
struct Route {
  server::Fleet::Hold Choose() const { return *fleet->Choose(name); }
  bool is_on_gpu() const { return !fleet->engines().front()->info().uuid.empty(); }

  server::Fleet* fleet = nullptr;
  // Empty for the least loaded.
  std::string name;
};

// Thread-safe.
class Engines {
 public:
  // The time of a batch's kernels on an engine, or infinity if the batch doesn't fit there.
  using Estimate = absl::FunctionRef<double(const Route& route)>;

  // `parent_used_cuda` is for a forked child, which then has only the CPU.
  static absl::StatusOr<std::unique_ptr<Engines>> Create(server::FleetOptions options,
                                                         bool parent_used_cuda);

  // For arrays on a GPU, which are computed there. `name` is an engine's, a UUID, or empty.
  absl::StatusOr<Route> OnGpu(int ordinal, std::string_view name);
  // What OnGpu would refuse, as far as that can be told without opening the GPU.
  absl::Status CheckGpu(int ordinal, std::string_view name);
  // For arrays on the host, of `bytes` in all: the named engine, or the one that would finish
  // first.
  absl::StatusOr<Route> ForHostArrays(std::string_view name, uint64_t bytes, Estimate estimate);

  // The names of all engines on GPUs, or of all on the CPU.
  std::vector<std::string> Names(bool on_gpus);
  // The GPUs' engines come first. This loads the driver, but makes no context.
  absl::Status Describe(v1::DescribeResponse& response);

  bool used_cuda() const { return used_cuda_; }
  // Why a GPU that is present can't be used. It is given only once.
  std::string TakeNotice();
  bool has_notice() const { return has_notice_; }

 private:
  struct Member {
    int ordinal;
    int engines = 1;
    server::DeviceInfo info;
    // Null until it is needed.
    std::unique_ptr<server::Fleet> fleet;
  };

  explicit Engines(server::FleetOptions options) : options_(std::move(options)) {}

  // Fills `gpus_` on the first call. Fails if there can be none.
  absl::Status FindGpus() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status ListGpus() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  server::FleetOptions OptionsOf(const Member& member) const;
  absl::StatusOr<Route> Open(Member& member, std::string_view name)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // One that is open already if there is one, so that no second context is made.
  absl::StatusOr<Route> AnyGpu() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Route> Named(std::string_view name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::string Listing() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Notice(const absl::Status& why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const server::FleetOptions options_;
  std::atomic<bool> used_cuda_ = false;
  std::atomic<bool> has_notice_ = false;

  absl::Mutex mutex_;
  // The CPU has no engines if the flags name only GPUs.
  Member cpu_ ABSL_GUARDED_BY(mutex_) = {server::kCpu, 0};
  // The GPUs that the flags name, once for each engine. With "auto" it is empty.
  std::vector<int> named_gpus_ ABSL_GUARDED_BY(mutex_);
  std::list<Member> gpus_ ABSL_GUARDED_BY(mutex_);
  // Empty until the GPUs have been looked for.
  std::optional<absl::Status> found_ ABSL_GUARDED_BY(mutex_);
  std::string notice_ ABSL_GUARDED_BY(mutex_);
  bool has_noticed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace ketstream::embedded
