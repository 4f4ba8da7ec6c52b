// The server, except that batches of some sizes go wrong:
//
//   13 rows  ruin the device. On a GPU a kernel really does, and the engine has to notice by
//   itself. 14 rows  have a launch that is refused, which leaves the device usable. 15 rows  never
//   end.
//
// With WITHOUT_DESCRIPTORS in the environment, the device has no regions but those by IPC handle.
// With PRETEND_GPUS, there is a GPU for each of its letters: o is too old, and any other is really
// the CPU.
#include <spdlog/spdlog.h>

#include <cstdlib>

#include "absl/time/clock.h"
#include "server/run.h"
#include "tests/support/failing_device.h"

#if KETSTREAM_CUDA
#include "kernels/cuda/status.h"
#include "tests/server/trap.h"
#endif

namespace ketstream::server {
namespace {

absl::Status Sabotage([[maybe_unused]] bool is_gpu, const kernels::Plan& plan) {
  if (plan.shape.rows == 15) {
    spdlog::info("hanging");
    absl::SleepFor(absl::InfiniteDuration());
  }
  if (plan.shape.rows != 13 && plan.shape.rows != 14) return absl::OkStatus();
#if KETSTREAM_CUDA
  if (is_gpu && plan.shape.rows == 14)
    return CudaStatus(testing::LaunchTooManyThreads(), "kernel launch");
  if (is_gpu) {
    testing::RunKernelThatTraps();
    return absl::OkStatus();
  }
#endif
  return plan.shape.rows == 13 ? absl::DataLossError("the device is lost")
                               : absl::InternalError("kernel launch: refused");
}

// NOLINTBEGIN(concurrency-mt-unsafe): nothing changes the environment.
std::unique_ptr<Device> Failing(std::unique_ptr<Device> real) {
  const bool is_gpu = !real->info().uuid.empty();
  return std::make_unique<testing::FailingDevice>(std::move(real),
                                                  std::bind_front(Sabotage, is_gpu),
                                                  std::getenv("WITHOUT_DESCRIPTORS") == nullptr);
}

Hardware FailingHardware() {
  using Opened = absl::StatusOr<std::unique_ptr<Device>>;
  Hardware hardware = {.open_gpu = [](int ordinal) -> Opened {
                         ABSL_ASSIGN_OR_RETURN(auto gpu, OpenGpu(ordinal));
                         return Failing(std::move(gpu));
                       },
                       .open_cpu = [](int threads) { return Failing(OpenCpu(threads)); }};
  if (const char* letters = std::getenv("PRETEND_GPUS")) {
    hardware.count_gpus = [=] { return static_cast<int>(std::string_view(letters).size()); };
    hardware.open_gpu = [=](int ordinal) -> Opened {
      if (letters[ordinal] == 'o') return absl::FailedPreconditionError("it is too old");
      return OpenCpu(1);
    };
  }
  return hardware;
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace
}  // namespace ketstream::server

int main(int argc, char** argv) {
  return ketstream::server::Run(argc, argv, ketstream::server::FailingHardware());
}
