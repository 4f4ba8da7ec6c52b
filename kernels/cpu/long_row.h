// The norm of a row that all threads share. It is summed in pieces of a fixed size, so the order of
// additions doesn't depend on the threads.
#pragma once

#include <memory>
#include <numeric>
#include <vector>

#include "kernels/cpu/families.h"
#include "kernels/cpu/squares.h"

namespace ketstream::kernels::cpu {

inline constexpr int64_t kPiece = 1 << 14;
// To sum a value, or to divide it.
inline constexpr double kValueNanoseconds = 0.8;

// The sums of one row's pieces. The rows of a batch use it one after another.
struct RowNorm {
  explicit RowNorm(const Shape& shape) : sums((shape.columns + kPiece - 1) / kPiece) {}

  std::vector<double> sums;
  // The sum of squares of the row and its padding, each value multiplied by `prescale`.
  double squares = 0;
  double prescale = 1;
};

// Reports the first value in columns `begin` to `end` that isn't finite.
template <typename In>
void ReportNotFinite(const In* values, int64_t row, int64_t begin, int64_t end, Reporter report) {
  const In* found =
      std::find_if_not(values + begin, values + end, [](In each) { return IsFinite(Widen(each)); });
  if (found != values + end) report(MakeFault(row, found - values, FaultKind::kNotFinite));
}

// Loops that fill `norm` for one row of the launch. The second sum does nothing if the first is
// accurate.
template <typename In>
Loops FindNorm(const Launch& launch, const In* input, int64_t row,
               const std::shared_ptr<RowNorm>& norm) {
  const Shape& shape = launch.shape();
  const In* values = input + row * shape.columns;
  const auto& family = std::get<Normalise>(launch.plan.family());
  Loops loops;
  for (const bool again : {false, true}) {
    const auto sum_piece = [=](int64_t piece, Reporter report) {
      if (again && norm->prescale == 1) return;
      const int64_t begin = piece * kPiece;
      const int64_t count = std::min(kPiece, shape.columns - begin);
      const double sum = SumSquares(values + begin, count, again ? norm->prescale : 1);
      norm->sums[piece] = sum;
      if (again && !IsFinite(sum)) ReportNotFinite(values, row, begin, begin + count, report);
    };
    const auto add_up = [=](int64_t /*index*/, Reporter report) {
      const double prescale = again ? norm->prescale : 1;
      norm->squares = std::accumulate(norm->sums.begin(), norm->sums.end(), 0.0) +
                      PadSquares(shape, family, prescale);
      if (!again) norm->prescale = IsAccurate(norm->squares) ? 1 : Prescale(norm->squares);
      if (again) norm->squares = JudgeSquares(family, norm->squares, prescale, row, report);
    };
    const int64_t pieces = std::ssize(norm->sums);
    loops.push_back(Parallel(*launch.pool, pieces, kValueNanoseconds * kPiece, sum_piece));
    loops.push_back(Parallel(*launch.pool, 1, static_cast<double>(pieces), add_up));
  }
  return loops;
}

}  // namespace ketstream::kernels::cpu
