#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "kernels/cpu/encode.h"
#include "kernels/cpu/gram.h"
#include "kernels/fault.h"
#include "server/engine/device.h"

namespace ketstream::server {
namespace {

class CpuLane : public Lane {
 public:
  explicit CpuLane(ThreadPool& pool) : pool_(pool) {}

  absl::Status Run(std::span<Job* const> jobs) override {
    for (Job* job : jobs) {
      const absl::Time start = absl::Now();
      const std::byte* input = job->input.data.get();
      const kernels::Fault fault =
          kernels::cpu::Encode(job->plan, input, job->output.data.get(), pool_);
      job->kernel_time = absl::Now() - start;
      if (fault == kernels::kNoFault) continue;
      const kernels::Shape& shape = job->plan.shape;
      job->status = FaultStatus(fault, shape, input + OffsetOf(fault, shape), job->first_row);
    }
    return absl::OkStatus();
  }

  absl::Status RunStep(Job& job) override {
    const absl::Time start = absl::Now();
    const kernels::Tile& tile = job.gram->tile;
    for (const Strip& strip : job.gram->strips) {
      kernels::cpu::WriteFeatures(strip.plan, tile.features, strip.rows, strip.features, pool_);
    }
    if (tile.size() > 0) kernels::cpu::WriteTile(tile, pool_);
    job.kernel_time = absl::Now() - start;
    return absl::OkStatus();
  }

 private:
  ThreadPool& pool_;
};

class CpuDevice : public Device {
 public:
  explicit CpuDevice(int threads)
      : info_{.name = "cpu",
              .model = absl::StrCat("CPU, ", threads, threads == 1 ? " thread" : " threads"),
              .step_flops = 0x1p36},
        pool_(threads) {}

  const DeviceInfo& info() const override { return info_; }

  uint64_t WorkingBytes(const kernels::Plan& /*plan*/, Space /*input*/,
                        Space /*output*/) const override {
    return 0;
  }

  // Mapped rather than taken from the heap, so that freeing it returns it to the system.
  absl::StatusOr<Memory> Allocate(Space /*space*/, uint64_t bytes) override {
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "mmap");
    madvise(data, bytes, MADV_HUGEPAGE);  // Only a hint.
    return Memory(static_cast<std::byte*>(data),
                  [bytes](std::byte* start) { munmap(start, bytes); });
  }

  absl::StatusOr<Region> AllocateRegion(RegionKind /*kind*/, uint64_t bytes) override {
    return AllocateHostRegion(bytes);
  }

  absl::StatusOr<std::unique_ptr<Lane>> OpenLane(bool /*urgent*/) override {
    return std::make_unique<CpuLane>(pool_);
  }

 private:
  DeviceInfo info_;
  ThreadPool pool_;
};

}  // namespace

std::unique_ptr<Device> OpenCpu(int threads) { return std::make_unique<CpuDevice>(threads); }

absl::StatusOr<Region> AllocateHostRegion(uint64_t bytes) {
  Descriptor file(memfd_create("ketstream-region", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  // Sealed, or a client could shrink the file and make the server fault on its pages.
  if (!file.valid() || ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return absl::ErrnoToStatus(errno, "memfd");
  }
  KETSTREAM_LET(data, MapShared(file, bytes));
  return Region{.buffer = {data, Space::kHost}, .bytes = bytes, .descriptor = std::move(file)};
}

}  // namespace ketstream::server
