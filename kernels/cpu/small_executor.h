// Runs a small circuit on one vector of rows at a time: their angles, their states, and the way
// back. kernels/compiler/small_code.h has the tables, and adjoint_code.h the adjoint method.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/backend/job.h"
#include "kernels/cpu/small_state.h"
#include "kernels/math/shape.h"

namespace ketstream::kernels::cpu::small {

using circuit::Function;
using circuit::SmallCode;
using circuit::SmallGate;
using circuit::SmallSweep;
using circuit::Source;

// Evaluates one value for one row. It is kept out of line, because it has every function's code.
[[gnu::noinline]] inline void EvaluateOne(const circuit::Code& code, uint32_t number,
                                          RealInput input, int64_t columns, int64_t row,
                                          circuit::Strided values, const HostReporter* report) {
  circuit::Evaluate(code, number, input, columns, row, values, [&](Fault fault) {
    if (report != nullptr) (*report)(fault);
  });
}

// Likewise, what a value's gradient adds to those of its two operands.
[[gnu::noinline]] inline std::array<double, 2> PassBackOne(Function function, double a, double b,
                                                           double value, double gradient) {
  const circuit::FunctionRow row = TableRow(function, a, b, value);
  return {row.by_a != 0 || !row.has_corner ? gradient * row.by_a : 0, gradient * row.by_b};
}

// One thread's, for some rows of one batch.
template <typename Lanes>
class Executor {
 public:
  using Amplitude = Complex<Lanes>;
  static constexpr int kWidth = kLanes<Lanes>;

  Executor(const SmallCode& small, const Shape& shape)
      : small_(small), code_(small.code), counts_(small.counts), shape_(shape) {
    const auto size = static_cast<uint32_t>(shape.amplitudes());
    // The gaps keep the three arrays from competing for the same sets of the cache.
    const size_t stride = size + 11;
    const size_t complex =
        3 * stride + counts_.factors + counts_.shared_coefficients + counts_.row_coefficients;
    // Each thread keeps this memory, so that a small batch allocates nothing.
    thread_local std::vector<Amplitude> memory;
    const size_t reals = 2 * counts_.values + counts_.weights + counts_.probes;
    memory.resize(std::max(memory.size(), complex + reals / 2 + 1));
    state_ = {memory.data(), size};
    cotangent_ = {memory.data() + stride, size};
    spare_ = {reinterpret_cast<double*>(memory.data() + 2 * stride)};
    phasors_ = memory.data() + 3 * stride;
    coefficients_ = phasors_ + counts_.factors;
    values_ = {reinterpret_cast<double*>(memory.data() + complex)};
    gradients_ = values_.From(counts_.values);
    probes_ = gradients_.From(counts_.values + counts_.weights);
  }

  State<Lanes> state() const { return state_; }
  State<Lanes> cotangent() const { return cotangent_; }
  LaneArray<Lanes> spare() const { return spare_; }
  // A lane past the batch's end repeats its last row.
  int64_t RowOf(int lane) const { return std::min(first_row_ + lane, shape_.rows - 1); }
  int used_lanes() const {
    return static_cast<int>(std::min<int64_t>(kWidth, shape_.rows - first_row_));
  }

  // One column of the rows, from a row-major array.
  Lanes Gather(RealInput array, int64_t columns, int64_t column) const {
    Lanes lanes = {};
    const auto read = [&](ScalarType type) {
#pragma GCC unroll 8
      for (int lane = 0; lane < kWidth; ++lane)
        lanes[lane] = RealInput{array.data, type}[RowOf(lane) * columns + column];
    };
    array.type == ScalarType::kFloat64 ? read(ScalarType::kFloat64) : read(array.type);
    return lanes;
  }

  // Evaluates the values, the phasors and the coefficients of the rows from `first_row` on. With no
  // `report`, an earlier kernel has checked the rows.
  void Take(RealInput input, int64_t first_row, const HostReporter* report) {
    const bool is_first = first_row_ < 0;
    first_row_ = first_row;
    // Zero times a number is zero only if the number is finite.
    Lanes zeros = {};
    for (uint32_t i = 0; i < counts_.values; ++i) {
      if (is_first || small_.value_depends_on_row[i] != 0) zeros += 0 * SetValue(i, input, report);
    }
    if (SumOfLanes(zeros) != 0) [[unlikely]] {
      for (uint32_t i = 0; i < counts_.values; ++i) SetValueByLanes(i, input, report);
    }
    for (uint32_t i = 0; i < counts_.factors; ++i) {
      const circuit::Factor& factor = code_.factors[i];
      if (factor.axis == circuit::Axis::kMatrix || !(is_first || factor.depends_on_row)) continue;
      auto angle =
          Broadcast<Lanes>(static_cast<double>(static_cast<int64_t>(factor.turns)) * 0x1p-62);
      for (const circuit::Summand& each : SummandsOf(factor))
        angle += QuarterTurns(double{each.scale} * Read(each.source));
      phasors_[i] = PhasorOf(angle);
    }
    for (uint32_t i = 0; i < (is_first ? counts_.recipes : counts_.row_recipes); ++i)
      SetCoefficients(small_.recipes[i]);
  }

