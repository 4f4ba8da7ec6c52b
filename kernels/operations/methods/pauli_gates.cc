#include "kernels/operations/methods/pauli_gates.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <format>
#include <numeric>
#include <ranges>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "kernels/circuit/check.h"
#include "kernels/circuit/unitary.h"

namespace ketstream::kernels::pauli {
namespace {

using circuit::Axis;
using circuit::GateForm;
using Kind = Gate::Kind;
using Vector = std::array<double, 3>;

// A gate with c controls takes 2^c rotations.
constexpr size_t kMostControls = 3;
constexpr Rotation<double> kSwapYAndZ = {-1, 0, 0, 0, 0, 1, 0, 1, 0};
constexpr Rotation<double> kFlip = {1, 0, 0, 0, -1, 0, 0, 0, -1};

double Snapped(double entry) {
  const double nearest = std::round(entry);
  return std::fabs(entry - nearest) < 2e-15 ? nearest : entry;
}

Vector Cross(const Vector& a, const Vector& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

Vector Normalised(const Vector& v) {
  const double norm = std::hypot(v[0], v[1], v[2]);
  return {v[0] / norm, v[1] / norm, v[2] / norm};
}

Rotation<double> Transposed(const Rotation<double>& m) {
  return {m[0], m[3], m[6], m[1], m[4], m[7], m[2], m[5], m[8]};
}

// A unitary on one qubit as exp(i phase) V^H RZ(angle) V, where `basis` is V's rotation.
struct Diagonalised {
  double phase;
  double angle;
  Rotation<double> basis = kIdentity;
};

Diagonalised Diagonalise(std::array<std::complex<double>, 4> u) {
  const double phase = std::arg(u[0] * u[3] - u[1] * u[2]) / 2;
  for (std::complex<double>& each : u) each *= std::polar(1.0, -phase);
  // What is left is cos(angle / 2) - i sin(angle / 2) (n . sigma), for a unit vector n.
  const Vector along = {-(u[1] + u[2]).imag() / 2, (u[2] - u[1]).real() / 2,
                        (u[3] - u[0]).imag() / 2};
  const double cosine = (u[0] + u[3]).real() / 2;
  if (along[0] == 0 && along[1] == 0) return {phase, 2 * std::atan2(along[2], cosine)};
  const Vector z = Normalised(along);
  const Vector y = Normalised(Cross(z, std::fabs(z[0]) < 0.5 ? Vector{1, 0, 0} : Vector{0, 1, 0}));
  const Vector x = Cross(y, z);
  return {phase,
          2 * std::atan2(std::hypot(along[0], along[1], along[2]), cosine),
          {x[0], x[1], x[2], y[0], y[1], y[2], z[0], z[1], z[2]}};
}

// A constant, or a multiple of a node that isn't one.
struct Angle {
  std::optional<NodeAngle> node;
  double constant = 0;

  Angle operator*(float scale) const {
    if (!node) return {{}, constant * scale};
    return {NodeAngle{node->node, node->scale * scale}};
  }
};

struct Control {
  uint32_t wire;
  bool is_open;
};
using Controls = absl::InlinedVector<Control, 4>;
using WireList = absl::InlinedVector<uint32_t, 4>;

class Lowering {
 public:
  Lowering(const Cone& cone, const circuit::Expressions& expressions)
      : cone_(cone),
        expressions_(expressions),
        wire_at_(cone.qubits.size()),
        on_wire_(wire_at_.size()) {
    std::iota(wire_at_.begin(), wire_at_.end(), 0);
  }

  // Returns what a chain can't take, or nothing.
  std::string Add(const circuit::Gate& gate) {
    Controls controls;
    for (const uint32_t qubit : gate.controls) controls.push_back({WireOf(qubit), false});
    for (const uint32_t qubit : gate.open_controls) controls.push_back({WireOf(qubit), true});
    if (controls.size() > kMostControls) return std::format("has {} controls", controls.size());
    switch (TableRow(gate.kind).form) {
      case GateForm::kPauliRotation:
        AddPauliRotation(gate, controls);
        break;
      case GateForm::kPhase:
        AddControlled({}, AngleOf(gate) * -2, controls);
        break;
      case GateForm::kGivenMatrix: {
        if (gate.qubits.size() > 1) return "is a matrix on two qubits";
        const circuit::Entries u = circuit::NearestUnitary(gate.matrix);
        AddUnitary(WireOf(gate.qubits[0]), {u[0], u[1], u[2], u[3]}, controls);
        break;
      }
      case GateForm::kFixedMatrix:
        AddFixed(gate.kind, WireOf(gate.qubits[0]), controls);
        break;
      case GateForm::kSwap:
        AddSwap(gate.qubits[0], gate.qubits[1], std::move(controls));
        break;
    }
    return {};
  }

  // A swap moves a qubit to another wire.
  uint32_t WireOf(uint32_t qubit) const { return wire_at_[cone_.WireOf(qubit)]; }
  size_t size() const { return gates_.size(); }

  std::vector<Gate> Finish() && {
    std::erase_if(gates_, [](const Gate& each) {
      return each.kind == Kind::kConstant && each.rotation == kIdentity;
    });
    return std::move(gates_);
  }

 private:
  Angle AngleOf(const circuit::Gate& gate) const {
    const uint32_t node = gate.angle.value_or(0);
    const circuit::Source source = expressions_.sources[node];
    if (source.table() != circuit::Source::Table::kConstants) return {NodeAngle{node, 1}};
    return {{}, expressions_.constants[source.index()]};
  }

  void AddPauliRotation(const circuit::Gate& gate, const Controls& controls) {
    absl::InlinedVector<std::pair<uint32_t, char>, 4> letters;
    for (size_t i = 0; i < gate.qubits.size(); ++i) {
      if (gate.paulis[i] != 'I') letters.emplace_back(WireOf(gate.qubits[i]), gate.paulis[i]);
    }
    if (letters.size() == 1 && controls.empty())
      return Rotate(letters[0].first, static_cast<Axis>(letters[0].second - 'X'), AngleOf(gate));
    WireList wires;
    const auto change_bases = [&] {
      for (const auto& [wire, letter] : letters) {
        if (letter != 'Z') AddConstant(wire, letter == 'X' ? kSwapXAndZ : kSwapYAndZ);
      }
    };
    for (const auto& [wire, letter] : letters) wires.push_back(wire);
    change_bases();
    AddControlled(wires, AngleOf(gate), controls);
    change_bases();
  }

  void AddFixed(circuit::GateKind kind, uint32_t wire, const Controls& controls) {
    const bool is_z = kind == circuit::GateKind::kZ;
    if (controls.size() == 1 && (is_z || kind == circuit::GateKind::kX)) {
      const auto change_bases = [&] {
        if (controls[0].is_open) AddConstant(controls[0].wire, kFlip);
        if (is_z) AddConstant(wire, kSwapXAndZ);
      };
      change_bases();
      AddCx(controls[0].wire, wire);
      return change_bases();
    }
    std::array<std::complex<double>, 4> u;
    std::ranges::transform(TableRow(kind).matrix, u.begin(),
                           [](Complex<double> each) { return std::complex(each.re, each.im); });
    AddUnitary(wire, u, controls);
  }

  void AddUnitary(uint32_t wire, const std::array<std::complex<double>, 4>& u,
                  const Controls& controls) {
    const auto [phase, angle, basis] = Diagonalise(u);
    if (controls.empty())
      return AddConstant(wire, Times(Transposed(basis), Times(About(Axis::kZ, angle), basis)));
    AddConstant(wire, basis);
    AddControlled({wire}, {{}, angle}, controls);
    AddControlled({}, {{}, -2 * phase}, controls);
    AddConstant(wire, Transposed(basis));
  }

  void AddSwap(uint32_t first, uint32_t second, Controls controls) {
    if (controls.empty())
      return std::swap(wire_at_[cone_.WireOf(first)], wire_at_[cone_.WireOf(second)]);
    controls.push_back({WireOf(first), false});
    AddCx(WireOf(second), WireOf(first));
    AddFixed(circuit::GateKind::kX, WireOf(second), controls);
    AddCx(WireOf(second), WireOf(first));
  }

  // A control is the projector (I - Z) / 2, or (I + Z) / 2 if it is open. So the rotation about
  // Z...Z on `wires` becomes one for each subset of the controls.
  void AddControlled(const WireList& wires, const Angle& angle, const Controls& controls) {
    if (!angle.node && angle.constant == 0) return;
    for (uint32_t subset = 0; subset < 1U << controls.size(); ++subset) {
      WireList all = wires;
      float scale = std::ldexp(1.0F, -static_cast<int>(controls.size()));
      for (size_t i = 0; i < controls.size(); ++i) {
        if ((subset >> i & 1U) == 0) continue;
        all.push_back(controls[i].wire);
        scale = controls[i].is_open ? scale : -scale;
      }
      std::ranges::sort(all);
      AddParityRotation(all, angle * scale);
    }
  }

  void AddParityRotation(const WireList& wires, const Angle& angle) {
    if (wires.empty()) return;
    if (wires.size() == 1) return Rotate(wires[0], Axis::kZ, angle);
    const size_t last = wires.size() - 1;
    for (size_t i = 1; i < last; ++i) AddCx(wires[i - 1], wires[i]);
    Push({Kind::kZz, {wires[last - 1], wires[last]}, Axis::kZ, angle.node, angle.constant});
    for (size_t i = last - 1; i > 0; --i) AddCx(wires[i - 1], wires[i]);
  }

  void Rotate(uint32_t wire, Axis axis, const Angle& angle) {
    if (!angle.node) return AddConstant(wire, About(axis, angle.constant));
    Push({Kind::kRotation, {wire, wire}, axis, angle.node});
  }

  void AddConstant(uint32_t wire, const Rotation<double>& rotation) {
    std::vector<uint32_t>& own = on_wire_[wire];
    if (own.empty() || gates_[own.back()].kind != Kind::kConstant)
      Push({Kind::kConstant, {wire, wire}});
    Rotation<double>& all = gates_[own.back()].rotation;
    all = Times(rotation, all);
    if (all == kIdentity) own.pop_back();
  }

  // Two equal CX cancel, and with only an RZ of the target between them they are RZZ. Qiskit's
  // feature maps write it so. A gate that is no longer needed becomes the identity.
  void AddCx(uint32_t control, uint32_t target) {
    std::vector<uint32_t>& of_control = on_wire_[control];
    std::vector<uint32_t>& of_target = on_wire_[target];
    const Gate cx = {Kind::kCx, {control, target}};
    if (of_control.empty()) return Push(cx);
    Gate& earlier = gates_[of_control.back()];
    if (earlier.kind != Kind::kCx || earlier.wires != cx.wires) return Push(cx);
    if (of_target.back() == of_control.back()) {
      earlier = {Kind::kConstant};
      of_control.pop_back();
      return of_target.pop_back();
    }
    Gate& between = gates_[of_target.back()];
    if (of_target.end()[-2] != of_control.back() || !between.is_diagonal_on_one_wire())
      return Push(cx);
    earlier = {Kind::kZz, cx.wires, Axis::kZ, between.angle,
               std::atan2(between.rotation[3], between.rotation[0])};
    between = {Kind::kConstant};
    of_target.pop_back();
  }

  void Push(const Gate& gate) {
    on_wire_[gate.wires[0]].push_back(gates_.size());
    if (gate.joins_wires()) on_wire_[gate.wires[1]].push_back(gates_.size());
    gates_.push_back(gate);
  }

  const Cone& cone_;
  const circuit::Expressions& expressions_;
  std::vector<uint32_t> wire_at_;
  std::vector<Gate> gates_;
  // The numbers of each wire's gates.
  std::vector<std::vector<uint32_t>> on_wire_;
};

// The terms' letters on every wire, as 0 to 3 for I, X, Y and Z, which gates can be moved into.
class Tableau {
 public:
  explicit Tableau(const Wires& wires)
      : terms_(wires.terms), letters_(wires.count, std::vector<uint8_t>(terms_.size())) {
    for (size_t t = 0; t < terms_.size(); ++t) {
      for (const auto& [wire, letter] : std::exchange(terms_[t].letters, {}))
        letters_[wire][t] = letter - 'X' + 1;
    }
  }

  // Takes a gate that comes just before the terms. False if it would make a sum of one.
  bool Absorb(const Gate& gate) {
    std::vector<uint8_t>& first = letters_[gate.wires[0]];
    switch (gate.kind) {
      case Kind::kConstant:
        return Absorb(gate.rotation, first);
      case Kind::kRotation:
        return std::ranges::all_of(first, [&](uint8_t letter) {
          return letter == 0 || letter == static_cast<int>(gate.axis) + 1;
        });
      case Kind::kCx:
        AbsorbCx(first, letters_[gate.wires[1]]);
        return true;
      case Kind::kZz:
        break;
    }
    return std::ranges::equal(first, letters_[gate.wires[1]], {}, HasX, HasX);
  }

  std::vector<WireTerm> Terms() && {
    for (uint32_t wire = 0; wire < letters_.size(); ++wire) {
      for (size_t t = 0; t < terms_.size(); ++t) {
        if (letters_[wire][t] != 0)
          terms_[t].letters.emplace_back(wire, 'X' + letters_[wire][t] - 1);
      }
    }
    return std::move(terms_);
  }

 private:
  // Y is a product of X and Z.
  static bool HasX(uint8_t letter) { return letter == 1 || letter == 2; }
  static bool HasZ(uint8_t letter) { return letter >= 2; }
  static uint8_t LetterOf(bool x, bool z) {
    return z ? 3 - static_cast<int>(x) : static_cast<int>(x);
  }

  bool Absorb(const Rotation<double>& rotation, std::vector<uint8_t>& letters) {
    if (!IsClifford(rotation)) return false;
    for (size_t t = 0; t < terms_.size(); ++t) {
      if (letters[t] == 0) continue;
      const double* row = &rotation[size_t{3} * (letters[t] - 1)];
      const double* entry = std::find_if(row, row + 3, [](double each) { return each != 0; });
      letters[t] = entry - row + 1;
      terms_[t].coefficient *= *entry;
    }
    return true;
  }

  // Aaronson and Gottesman, "Improved simulation of stabilizer circuits" (quant-ph/0406196).
  void AbsorbCx(std::vector<uint8_t>& control, std::vector<uint8_t>& target) {
    for (size_t t = 0; t < terms_.size(); ++t) {
      const bool control_x = HasX(control[t]);
      const bool control_z = HasZ(control[t]);
      const bool target_x = HasX(target[t]);
      const bool target_z = HasZ(target[t]);
      if (control_x && target_z && target_x == control_z) terms_[t].coefficient *= -1;
      control[t] = LetterOf(control_x, control_z != target_z);
      target[t] = LetterOf(target_x != control_x, target_z);
    }
  }

  std::vector<WireTerm> terms_;
  std::vector<std::vector<uint8_t>> letters_;
};

}  // namespace

Rotation<double> Times(const Rotation<double>& a, const Rotation<double>& b) {
  Rotation<double> product = {};
  for (size_t i = 0; i < 9; ++i)
    product[i] = Snapped(a[i / 3 * 3] * b[i % 3] + a[i / 3 * 3 + 1] * b[3 + i % 3] +
                         a[i / 3 * 3 + 2] * b[6 + i % 3]);
  return product;
}

Rotation<double> About(Axis axis, double angle) {
  const double c = Snapped(std::cos(angle));
  const double s = Snapped(std::sin(angle));
  if (axis == Axis::kX) return {1, 0, 0, 0, c, -s, 0, s, c};
  if (axis == Axis::kY) return {c, 0, s, 0, 1, 0, -s, 0, c};
  return {c, -s, 0, s, c, 0, 0, 0, 1};
}

bool IsClifford(const Rotation<double>& rotation) { return std::ranges::count(rotation, 0.0) == 6; }

absl::StatusOr<Wires> WiresOf(const Cone& cone, const circuit::Circuit& circuit,
                              const circuit::Expressions& expressions) {
  constexpr size_t kMostGates = 1 << 18;
  Lowering lowering(cone, expressions);
  for (const uint32_t number : cone.gates) {
    const circuit::Gate& gate = circuit.gates[number];
    std::string complaint = lowering.Add(gate);
    if (lowering.size() > kMostGates) complaint = std::format("makes it over {} gates", kMostGates);
    if (!complaint.empty())
      return Error(Cause::kTooLarge,
                   std::format("{} {}", circuit::GateName(number, gate.label), complaint));
  }
  Wires wires = {.count = static_cast<uint32_t>(cone.qubits.size())};
  for (const auto& [string, observable, number] : cone.terms) {
    WireTerm& term = wires.terms.emplace_back(string->coefficient, observable, number);
    for (size_t i = 0; i < string->qubits.size(); ++i) {
      if (string->paulis[i] != 'I')
        term.letters.emplace_back(lowering.WireOf(string->qubits[i]), string->paulis[i]);
    }
  }
  wires.gates = std::move(lowering).Finish();
  return wires;
}

std::optional<Wires> WithoutLastCliffords(const Wires& wires) {
  constexpr size_t kMostWork = 1 << 24;
  const auto has_projector = [](const WireTerm& term) {
    return std::ranges::any_of(term.letters, [](const auto& each) { return each.second < 'X'; });
  };
  if (wires.terms.size() * (wires.count + wires.gates.size()) > kMostWork ||
      std::ranges::any_of(wires.terms, has_projector))
    return std::nullopt;
  Tableau tableau(wires);
  Wires rest = {wires.count};
  // Whether a later gate on the wire has stayed.
  std::vector<bool> is_covered(wires.count);
  bool gains = false;
  for (const auto& gate : std::views::reverse(wires.gates)) {
    const auto [first, second] = gate.wires;
    if (!is_covered[first] && !is_covered[second] && tableau.Absorb(gate)) {
      gains |= gate.joins_wires();
      continue;
    }
    is_covered[first] = is_covered[second] = true;
    rest.gates.push_back(gate);
  }
  if (!gains) return std::nullopt;
  std::ranges::reverse(rest.gates);
  rest.terms = std::move(tableau).Terms();
  return rest;
}

}  // namespace ketstream::kernels::pauli
