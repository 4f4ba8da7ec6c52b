// The jobs that build the site tensors of rows' chains.
#pragma once

#include "kernels/compiler/chain_code.h"

namespace ketstream::kernels::chain {

// The values of some rows, side by side.
struct Values {
  circuit::Code code;
  double* first;
  uint32_t rows;

  KETSTREAM_INLINE circuit::Strided Of(int64_t row) const { return {first + row, rows}; }
};

// Evaluates one level of instructions, from the number `first` on. An index is an instruction and a
// row.
struct Evaluate {
  Values values;
  RealInput input;
  int64_t columns;
  uint32_t first;

  template <typename Report>
  KETSTREAM_INLINE void operator()(int64_t i, Report report) const {
    const int64_t row = i % values.rows;
    circuit::Evaluate(values.code, first + i / values.rows, input, columns, row, values.Of(row),
                      report);
  }
};

// Applies a site's gates to |0>. An index is a row, a qubit and a value of each of its bonds.
struct MakeSites {
  Values values;
  Tables tables;
  Sites sites;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const auto square = static_cast<uint32_t>(sites.bond * sites.bond);
    const int64_t site = i / square;
    const uint32_t left = i % square / sites.bond;
    const uint32_t right = i % square % sites.bond;
    const Qubit qubit = tables.qubits[site % sites.qubits];
    const bool exists = (left >> qubit.left_bits | right >> qubit.right_bits) == 0;
    Complex<double> zero = {exists ? 1.0 : 0.0, 0};
    Complex<double> one = {};
    for (uint32_t k = qubit.begin; exists && k < qubit.end; ++k) {
      const SiteGate gate = tables.gates[k];
      if (((left | right << kMaxBondBits) & gate.mask) != gate.values) continue;
      const circuit::Matrix m = gate.axis == circuit::Axis::kMatrix
                                    ? tables.matrices[gate.matrix]
                                    : RotationOf(gate, site / sites.qubits);
      const Complex<double> before = zero;
      zero = m[0] * before + m[1] * one;
      one = m[2] * before + m[3] * one;
    }
    sites.At(0, site)[i % square] = zero;
    sites.At(0, site)[square + i % square] = one;
  }

  // Unlike in a state vector, a small sine must keep its relative accuracy, which the sine of a
  // fixed-point angle wouldn't.
  KETSTREAM_INLINE circuit::Matrix RotationOf(const SiteGate& gate, int64_t row) const {
    const double angle = gate.angle.scale * Read(values.code, values.Of(row), gate.angle.source);
    return circuit::Rotation(gate.axis, Complex<double>{std::cos(angle), std::sin(angle)});
  }
};

}  // namespace ketstream::kernels::chain
