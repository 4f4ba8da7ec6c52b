#include "server/memory_defaults.h"

#include <algorithm>

namespace ketstream::server {
namespace {

constexpr uint64_t kMiB = uint64_t{1} << 20U;

uint64_t ProcessBytes(const Machine& machine) {
  return kMiB * (64 + 2 * machine.cores + 320 * machine.gpus);
}

void SetIfZero(uint64_t& option, uint64_t value) {
  if (option == 0) option = value;
}

}  // namespace

uint64_t ChooseMemoryDefaults(const Machine& machine, ServerOptions& options) {
  uint64_t taken = ProcessBytes(machine);
  // With less than `least`, even small calls would fail.
  const auto left = [&](uint64_t least) {
    return std::max(machine.memory - std::min(taken, machine.memory), least);
  };
  uint64_t& host = options.fleet.host_memory;
  SetIfZero(host, std::min(machine.memory / 2, left(64 * kMiB) / 5 * 3));
  taken += host;

  Limits& limits = options.limits;
  const uint64_t remainder = left(64 * kMiB);
  SetIfZero(limits.circuit_bytes, std::min(remainder / 8, 256 * kMiB));
  SetIfZero(limits.plan.compile_bytes,
            std::min(remainder / 3, kernels::circuit::kMostCompileBytes));
  taken += limits.circuit_bytes + limits.circuit_bytes / 4 + limits.plan.compile_bytes;

  // The buffers hold at least two of the largest messages. More than they need would only let
  // waiting streams pile up.
  const uint64_t least = 2 * (limits.max_message_bytes + options.stream_window);
  const uint64_t enough = std::max(2048 * kMiB, host / 2);
  SetIfZero(options.buffer_memory, std::max(std::min(left(0) / 3 * 2, enough), least));
  // A waiting stream fills its window, and many should be able to wait without being cut.
  SetIfZero(options.stream_window, std::clamp(options.buffer_memory / 256, kMiB / 4, 4 * kMiB));
  return taken + options.buffer_memory;
}

}  // namespace ketstream::server
