// The normalise family on the CPU. A row is summed in pieces of a fixed size, so the order of
// additions doesn't depend on the threads.
#include <numeric>
#include <vector>

#include "kernels/cpu/families.h"
#include "kernels/cpu/squares.h"

namespace ketstream::kernels::cpu {
namespace {

constexpr int kPieceBits = 14;
constexpr int64_t kPiece = int64_t{1} << kPieceBits;

template <typename In, typename Real>
class Rows {
 public:
  Rows(const Task& task, const Normalise& recipe, const In* input, Complex<Real>* output)
      : task_(task), recipe_(recipe), input_(input), output_(output) {}

  void Run() const {
    const Shape& shape = task_.shape;
    if (shape.qubits <= kPieceBits) {
      ParallelFor(*task_.pool, shape.rows, shape.qubits, [&](int64_t row) { RunShort(row); });
    } else {
      ForEachRow(task_, [&](int64_t row, ThreadPool& pool) { RunLong(row, pool); });
    }
  }

 private:
  const In* Values(int64_t row) const { return input_ + row * task_.shape.columns; }

  void RunShort(int64_t row) const {
    const Divisor divisor = DivisorOf(row, [&](double prescale) {
      return SumSquares(Values(row), task_.shape.columns, prescale);
    });
    Write(row, divisor, 0, task_.shape.amplitudes());
  }

  void RunLong(int64_t row, ThreadPool& pool) const {
    const int64_t columns = task_.shape.columns;
    std::vector<double> sums((columns + kPiece - 1) / kPiece);
    const Divisor divisor = DivisorOf(row, [&](double prescale) {
      ParallelFor(pool, std::ssize(sums), kPieceBits, [&](int64_t piece) {
        const int64_t begin = piece * kPiece;
        sums[piece] = SumSquares(Values(row) + begin, std::min(kPiece, columns - begin), prescale);
      });
      return std::accumulate(sums.begin(), sums.end(), 0.0);
    });
    ParallelFor(pool, task_.shape.amplitudes() / kPiece, kPieceBits,
                [&](int64_t piece) { Write(row, divisor, piece * kPiece, (piece + 1) * kPiece); });
  }

  template <typename Sum>
  Divisor DivisorOf(int64_t row, Sum sum_squares) const {
    const Shape& shape = task_.shape;
    double squares = sum_squares(1) + PadSquares(shape, recipe_, 1);
    if (IsAccurate(squares)) return {squares, 1};
    const double prescale = Prescale(squares);
    squares = sum_squares(prescale) + PadSquares(shape, recipe_, prescale);
    if (squares == 0) task_.report(MakeFault(row, 0, FaultKind::kZeroNorm));
    for (int64_t column = 0; column < shape.columns && !IsFinite(squares); ++column) {
      if (IsFinite(Widen(Values(row)[column]))) continue;
      task_.report(MakeFault(row, column, FaultKind::kNotFinite));
      break;
    }
    return {squares, prescale};
  }

  void Write(int64_t row, Divisor divisor, int64_t begin, int64_t end) const {
    const In* __restrict values = Values(row);
    Complex<Real>* __restrict state = output_ + (row << task_.shape.qubits);
    const int64_t padding = std::clamp(task_.shape.columns, begin, end);
    for (int64_t i = begin; i < padding; ++i) state[i] = divisor.Apply<Real>(Widen(values[i]));
    if (padding < end) std::fill(state + padding, state + end, divisor.Apply<Real>(recipe_.pad));
  }

  const Task& task_;
  Normalise recipe_;
  const In* input_;
  Complex<Real>* output_;
};

}  // namespace

void Run(const Task& task, const Normalise& recipe) {
  VisitInput(task.shape.input, task.input, [&](const auto* input) {
    VisitOutput(task.shape.output, task.output,
                [&](auto* output) { Rows(task, recipe, input, output).Run(); });
  });
}

}  // namespace ketstream::kernels::cpu
