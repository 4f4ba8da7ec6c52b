// The limits that the service enforces. Those on memory are an engine's.
#pragma once

#include <cstdint>

#include "absl/time/time.h"
#include "server/runtime/program_cache.h"

namespace ketstream::server {

// The most inline states in one message: well within the 4 MiB that clients accept by default.
inline constexpr uint64_t kChunkBytes = uint64_t{1} << 20U;
// As plain numbers, this many amplitudes also fit in those 4 MiB.
inline constexpr uint64_t kMaxPlainAmplitudes = uint64_t{1} << 17U;
// The most in one request message, besides inline rows. That is room for a batch with the most
// weights, Pauli terms and Paulis.
inline constexpr uint64_t kMaxHeaderBytes = uint64_t{3} << 20U;
// The most in one EncodeValues request.
inline constexpr uint64_t kMaxPlainBytes = uint64_t{4} << 20U;
// Well within the 50 or 60 s of silence after which proxies end a call.
inline constexpr absl::Duration kHeartbeatPeriod = absl::Seconds(5);
// The most in one packet on a doorbell.
inline constexpr uint64_t kMaxPacketBytes = uint64_t{64} << 10U;

struct Limits {
  kernels::PlanLimits plan;
  uint64_t max_message_bytes = uint64_t{16} << 20U;
  // For the compiled circuits that are in use or kept.
  uint64_t circuit_bytes = uint64_t{256} << 20U;
  uint64_t max_streams = 1024;
  uint64_t max_idle_calls = 1024;
  // A stream isn't read while its unanswered batches reach either of these.
  uint64_t stream_batches = 64;
  uint64_t stream_bytes = uint64_t{256} << 20U;
  absl::Duration stall_timeout = absl::Minutes(1);
  absl::Duration reference_timeout = absl::Minutes(10);
  absl::Duration max_connection_age = absl::Minutes(2);
  uint64_t max_workspaces = 256;
  uint64_t max_regions = 64;
  bool share_memory_with_any = false;

  ProgramCache::Limits OfPrograms() const { return {circuit_bytes, stall_timeout, plan}; }
};

}  // namespace ketstream::server
