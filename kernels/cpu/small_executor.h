// Runs a small circuit on four rows at a time: their angles, their states, and the way back.
// kernels/compiler/small.h has the gates' list, and adjoint_code.h the adjoint method.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/backend/job.h"
#include "kernels/compiler/small.h"
#include "kernels/cpu/small_state.h"
#include "kernels/math/shape.h"

namespace ketstream::kernels::cpu::small {

using circuit::Axis;
using circuit::Function;
using circuit::SmallCircuit;
using circuit::Source;
using Kind = circuit::Primitive::Kind;

// One thread's, for some rows of one batch.
class Executor {
 public:
  // `code` has the circuit's expressions and the batch's weights.
  Executor(const SmallCircuit& circuit, const circuit::Code& code, const Shape& shape,
           uint64_t weights)
      : circuit_(circuit),
        code_(code),
        shape_(shape),
        values_count_(circuit.value_depends_on_row.size()) {
    const auto size = static_cast<uint32_t>(shape.amplitudes());
    gradients_count_ = values_count_ + weights;
    // Each thread keeps this memory, so that a small batch allocates nothing.
    thread_local std::vector<Amplitude> memory;
    const size_t complex = 3 * size_t{size} + circuit.factors.size() + 4 * circuit.gates.size();
    memory.resize(std::max(memory.size(), complex + (values_count_ + gradients_count_) / 2 + 1));
    state_ = {memory.data(), size};
    cotangent_ = {state_.amplitudes + size, size};
    spare_ = {reinterpret_cast<double*>(cotangent_.amplitudes + size)};
    phasors_ = memory.data() + 3 * size_t{size};
    matrices_ = reinterpret_cast<LaneMatrix*>(phasors_ + circuit.factors.size());
    values_ = {reinterpret_cast<double*>(memory.data() + complex)};
    gradients_ = {values_.first + values_count_ * kLanes};
  }

  State state() const { return state_; }
  State cotangent() const { return cotangent_; }
  LaneArray spare() const { return spare_; }
  // A lane past the batch's end repeats its last row.
  int64_t RowOf(int lane) const { return std::min(first_row_ + lane, shape_.rows - 1); }
  int used_lanes() const {
    return static_cast<int>(std::min<int64_t>(kLanes, shape_.rows - first_row_));
  }

  // Evaluates the values, the phasors and the matrices of the four rows from `first_row` on.
  void Take(RealInput input, int64_t first_row, HostReporter report) {
    const bool is_first = first_row_ < 0;
    first_row_ = first_row;
    for (uint32_t i = 0; i < values_count_; ++i) {
      if (is_first || circuit_.value_depends_on_row[i] != 0) EvaluateValue(i, input, report);
    }
    for (size_t i = 0; i < circuit_.factors.size(); ++i) {
      const SmallCircuit::Factor& factor = circuit_.factors[i];
      if (factor.axis == Axis::kMatrix || !(is_first || factor.depends_on_row)) continue;
      Lanes angle = Broadcast(factor.quarter_turns);
      for (const circuit::Summand& each : SummandsOf(factor))
        angle += QuarterTurns(double{each.scale} * Read(each.source));
      phasors_[i] = PhasorOf(angle);
    }
    for (size_t i = 0; i < circuit_.gates.size(); ++i) {
      const SmallCircuit::Gate& gate = circuit_.gates[i];
      if (gate.kind == Kind::kDense && (is_first || gate.depends_on_row))
        matrices_[i] = ProductOf(gate);
    }
  }

  // Applies the gates, to the state that is there unless the circuit makes its own start.
  void Forward() const {
    if (circuit_.start_gates > 0) state_[0] = Broadcast({1, 0});
    for (uint32_t qubit = 0; qubit < circuit_.start_gates; ++qubit) {
      const LaneMatrix m = matrices_[qubit];
      for (uint32_t i = 0; i < 1U << qubit; ++i) {
        state_[i | 1U << qubit] = state_[i] * m[2];
        state_[i] = state_[i] * m[0];
      }
    }
    for (size_t i = circuit_.start_gates; i < circuit_.gates.size(); ++i) Apply(i, false, state_);
  }

