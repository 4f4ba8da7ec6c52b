#include "server/engine/fleet.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/machine.h"
#include "common/status_macros.h"
#include "kernels/error.h"

namespace ketstream::server {
namespace {

constexpr int kCpu = -1;

absl::StatusOr<std::vector<int>> Ordinals(const std::vector<std::string>& devices) {
  std::vector<int> ordinals;
  if (devices == std::vector<std::string>{"auto"}) {
    const absl::StatusOr<int> count = CountGpus();
    for (int i = 0; i < count.value_or(0); ++i) ordinals.push_back(i);
    if (!ordinals.empty()) return ordinals;
    spdlog::warn("NO GPU FOUND ({}). Using the CPU engine, which is much slower.",
                 count.status().message());
    return std::vector{kCpu};
  }
  for (const std::string& device : devices) {
    int ordinal = kCpu;
    if (device != "cpu" && !(absl::SimpleAtoi(device, &ordinal) && ordinal >= 0)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--devices takes auto, or a list of cpu and GPU numbers, not ", Quoted(device)));
    }
    ordinals.push_back(ordinal);
  }
  if (ordinals.empty()) return absl::InvalidArgumentError("--devices is empty");
  return ordinals;
}

uint64_t Or(uint64_t given, uint64_t otherwise) { return given > 0 ? given : otherwise; }

Bytes Limit(uint64_t given, Bytes budget) {
  return {std::min(Or(given, budget.host / 2), budget.host),
          std::min(Or(given, budget.device / 2), budget.device)};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Fleet>> Fleet::Create(const FleetOptions& options) {
  KETSTREAM_LET(ordinals, Ordinals(options.devices));
  std::vector<std::unique_ptr<Engine>> engines;
  std::map<int, int> opened;
  for (const int ordinal : ordinals) {
    const auto sharers = static_cast<int>(std::ranges::count(ordinals, ordinal));
    absl::StatusOr<std::unique_ptr<Device>> device =
        ordinal == kCpu ? OpenCpu(options.cpu_threads > 0 ? options.cpu_threads
                                                          : std::max(UsableCores() / sharers, 1))
                        : OpenGpu(ordinal);
    if (!device.ok()) {
      return absl::FailedPreconditionError(
          absl::StrCat("can't use GPU ", ordinal, ": ", device.status().message()));
    }
    if (options.wrap_device) device = options.wrap_device(*std::move(device));
    const DeviceInfo& info = (*device)->info();
    const Bytes budget = {
        .host = Or(options.host_memory, UsableMemory() / 2) / ordinals.size(),
        .device = ordinal == kCpu
                      ? 0
                      : Or(options.device_memory, info.free_device_bytes / 10 * 9) / sharers};
    const int number = ++opened[ordinal];
    EngineOptions own = {.name = number == 1 ? info.name : absl::StrCat(info.name, "/", number),
                         .memory = {{budget, Limit(options.batch_memory, budget), budget, budget},
                                    options.keep_idle_memory},
                         .workspace_limit = Limit(options.workspace_memory, budget),
                         .on_fatal = options.on_fatal};
    spdlog::info("engine {}: {}, with {} MiB of host and {} MiB of device memory", own.name,
                 info.model, budget.host >> 20U, budget.device >> 20U);
    KETSTREAM_LET(engine, Engine::Create(*std::move(device), std::move(own)));
    engines.push_back(std::move(engine));
  }
  return std::make_unique<Fleet>(std::move(engines));
}

Fleet::Fleet(std::vector<std::unique_ptr<Engine>> engines) : engines_(std::move(engines)) {
  for (const auto& engine : engines_) seats_.emplace_back(engine.get(), [](Engine* /*engine*/) {});
}

absl::StatusOr<Fleet::Seat> Fleet::Choose(std::string_view device) {
  const absl::MutexLock lock(mutex_);
  std::optional<size_t> best;
  for (size_t step = 0; step < seats_.size(); ++step) {
    const size_t i = (next_ + step) % seats_.size();
    const Seat& seat = seats_[i];
    if (!device.empty() && device != seat->options().name && device != seat->info().uuid) continue;
    if (!best || seat.use_count() < seats_[*best].use_count()) best = i;
  }
  if (best) {
    next_ = *best + 1;
    return seats_[*best];
  }
  std::string known;
  for (const auto& engine : engines_) {
    const std::string& uuid = engine->info().uuid;
    absl::StrAppend(&known, known.empty() ? "" : ", ", engine->options().name,
                    uuid.empty() ? "" : absl::StrCat(" (", uuid, ")"));
  }
  return Error(Cause::kNotFound,
               absl::StrCat("this server has no device ", Quoted(device), "; it has ", known));
}

}  // namespace ketstream::server
