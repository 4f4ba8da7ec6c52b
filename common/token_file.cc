#include "common/token_file.h"

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace ketstream {

bool IsToken(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isgraph);
}

absl::StatusOr<std::vector<TokenLine>> ReadTokenFile(const std::string& path) {
  std::ifstream file(path);
  std::vector<TokenLine> tokens;
  std::string line;
  bool is_blank = true;
  for (int number = 1; std::getline(file, line); ++number) {
    const std::string_view text =
        absl::StripAsciiWhitespace(absl::StripPrefix(line, "\xEF\xBB\xBF"));
    is_blank = is_blank && text.empty();
    if (text.empty() || text.starts_with('#')) continue;
    const std::string_view token = text.substr(0, text.find_first_of(" \t"));
    if (!IsToken(token)) {
      return absl::InvalidArgumentError(absl::StrCat(
          path, ", line ", number, ": a token is one word of printable ASCII characters"));
    }
    tokens.push_back(
        {std::string(token), std::string(absl::StripAsciiWhitespace(text.substr(token.size())))});
  }
  if (!file.eof()) return absl::ErrnoToStatus(errno, absl::StrCat("can't read ", path));
  if (is_blank) return absl::InvalidArgumentError(path + " holds no token");
  return tokens;
}

}  // namespace ketstream
