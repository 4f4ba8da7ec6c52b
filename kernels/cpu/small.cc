// Shares a small circuit's rows among the threads, and moves them in and out of the executor.
#include "kernels/compiler/small.h"

#include "kernels/cpu/executor_costs.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/small_executor.h"

namespace ketstream::kernels::cpu {
namespace {

using Result = SmallRun::Result;

// Does a run on the rows that its executor has taken.
template <typename Lanes>
class SmallRows {
 public:
  SmallRows(const circuit::SmallCode& small, const Shape& shape, const SmallRun& run)
      : small_(small), shape_(shape), run_(run), arrays_(run.arrays), executor_(small, shape) {}

  void Run(int64_t first_row, Reporter report) {
    const bool from_final_states = run_.result == Result::kGradients && run_.terms.empty();
    executor_.Take({arrays_.rows, shape_.input}, first_row, from_final_states ? nullptr : &report);
    if (from_final_states || small_.counts.start_gates == 0)
      Load(arrays_.states, from_final_states, executor_.state());
    from_final_states ? Load(arrays_.cotangents, true, executor_.cotangent()) : executor_.Forward();
    switch (run_.result) {
      case Result::kStates:
        return Store(executor_.state(), true, arrays_.states);
      case Result::kExpectations:
        return Measure();
      case Result::kGradients:
        if (!from_final_states) Observe();
        executor_.Backward(arrays_.stores_start);
        StoreGradients();
        if (!arrays_.stores_start) return;
        Store(executor_.state(), false, arrays_.states);
        Store(executor_.cotangent(), false, arrays_.cotangents);
    }
  }

 private:
  using State = small::State<Lanes>;
  static constexpr int kWidth = small::kLanes<Lanes>;

  uint32_t AddressOf(uint32_t index, bool is_final) const {
    return is_final ? circuit::FinalAddress(index) : (*small_.first_addresses)(index);
  }

  void Load(void* from, bool is_final, State to) const {
    VisitOutput(shape_.output, from, [&](const auto* states) {
      for (uint32_t i = 0; i < to.size; ++i) {
        Complex<Lanes>& amplitude = to[AddressOf(i, is_final)];
        for (int lane = 0; lane < kWidth; ++lane) {
          amplitude.re[lane] = states[executor_.RowOf(lane) * to.size + i].re;
          amplitude.im[lane] = states[executor_.RowOf(lane) * to.size + i].im;
        }
      }
    });
  }

  void Store(State from, bool is_final, void* to) const {
    VisitOutput(shape_.output, to, [&]<typename Real>(Complex<Real>* states) {
      Complex<Real>* first = states + executor_.RowOf(0) * from.size;
      const int used = executor_.used_lanes();
      for (uint32_t i = 0; i < from.size; ++i) {
        const Complex<Lanes>& amplitude = from[AddressOf(i, is_final)];
        for (int lane = 0; lane < used; ++lane)
          first[lane * from.size + i] =
              Cast<Real, double>({amplitude.re[lane], amplitude.im[lane]});
      }
    });
  }

  // Sets one column of the rows, in a row-major array of real numbers.
  void Scatter(Lanes lanes, AnyArray to, int64_t columns, int64_t column) const {
    const int64_t first = executor_.RowOf(0) * columns + column;
    for (int lane = 0, used = executor_.used_lanes(); lane < used; ++lane)
      to.Set(first + lane * columns, {lanes[lane], 0});
  }

  int64_t observables() const { return run_.terms.back().observable + 1; }

  void Measure() const {
    executor_.state().Measure(run_.terms, executor_.spare(), [&](uint32_t observable, Lanes sum) {
      const auto least = small::Broadcast<Lanes>(run_.bounds[observable].least);
      const auto most = small::Broadcast<Lanes>(run_.bounds[observable].most);
      sum = sum < least ? least : sum;
      Scatter(sum > most ? most : sum, {arrays_.expectations, EntryType(shape_)}, observables(),
              observable);
    });
  }

