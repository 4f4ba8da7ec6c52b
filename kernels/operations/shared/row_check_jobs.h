// Jobs that only check rows' values. kernels/backend/job.h says what a job is.
#pragma once

#include <atomic>

#include "kernels/math/gram.h"
#include "kernels/math/phase.h"

namespace ketstream::kernels {

// Checks the rows of a product or layered encoding. An index is a row and one of `in_row()` qubits.
template <typename FamilyType>
struct CheckFactors {
  Shape shape;
  FamilyType family;
  RealInput input;

  constexpr int64_t in_row() const {
    return std::is_same_v<FamilyType, Layered> ? shape.qubits : shape.columns;
  }

  template <typename Report>
  KETSTREAM_INLINE void operator()(int64_t i, Report report) const {
    const int64_t row = i / in_row();
    const auto qubit = static_cast<int>(i % in_row());
    if constexpr (std::is_same_v<FamilyType, Layered>) {
      for (int other = 0; other <= qubit; ++other)
        TermOf<double>(shape.qubits, shape.columns, family, input, row, qubit, other, report);
    } else {
      FamilyType once = family;
      // More repetitions find no more faults.
      if constexpr (std::is_same_v<FamilyType, Product>) once.reps = 1;
      BlochVector(shape, once, input, row, qubit, report);
    }
  }
};

// Checks rows that will be normalised, in three stages. An index is a row or, in the scan, a piece
// of one.
struct CheckAmplitudes {
  enum class Stage : uint8_t { kClear, kScan, kJudge };
  // So many neighbouring pieces interleave over a run of values, so that a warp's reads are
  // contiguous.
  static constexpr int64_t kAbreast = 32;
  static constexpr int64_t kRun = kAbreast * 128;

  Shape shape;
  Normalise family;
  AnyArray input;
  // For each row, whether it has a value that isn't zero.
  uint8_t* has_norm;
  Stage stage;

  constexpr int64_t pieces() const { return (shape.columns + kRun - 1) / kRun * kAbreast; }

  template <typename Report>
  KETSTREAM_INLINE void operator()(int64_t i, Report report) const {
    if (stage == Stage::kClear) has_norm[i] = PadSquares(shape, family, Prescale(0)) != 0 ? 1 : 0;
    if (stage == Stage::kJudge && has_norm[i] == 0) report(MakeFault(i, 0, FaultKind::kZeroNorm));
    if (stage == Stage::kJudge && family.unit_rows) JudgeUnit(i, report);
    if (stage != Stage::kScan) return;
    const int64_t row = i / pieces();
    const int64_t run = i % pieces() / kAbreast * kRun;
    bool found = false;
    for (int64_t k = run + i % kAbreast; k < std::min(run + kRun, shape.columns); k += kAbreast) {
      const Complex<double> value = input[row * shape.columns + k];
      if (!IsFinite(value)) report(MakeFault(row, k, FaultKind::kNotFinite));
      found = found || Square(value * Prescale(0)) != 0;
    }
    // Many pieces may store this same value.
#ifdef __CUDA_ARCH__
    if (found) has_norm[row] = 1;
#else
    if (found) std::atomic_ref(has_norm[row]).store(1, std::memory_order_relaxed);
#endif
  }

  template <typename Report>
  KETSTREAM_INLINE void JudgeUnit(int64_t row, Report report) const {
    double squares = PadSquares(shape, family, 1);
    bool is_finite = true;
    for (int64_t k = row * shape.columns; k < (row + 1) * shape.columns; ++k) {
      squares += Square(input[k]);
      is_finite = is_finite && IsFinite(input[k]);
    }
    if (is_finite && !IsUnit(squares)) report(MakeFault(row, 0, FaultKind::kNotUnit));
  }
};

}  // namespace ketstream::kernels
