// Gathers loops that will run one after another. Operations compose their work with it, from jobs,
// uploads and the primitives.
#pragma once

#include <algorithm>
#include <iterator>

#include "kernels/backend/backend.h"

namespace ketstream::kernels {

class Sequence {
 public:
  explicit Sequence(const Backend& backend) : backend_(backend) {}

  void Add(Loop loop) { loops_.push_back(std::move(loop)); }
  void Add(Loops loops) { std::ranges::move(loops, std::back_inserter(loops_)); }
  // `own` is a job or a primitive.
  template <typename Own>
  void Add(const Own& own, int64_t indices, Effort effort) {
    if (indices == 0) return;
    if constexpr (requires { backend_.Run(own, indices, effort); }) {
      Add(backend_.Run(own, indices, effort));
    } else {
      Add(backend_.Run(Job::Of(own), indices, effort));
    }
  }
  template <typename Table>
  void Upload(std::shared_ptr<const void> owner, const Table& table, std::byte* to) {
    Add(backend_.Upload(std::move(owner), std::as_bytes(std::span(table)), to));
  }

  // As Backend::Prepare.
  const std::byte* Prepare(const std::shared_ptr<const void>& owner,
                           std::span<const std::byte> tables, std::byte* spare) {
    return backend_.Prepare(owner, tables, spare, loops_);
  }

  Loops Finish() && { return std::move(loops_); }

 private:
  const Backend& backend_;
  Loops loops_;
};

}  // namespace ketstream::kernels
