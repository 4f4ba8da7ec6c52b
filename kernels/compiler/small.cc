#include "kernels/compiler/small.h"

#include <algorithm>
#include <cmath>

#include "kernels/compiler/address_map.h"
#include "kernels/compiler/adjoint.h"
#include "kernels/compiler/coefficients.h"

namespace ketstream::kernels::circuit {
namespace {

// The real numbers that an executor may keep for each row, beside its states. The limit also lets
// the tables count in 16 bits.
constexpr uint64_t kMostSmallNumbers = 1 << 14;

// A matrix for each gate, a phasor for each factor, and each value with its gradient.
uint64_t NumbersOf(const Circuit& circuit, const LoweredCircuit& lowered) {
  uint64_t numbers = 2 * lowered.expressions.instructions.size() + circuit.weights;
  for (const GateRun& run : lowered.gates.start) numbers += 8 + 2 * run.size();
  for (const Primitive& each : lowered.gates.primitives)
    numbers += 8 + 2 * (each.target == 0 ? 1 : each.run.size());
  return numbers;
}

SmallConstant ConstantOf(const Matrix& gate) {
  constexpr std::array kPaulis = {kPauliX, kPauliY, kPauliZ};
  SmallConstant constant = {gate, gate[0] * gate[3] - gate[1] * gate[2]};
  for (size_t p = 0; p < kPaulis.size(); ++p) {
    const Matrix moved = Times(Times(gate, kPaulis[p]), Inverse(gate));
    constant.rotation[p] = {moved[2].re, moved[2].im, moved[0].re};
  }
  return constant;
}

bool IsPlainMatrix(const Primitive& primitive) {
  return primitive.kind == Primitive::Kind::kDense && primitive.reads() == 0;
}

// Moves a later matrix next to the first primitive, if one can share its sweep, and returns whether
// it did.
bool BringPartner(std::span<Primitive> primitives) {
  if (!IsPlainMatrix(primitives.front())) return false;
  uint32_t used = 0;
  for (auto each = primitives.begin(); each != primitives.end(); ++each) {
    if (used != 0 && IsPlainMatrix(*each) && (each->target & used) == 0) {
      std::rotate(primitives.begin() + 1, each, each + 1);
      return true;
    }
    used |= each->target | each->reads();
  }
  return false;
}

struct SmallTables {
  SmallTables(int width, const LoweredCircuit& lowered)
      : qubits(width), map(width, lowered.gates.primitives) {
    for (const auto& [function, a, b] : lowered.expressions.instructions) {
      const bool depends = function == Function::kInput || DependsOnRow(a) ||
                           (OperandsOf(function) == 2 && DependsOnRow(b));
      value_depends_on_row.push_back(depends ? 1 : 0);
    }
    if (!lowered.gates.start.empty()) AddStart(lowered.gates.start);
    std::vector<Primitive> primitives = lowered.gates.primitives;
    for (std::span<Primitive> rest = primitives; !rest.empty();) rest = rest.subspan(AddNext(rest));
    const auto shared = std::ranges::stable_partition(
        recipes, [](const SmallRecipe& each) { return each.gate.depends_on_row; });
    counts.values = value_depends_on_row.size();
    counts.levels = lowered.expressions.levels.size();
    counts.factors = factors.size();
    counts.recipes = recipes.size();
    counts.row_recipes = recipes.size() - shared.size();
    counts.sweeps = sweeps.size();
    counts.first_probed_sweep =
        std::ranges::find_if(sweeps, &SmallSweep::has_probes) - sweeps.begin();
  }

  bool DependsOnRow(Source source) const {
    return source.table() == Source::Table::kValues && value_depends_on_row[source.index()] != 0;
  }

  void AddStart(std::span<const GateRun> runs) {
    std::vector<Primitive> start;
    start.reserve(qubits);
    for (int qubit = 0; qubit < qubits; ++qubit)
      start.push_back({.kind = Primitive::Kind::kDense, .target = 1U << qubit, .run = runs[qubit]});
    for (int first = 0; first < qubits; first += 2) {
      const int count = std::min(2, qubits - first);
      AddMatrices(std::span(start).subspan(first, count));
      std::copy_n(sweeps.back().matrices.begin(), count, std::back_inserter(gates));
    }
    counts.start_gates = qubits;
    counts.start_sweeps = sweeps.size();
  }

  // Takes the primitives of one sweep, or one flip, and returns how many those were.
  size_t AddNext(std::span<Primitive> rest) {
    if (rest.front().is_linear()) {
      map.Flip(rest.front());
      return 1;
    }
    switch (rest.front().kind) {
      case Primitive::Kind::kFlip:
        rest.front().run = {{.matrix = kPauliX}};
        break;
      case Primitive::Kind::kDense:
        break;
      case Primitive::Kind::kGadget:
        return AddGadgets({rest.begin(), std::ranges::find_if(rest, &Primitive::target)});
    }
    const size_t count = BringPartner(rest) ? 2 : 1;
    AddMatrices(rest.first(count));
    work.matrices += std::ldexp(count, -std::popcount(rest.front().reads()));
    return count;
  }

