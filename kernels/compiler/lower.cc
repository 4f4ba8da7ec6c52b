#include "kernels/compiler/lower.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "kernels/circuit/check.h"
#include "kernels/circuit/unitary.h"
#include "kernels/compiler/coefficients.h"
#include "kernels/compiler/footprint.h"
#include "kernels/compiler/fuser.h"
#include "kernels/math/shape.h"

namespace ketstream::kernels::circuit {
namespace {

using Number = std::complex<double>;

// Each control doubles a diagonal gate's phase gadgets. With more controls than this, the gate
// becomes a controlled matrix instead.
constexpr int kMostControlsOfGadgets = 3;

Matrix MatrixFrom(Number a, Number b, Number c, Number d) {
  return {{{a.real(), a.imag()}, {b.real(), b.imag()}, {c.real(), c.imag()}, {d.real(), d.imag()}}};
}

uint32_t LowestBit(uint32_t mask) { return mask & -mask; }

class Lowering {
 public:
  Lowering(const Circuit& circuit, const Expressions& expressions, Direction direction)
      : circuit_(circuit),
        expressions_(expressions),
        inverts_(direction == Direction::kBackward),
        fuser_(static_cast<int>(circuit.qubits), !circuit.amplitude_pad && !inverts_) {}

  Fuser& fuser() { return fuser_; }

  void Add(const Gate& gate) {
    Controls controls;
    for (const uint32_t qubit : gate.controls) controls = controls.With(Bit(qubit));
    for (const uint32_t qubit : gate.open_controls) controls.mask |= Bit(qubit);
    const uint32_t first = gate.qubits.empty() ? 0 : Bit(gate.qubits.front());
    const uint32_t last = gate.qubits.empty() ? 0 : Bit(gate.qubits.back());
    switch (const GateRow row = TableRow(gate.kind); row.form) {
      case GateForm::kPauliRotation:
        return Rotate(gate, controls);
      case GateForm::kPhase:
        return Diagonal(0, AngleOf(gate), controls);
      case GateForm::kGivenMatrix: {
        const Entries m = NearestUnitary(inverts_ ? AdjointOf(gate.matrix) : gate.matrix);
        if (first != last) return TwoQubits(m, first, last, controls);
        return Apply(first, {.matrix = MatrixFrom(m[0], m[1], m[2], m[3])}, controls);
      }
      case GateForm::kFixedMatrix:
        // X only moves amplitudes, and Z is half a turn of phase, which both cost less than a
        // matrix.
        if (row.matrix == kPauliX) return Flip(first, controls);
        if (row.matrix == kPauliZ)
          return Diagonal(0, {.turns = uint64_t{1} << 63U}, controls.With(first));
        return Apply(first, {.matrix = inverts_ ? Inverse(row.matrix) : row.matrix}, controls);
      case GateForm::kSwap:
        Flip(first, Controls().With(last));
        Flip(last, controls.With(first));
        return Flip(first, Controls().With(last));
    }
  }

 private:
  uint32_t Bit(uint32_t qubit) const {
    return 1U << (circuit_.qubit0_is_high ? circuit_.qubits - 1 - qubit : qubit);
  }

  // The a of exp(ia) for a phase, and of exp(iaP) for a rotation.
  Angle AngleOf(const Gate& gate) const {
    const float scale =
        (gate.kind == Gate::Kind::kPhase ? 1.0F : -0.5F) * (inverts_ ? -1.0F : 1.0F);
    const Source source = expressions_.sources[gate.angle.value_or(0)];
    if (source.table() != Source::Table::kConstants) return {.summands = {{source, scale}}};
    return {.turns = ExactTurns(scale * expressions_.constants[source.index()])};
  }

  void Apply(uint32_t target, OneQubitGate local, Controls controls = {}) {
    if (controls.mask == 0) return fuser_.Add(target, std::move(local));
    fuser_.Add({Primitive::Kind::kDense, target, controls, {}, {std::move(local)}});
  }

  void Flip(uint32_t target, Controls controls = {}) {
    if (controls.mask == 0) return Apply(target, {.matrix = kPauliX});
    fuser_.Add({Primitive::Kind::kFlip, target, controls});
  }

  void Rotate(const Gate& gate, Controls controls) {
    uint32_t mask = 0;
    for (size_t i = 0; i < gate.qubits.size(); ++i) {
      if (gate.paulis[i] != 'I') mask |= Bit(gate.qubits[i]);
    }
    const size_t across = gate.paulis.find_first_of("XY");
    if (std::has_single_bit(mask) && across != std::string::npos) {
      return Apply(mask, {gate.paulis[across] == 'X' ? Axis::kX : Axis::kY, AngleOf(gate)},
                   controls);
    }
    const auto change_basis = [&] {
      for (size_t i = 0; i < gate.qubits.size(); ++i) {
        if (gate.paulis[i] == 'X') Apply(Bit(gate.qubits[i]), {.matrix = kHadamard});
        if (gate.paulis[i] == 'Y') Apply(Bit(gate.qubits[i]), {.matrix = kYToZ});
      }
    };
    change_basis();
    Diagonal(mask, AngleOf(gate), controls);
    change_basis();
  }

