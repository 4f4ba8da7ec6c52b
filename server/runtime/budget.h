// The arithmetic of admission: who holds how much of an engine's memory, and what may be granted.
#pragma once

#include <map>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/runtime/types.h"

namespace ketstream::server {

// Not thread-safe.
class Budget {
 public:
  struct Limits {
    Bytes total;
    // For one batch or reference.
    Bytes batch;
    // A region is granted only while regions and references together stay within the first, and a
    // reference within the second. The rest is always there for batches.
    Bytes regions;
    Bytes references;
  };

  struct Held {
    uint64_t batches = 0;
    uint64_t references = 0;
    uint64_t regions = 0;
    // Regions that are being freed.
    uint64_t leaving = 0;

    uint64_t lasting() const { return references + regions; }
    uint64_t all() const { return batches + lasting() + leaving; }
  };

  struct Claim {
    Ticket ticket;
    Bytes size;
  };

  explicit Budget(const Limits& limits) : limits_(limits) {}

  // What `bytes` take from the budget: at least a page, and at most a quarter more, so that similar
  // batches can reuse each other's blocks.
  static uint64_t BlockSize(uint64_t bytes);
  static Bytes BlockSizes(Bytes need) { return {BlockSize(need.host), BlockSize(need.device)}; }

  const Held& held(Space space) const { return held_[space]; }

  // Fails as too_large if the need can never be met. `purpose()` says what it is for.
  absl::Status CheckEver(const Need& need, absl::FunctionRef<std::string()> purpose) const;
  // The best choice that fits once the batches are gone, or else out_of_memory.
  absl::StatusOr<size_t> Choose(const Need& need) const;
  // Whether the claim fits now. It may overtake `first`, the oldest claim that waits, but only
  // within the memory which that one won't need.
  bool IsFree(const Claim& claim, const std::optional<Claim>& first) const;

  void Charge(const Claim& claim, Use use);
  void Refund(Ticket ticket, Space space);
  void TurnIntoBatch(Ticket reference);

  // Fails as out_of_memory rather than wait.
  absl::Status ChargeRegion(Space space, uint64_t bytes);
  void StartToFreeRegion(Space space, uint64_t bytes);
  void RefundRegion(Space space, uint64_t bytes) { held_[space].leaving -= bytes; }

 private:
  struct Lease {
    uint64_t bytes;
    Use use;
  };

  uint64_t Room(Space space, Use use, bool is_least) const;

  const Limits limits_;
  PerSpace<Held> held_;
  PerSpace<std::map<Ticket, Lease>> leases_;
};

}  // namespace ketstream::server
