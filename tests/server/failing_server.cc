// The server, except that a batch of 13 rows makes its device fail. On a GPU, a kernel really does
// ruin the context, and the engine has to notice by itself. With WITHOUT_DESCRIPTORS in the
// environment, the device also has no regions but those by IPC handle.
#include <spdlog/spdlog.h>

#include <cstdlib>

#include "absl/time/clock.h"
#include "server/run.h"
#include "tests/server/trap.h"
#include "tests/support/failing_device.h"

int main(int argc, char** argv) {
  using ketstream::server::Device;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread yet.
  const bool has_descriptors = std::getenv("WITHOUT_DESCRIPTORS") == nullptr;
  return ketstream::server::Run(argc, argv, [=](std::unique_ptr<Device> real) {
    [[maybe_unused]] const bool is_gpu = !real->info().uuid.empty();
    return std::make_unique<ketstream::testing::FailingDevice>(
        std::move(real),
        [=](const ketstream::kernels::Plan& plan) {
          if (plan.shape.rows == 15) {
            spdlog::info("hanging");
            absl::SleepFor(absl::InfiniteDuration());
          }
          if (plan.shape.rows != 13) return absl::OkStatus();
#if KETSTREAM_CUDA
          if (is_gpu) {
            ketstream::testing::RunKernelThatTraps();
            return absl::OkStatus();
          }
#endif
          return absl::DataLossError("the device is lost");
        },
        has_descriptors);
  });
}