  // Takes the final state and its cotangent back through the gates, and sums the gradients of the
  // weights and of the values. If `to_start`, the two end as they were before the first gate.
  void Backward(bool to_start) const {
    std::fill_n(gradients_.first, gradients_count_ * kLanes, 0);
    const auto first = static_cast<size_t>(
        std::ranges::find_if(circuit_.gates, &SmallCircuit::Gate::has_gradient) -
        circuit_.gates.begin());
    for (size_t i = circuit_.gates.size(); i-- > (to_start ? 0 : first);) {
      const SmallCircuit::Gate& gate = circuit_.gates[i];
      if (gate.has_gradient && gate.kind == Kind::kGadget) {
        AddToSummands(circuit_.factors[gate.begin],
                      state_.ProbeGadget(cotangent_, gate.controls.mask, spare_));
      } else if (gate.has_gradient) {
        AddToFactors(gate, state_.Probe(cotangent_, gate.target, gate.controls));
      }
      // The start's gates are on different qubits, so all are probed where the last one ends.
      if (i < circuit_.start_gates || (i == first && !to_start)) continue;
      for (const State each : {state_, cotangent_}) Apply(i, true, each);
    }
    for (uint32_t i = values_count_; i-- > code_.levels[0];) AddToOperands(i);
  }

  // After Backward.
  Lanes GradientOfWeight(uint32_t weight) const { return gradients_[values_count_ + weight]; }
  Lanes GradientOfValue(uint32_t value) const { return gradients_[value]; }

 private:
  std::span<const circuit::Summand> SummandsOf(const SmallCircuit::Factor& factor) const {
    return {circuit_.summands.data() + factor.begin, factor.end - factor.begin};
  }

  Lanes Read(Source source) const {
    if (source.table() == Source::Table::kValues) return values_[source.index()];
    return Broadcast(circuit::Read(code_, {}, source));
  }

  // Calls `visit(row, lane)` with each lane's row of the functions' table. The commonest functions
  // are given as constants, so that their lanes take no branch.
  template <typename Visit>
  void ForTableRows(uint32_t number, Visit visit) const {
    const circuit::Instruction instruction = code_.instructions[number];
    const Lanes a = Read(instruction.a);
    const Lanes b = Read(instruction.b);
    const Lanes value = values_[number];
    const auto with = [&](Function function) {
#pragma GCC unroll 4
      for (int lane = 0; lane < kLanes; ++lane)
        visit(TableRow(function, a[lane], b[lane], value[lane]), lane);
    };
    if (instruction.function == Function::kMultiply) return with(Function::kMultiply);
    if (instruction.function == Function::kAdd) return with(Function::kAdd);
    with(instruction.function);
  }

  void EvaluateValue(uint32_t number, RealInput input, HostReporter report) const {
    const circuit::Instruction instruction = code_.instructions[number];
    Lanes value = {};
    if (instruction.function == Function::kInput) {
#pragma GCC unroll 4
      for (int lane = 0; lane < kLanes; ++lane)
        value[lane] = input[RowOf(lane) * shape_.columns + instruction.a.index()];
    } else {
      ForTableRows(number,
                   [&](const circuit::FunctionRow& row, int lane) { value[lane] = row.value; });
    }
    values_.Set(number, value);
    // Zero times a number is zero only if the number is finite.
    const Lanes zeros = value * 0;
    if (zeros[0] + zeros[1] + zeros[2] + zeros[3] == 0) [[likely]]
      return;
    for (int lane = 0; lane < kLanes; ++lane)
      circuit::Evaluate(code_, number, input, shape_.columns, RowOf(lane), values_.OfLane(lane),
                        report);
  }

  // The product of a dense gate's factors. Each acts on the two columns of the product so far.
  LaneMatrix ProductOf(const SmallCircuit::Gate& gate) const {
    LaneMatrix m = {Broadcast({1, 0}), Amplitude{}, Amplitude{}, Broadcast({1, 0})};
    for (uint32_t i = gate.begin; i < gate.end; ++i) {
#pragma GCC unroll 2
      for (int column = 0; column < 2; ++column) ApplyFactor(i, m[column], m[2 + column]);
    }
    return m;
  }

  void ApplyFactor(uint32_t number, Amplitude& zero, Amplitude& one) const {
    const SmallCircuit::Factor& factor = circuit_.factors[number];
    const Amplitude& phasor = phasors_[number];
    const Amplitude a = {zero.re, zero.im};
    const Amplitude b = {one.re, one.im};
    switch (factor.axis) {
      case Axis::kX:
        zero = a * phasor.re + TimesI(b) * phasor.im;
        one = b * phasor.re + TimesI(a) * phasor.im;
        break;
      case Axis::kY:
        zero = a * phasor.re + b * phasor.im;
        one = b * phasor.re - a * phasor.im;
        break;
      case Axis::kZ:
        zero = a * phasor;
        one = b * Conjugate(phasor);
        break;
      case Axis::kPhase:
        one = b * phasor;
        break;
      case Axis::kMatrix: {
        const circuit::Matrix& m = circuit_.constants[factor.matrix].matrix;
        zero = Broadcast(m[0]) * a + Broadcast(m[1]) * b;
        one = Broadcast(m[2]) * a + Broadcast(m[3]) * b;
      }
    }
  }

