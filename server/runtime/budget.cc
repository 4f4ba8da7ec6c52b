#include "server/runtime/budget.h"

#include <algorithm>
#include <bit>
#include <format>

#include "common/error.h"

namespace ketstream::server {
namespace {

uint64_t Less(uint64_t from, uint64_t taken) { return from - std::min(from, taken); }

absl::Status Busy(Space space, uint64_t needed, uint64_t left, std::string_view holders,
                  std::string_view share) {
  return Error({.cause = Cause::kOutOfMemory, .bytes_needed = needed, .bytes_limit = left},
               std::format("needs {} bytes of {} memory, and {} leave {} of {} (--{}_memory)",
                           needed, NameOf(space), holders, left, share, NameOf(space)));
}

constexpr std::string_view kLasting = "workspaces and Gram references";
constexpr std::string_view kTheirShare = "their share of the budget";

}  // namespace

uint64_t Budget::BlockSize(uint64_t bytes) {
  return RoundUp(bytes, std::max<uint64_t>(4096, std::bit_floor(bytes) / 4));
}

absl::Status Budget::CheckEver(const Need& need, absl::FunctionRef<std::string()> purpose) const {
  for (const Space space : kSpaces) {
    const uint64_t size = BlockSize(need.choices.back()[space]);
    const bool kept =
        need.use == Use::kReference && limits_.references[space] < limits_.batch[space];
    const uint64_t limit = (kept ? limits_.references : limits_.batch)[space];
    if (size <= limit) continue;
    return Error({.cause = Cause::kTooLarge, .bytes_needed = size, .bytes_limit = limit},
                 std::format("needs {} bytes of {} memory, for {}, and the limit for one {} is {} "
                             "(--{}_memory)",
                             size, NameOf(space), purpose(), kept ? "reference" : "batch", limit,
                             kept ? NameOf(space) : "batch"));
  }
  return absl::OkStatus();
}

uint64_t Budget::Room(Space space, Use use, bool is_least) const {
  uint64_t limit = limits_.total[space];
  // What a reference can do without never takes memory that the largest batch may need.
  if (use == Use::kReference) {
    limit = std::min(limits_.references[space], is_least ? limit : limit - limits_.batch[space]);
  }
  return std::min(Less(limit, held_[space].lasting()), limits_.batch[space]);
}

absl::StatusOr<size_t> Budget::Choose(const Need& need) const {
  for (size_t i = 0;; ++i) {
    const bool is_least = i + 1 == need.choices.size();
    const Bytes size = BlockSizes(need.choices[i]);
    const auto* lacking = std::ranges::find_if(
        kSpaces, [&](Space space) { return size[space] > Room(space, need.use, is_least); });
    if (lacking == kSpaces.end()) return i;
    if (is_least) {
      return Busy(*lacking, size[*lacking], Room(*lacking, need.use, true), kLasting,
                  need.use == Use::kBatch ? "the budget" : kTheirShare);
    }
  }
}

bool Budget::IsFree(const Claim& claim, const std::optional<Claim>& first) const {
  return std::ranges::all_of(kSpaces, [&](Space space) {
    if (claim.size[space] == 0) return true;
    if (held_[space].all() + claim.size[space] > limits_.total[space]) return false;
    if (!first) return true;
    uint64_t claimed = held_[space].lasting() + first->size[space] + claim.size[space];
    for (auto each = leases_[space].upper_bound(first->ticket); each != leases_[space].end();
         ++each) {
      if (each->second.use == Use::kBatch) claimed += each->second.bytes;
    }
    return claimed <= limits_.total[space];
  });
}

void Budget::Charge(const Claim& claim, Use use) {
  for (const Space space : kSpaces) {
    if (claim.size[space] == 0) continue;
    (use == Use::kBatch ? held_[space].batches : held_[space].references) += claim.size[space];
    leases_[space].emplace(claim.ticket, Lease{claim.size[space], use});
  }
}

void Budget::Refund(Ticket ticket, Space space) {
  const Lease lease = leases_[space].extract(ticket).mapped();
  (lease.use == Use::kBatch ? held_[space].batches : held_[space].references) -= lease.bytes;
}

void Budget::TurnIntoBatch(Ticket reference) {
  for (const Space space : kSpaces) {
    const auto found = leases_[space].find(reference);
    if (found == leases_[space].end() || found->second.use == Use::kBatch) continue;
    found->second.use = Use::kBatch;
    held_[space].references -= found->second.bytes;
    held_[space].batches += found->second.bytes;
  }
}

absl::Status Budget::ChargeRegion(Space space, uint64_t bytes) {
  Held& held = held_[space];
  if (const uint64_t left = Less(limits_.regions[space], held.lasting()); bytes > left) {
    return Busy(space, bytes, left, kLasting, kTheirShare);
  }
  if (const uint64_t left = limits_.total[space] - held.all(); bytes > left) {
    return Busy(space, bytes, left, "workspaces and batches", "the budget");
  }
  held.regions += bytes;
  return absl::OkStatus();
}

void Budget::StartToFreeRegion(Space space, uint64_t bytes) {
  held_[space].regions -= bytes;
  held_[space].leaving += bytes;
}

}  // namespace ketstream::server
