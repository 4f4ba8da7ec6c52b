#include "server/runtime/fleet.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "common/machine.h"

namespace ketstream::server {
namespace {

uint64_t Or(uint64_t given, uint64_t otherwise) { return given > 0 ? given : otherwise; }

Bytes Limit(uint64_t given, Bytes budget) {
  return {std::min(Or(given, budget.host / 2), budget.host),
          std::min(Or(given, budget.device / 2), budget.device)};
}

// Host regions may take half of the budget, since clients can do without them. GPU results can't,
// so their regions may take three quarters. A larger workspace limit raises either, up to 15/16.
// References may take half of what regions leave, and the rest is always there for batches.
Budget::Limits LimitsOf(const FleetOptions& options, Bytes budget) {
  Budget::Limits limits = {budget, Limit(options.batch_memory, budget)};
  for (const Space space : kSpaces) {
    const uint64_t usual = budget[space] / 4 * (space == Space::kHost ? 2 : 3);
    limits.regions[space] =
        std::clamp(options.workspace_memory, usual, budget[space] - budget[space] / 16);
    limits.references[space] = std::midpoint(limits.regions[space], budget[space]);
  }
  return limits;
}

absl::StatusOr<std::unique_ptr<Engine>> OpenEngine(const FleetOptions& options, int ordinal,
                                                   Share share) {
  const int threads =
      options.cpu_threads > 0 ? options.cpu_threads : std::max(UsableCores() / share.sharers, 1);
  ABSL_ASSIGN_OR_RETURN(auto device, ordinal == kCpu ? options.hardware.open_cpu(threads)
                                                     : options.hardware.open_gpu(ordinal));
  EngineOptions own = EngineOptionsFor(options, device->info(), share);
  return Engine::Create(std::move(device), std::move(own));
}

// Every GPU that works, or else the CPU.
std::vector<int> UsableOrdinals(const FleetOptions& options) {
  const Hardware& hardware = options.hardware;
  const absl::StatusOr<int> count = hardware.count_gpus();
  std::vector<int> ordinals;
  for (int ordinal = 0; ordinal < count.value_or(0); ++ordinal) {
    // The engines' budgets depend on how many there are, so each is tried first.
    const absl::Status status =
        OpenEngine({.host_memory = options.host_memory, .hardware = hardware}, ordinal, {})
            .status();
    if (status.ok()) {
      ordinals.push_back(ordinal);
    } else {
      spdlog::warn("leaving out GPU {}: {}", ordinal, status.message());
    }
  }
  if (!ordinals.empty()) return ordinals;
  spdlog::warn("NO GPU FOUND ({}). Using the CPU engine, which is much slower.",
               count.ok() ? "none can be used" : count.status().message());
  return {kCpu};
}

}  // namespace

absl::StatusOr<std::vector<int>> Ordinals(const std::vector<std::string>& devices) {
  std::vector<int> ordinals;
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

bool IsAuto(const FleetOptions& options) {
  return options.devices == std::vector<std::string>{"auto"};
}

EngineOptions EngineOptionsFor(const FleetOptions& options, const DeviceInfo& info, Share share) {
  const auto part = static_cast<uint64_t>(options.device_share * info.total_device_bytes);
  const uint64_t on_device =
      Or(options.device_memory, std::min(info.free_device_bytes, part) / 10 * 9);
  const Bytes budget = {.host = options.host_memory / share.engines,
                        .device = info.total_device_bytes == 0 ? 0 : on_device / share.sharers};
  const Budget::Limits limits = LimitsOf(options, budget);
  const Bytes workspace = Limit(options.workspace_memory, budget);
  return {.name = share.number == 1 ? info.name : absl::StrCat(info.name, "/", share.number),
          .memory = {limits, options.keep_idle_memory},
          .workspace_limit = {std::min(workspace.host, limits.regions.host),
                              std::min(workspace.device, limits.regions.device)},
          .on_fatal = options.on_fatal};
}

absl::StatusOr<std::unique_ptr<Fleet>> Fleet::Create(const FleetOptions& options) {
  ABSL_ASSIGN_OR_RETURN(auto ordinals,
                        IsAuto(options) ? UsableOrdinals(options) : Ordinals(options.devices));
  std::vector<std::unique_ptr<Engine>> engines;
  std::map<int, int> opened;
  for (const int ordinal : ordinals) {
    const auto sharers = static_cast<int>(std::ranges::count(ordinals, ordinal));
    absl::StatusOr<std::unique_ptr<Engine>> engine =
        OpenEngine(options, ordinal, {++opened[ordinal], sharers, ordinals.size()});
    if (!engine.ok()) {
      return absl::FailedPreconditionError(
          absl::StrCat("can't use GPU ", ordinal, ": ", engine.status().message()));
    }
    engines.push_back(*std::move(engine));
  }
  return std::make_unique<Fleet>(std::move(engines));
}

int Fleet::MostGpus(const FleetOptions& options) {
  if (IsAuto(options)) return options.hardware.count_gpus().value_or(0);
  std::set<std::string> named(options.devices.begin(), options.devices.end());
  named.erase("cpu");
  return static_cast<int>(named.size());
}

Fleet::Fleet(std::vector<std::unique_ptr<Engine>> engines) : engines_(std::move(engines)) {
  for (const auto& engine : engines_) holds_.emplace_back(engine.get(), [](Engine* /*engine*/) {});
}

absl::StatusOr<Fleet::Hold> Fleet::Choose(std::string_view device) {
  const absl::MutexLock lock(mutex_);
  std::optional<size_t> best;
  for (size_t step = 0; step < holds_.size(); ++step) {
    const size_t i = (next_ + step) % holds_.size();
    const Hold& hold = holds_[i];
    if (!device.empty() && device != hold->options().name && device != hold->info().uuid) continue;
    if (!best || hold.use_count() < holds_[*best].use_count()) best = i;
  }
  if (best) {
    next_ = *best + 1;
    return holds_[*best];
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
