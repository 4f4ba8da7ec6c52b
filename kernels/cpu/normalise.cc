// The normalise family on the CPU.
#include "kernels/cpu/long_row.h"

namespace ketstream::kernels::cpu {
namespace {

template <typename In, typename Real>
class Rows {
 public:
  Rows(Launch launch, const Normalise& family, const In* input, Complex<Real>* output)
      : launch_(std::move(launch)), family_(family), input_(input), output_(output) {}

  Loop All() const {
    const Shape& shape = launch_.shape();
    if (shape.qubits > kCachedQubits) {
      return Repeat(shape.rows, [*this, norm = std::make_shared<RowNorm>(shape)](int64_t row) {
        return Long(row, norm);
      });
    }
    const auto values = static_cast<double>(shape.columns + shape.amplitudes());
    return Parallel(*launch_.pool, shape.rows, 10 + kValueNanoseconds * values,
                    [*this](int64_t row, Reporter report) {
                      Write(row, DivisorOf(row, report), 0, launch_.shape().amplitudes());
                    });
  }

 private:
  const In* Values(int64_t row) const { return input_ + row * launch_.shape().columns; }

  Loops Long(int64_t row, const std::shared_ptr<RowNorm>& norm) const {
    Loops loops = FindNorm(launch_, input_, row, norm);
    loops.push_back(Parallel(
        *launch_.pool, launch_.shape().amplitudes() / kPiece, 2 * kValueNanoseconds * kPiece,
        [*this, row, norm](int64_t piece, Reporter /*report*/) {
          Write(row, {norm->squares, norm->prescale}, piece * kPiece, (piece + 1) * kPiece);
        }));
    return loops;
  }

  Divisor DivisorOf(int64_t row, Reporter report) const {
    const Shape& shape = launch_.shape();
    const auto sum_squares = [&](double prescale) {
      double sum = 0;
      for (int64_t begin = 0; begin < shape.columns; begin += kPiece) {
        sum += SumSquares(Values(row) + begin, std::min(kPiece, shape.columns - begin), prescale);
      }
      return sum + PadSquares(shape, family_, prescale);
    };
    double squares = sum_squares(1);
    if (IsAccurate(squares)) return {JudgeSquares(family_, squares, 1, row, report), 1};
    const double prescale = Prescale(squares);
    squares = sum_squares(prescale);
    if (!IsFinite(squares)) ReportNotFinite(Values(row), row, 0, shape.columns, report);
    return {JudgeSquares(family_, squares, prescale, row, report), prescale};
  }

  void Write(int64_t row, Divisor divisor, int64_t begin, int64_t end) const {
    const In* __restrict values = Values(row);
    Complex<Real>* __restrict state = output_ + (row << launch_.shape().qubits);
    const int64_t padding = std::clamp(launch_.shape().columns, begin, end);
    for (int64_t i = begin; i < padding; ++i) state[i] = divisor.Apply<Real>(Widen(values[i]));
    if (padding < end) std::fill(state + padding, state + end, divisor.Apply<Real>(family_.pad));
  }

  Launch launch_;
  Normalise family_;
  const In* input_;
  Complex<Real>* output_;
};

}  // namespace

Loop LoopOf(const Launch& launch, const Normalise& family) {
  return VisitInput(launch.shape().input, launch.input, [&](const auto* input) {
    return VisitOutput(launch.shape().output, launch.output,
                       [&](auto* output) { return Rows(launch, family, input, output).All(); });
  });
}

}  // namespace ketstream::kernels::cpu
