#include "server/embedded/engines.h"

#include <algorithm>
#include <format>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/error.h"
#include "server/wire/conversions.h"

namespace ketstream::embedded {
namespace {

// What a GPU must save for host arrays to go there. Its launches and its wait take about a quarter
// of this. The rest allows for the estimates' errors, and keeps small models from starting CUDA.
constexpr double kLeastSavingSeconds = 250e-6;
// For memory that isn't pinned.
constexpr double kCopyBytesInSecond = 8e9;

constexpr std::string_view kUseSpawn =
    "CUDA can't start again in a forked child. Start the process with the \"spawn\" method";

std::string EngineName(const server::DeviceInfo& info, int number) {
  return server::EngineOptionsFor({}, info, {number}).name;
}

// `name` is an engine's, such as "cuda:0/2", or a UUID.
bool IsOn(const server::DeviceInfo& info, std::string_view name) {
  return name.substr(0, name.find('/')) == info.name || name == info.uuid;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engines>> Engines::Create(server::FleetOptions options,
                                                         bool parent_used_cuda) {
  const bool is_auto = server::IsAuto(options);
  ABSL_ASSIGN_OR_RETURN(std::vector<int> ordinals,
                        is_auto ? std::vector{server::kCpu} : server::Ordinals(options.devices));
  auto engines = absl::WrapUnique(new Engines(std::move(options)));
  const absl::MutexLock lock(engines->mutex_);
  engines->cpu_.engines = static_cast<int>(std::erase(ordinals, server::kCpu));
  engines->cpu_.info.name = "cpu";
  engines->named_gpus_ = ordinals;
  engines->used_cuda_ = parent_used_cuda;
  if (!is_auto && ordinals.empty()) {
    engines->found_ = absl::FailedPreconditionError("KETSTREAM_DEVICES names no GPU");
  } else if (parent_used_cuda) {
    engines->found_ = absl::FailedPreconditionError(kUseSpawn);
    engines->cpu_.engines = std::max(engines->cpu_.engines, 1);
  } else if (const auto driver = server::CheckDriver(); driver && !driver->ok()) {
    engines->found_ = driver;
    engines->Notice(*driver);
  }
  return engines;
}

absl::Status Engines::FindGpus() {
  if (!found_) found_ = ListGpus();
  return *found_;
}

absl::Status Engines::ListGpus() {
  const absl::StatusOr<int> count = server::CountGpus();
  if (!count.ok()) {
    // cuInit gives error 3 in a child whose parent started CUDA through another library, and error
    // 100 where there is no GPU, or CUDA_VISIBLE_DEVICES hides them all.
    const std::string_view message = count.status().message();
    if (absl::StrContains(message, "(error 3)")) {
      cpu_.engines = std::max(cpu_.engines, 1);
      return absl::FailedPreconditionError(kUseSpawn);
    }
    if (server::CheckDriver() && !absl::StrContains(message, "(error 100)")) Notice(count.status());
    return count.status();
  }
  used_cuda_ = true;
  std::vector<int> ordinals = named_gpus_;
  for (int ordinal = 0; named_gpus_.empty() && ordinal < *count; ++ordinal)
    ordinals.push_back(ordinal);
  for (const int ordinal : ordinals) {
    if (const auto known = std::ranges::find(gpus_, ordinal, &Member::ordinal);
        known != gpus_.end()) {
      ++known->engines;
      continue;
    }
    absl::StatusOr<server::DeviceInfo> info = server::DescribeGpu(ordinal);
    if (!info.ok()) {
      gpus_.clear();
      const absl::Status status = absl::FailedPreconditionError(
          std::format("can't use GPU {}: {}", ordinal, info.status().message()));
      Notice(status);
      return status;
    }
    gpus_.push_back({ordinal, 1, *std::move(info)});
  }
  return absl::OkStatus();
}

server::FleetOptions Engines::OptionsOf(const Member& member) const {
  server::FleetOptions own = options_;
  own.devices.assign(member.engines,
                     member.ordinal == server::kCpu ? "cpu" : std::to_string(member.ordinal));
  // The caller's framework holds more or less of the GPU from one moment to the next, so what is
  // free at the start would be no limit to keep.
  if (own.device_memory == 0) {
    own.device_memory = static_cast<uint64_t>(0.9 * own.device_share *
                                              static_cast<double>(member.info.total_device_bytes));
  }
  return own;
}

absl::StatusOr<Route> Engines::Open(Member& member, std::string_view name) {
  if (member.fleet == nullptr) {
    absl::StatusOr<std::unique_ptr<server::Fleet>> fleet = server::Fleet::Create(OptionsOf(member));
    if (!fleet.ok()) {
      Notice(fleet.status());
      return Error(Cause::kCannotShare, fleet.status().message());
    }
    member.fleet = *std::move(fleet);
  }
  ABSL_RETURN_IF_ERROR(member.fleet->Choose(name).status());
  return Route{member.fleet.get(), std::string(name)};
}

std::string Engines::Listing() {
  std::vector<std::string> names;
  for (const Member& gpu : gpus_) {
    for (int number = 1; number <= gpu.engines; ++number)
      names.push_back(std::format("{} ({})", EngineName(gpu.info, number), gpu.info.uuid));
  }
  for (int number = 1; number <= cpu_.engines; ++number)
    names.push_back(EngineName(cpu_.info, number));
  return absl::StrJoin(names, ", ");
}

absl::Status Engines::CheckGpu(int ordinal, std::string_view name) {
  const absl::MutexLock lock(mutex_);
  const auto refusal = [&](std::string_view why) {
    return Error(Cause::kCannotShare,
                 std::format("arrays on cuda:{} can't be computed there: {}", ordinal, why));
  };
  if (const absl::Status found = FindGpus(); !found.ok()) return refusal(found.message());
  const auto gpu = std::ranges::find(gpus_, ordinal, &Member::ordinal);
  if (gpu == gpus_.end()) return refusal("the engines are " + Listing());
  if (name.empty() || IsOn(gpu->info, name)) return absl::OkStatus();
  return refusal(std::format("engine {} isn't on that GPU", Quoted(name)));
}

absl::StatusOr<Route> Engines::OnGpu(int ordinal, std::string_view name) {
  ABSL_RETURN_IF_ERROR(CheckGpu(ordinal, name));
  const absl::MutexLock lock(mutex_);
  return Open(*std::ranges::find(gpus_, ordinal, &Member::ordinal), name);
}

absl::StatusOr<Route> Engines::AnyGpu() {
  ABSL_RETURN_IF_ERROR(FindGpus());
  for (Member& gpu : gpus_) {
    if (gpu.fleet != nullptr) return Open(gpu, "");
  }
  absl::StatusOr<Route> route = absl::FailedPreconditionError("this machine has no GPU");
  for (Member& gpu : gpus_) {
    if (!route.ok()) route = Open(gpu, "");
  }
  return route;
}

absl::StatusOr<Route> Engines::Named(std::string_view name) {
  if (IsOn(cpu_.info, name) && cpu_.engines > 0) return Open(cpu_, name);
  const absl::Status found = FindGpus();
  for (Member& gpu : gpus_) {
    if (IsOn(gpu.info, name)) return Open(gpu, name);
  }
  return Error(Cause::kNotFound,
               std::format("this process has no device {}; it has {}{}", Quoted(name), Listing(),
                           found.ok() ? "" : std::format(" ({})", found.message())));
}

absl::StatusOr<Route> Engines::ForHostArrays(std::string_view name, uint64_t bytes,
                                             Estimate estimate) {
  absl::ReleasableMutexLock lock(mutex_);
  if (!name.empty()) return Named(name);
  if (cpu_.engines == 0) {
    absl::StatusOr<Route> gpu = AnyGpu();
    if (gpu.ok()) return gpu;
    // Looking for the GPUs gives a forked child the CPU.
    if (cpu_.engines == 0) {
      return absl::FailedPreconditionError(std::format(
          "KETSTREAM_DEVICES names only GPUs, and none can be used: {}", gpu.status().message()));
    }
  }
  ABSL_ASSIGN_OR_RETURN(Route cpu, Open(cpu_, ""));
  lock.Release();
  const double spare_seconds =
      estimate(cpu) - kLeastSavingSeconds - static_cast<double>(bytes) / kCopyBytesInSecond;
  if (spare_seconds <= 0) return cpu;
  absl::ReleasableMutexLock again(mutex_);
  absl::StatusOr<Route> gpu = AnyGpu();
  again.Release();
  return gpu.ok() && estimate(*gpu) < spare_seconds ? *gpu : cpu;
}

std::vector<std::string> Engines::Names(bool on_gpus) {
  const absl::MutexLock lock(mutex_);
  std::vector<std::string> names;
  const auto add = [&](const Member& member) {
    for (int number = 1; number <= member.engines; ++number)
      names.push_back(EngineName(member.info, number));
  };
  on_gpus ? static_cast<void>(std::ranges::for_each(gpus_, add)) : add(cpu_);
  return names;
}

absl::Status Engines::Describe(v1::DescribeResponse& response) {
  const absl::MutexLock lock(mutex_);
  if (absl::Status found = FindGpus(); cpu_.engines == 0 && !found.ok()) return found;
  for (const Member& gpu : gpus_) {
    for (int number = 1; number <= gpu.engines; ++number) {
      const server::Share share = {number, gpu.engines, static_cast<size_t>(gpu.engines)};
      *response.add_devices() =
          server::DescriptionOf(gpu.info, EngineOptionsFor(OptionsOf(gpu), gpu.info, share));
    }
  }
  if (cpu_.engines == 0) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const Route cpu, Open(cpu_, ""));
  for (const auto& engine : cpu.fleet->engines())
    *response.add_devices() = server::DescriptionOf(engine->info(), engine->options());
  return absl::OkStatus();
}

void Engines::Notice(const absl::Status& why) {
  if (std::exchange(has_noticed_, true)) return;
  notice_ = why.message();
  has_notice_ = true;
}

std::string Engines::TakeNotice() {
  const absl::MutexLock lock(mutex_);
  has_notice_ = false;
  return std::exchange(notice_, {});
}

}  // namespace ketstream::embedded
