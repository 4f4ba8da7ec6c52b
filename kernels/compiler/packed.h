// Tables in one run of bytes, which a GPU gets in one copy.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "common/sizes.h"

namespace ketstream::kernels::circuit {

class Packed {
 public:
  template <typename... Table>
  static Packed Of(const Table&... tables) {
    Packed out;
    size_t end = 0;
    for (const size_t size : {std::span(tables).size_bytes()...}) {
      out.offsets_.push_back(end);
      end += RoundUp(size, 16);
    }
    out.bytes_.resize(end);
    auto offset = out.offsets_.begin();
    (std::ranges::copy(std::as_bytes(std::span(tables)), out.bytes_.data() + *offset++), ...);
    return out;
  }

  std::span<const std::byte> bytes() const { return bytes_; }

  // Points at each table, in the bytes or in a copy of them that is aligned to 16.
  template <typename... Entry>
  void Find(const std::byte* bytes, const Entry*&... tables) const {
    auto offset = offsets_.begin();
    ((tables = reinterpret_cast<const Entry*>(bytes + *offset++)), ...);
  }

 private:
  std::vector<std::byte> bytes_;
  std::vector<size_t> offsets_;
};

}  // namespace ketstream::kernels::circuit