  // Applies the gates, to the state that is there unless the circuit makes its own start.
  void Forward() const {
    if (counts_.start_gates > 0) Start();
    for (uint32_t i = counts_.start_sweeps; i < counts_.sweeps; ++i)
      Apply(small_.sweeps[i], false, state_);
  }

  // Takes the final state and its cotangent back through the gates, and sums the gradients of the
  // weights and of the values. If `to_start`, the two end as they were before the first gate.
  void Backward(bool to_start) const {
    const uint32_t first = to_start ? 0 : counts_.first_probed_sweep;
    for (uint32_t i = counts_.sweeps; i-- > first;) {
      const SmallSweep& sweep = small_.sweeps[i];
      if (sweep.has_probes) Probe(sweep);
      // The start's gates are on different qubits, so all are probed where the last one ends.
      if (i < counts_.start_sweeps || (i == first && !to_start)) continue;
#pragma GCC unroll 1
      for (const State<Lanes> each : {state_, cotangent_}) Apply(sweep, true, each);
    }
    std::fill_n(gradients_.first, (counts_.values + counts_.weights) * kWidth, 0);
    for (uint32_t i = 0; i < counts_.recipes; ++i) AddToFactors(small_.recipes[i]);
    for (uint32_t i = counts_.values; i-- > code_.levels[0];) AddToOperands(i);
  }

  // After Backward.
  Lanes GradientOfWeight(uint32_t weight) const { return gradients_[counts_.values + weight]; }
  Lanes GradientOfValue(uint32_t value) const { return gradients_[value]; }

 private:
  std::span<const circuit::Summand> SummandsOf(const circuit::Factor& factor) const {
    return {code_.summands + factor.first, factor.summands};
  }
  Amplitude* CoefficientsOf(SmallGate gate) const {
    return coefficients_ + gate.coefficient +
           (gate.depends_on_row ? counts_.shared_coefficients : 0);
  }

  Lanes Read(Source source) const {
    if (source.table() == Source::Table::kValues) return values_[source.index()];
    return Broadcast<Lanes>(circuit::Read(code_, {}, source));
  }

  // The commonest functions take whole vectors, and may leave a value that isn't finite.
  Lanes SetValue(uint32_t number, RealInput input, const HostReporter* report) const {
    const auto [function, a, b] = code_.instructions[number];
    if (function == Function::kInput) {
      values_.Set(number, Gather(input, shape_.columns, a.index()));
    } else if (function == Function::kMultiply) {
      values_.Set(number, Read(a) * Read(b));
    } else if (function == Function::kAdd) {
      values_.Set(number, Read(a) + Read(b));
    } else if (function == Function::kSubtract) {
      values_.Set(number, Read(a) - Read(b));
    } else {
      SetValueByLanes(number, input, report);
    }
    return values_[number];
  }

  void SetValueByLanes(uint32_t number, RealInput input, const HostReporter* report) const {
    const int used = small_.value_depends_on_row[number] != 0 ? used_lanes() : 1;
    for (int lane = 0; lane < used; ++lane)
      EvaluateOne(code_, number, input, shape_.columns, RowOf(lane), values_.OfLane(lane), report);
    for (int lane = used; lane < kWidth; ++lane)
      values_.OfLane(lane)[number] = values_.OfLane(used - 1)[number];
  }

  void SetCoefficients(const circuit::SmallRecipe& recipe) const {
    // A gadget's one factor is about Z, so its phasor is this product's first entry.
    circuit::FactorProduct<Lanes> product;
    for (uint32_t i = recipe.begin; i < recipe.end; ++i)
      product.Then(small_, code_.factors[i], phasors_[i]);
    Amplitude* own = CoefficientsOf(recipe.gate);
    own[0] = {product.zero.re, product.zero.im};
    if (!recipe.is_gadget) own[1] = {product.one.re, product.one.im};
    if (recipe.gate.has_determinant) own[2] = {product.determinant.re, product.determinant.im};
  }

  void Start() const {
    const circuit::AddressTable& address = *small_.first_addresses;
    state_[address(0)] = circuit::FactorProduct<Lanes>::Of({1, 0});
    for (uint32_t qubit = 0; qubit < counts_.start_gates; ++qubit) {
      const SmallGate gate = small_.gates[qubit];
      const Amplitude* column = CoefficientsOf(gate);
      for (uint32_t i = 0; i < 1U << qubit; ++i) {
        const uint32_t at = address(i);
        state_[at ^ gate.address_bits] = state_[at] * column[1];
        state_[at] = state_[at] * column[0];
      }
    }
  }

