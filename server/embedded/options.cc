#include "server/embedded/options.h"

#include <algorithm>
#include <cstdlib>
#include <format>

#include "absl/flags/marshalling.h"
#include "absl/status/status_macros.h"
#include "common/machine.h"
#include "server/runtime/byte_size.h"
#include "server/runtime/runtime.h"

namespace ketstream::embedded {
namespace {

using server::ByteSize;

// Sets `option` from the variable, if that is set. The text is that of a flag of the type `Flag`.
template <typename Flag, typename Option>
absl::Status Read(const char* variable, Option& option) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): it is read once, as any library reads its settings.
  const char* text = std::getenv(variable);
  if (text == nullptr) return absl::OkStatus();
  Flag flag = {};
  if (std::string error; !absl::ParseFlag(std::string_view(text), &flag, &error)) {
    return absl::InvalidArgumentError(
        std::format("{}: {}", variable, error.empty() ? "its value can't be read" : error));
  }
  option = static_cast<Option>(flag);
  return absl::OkStatus();
}

// The cores that the process may use, or as many as OpenMP may if that is fewer. joblib and most
// batch systems set that variable to keep processes from crowding each other.
int AllowedThreads() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): as above.
  const char* text = std::getenv("OMP_NUM_THREADS");
  // The variable may list a number for each level of nesting.
  const int64_t limit = text != nullptr ? std::strtol(text, nullptr, 10) : 0;
  return limit > 0 ? static_cast<int>(std::min<int64_t>(limit, UsableCores())) : UsableCores();
}

}  // namespace

absl::StatusOr<Options> ReadOptions() {
  server::FleetOptions fleet;
  server::ProgramCache::Limits programs = {};
  kernels::PlanLimits& plan = programs.plan;
  plan.compile_bytes = 0;
  ABSL_RETURN_IF_ERROR(Read<std::vector<std::string>>("KETSTREAM_DEVICES", fleet.devices));
  ABSL_RETURN_IF_ERROR(Read<uint32_t>("KETSTREAM_CPU_THREADS", fleet.cpu_threads));
  ABSL_RETURN_IF_ERROR(Read<ByteSize>("KETSTREAM_HOST_MEMORY", fleet.host_memory));
  ABSL_RETURN_IF_ERROR(Read<ByteSize>("KETSTREAM_DEVICE_MEMORY", fleet.device_memory));
  ABSL_RETURN_IF_ERROR(Read<double>("KETSTREAM_DEVICE_SHARE", fleet.device_share));
  ABSL_RETURN_IF_ERROR(Read<ByteSize>("KETSTREAM_BATCH_MEMORY", fleet.batch_memory));
  ABSL_RETURN_IF_ERROR(Read<absl::Duration>("KETSTREAM_KEEP_IDLE_MEMORY", fleet.keep_idle_memory));
  ABSL_RETURN_IF_ERROR(Read<ByteSize>("KETSTREAM_CIRCUIT_MEMORY", programs.bytes));
  ABSL_RETURN_IF_ERROR(Read<ByteSize>("KETSTREAM_COMPILE_MEMORY", plan.compile_bytes));
  ABSL_RETURN_IF_ERROR(Read<uint64_t>("KETSTREAM_MAX_ROWS", plan.max_rows));
  ABSL_RETURN_IF_ERROR(Read<uint32_t>("KETSTREAM_MAX_REPS", plan.max_reps));
  ABSL_RETURN_IF_ERROR(Read<uint64_t>("KETSTREAM_MAX_PAIRS", plan.max_pairs));
  ABSL_RETURN_IF_ERROR(server::CheckOptions(fleet, plan));

  // The budgets are limits, and nothing is taken until a call needs it.
  const uint64_t memory = UsableMemory();
  if (fleet.host_memory == 0) fleet.host_memory = memory / 2;
  if (programs.bytes == 0) programs.bytes = std::min(memory / 16, uint64_t{256} << 20U);
  if (plan.compile_bytes == 0)
    plan.compile_bytes = std::min(memory / 6, kernels::circuit::kMostCompileBytes);
  if (fleet.cpu_threads == 0) {
    const auto engines = static_cast<int>(std::ranges::count(fleet.devices, "cpu"));
    fleet.cpu_threads = std::max(AllowedThreads() / std::max(engines, 1), 1);
  }
  fleet.hardware.open_cpu = [](int threads) { return server::OpenCpuWith(threads, 1); };
  // More threads than this copy no faster.
  fleet.hardware.open_gpu = [threads = std::min((AllowedThreads() + 1) / 2, 8)](int ordinal) {
    return server::OpenGpuWith(ordinal, threads);
  };
  return Options{std::move(fleet), programs};
}

}  // namespace ketstream::embedded
