#include "kernels/compiler/chain.h"

#include <algorithm>
#include <format>
#include <map>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "kernels/circuit/check.h"
#include "kernels/circuit/unitary.h"
#include "kernels/math/shape.h"

namespace ketstream::kernels::chain {
namespace {

using circuit::Axis;
using circuit::Gate;
using circuit::GateForm;
using circuit::Matrix;

// The numbers of a chain's first matrices. kOuter + 2a + b is |a><b|.
enum Fixed : uint8_t { kX, kH, kYToZ, kOuter };
constexpr std::array<Matrix, kOuter + 4> kFixed = {{
    circuit::kPauliX,
    circuit::kHadamard,
    circuit::kYToZ,
    {{{1, 0}, {0, 0}, {0, 0}, {0, 0}}},
    {{{0, 0}, {1, 0}, {0, 0}, {0, 0}}},
    {{{0, 0}, {0, 0}, {1, 0}, {0, 0}}},
    {{{0, 0}, {0, 0}, {0, 0}, {1, 0}}},
}};

// One of a gate's qubits. A control has no Pauli.
struct Member {
  uint32_t qubit;
  char pauli = 0;
  bool is_open = false;
};

// Values for some bits of the bond between two qubits.
struct Condition {
  uint32_t other = 0;
  uint32_t mask = 0;
  uint32_t values = 0;
};

class Builder {
 public:
  // While the chain is being built, an angle's source holds the number of its node.
  struct Site {
    std::vector<SiteGate> gates;
    // The number of bits in the bond to its right.
    int bits = 0;
    // On each side, a bit of the bond that still equals the qubit's value, or zero.
    std::array<uint32_t, 2> copies = {};
  };

  explicit Builder(int64_t qubits) : sites(qubits), matrices(kFixed.begin(), kFixed.end()) {}

  // Returns what is wrong, or nothing.
  std::string Add(const Gate& gate) {
    absl::InlinedVector<Member, 2> members;
    for (const uint32_t qubit : gate.controls) members.push_back({qubit});
    for (const uint32_t qubit : gate.open_controls) members.push_back({qubit, 0, true});
    for (size_t i = 0; i < gate.qubits.size(); ++i) {
      const char pauli = gate.paulis.empty() ? 'X' : gate.paulis[i];
      if (pauli != 'I') members.push_back({gate.qubits[i], pauli});
    }
    if (members.size() > 2) return std::format("joins {} qubits", members.size());
    if (members.size() == 1) AddOn(members[0], gate, {});
    if (members.size() == 2) {
      const auto [low, high] = std::minmax(members[0].qubit, members[1].qubit);
      if (high != low + 1)
        return std::format("joins qubits {} and {}, which are not neighbours", low, high);
      AddPair(members[0], members[1], gate);
      if (sites[low].bits > kMaxBondBits) {
        return std::format("makes the bond between qubits {} and {} {}, and the limit is {}", low,
                           high, 1 << sites[low].bits, kMaxBond);
      }
    }
    for (const Member& each : members) {
      if (sites[each.qubit].gates.size() > kMaxSiteGates)
        return std::format("gives qubit {} more than {} steps", each.qubit, kMaxSiteGates);
    }
    return {};
  }

  std::vector<Site> sites;
  std::vector<Matrix> matrices;

 private:
  // Applies the gate's action on its last qubit, where the condition holds. A global phase is
  // dropped, since it changes no overlap's size and no expectation.
  void AddOn(const Member& member, const Gate& gate, Condition where, float sign = 1) {
    const uint32_t qubit = member.qubit;
    switch (TableRow(gate.kind).form) {
      case GateForm::kPauliRotation:
        if (member.pauli == 0) return AddPhase(member, gate, -0.5F, where);
        return Rotate(qubit, static_cast<Axis>(member.pauli - 'X'), gate, -0.5F * sign, where);
      case GateForm::kPhase:
        return AddPhase(member, gate, 1, where);
      case GateForm::kGivenMatrix:
        return Apply(qubit, Block(circuit::NearestUnitary(gate.matrix), 0, 2), where);
      case GateForm::kFixedMatrix:
        return Apply(qubit, MatrixOf(gate.kind), where);
      case GateForm::kSwap:
        break;  // Both of its qubits are targets, so it goes to AddMatrix.
    }
  }

  // Multiplies by exp(i `scale` angle) where the control is met.
  void AddPhase(const Member& control, const Gate& gate, float scale, Condition where) {
    const std::array copies = sites[control.qubit].copies;
    if (control.is_open) Apply(control.qubit, kX);
    Rotate(control.qubit, Axis::kPhase, gate, scale, where);
    if (control.is_open) Apply(control.qubit, kX);
    sites[control.qubit].copies = copies;
  }

  void AddPair(Member first, Member second, const Gate& gate) {
    if (first.pauli != 0 && !gate.angle) return AddMatrix(first.qubit, second.qubit, gate);
    // Where either qubit can be the control, prefer one whose value is already a bit of the bond.
    const bool is_alike = (first.pauli == 0) == (second.pauli == 0);
    const bool can_control = is_alike && (second.pauli == 0 || second.pauli == 'Z');
    if (can_control &&
        (first.pauli == 'X' || first.pauli == 'Y' || CopyOf(second.qubit, first.qubit) != 0))
      std::swap(first, second);
    const auto change_basis = [&] {
      if (first.pauli == 'X' || first.pauli == 'Y')
        Apply(first.qubit, first.pauli == 'X' ? kH : kYToZ);
    };
    change_basis();
    const uint32_t bit = Copy(first.qubit, second.qubit);
    if (first.pauli != 0 || first.is_open) AddOn(second, gate, {first.qubit, bit, 0});
    if (!first.is_open) AddOn(second, gate, {first.qubit, bit, bit}, first.pauli != 0 ? -1 : 1);
    change_basis();
  }