  // Adds exp(i angle Z...Z) on the qubits of `mask`, which may be none, where the controls are met.
  void Diagonal(uint32_t mask, Angle angle, Controls controls) {
    const int count = std::popcount(controls.mask);
    if (mask == 0 && count == 1 && controls.values != 0) {
      return Apply(controls.mask, {Axis::kPhase, std::move(angle)});
    }
    if (count > kMostControlsOfGadgets) return ControlledDiagonal(mask, std::move(angle), controls);
    // A control is the projector (1 - Z) / 2, and an open one is (1 + Z) / 2.
    for (int i = 0; i < count; ++i) angle = angle.Half();
    for (uint32_t some = controls.mask;; some = (some - 1) & controls.mask) {
      Angle own = std::popcount(some & controls.values) % 2 == 0 ? angle : -angle;
      if (std::has_single_bit(mask | some)) {
        Apply(mask | some, {Axis::kZ, std::move(own)});
      } else {
        fuser_.Add(Gadget(mask | some, std::move(own)));
      }
      if (some == 0) break;
    }
  }

  void ControlledDiagonal(uint32_t mask, Angle angle, Controls controls) {
    const uint32_t target = LowestBit(mask != 0 ? mask : controls.mask);
    // `prepare` leaves the parity of `mask` in the target, or makes an open control a closed one.
    // It is its own inverse.
    const auto prepare = [&] {
      if ((controls.mask & ~controls.values & target) != 0) Flip(target);
      for (uint32_t rest = mask & ~target; rest != 0; rest &= rest - 1) {
        Flip(target, Controls().With(LowestBit(rest)));
      }
    };
    prepare();
    Apply(target, {mask != 0 ? Axis::kZ : Axis::kPhase, std::move(angle)},
          {controls.mask & ~target, controls.values & ~target});
    prepare();
  }

  // Givens rotations reduce the matrix to the identity. In the order 00, 01, 11, 10, neighbouring
  // rows differ in one qubit, so each rotation is a controlled matrix on that qubit.
  void TwoQubits(std::vector<Number> u, uint32_t high, uint32_t low, Controls controls) {
    constexpr std::array<uint32_t, 4> kGray = {0, 1, 3, 2};
    struct Givens {
      uint32_t a;
      uint32_t b;
      std::array<Number, 4> m;
    };
    std::vector<Givens> rotations;
    for (int column = 0; column < 3; ++column) {
      for (int row = 3; row > column; --row) {
        const uint32_t a = kGray[row - 1];
        const uint32_t b = kGray[row];
        const Number x = u[4 * a + kGray[column]];
        const Number y = u[4 * b + kGray[column]];
        // A column's last rotation also takes the phase off its diagonal entry.
        if (std::abs(y) < 1e-17 && row > column + 1) continue;
        const double norm = std::hypot(std::abs(x), std::abs(y));
        std::array<Number, 4> g = {std::conj(x) / norm, std::conj(y) / norm, -y / norm, x / norm};
        if (column == 2) {
          const Number corner = g[2] * u[4 * a + b] + g[3] * u[4 * b + b];
          for (const int i : {2, 3}) g[i] *= std::conj(corner) / std::abs(corner);
        }
        for (int k = 0; k < 4; ++k) {
          const Number upper = u[4 * a + k];
          u[4 * a + k] = g[0] * upper + g[1] * u[4 * b + k];
          u[4 * b + k] = g[2] * upper + g[3] * u[4 * b + k];
        }
        rotations.push_back({a, b, g});
      }
    }
    for (auto [a, b, g] : std::ranges::reverse_view(rotations)) {
      if (a > b) std::ranges::reverse(g);
      const bool on_low = (a ^ b) == 1;
      const uint32_t other = on_low ? high : low;
      const Controls both = {controls.mask | other, controls.values | ((a & b) != 0 ? other : 0)};
      const Matrix inverse =
          MatrixFrom(std::conj(g[0]), std::conj(g[2]), std::conj(g[1]), std::conj(g[3]));
      Apply(on_low ? low : high, {.matrix = inverse}, both);
    }
  }

  const Circuit& circuit_;
  const Expressions& expressions_;
  const bool inverts_;
  Fuser fuser_;
};

}  // namespace

absl::StatusOr<Lowered> Lower(const Circuit& circuit, const Expressions& expressions,
                              Direction direction, uint64_t memory) {
  Lowering lowering(circuit, expressions, direction);
  Footprint footprint = Footprint::Of(circuit);
  for (size_t done = 0; done < circuit.gates.size(); ++done) {
    const size_t i = direction == Direction::kForward ? done : circuit.gates.size() - 1 - done;
    lowering.Add(circuit.gates[i]);
    if (lowering.fuser().size() > kMaxPrimitives) {
      return Error(
          Cause::kTooLarge,
          std::format("up to {}, the circuit comes to more than the limit of {} operations",
                      GateName(i, circuit.gates[i].label), kMaxPrimitives));
    }
    footprint.primitives = lowering.fuser().size();
    ABSL_RETURN_IF_ERROR(footprint.Within(memory));
  }
  return std::move(lowering.fuser()).Finish();
}

absl::StatusOr<LoweredCircuit> CheckAndLower(const Circuit& circuit, Direction direction,
                                             uint64_t memory) {
  ABSL_RETURN_IF_ERROR(Check(circuit));
  ABSL_RETURN_IF_ERROR(Footprint::Of(circuit).Within(memory));
  if (circuit.qubits > kMaxQubits) return TooWideForStates(circuit.qubits);
  ABSL_ASSIGN_OR_RETURN(auto expressions, CompileExpressions(circuit));
  ABSL_ASSIGN_OR_RETURN(auto gates, Lower(circuit, expressions, direction, memory));
  return LoweredCircuit{std::move(expressions), std::move(gates)};
}

}  // namespace ketstream::kernels::circuit
