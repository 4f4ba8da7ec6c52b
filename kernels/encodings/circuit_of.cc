#include "kernels/encodings/circuit_of.h"

#include <algorithm>
#include <map>

namespace ketstream::kernels {
namespace {

using circuit::Function;
using circuit::Gate;

class Drafter {
 public:
  Drafter(const Program& encoding, uint64_t columns, const Pairs& pairs)
      : pairs_(pairs),
        circuit_{.qubits = encoding.qubits,
                 .qubit0_is_high = Qubit0IsHigh(encoding),
                 .inputs = columns} {}

  std::optional<circuit::Circuit> operator()(const Normalise& family) {
    circuit_.amplitude_pad.emplace(family.pad.re, family.pad.im);
    return std::move(circuit_);
  }

  std::optional<circuit::Circuit> operator()(const Product& family) {
    const bool is_phase = family.factor == Product::Factor::kPhase;
    for (uint32_t k = 0; k < circuit_.inputs; ++k) {
      const uint32_t angle = Scaled(is_phase ? family.scale : 2 * family.scale, Input(k));
      layer_.push_back(is_phase ? Phase(angle, {k})
                                : Rotation({"XYZ"[static_cast<int>(family.factor)]}, {k}, angle));
    }
    if (is_phase) return Repeated(family.reps, family.final_hadamard);
    circuit_.gates = std::move(layer_);
    return std::move(circuit_);
  }

  std::optional<circuit::Circuit> operator()(const Layered& family) {
    const auto n = static_cast<uint32_t>(circuit_.qubits);
    std::vector<uint32_t> shifted;
    for (uint32_t k = 0; k < n; ++k) {
      const uint32_t angle = Scaled(family.scale, Input(k));
      layer_.push_back(family.centred ? Rotation("Z", {k}, angle) : Phase(angle, {k}));
      shifted.push_back(Of(Function::kSubtract, Add({.value = family.shift}), Input(k)));
    }
    for (uint32_t j = 0, column = n; family.coupling == Layered::Coupling::kColumns && j < n; ++j) {
      for (uint32_t k = j + 1; k < n; ++k)
        layer_.push_back(Phase(Scaled(family.scale, Input(column++)), {j, k}));
    }
    std::map<std::pair<uint32_t, uint32_t>, int> counts;
    for (const auto& [first, second] : pairs_) ++counts[std::minmax(first, second)];
    for (const auto& [pair, count] : counts) {
      const auto [j, k] = pair;
      const uint32_t angle =
          Scaled(family.scale * count, Of(Function::kMultiply, shifted[j], shifted[k]));
      layer_.emplace_back(Rotation("ZZ", {j, k}, angle)).label = "entanglement";
      if (!family.centred) layer_.push_back(Phase(Scaled(0.5, angle), {}));
    }
    return Repeated(family.reps, family.final_hadamard);
  }

  std::optional<circuit::Circuit> operator()(const Basis& /*family*/) { return std::nullopt; }
  std::optional<circuit::Circuit> operator()(const Interpreted& /*family*/) { return std::nullopt; }

 private:
  uint32_t Add(circuit::Node node) {
    circuit_.nodes.push_back(std::move(node));
    return circuit_.nodes.size() - 1;
  }
  uint32_t Input(uint32_t column) { return Add({.function = Function::kInput, .index = column}); }
  uint32_t Of(Function function, uint32_t a, uint32_t b) {
    return Add({.function = function, .operands = {a, b}});
  }
  uint32_t Scaled(double scale, uint32_t node) {
    return scale == 1 ? node : Of(Function::kMultiply, Add({.value = scale}), node);
  }
  static Gate Rotation(std::string paulis, Gate::Qubits qubits, uint32_t angle) {
    return {Gate::Kind::kRotation, std::move(qubits), std::move(paulis), angle};
  }
  static Gate Phase(uint32_t angle, Gate::Qubits controls) {
    return {.kind = Gate::Kind::kPhase, .angle = angle, .controls = std::move(controls)};
  }

  // (D H)^reps, where D is the layer.
  std::optional<circuit::Circuit> Repeated(int reps, bool final_hadamard) {
    if (reps * (layer_.size() + circuit_.qubits) > circuit::kMaxGates) return std::nullopt;
    std::vector<Gate>& gates = circuit_.gates;
    for (int rep = 0; rep < reps + (final_hadamard ? 1 : 0); ++rep) {
      for (uint32_t k = 0; std::cmp_less(k, circuit_.qubits); ++k)
        gates.push_back({Gate::Kind::kH, {k}});
      if (rep < reps) gates.insert(gates.end(), layer_.begin(), layer_.end());
    }
    return std::move(circuit_);
  }

  const Pairs& pairs_;
  circuit::Circuit circuit_;
  std::vector<Gate> layer_;
};

}  // namespace

std::optional<circuit::Circuit> CircuitOf(const Program& encoding, uint64_t columns,
                                          const Pairs& pairs) {
  return std::visit(Drafter(encoding, columns, pairs), encoding.family);
}

}  // namespace ketstream::kernels
