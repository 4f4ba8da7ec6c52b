// The circuits that one call has been sent, by their numbers.
#pragma once

#include <optional>

#include "ketstream/v1/encoder.pb.h"
#include "server/runtime/program_cache.h"

namespace ketstream::server {

// It belongs to the thread that takes a request in.
class Definitions {
 public:
  // A circuit that has all of its text, and now wants compiling and then `Set`.
  struct Whole {
    uint32_t number;
    ProgramCache::Text text;
  };

  // Makes ready for a piece, which may start a circuit. Returns false if that has to wait for room,
  // and `retry` is then called as TextBudget says.
  absl::StatusOr<bool> Expect(const v1::Definition& piece, ProgramCache& cache,
                              absl::AnyInvocable<void()> retry);
  // Takes the piece that is expected. An error from either of these ends the stream.
  absl::StatusOr<std::optional<Whole>> Take(const v1::Definition& piece);
  // If the header has a circuit, or an encoding that may take as long to compile, this takes that
  // out and leaves a number in its place.
  std::optional<Whole> TakeOwn(v1::Batch& header, ProgramCache& cache);
  void Set(uint32_t number, ProgramCache::Result result) { entries_[number] = {std::move(result)}; }
  // Whether a definition lacks some of its pieces.
  bool is_partial() const { return missing_ > 0; }

  // For an encoding that has a circuit's number.
  ProgramCache::Result Find(const v1::Encoding& encoding) const;

  // An idle call holds no memory, so its circuits may be dropped from here on.
  void Sleep();
  // Holds that number's circuit again. False if it has been dropped.
  bool Wake(uint32_t number);

 private:
  struct Entry {
    // Null while it is asleep.
    ProgramCache::Result program;
    std::weak_ptr<const kernels::Program> asleep;
  };

  // Empty if the text was refused. The batches that name the number then fail with the reason.
  std::optional<Whole> Start(uint32_t number, absl::StatusOr<ProgramCache::Text> text);

  absl::flat_hash_map<uint32_t, Entry> entries_;
  // Empty while the pieces of a refused circuit are discarded.
  std::optional<Whole> arriving_;
  uint64_t missing_ = 0;
};

}  // namespace ketstream::server