  void Apply(size_t number, bool inverts, State state) const {
    const SmallCircuit::Gate& gate = circuit_.gates[number];
    const LaneMatrix& m = matrices_[number];
    switch (gate.kind) {
      case Kind::kDense:
        if (!inverts) return state.Apply(m, gate.target, gate.controls);
        return state.Apply({Conjugate(m[0]), Conjugate(m[2]), Conjugate(m[1]), Conjugate(m[3])},
                           gate.target, gate.controls);
      case Kind::kFlip:
        return state.Flip(gate.target, gate.controls);
      case Kind::kGadget:
        return state.ApplyGadget(inverts ? Conjugate(phasors_[gate.begin]) : phasors_[gate.begin],
                                 gate.controls.mask);
    }
  }

  // Gives each factor of a dense gate its gradient, from the probes at the gate's end. That of
  // exp(iaP) is P's probe. Going back through a factor rotates the probes as a Bloch vector.
  void AddToFactors(const SmallCircuit::Gate& gate, Probes probes) const {
    Lanes& x = probes.paulis[0];
    Lanes& y = probes.paulis[1];
    Lanes& z = probes.paulis[2];
    const auto rotate = [](Lanes& u, Lanes& v, Amplitude by) {
      const Amplitude turned = Amplitude{u, v} * by;
      u = turned.re;
      v = turned.im;
    };
    for (uint32_t i = gate.end; i-- > gate.begin;) {
      const SmallCircuit::Factor& factor = circuit_.factors[i];
      const Amplitude& phasor = phasors_[i];
      switch (factor.axis) {
        case Axis::kX:
          AddToSummands(factor, x);
          rotate(y, z, phasor * phasor);
          break;
        case Axis::kY:
          AddToSummands(factor, y);
          rotate(z, x, phasor * phasor);
          break;
        case Axis::kZ:
          AddToSummands(factor, z);
          rotate(x, y, phasor * phasor);
          break;
        case Axis::kPhase:
          AddToSummands(factor, (probes.identity - z) / 2);
          rotate(x, y, Conjugate(phasor));
          break;
        case Axis::kMatrix: {
          const auto& r = circuit_.constants[factor.matrix].rotation;
          const auto turned = [&](size_t p) { return r[p][0] * x + r[p][1] * y + r[p][2] * z; };
          probes.paulis = {turned(0), turned(1), turned(2)};
        }
      }
    }
  }

  void AddToSummands(const SmallCircuit::Factor& factor, Lanes gradient) const {
    for (const circuit::Summand& each : SummandsOf(factor))
      AddTo(each.source, double{each.scale} * gradient);
  }

  // The chain rule, for one instruction.
  void AddToOperands(uint32_t number) const {
    const Lanes gradient = gradients_[number];
    Lanes of_a = {};
    Lanes of_b = {};
    ForTableRows(number, [&](const circuit::FunctionRow& row, int lane) {
      if (row.by_a != 0 || !row.has_corner) of_a[lane] = gradient[lane] * row.by_a;
      of_b[lane] = gradient[lane] * row.by_b;
    });
    const circuit::Instruction& instruction = code_.instructions[number];
    AddTo(instruction.a, of_a);
    if (OperandsOf(instruction.function) == 2) AddTo(instruction.b, of_b);
  }

  void AddTo(Source source, Lanes gradient) const {
    if (source.table() == Source::Table::kValues) gradients_.Add(source.index(), gradient);
    if (source.table() == Source::Table::kWeights)
      gradients_.Add(values_count_ + source.index(), gradient);
  }

  const SmallCircuit& circuit_;
  const circuit::Code& code_;
  const Shape& shape_;
  const uint32_t values_count_;
  size_t gradients_count_;
  // The first of the four rows, or -1 before any.
  int64_t first_row_ = -1;
  State state_;
  State cotangent_;
  LaneArray spare_;
  // One for each factor, and one for each gate.
  Amplitude* phasors_;
  LaneMatrix* matrices_;
  LaneArray values_;
  // The values' gradients, and then the weights'.
  LaneArray gradients_;
};

}  // namespace ketstream::kernels::cpu::small