  // The cotangents c_k of <psi|H_k|psi> give the state the cotangent 2 sum_k c_k H_k psi.
  void Observe() const {
    const RealInput given = {arrays_.given, EntryType(shape_)};
    const auto weight = [&](uint32_t observable) {
      return 2 * executor_.Gather(given, observables(), observable);
    };
    executor_.state().Observe(run_.terms, weight, executor_.spare(), executor_.cotangent());
    // Double precision needs no scale.
    std::fill_n(arrays_.sizes + executor_.RowOf(0), executor_.used_lanes(), 0);
  }

  void StoreGradient(uint32_t number, Lanes gradient) const {
    double* first = arrays_.gradients + number * shape_.rows + executor_.RowOf(0);
    if (executor_.used_lanes() == kWidth) return small::LaneArray<Lanes>{first}.Set(0, gradient);
    for (int lane = 0; lane < executor_.used_lanes(); ++lane) first[lane] = gradient[lane];
  }

  void StoreGradients() const {
    const uint32_t weights = small_.counts.weights;
    for (uint32_t i = 0; i < weights; ++i) StoreGradient(i, executor_.GradientOfWeight(i));
    const circuit::GradientOffsets& offsets = small_.adjoint.gradients;
    const uint32_t columns = offsets.end - offsets.columns;
    // Without an amplitude start, value k reads column k.
    if (arrays_.row_gradient != nullptr) {
      Lanes unscale = {};
      for (int lane = 0; lane < kWidth; ++lane)
        unscale[lane] = CotangentScales{arrays_.sizes}.Of(executor_.RowOf(lane), -1);
      for (uint32_t k = 0; k < columns; ++k) {
        Scatter(executor_.GradientOfValue(k) * unscale, {arrays_.row_gradient, shape_.input},
                shape_.columns, k);
      }
      return;
    }
    // With one, several values may read the same column.
    for (uint32_t k = 0; k < columns; ++k) StoreGradient(weights + k, Lanes{});
    for (uint32_t i = 0; i < small_.code.levels[0]; ++i) {
      const uint32_t number = weights + small_.code.instructions[i].a.index();
      double* first = arrays_.gradients + number * shape_.rows + executor_.RowOf(0);
      const Lanes gradient = executor_.GradientOfValue(i);
      for (int lane = 0; lane < executor_.used_lanes(); ++lane) first[lane] += gradient[lane];
    }
  }

  const circuit::SmallCode& small_;
  const Shape& shape_;
  const SmallRun& run_;
  const SmallRun::Arrays& arrays_;
  small::Executor<Lanes> executor_;
};

// Does the rows from `begin` up to `end`, in the widest vectors that this processor has.
void RunRows(const circuit::SmallCode& small, const Shape& shape, const SmallRun& run,
             int64_t begin, int64_t end, Reporter report) {
  const auto in = [&]<typename Lanes>(Lanes* /*type*/) {
    return [&] {
      SmallRows<Lanes> rows(small, shape, run);
      for (int64_t row = begin; row < end; row += small::kLanes<Lanes>) rows.Run(row, report);
    };
  };
  const auto in_fours = in(static_cast<small::FourLanes*>(nullptr));
#ifdef __x86_64__
  if (__builtin_cpu_supports("x86-64-v4"))
    return WithAvx512(in(static_cast<small::EightLanes*>(nullptr)));
  if (__builtin_cpu_supports("x86-64-v3")) return WithAvx2(in_fours);
#endif
  in_fours();
}

}  // namespace

Loops Backend::RunSmall(const Plan& plan, const SmallRun& run) const {
  constexpr int64_t kRows = small::kLanes<small::EightLanes>;
  const auto body = [plan, run](int64_t begin, int64_t end, Reporter report) {
    const circuit::SmallCircuit& circuit = *plan.program->small;
    RunRows(circuit.At(circuit.tables().data(), plan.weight_values().data()), plan.shape, run,
            begin * kRows, std::min(end * kRows, plan.shape.rows), report);
  };
  return Only(InShares(pool_, CeilDiv(plan.shape.rows, kRows),
                       kRows * SmallNanoseconds(plan, run.result, run.terms.size()), body));
}

}  // namespace ketstream::kernels::cpu
