#include "kernels/compiler/small.h"

#include <cmath>

#include "kernels/compiler/coefficients.h"

namespace ketstream::kernels::circuit {
namespace {

// The real numbers that an executor may keep for each row, beside its states.
constexpr uint64_t kMostSmallNumbers = 1 << 14;

SmallCircuit::Constant ConstantOf(const Matrix& gate) {
  constexpr std::array kPaulis = {kPauliX, kPauliY, kPauliZ};
  SmallCircuit::Constant constant = {gate};
  for (size_t p = 0; p < kPaulis.size(); ++p) {
    const Matrix moved = Times(Times(gate, kPaulis[p]), Inverse(gate));
    constant.rotation[p] = {moved[2].re, moved[2].im, moved[0].re};
  }
  return constant;
}

bool DependsOnRow(const SmallCircuit& small, Source source) {
  return source.table() == Source::Table::kValues &&
         small.value_depends_on_row[source.index()] != 0;
}

void AddGate(const Primitive& primitive, SmallCircuit& small) {
  const auto first = static_cast<uint32_t>(small.factors.size());
  SmallCircuit::Gate gate = {primitive.kind, primitive.target, primitive.controls, first, first};
  const bool is_gadget = primitive.kind == Primitive::Kind::kGadget;
  for (const OneQubitGate& each :
       is_gadget ? GateRun{{Axis::kZ, primitive.angle}} : primitive.run) {
    SmallCircuit::Factor& factor = small.factors.emplace_back(each.axis);
    factor.quarter_turns = static_cast<double>(static_cast<int64_t>(each.angle.turns)) * 0x1p-62;
    factor.begin = small.summands.size();
    for (const Summand& summand : each.angle.summands) {
      small.summands.push_back(summand);
      factor.depends_on_row |= DependsOnRow(small, summand.source);
    }
    factor.end = small.summands.size();
    if (each.axis == Axis::kMatrix) {
      factor.matrix = small.constants.size();
      small.constants.push_back(ConstantOf(each.matrix));
    }
    gate.depends_on_row |= factor.depends_on_row;
    gate.has_gradient |= factor.begin < factor.end;
    ++gate.end;
  }
  small.gates.push_back(gate);
  // Each control halves the amplitudes that a gate touches.
  const double dense = std::ldexp(1, -std::popcount(primitive.controls.mask));
  small.work += is_gadget ? 0.5 : dense * (primitive.kind == Primitive::Kind::kFlip ? 0.5 : 1);
}

}  // namespace

std::optional<SmallCircuit> SmallCircuit::From(const Circuit& circuit,
                                               const LoweredCircuit& lowered) {
  const auto& [expressions, gates] = lowered;
  if (circuit.qubits > kMostSmallQubits || gates.primitives.size() > kMostSmallNumbers ||
      expressions.instructions.size() > kMostSmallNumbers)
    return std::nullopt;
  SmallCircuit small = {.start_gates =
                            static_cast<uint32_t>(gates.start.empty() ? 0 : circuit.qubits)};
  for (const auto& [function, a, b] : expressions.instructions) {
    const bool depends = function == Function::kInput || DependsOnRow(small, a) ||
                         (OperandsOf(function) == 2 && DependsOnRow(small, b));
    small.value_depends_on_row.push_back(depends ? 1 : 0);
  }
  for (uint32_t qubit = 0; qubit < small.start_gates; ++qubit)
    AddGate({.kind = Primitive::Kind::kDense, .target = 1U << qubit, .run = gates.start[qubit]},
            small);
  small.work = 1;  // The start's gates together take as long as one.
  for (const Primitive& primitive : gates.primitives) AddGate(primitive, small);

  // A matrix for each gate, a phasor for each factor, and each value with its gradient.
  const uint64_t numbers = 8 * small.gates.size() + 2 * small.factors.size() +
                           2 * expressions.instructions.size() + circuit.weights;
  if (numbers > kMostSmallNumbers) return std::nullopt;
  return small;
}

uint64_t SmallCircuit::bytes() const {
  return sizeof(*this) + gates.capacity() * sizeof(Gate) + factors.capacity() * sizeof(Factor) +
         summands.capacity() * sizeof(Summand) + constants.capacity() * sizeof(Constant) +
         value_depends_on_row.capacity();
}

}  // namespace ketstream::kernels::circuit
