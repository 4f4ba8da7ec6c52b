#include "server/runtime/byte_size.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace ketstream::server {
namespace {

// The first whose suffix matches is the one, so the empty suffix comes last.
constexpr std::array<std::pair<std::string_view, uint64_t>, 9> kUnits = {{
    {"TiB", 1ULL << 40U},
    {"GiB", 1ULL << 30U},
    {"MiB", 1ULL << 20U},
    {"KiB", 1ULL << 10U},
    {"TB", 1'000'000'000'000},
    {"GB", 1'000'000'000},
    {"MB", 1'000'000},
    {"kB", 1'000},
    {"", 1},
}};

}  // namespace

bool AbslParseFlag(std::string_view text, ByteSize* size, std::string* error) {
  const auto [suffix, unit] = *std::ranges::find_if(
      kUnits, [&](const auto& each) { return absl::EndsWithIgnoreCase(text, each.first); });
  text.remove_suffix(suffix.size());
  double count = 0;
  if (!absl::SimpleAtod(text, &count) ||
      !(count >= 0 && count * static_cast<double>(unit) < 0x1p62)) {
    *error = "expected a size such as 4096, 512MiB or 1.5GB";
    return false;
  }
  size->bytes = static_cast<uint64_t>(count * static_cast<double>(unit));
  return true;
}

std::string AbslUnparseFlag(ByteSize size) {
  if (size.bytes == 0) return "0";
  const auto [suffix, unit] = *std::ranges::find_if(
      kUnits, [&](const auto& each) { return size.bytes % each.second == 0; });
  return absl::StrCat(size.bytes / unit, suffix);
}

}  // namespace ketstream::server