  // A two-qubit matrix is the sum over a and b of |a><b| on the first qubit times a 2 x 2 block on
  // the second, and so takes two bits of the bond.
  void AddMatrix(uint32_t first, uint32_t second, const Gate& gate) {
    const uint32_t low = NewBit(first, second);
    const uint32_t mask = low | NewBit(first, second);
    const bool swaps = TableRow(gate.kind).form == GateForm::kSwap;
    const circuit::Entries matrix = swaps ? gate.matrix : circuit::NearestUnitary(gate.matrix);
    for (uint32_t k = 0; k < 4; ++k) {
      Apply(first, kOuter + k, {second, mask, k * low});
      Apply(second, swaps ? kOuter + k % 2 * 2 + k / 2 : Block(matrix, k / 2 * 8 + k % 2 * 2, 4),
            {first, mask, k * low});
    }
  }

  uint32_t NewBit(uint32_t a, uint32_t b) { return 1U << sites[std::min(a, b)].bits++; }
  uint32_t& CopyOf(uint32_t qubit, uint32_t other) {
    return sites[qubit].copies[other > qubit ? 1 : 0];
  }

  // A bit of the bond to `other` that has the qubit's value. Gates share one until the qubit
  // changes.
  uint32_t Copy(uint32_t qubit, uint32_t other) {
    uint32_t& bit = CopyOf(qubit, other);
    if (bit != 0) return bit;
    bit = NewBit(qubit, other);
    Apply(qubit, kOuter, {other, bit, 0});
    Apply(qubit, kOuter + 3, {other, bit, bit});
    return bit;
  }

  // The number of a fixed gate's matrix, which is stored once.
  uint32_t MatrixOf(Gate::Kind kind) {
    const auto [entry, is_new] = fixed_.try_emplace(kind, matrices.size());
    if (is_new) matrices.push_back(TableRow(kind).matrix);
    return entry->second;
  }

  uint32_t Block(std::span<const std::complex<double>> entries, size_t first, size_t stride) {
    Matrix& matrix = matrices.emplace_back();
    for (size_t i = 0; i < 4; ++i) {
      const std::complex<double> entry = entries[first + i / 2 * stride + i % 2];
      matrix[i] = {entry.real(), entry.imag()};
    }
    return matrices.size() - 1;
  }

  void Apply(uint32_t qubit, uint32_t matrix, Condition where = {}) {
    const bool is_diagonal = Square(matrices[matrix][1]) + Square(matrices[matrix][2]) == 0;
    AddSiteGate(qubit, {.axis = Axis::kMatrix, .matrix = matrix}, where, is_diagonal);
  }

  void Rotate(uint32_t qubit, Axis axis, const Gate& gate, float scale, Condition where) {
    const circuit::Source node = {circuit::Source::Table::kValues, gate.angle.value_or(0)};
    AddSiteGate(qubit, {.axis = axis, .angle = {node, scale}}, where, axis >= Axis::kZ);
  }

  void AddSiteGate(uint32_t qubit, SiteGate own, Condition where, bool is_diagonal) {
    const int shift = where.other > qubit ? kMaxBondBits : 0;
    own.mask = where.mask << shift;
    own.values = where.values << shift;
    sites[qubit].gates.push_back(own);
    if (!is_diagonal) sites[qubit].copies = {};
  }

  std::map<Gate::Kind, uint32_t> fixed_;
};

}  // namespace

absl::StatusOr<Chain> Chain::From(const circuit::Circuit& circuit) {
  const auto refusal = [](std::string_view reason) { return Error(Cause::kBadEncoding, reason); };
  if (circuit.amplitude_pad) return refusal("it starts from the row's amplitudes");
  Builder builder(circuit.qubits);
  for (size_t i = 0; i < circuit.gates.size(); ++i) {
    if (const std::string complaint = builder.Add(circuit.gates[i]); !complaint.empty())
      return refusal(std::format("{} {}", circuit::GateName(i, circuit.gates[i].label), complaint));
  }
  ABSL_ASSIGN_OR_RETURN(auto expressions, circuit::CompileExpressions(circuit));
  Chain out;
  std::vector<Qubit> qubits;
  std::vector<SiteGate> gates;
  for (const Builder::Site& site : builder.sites) {
    const auto begin = static_cast<uint32_t>(gates.size());
    for (SiteGate own : site.gates) {
      if (own.axis != Axis::kMatrix)
        own.angle.source = expressions.sources[own.angle.source.index()];
      gates.push_back(own);
    }
    qubits.push_back({begin, static_cast<uint32_t>(gates.size()),
                      qubits.empty() ? uint8_t{0} : qubits.back().right_bits,
                      static_cast<uint8_t>(site.bits)});
    out.bond_ = std::max(out.bond_, 1 << site.bits);
  }
  out.mean_gates_ = static_cast<double>(gates.size()) / static_cast<double>(qubits.size());
  out.tables_ = circuit::Packed::Of(qubits, gates, builder.matrices);
  out.angles_ = std::make_shared<const circuit::Compiled>(
      circuit::Compiled::OfAngles(circuit, std::move(expressions)));
  return out;
}

Tables Chain::At(const std::byte* tables) const {
  Tables found = {};
  tables_.Find(tables, found.qubits, found.gates, found.matrices);
  return found;
}

}  // namespace ketstream::kernels::chain