  void Apply(const SmallSweep& sweep, bool inverts, State<Lanes> state) const {
    const auto matrix = [&](size_t i) {
      const Amplitude* own = CoefficientsOf(sweep.matrices[i]);
      return circuit::SmallMatrix<Lanes>::Of(
          sweep.matrices[i], inverts, [&](int k) { return Amplitude{own[k].re, own[k].im}; });
    };
    switch (sweep.kind) {
      case SmallSweep::Kind::kOneMatrix:
        return state.Apply(sweep, std::array{matrix(0)});
      case SmallSweep::Kind::kTwoMatrices:
        return state.Apply(sweep, std::array{matrix(0), matrix(1)});
      case SmallSweep::Kind::kGadgets:
        for (uint32_t i = sweep.begin; i < sweep.end; ++i) {
          const Amplitude& phasor = *CoefficientsOf(small_.gates[i]);
          state.ApplyGadget({phasor.re, inverts ? -phasor.im : phasor.im},
                            small_.gates[i].address_bits);
        }
    }
  }

  void Probe(const SmallSweep& sweep) const {
    const auto keep = [&](const auto& probes) {
#pragma GCC unroll 2
      for (size_t i = 0; i < probes.size(); ++i) {
        if (sweep.matrices[i].probe == SmallGate::kNoProbes) continue;
#pragma GCC unroll 4
        for (uint32_t k = 0; k < circuit::kProbesOfQubit; ++k)
          probes_.Set(sweep.matrices[i].probe + k, probes[i].sums[k]);
      }
    };
    switch (sweep.kind) {
      case SmallSweep::Kind::kOneMatrix:
        return keep(state_.template Probe<1>(sweep, cotangent_));
      case SmallSweep::Kind::kTwoMatrices:
        return keep(state_.template Probe<2>(sweep, cotangent_));
      case SmallSweep::Kind::kGadgets:
        // No gadget changes these products.
        for (uint32_t i = 0; i < state_.size; ++i)
          spare_.Set(i, circuit::Cross(cotangent_[i], state_[i]));
        for (uint32_t i = sweep.begin; i < sweep.end; ++i)
          probes_.Set(small_.gates[i].probe,
                      state_.SignedSum(small_.gates[i].address_bits, spare_));
    }
  }

  void AddToFactors(const circuit::SmallRecipe& recipe) const {
    const uint32_t first = recipe.gate.probe;
    if (first == SmallGate::kNoProbes) return;
    const auto add = [&](uint32_t factor, Lanes gradient) {
      for (const circuit::Summand& each : SummandsOf(code_.factors[factor]))
        AddTo(each.source, double{each.scale} * gradient);
    };
    if (recipe.is_gadget) return add(recipe.begin, probes_[first]);
    const circuit::SmallProbes<Lanes> probes = {
        {probes_[first], probes_[first + 1], probes_[first + 2], probes_[first + 3]}};
    const auto phasor_of = [&](uint32_t i, const circuit::Factor& /*factor*/) {
      return Amplitude{phasors_[i].re, phasors_[i].im};
    };
    probes.ForGradients(small_, recipe, phasor_of, add);
  }

  // The chain rule, for one instruction.
  void AddToOperands(uint32_t number) const {
    const auto [function, a, b] = code_.instructions[number];
    const Lanes gradient = gradients_[number];
    Lanes of_a = gradient;
    Lanes of_b = function == Function::kSubtract ? -gradient : gradient;
    if (function == Function::kMultiply) {
      of_a = gradient * Read(b);
      of_b = gradient * Read(a);
    } else if (function != Function::kAdd && function != Function::kSubtract) {
      for (int lane = 0; lane < used_lanes(); ++lane) {
        const circuit::Strided values = values_.OfLane(lane);
        const auto [to_a, to_b] =
            PassBackOne(function, circuit::Read(code_, values, a), circuit::Read(code_, values, b),
                        values[number], gradients_.OfLane(lane)[number]);
        spare_.OfLane(lane)[0] = to_a;
        spare_.OfLane(lane)[1] = to_b;
      }
      of_a = spare_[0];
      of_b = spare_[1];
    }
    AddTo(a, of_a);
    if (OperandsOf(function) == 2) AddTo(b, of_b);
  }

  void AddTo(Source source, Lanes gradient) const {
    if (source.table() == Source::Table::kValues) gradients_.Add(source.index(), gradient);
    if (source.table() == Source::Table::kWeights)
      gradients_.Add(counts_.values + source.index(), gradient);
  }

  const SmallCode& small_;
  const circuit::Code& code_;
  const circuit::SmallCounts counts_;
  const Shape shape_;
  // The first of the rows, or -1 before any.
  int64_t first_row_ = -1;
  State<Lanes> state_;
  State<Lanes> cotangent_;
  // Two numbers for each amplitude.
  LaneArray<Lanes> spare_;
  // One for each factor.
  Amplitude* phasors_;
  // The coefficients that all rows share, and then the rows' own.
  Amplitude* coefficients_;
  LaneArray<Lanes> values_;
  // The values' gradients, and then the weights'.
  LaneArray<Lanes> gradients_;
  LaneArray<Lanes> probes_;
};

}  // namespace ketstream::kernels::cpu::small
