#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/error.h"
#include "kernels/cpu/backend.h"
#include "server/runtime/device.h"

namespace ketstream::server {
namespace {

class CpuWorker : public Worker {
 public:
  absl::Status Run(std::span<Step* const> steps) override {
    for (Step* step : steps) {
      const absl::Time start = absl::Now();
      kernels::cpu::Context context;
      for (const Copy& copy : step->copies_in) std::copy_n(copy.from, copy.bytes, copy.to);
      for (const auto& [loop, begin, end] : step->kernels) {
        if (step->status.ok())
          step->status = CatchingFailures([&] { return loop->run(context, begin, end); });
      }
      for (const Copy& copy : step->copies_out) std::copy_n(copy.from, copy.bytes, copy.to);
      step->fault = context.first_fault;
      step->kernel_time = absl::Now() - start;
    }
    return absl::OkStatus();
  }
};

class CpuDevice : public Device {
 public:
  CpuDevice(int threads, int workers)
      : info_{.name = "cpu",
              .model = absl::StrCat("CPU, ", threads, threads == 1 ? " thread" : " threads"),
              .short_seconds = 3e-3,
              .group_seconds = 5e-4,
              .workers = workers},
        backend_(threads) {}

  const DeviceInfo& info() const override { return info_; }
  const kernels::Backend& backend() const override { return backend_; }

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

  absl::StatusOr<std::unique_ptr<Worker>> OpenWorker(bool /*urgent*/) override {
    return std::make_unique<CpuWorker>();
  }

 private:
  DeviceInfo info_;
  kernels::cpu::Backend backend_;
};

}  // namespace

absl::Status Device::RunAsGuest(Step& step, const Guest& /*guest*/) {
  ABSL_ASSIGN_OR_RETURN(auto worker, OpenWorker(true));
  ABSL_RETURN_IF_ERROR(worker->Run(std::array{&step}));
  return step.status;
}

std::unique_ptr<Device> OpenCpuWith(int threads, int workers) {
  return std::make_unique<CpuDevice>(threads, workers);
}

// More workers than threads would only slow short work down.
std::unique_ptr<Device> OpenCpu(int threads) { return OpenCpuWith(threads, std::min(threads, 3)); }

absl::StatusOr<Region> AllocateHostRegion(uint64_t bytes) {
  Descriptor file(memfd_create("ketstream-region", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  // Sealed, or a client could shrink the file and make the server fault on its pages.
  if (!file.valid() || ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return absl::ErrnoToStatus(errno, "memfd");
  }
  ABSL_ASSIGN_OR_RETURN(auto data, MapShared(file, bytes));
  return Region{.buffer = {data, Space::kHost}, .bytes = bytes, .descriptor = std::move(file)};
}

}  // namespace ketstream::server
