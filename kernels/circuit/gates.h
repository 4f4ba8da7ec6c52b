// The table of gate kinds. The parser, the checks, the printer, the lowering, its inverse and the
// chains all read it. So a new fixed gate is one enumerator and one row. A new form also needs a
// case in each `switch` over forms, and doesn't compile without them.
#pragma once

#include <array>
#include <cstdint>
#include <numbers>
#include <string_view>
#include <vector>

#include "kernels/math/complex.h"

namespace ketstream::kernels::circuit {

// A matrix on one qubit, row-major.
using Matrix = std::array<Complex<double>, 4>;

inline constexpr double kRootHalf = std::numbers::sqrt2 / 2;
inline constexpr Matrix kPauliX = {{{0, 0}, {1, 0}, {1, 0}, {0, 0}}};
inline constexpr Matrix kPauliY = {{{0, 0}, {0, -1}, {0, 1}, {0, 0}}};
inline constexpr Matrix kPauliZ = {{{1, 0}, {0, 0}, {0, 0}, {-1, 0}}};
// Each of the next two is its own inverse. Conjugating by the first turns X into Z, and by the
// second Y.
inline constexpr Matrix kHadamard = {
    {{kRootHalf, 0}, {kRootHalf, 0}, {kRootHalf, 0}, {-kRootHalf, 0}}};
inline constexpr Matrix kYToZ = {
    {{kRootHalf, 0}, {0, -kRootHalf}, {0, kRootHalf}, {-kRootHalf, 0}}};

enum class GateKind : uint8_t { kRotation, kMatrix, kPhase, kH, kX, kY, kZ, kSwap };

// How a gate's unitary is given.
enum class GateForm : uint8_t {
  kPauliRotation,  // exp(-i angle P / 2), with a Pauli for each qubit.
  kPhase,          // exp(i angle), on no qubit.
  kGivenMatrix,    // The gate's own matrix, on one or two qubits.
  kFixedMatrix,    // The table's matrix, on one qubit.
  kSwap,
};

struct GateRow {
  // The kind's name in the protocol. Null for a number that is no kind.
  const char* name = nullptr;
  GateForm form = GateForm::kFixedMatrix;
  // How many qubits it acts on, unless its Paulis or its matrix say.
  int qubits = 0;
  Matrix matrix = {};

  constexpr bool has_angle() const {
    return form == GateForm::kPauliRotation || form == GateForm::kPhase;
  }
};

constexpr GateRow TableRow(GateKind kind) {
  switch (kind) {
      // clang-format off
    case GateKind::kRotation: return {"rotation", GateForm::kPauliRotation};
    case GateKind::kMatrix:   return {"matrix",   GateForm::kGivenMatrix};
    case GateKind::kPhase:    return {"phase",    GateForm::kPhase};
    case GateKind::kH:        return {"h",        GateForm::kFixedMatrix, 1, kHadamard};
    case GateKind::kX:        return {"x",        GateForm::kFixedMatrix, 1, kPauliX};
    case GateKind::kY:        return {"y",        GateForm::kFixedMatrix, 1, kPauliY};
    case GateKind::kZ:        return {"z",        GateForm::kFixedMatrix, 1, kPauliZ};
    case GateKind::kSwap:     return {"swap",     GateForm::kSwap,        2};
      // clang-format on
  }
  return {};
}

// The names of all gate kinds or of all functions, in the order of their numbers.
template <typename Kind>
std::vector<std::string_view> NamesOf() {
  std::vector<std::string_view> names;
  while (const char* name = TableRow(static_cast<Kind>(names.size())).name)
    names.emplace_back(name);
  return names;
}

}  // namespace ketstream::kernels::circuit
