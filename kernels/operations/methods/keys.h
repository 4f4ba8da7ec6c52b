// Builds the keys by which equal inputs are recognised.
#pragma once

#include <iterator>
#include <string>

namespace ketstream::kernels {

// Adds each list's length and bytes. Their elements must have no padding.
template <typename... List>
void AddToKey(std::string& key, const List&... lists) {
  const auto add = [&](const auto& list) {
    const size_t bytes = std::size(list) * sizeof(*std::data(list));
    key.append(reinterpret_cast<const char*>(&bytes), sizeof(bytes));
    if (bytes > 0) key.append(reinterpret_cast<const char*>(std::data(list)), bytes);
  };
  (add(lists), ...);
}

}  // namespace ketstream::kernels
