// The normalise family on the CPU.
#include "kernels/cpu/long_row.h"

namespace ketstream::kernels::cpu {
namespace {

template <typename In, typename Real>
class Rows {
 public:
  Rows(Task task, const Normalise& recipe, const In* input, Complex<Real>* output)
      : task_(std::move(task)), recipe_(recipe), input_(input), output_(output) {}

  Loop All() const {
    const Shape& shape = task_.shape();
    if (shape.qubits > kCachedQubits) {
      return Repeat(shape.rows, [*this, norm = std::make_shared<RowNorm>(shape)](int64_t row) {
        return Long(row, norm);
      });
    }
    const auto values = static_cast<double>(shape.columns + shape.amplitudes());
    return Parallel(*task_.pool, shape.rows, 10 + kValueNanoseconds * values,
                    [*this](int64_t row, Reporter report) {
                      Write(row, DivisorOf(row, report), 0, task_.shape().amplitudes());
                    });
  }

 private:
  const In* Values(int64_t row) const { return input_ + row * task_.shape().columns; }

  Loops Long(int64_t row, const std::shared_ptr<RowNorm>& norm) const {
    Loops loops = FindNorm(task_, input_, row, norm);
    loops.push_back(Parallel(
        *task_.pool, task_.shape().amplitudes() / kPiece, 2 * kValueNanoseconds * kPiece,
        [*this, row, norm](int64_t piece, Reporter /*report*/) {
          Write(row, {norm->squares, norm->prescale}, piece * kPiece, (piece + 1) * kPiece);
        }));
    return loops;
  }

  Divisor DivisorOf(int64_t row, Reporter report) const {
    const Shape& shape = task_.shape();
    const auto sum_squares = [&](double prescale) {
      double sum = 0;
      for (int64_t begin = 0; begin < shape.columns; begin += kPiece) {
        sum += SumSquares(Values(row) + begin, std::min(kPiece, shape.columns - begin), prescale);
      }
      return sum + PadSquares(shape, recipe_, prescale);
    };
    double squares = sum_squares(1);
    if (IsAccurate(squares)) return {JudgeSquares(recipe_, squares, 1, row, report), 1};
    const double prescale = Prescale(squares);
    squares = sum_squares(prescale);
    if (!IsFinite(squares)) ReportNotFinite(Values(row), row, 0, shape.columns, report);
    return {JudgeSquares(recipe_, squares, prescale, row, report), prescale};
  }

  void Write(int64_t row, Divisor divisor, int64_t begin, int64_t end) const {
    const In* __restrict values = Values(row);
    Complex<Real>* __restrict state = output_ + (row << task_.shape().qubits);
    const int64_t padding = std::clamp(task_.shape().columns, begin, end);
    for (int64_t i = begin; i < padding; ++i) state[i] = divisor.Apply<Real>(Widen(values[i]));
    if (padding < end) std::fill(state + padding, state + end, divisor.Apply<Real>(recipe_.pad));
  }

  Task task_;
  Normalise recipe_;
  const In* input_;
  Complex<Real>* output_;
};

}  // namespace

Loop LoopOf(const Task& task, const Normalise& recipe) {
  return VisitInput(task.shape().input, task.input, [&](const auto* input) {
    return VisitOutput(task.shape().output, task.output,
                       [&](auto* output) { return Rows(task, recipe, input, output).All(); });
  });
}

}  // namespace ketstream::kernels::cpu
