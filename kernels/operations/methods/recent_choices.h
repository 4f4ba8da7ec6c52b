// Remembers the latest choices of a method, since a server checks the observables of every batch,
// and a training loop sends the same ones each time.
#pragma once

#include <list>
#include <mutex>

#include "kernels/operations/methods/choice.h"

namespace ketstream::kernels {

// Thread-safe. A thread that finds another one inside does without it. So none ever waits, not even
// in a child that was forked meanwhile.
class RecentChoices {
 public:
  using Source = std::shared_ptr<const circuit::Circuit>;
  using Choice = absl::StatusOr<std::shared_ptr<const ChosenMethod>>;

  // `key` has all else that the choice depends on.
  std::optional<Choice> Find(const Source& source, std::string_view key) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock.owns_lock()) return std::nullopt;
    const auto found = std::ranges::find_if(entries_, [&](const Entry& each) {
      return !each.source.owner_before(source) && !source.owner_before(each.source) &&
             each.key == key;
    });
    if (found == entries_.end()) return std::nullopt;
    entries_.splice(entries_.begin(), entries_, found);
    return found->choice;
  }

  void Add(const Source& source, std::string key, Choice choice) {
    const uint64_t bytes =
        key.size() + (choice.ok() && *choice != nullptr ? (*choice)->bytes() : 0);
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock.owns_lock() || bytes > kMostBytes) return;
    entries_.push_front({source, std::move(key), std::move(choice), bytes});
    for (bytes_ += bytes; bytes_ > kMostBytes || entries_.size() > kMostEntries;
         entries_.pop_back())
      bytes_ -= entries_.back().bytes;
  }

 private:
  static constexpr uint64_t kMostBytes = uint64_t{16} << 20U;
  static constexpr size_t kMostEntries = 128;

  struct Entry {
    std::weak_ptr<const circuit::Circuit> source;
    std::string key;
    Choice choice;
    uint64_t bytes;
  };

  std::mutex mutex_;
  // The latest comes first.
  std::list<Entry> entries_;
  uint64_t bytes_ = 0;
};

}  // namespace ketstream::kernels
