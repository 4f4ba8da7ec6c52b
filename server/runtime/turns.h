// Lets users take turns in a queue, however many entries each has there.
#pragma once

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "server/runtime/types.h"

namespace ketstream::server {

// Where a user's new entry belongs in a queue whose entries have a `user`. A user's nth entry goes
// before every other user's later ones, so that b joins "a a a" as "a b a a". The front stays.
template <typename Queue>
auto PlaceInTurn(Queue& queue, UserKey user) {
  const auto own = std::ranges::count(queue, user, &Queue::value_type::user);
  if (own == std::ssize(queue)) return queue.end();
  absl::flat_hash_map<UserKey, int64_t> seen;
  return std::ranges::find_if(
      queue, [&](const auto& each) { return ++seen[each.user] > own + 1 && seen[user] == own; });
}

}  // namespace ketstream::server
