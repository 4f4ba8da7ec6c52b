// Files of bearer tokens, which the server and the client both read.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace ketstream {

// Whether `text` can be a token: one word of printable ASCII.
bool IsToken(std::string_view text);

struct TokenLine {
  std::string token;
  // The rest of the line, which may be empty.
  std::string name;
};

// A line is "TOKEN" or "TOKEN NAME", apart from empty lines and those that start with '#'. A blank
// file is an error, since it may be one that is being written. No error quotes the file.
absl::StatusOr<std::vector<TokenLine>> ReadTokenFile(const std::string& path);

}  // namespace ketstream
