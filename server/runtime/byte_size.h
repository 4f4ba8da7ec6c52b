// A flag's type for an amount of memory, written as "4096", "512MiB" or "2GB".
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ketstream::server {

struct ByteSize {
  explicit operator uint64_t() const { return bytes; }

  uint64_t bytes = 0;
};

bool AbslParseFlag(std::string_view text, ByteSize* size, std::string* error);
std::string AbslUnparseFlag(ByteSize size);

}  // namespace ketstream::server