  void AddMatrices(std::span<const Primitive> matrices) {
    SmallSweep sweep = {matrices.size() == 1 ? SmallSweep::Kind::kOneMatrix
                                             : SmallSweep::Kind::kTwoMatrices};
    Controls fixed = matrices.front().controls;
    for (size_t i = 0; i < matrices.size(); ++i) {
      const bool varies = std::ranges::any_of(
          matrices[i].run, [](const OneQubitGate& each) { return !each.angle.summands.empty(); });
      sweep.matrices.at(i) = AddRecipe(matrices[i].run, map.ChangeOf(matrices[i].target),
                                       varies ? counts.probes : SmallGate::kNoProbes, false);
      counts.probes += varies ? kProbesOfQubit : 0;
      sweep.has_probes |= varies;
      fixed.mask |= matrices[i].target;
    }
    sweep.groups = 1U << (qubits - std::popcount(fixed.mask));
    sweep.addresses = map.Where(fixed);
    sweeps.push_back(sweep);
  }

  size_t AddGadgets(std::span<Primitive> gadgets) {
    const SmallSweep sweep = {
        .kind = SmallSweep::Kind::kGadgets,
        .has_probes = std::ranges::any_of(
            gadgets, [](const auto& each) { return !each.angle.summands.empty(); }),
        .begin = static_cast<uint16_t>(gates.size()),
        .end = static_cast<uint16_t>(gates.size() + gadgets.size())};
    for (Primitive& each : gadgets) {
      map.Translate(each);
      gates.push_back(AddRecipe({{Axis::kZ, each.angle}}, each.reads(),
                                sweep.has_probes ? counts.probes++ : SmallGate::kNoProbes, true));
    }
    counts.probes = RoundUp(counts.probes, SmallSweep::kGadgetsAtOnce);
    sweeps.push_back(sweep);
    work.gadgets += static_cast<double>(gadgets.size());
    return gadgets.size();
  }

  SmallGate AddRecipe(const GateRun& run, uint16_t address_bits, uint16_t probe, bool is_gadget) {
    SmallGate gate = {.probe = probe, .address_bits = address_bits};
    const auto begin = static_cast<uint16_t>(factors.size());
    for (const auto& [axis, angle, matrix] : run) {
      const bool is_constant = axis == Axis::kMatrix;
      const bool depends_on_row = std::ranges::any_of(
          angle.summands, [&](const Summand& each) { return DependsOnRow(each.source); });
      factors.push_back(
          {.turns = angle.turns,
           .first = static_cast<uint32_t>(is_constant ? constants.size() : summands.size()),
           .summands = static_cast<uint8_t>(angle.summands.size()),
           .axis = axis,
           .depends_on_row = depends_on_row});
      summands.insert(summands.end(), angle.summands.begin(), angle.summands.end());
      if (is_constant) constants.push_back(ConstantOf(matrix));
      gate.depends_on_row |= depends_on_row;
      gate.has_determinant |= is_constant || axis == Axis::kPhase;
      work.row_factors += depends_on_row ? 1 : 0;
    }
    uint32_t& next = gate.depends_on_row ? counts.row_coefficients : counts.shared_coefficients;
    gate.coefficient = next;
    next += (is_gadget ? 1 : 2) + (gate.has_determinant ? 1 : 0);
    recipes.push_back({gate, begin, static_cast<uint16_t>(factors.size()), is_gadget});
    return gate;
  }

  const int qubits;
  AddressMap map;
  const std::array<AddressTable, 1> first_addresses = {map.OfAmplitudes()};
  SmallCounts counts;
  SmallCircuit::Work work;
  std::vector<uint8_t> value_depends_on_row;
  std::vector<Summand> summands;
  std::vector<Factor> factors;
  std::vector<SmallConstant> constants;
  std::vector<SmallRecipe> recipes;
  std::vector<SmallGate> gates;
  std::vector<SmallSweep> sweeps;
};

}  // namespace

std::optional<SmallCircuit> SmallCircuit::From(const Circuit& circuit,
                                               const LoweredCircuit& lowered) {
  if (circuit.qubits > kMostSmallQubits || NumbersOf(circuit, lowered) > kMostSmallNumbers)
    return std::nullopt;
  const Expressions& expressions = lowered.expressions;
  const SmallTables tables(static_cast<int>(circuit.qubits), lowered);
  SmallCircuit out;
  out.counts_ = tables.counts;
  out.counts_.weights = circuit.weights;
  out.work_ = tables.work;

  GradientOffsets& gradients = out.gradients_;
  gradients.values = out.counts_.factors;
  gradients.weights = gradients.values + out.counts_.values;
  gradients.end = gradients.columns = gradients.weights + circuit.weights;
  for (const Instruction& read : std::span(expressions.instructions).first(expressions.levels[0]))
    gradients.end = std::max(gradients.end, gradients.columns + read.a.index() + 1);
  const auto [first_uses, uses] = UsesOf({.instructions = expressions.instructions.data(),
                                          .levels = expressions.levels.data(),
                                          .summands = tables.summands.data(),
                                          .factors = tables.factors.data()},
                                         gradients);
  out.tables_ = Packed::Of(expressions.instructions, expressions.levels, expressions.constants,
                           tables.summands, tables.factors, tables.value_depends_on_row,
                           tables.constants, tables.recipes, tables.gates, tables.sweeps,
                           tables.first_addresses, first_uses, uses);
  return out;
}

SmallCode SmallCircuit::At(const std::byte* tables, const double* weights) const {
  SmallCode small = {counts_, {.weights = weights}, {.gradients = gradients_}};
  Code& code = small.code;
  tables_.Find(tables, code.instructions, code.levels, code.constants, code.summands, code.factors,
               small.value_depends_on_row, small.constants, small.recipes, small.gates,
               small.sweeps, small.first_addresses, small.adjoint.first_uses, small.adjoint.uses);
  return small;
}

}  // namespace ketstream::kernels::circuit
