// Copies and loops that are still to be run, which it cuts into steps.
#pragma once

#include "kernels/work/step.h"

namespace ketstream::kernels {

// Not thread-safe.
class Agenda {
 public:
  void CopyIn(const Copy& copy) { Add(Stage::kCopyIn, copy); }
  void Run(Loops loops);
  void CopyOut(const Copy& copy) { Add(Stage::kCopyOut, copy); }
  void Clear();

  bool empty() const { return next_ == items_.size(); }
  // An estimate for all that is left.
  double seconds() const;

  // Takes about `seconds` off the front, and at least one unit. The step is valid until the agenda
  // is added to or cleared.
  Step Take(double seconds);

 private:
  enum class Stage : uint8_t { kCopyIn, kKernels, kCopyOut };
  struct Item {
    Stage stage;
    // A copy has units and their time here too.
    Loop loop;
    Copy copy;
    int64_t done = 0;
  };

  void Add(Stage stage, const Copy& copy);

  absl::InlinedVector<Item, 3> items_;
  size_t next_ = 0;
};

}  // namespace ketstream::kernels
