// A *chain* is a circuit's state as an exact matrix product state (MPS), for host and device code.
// Schollwöck, arXiv:1008.3477, is the usual introduction. Nothing is truncated, and no SVD is
// needed, because the bonds are read off the gates.
//
// A gate between two neighbouring qubits is a sum of products, such as CX = |0><0| (x) I + |1><1|
// (x) X. The choice of summand becomes one bit of the bond between the two:
//
//        s0       s1       s2         s: a qubit's value
//        |        |        |
//      [ A0 ]---[ A1 ]---[ A2 ]       each bond has a bit for each gate across it
//
// For given bits of its two bonds a qubit is on its own, and its two amplitudes follow from a list
// of one-qubit matrices. A *site* is the tensor of those amplitudes, stored as [s][left bond][right
// bond] and padded with zeros up to the chain's widest bond.
#pragma once

#include "kernels/compiler/coefficients.h"

namespace ketstream::kernels::chain {

inline constexpr int kMaxBondBits = 4;
inline constexpr int kMaxBond = 1 << kMaxBondBits;

// A matrix on a site's qubit, which applies where the bonds' bits under `mask` have these `values`.
// The left bond has the lower four bits, and the right bond the upper four.
struct SiteGate {
  circuit::Axis axis;
  uint8_t mask;
  uint8_t values;
  // The index of a constant matrix, or else the rotation's angle.
  uint32_t matrix;
  circuit::Summand angle;
};

// One site's gates, and the number of bits in each of its bonds.
struct Qubit {
  uint32_t begin;
  uint32_t end;
  uint8_t left_bits;
  uint8_t right_bits;
};

// The tables, in a backend's memory.
struct Tables {
  const Qubit* qubits;
  const SiteGate* gates;
  const circuit::Matrix* matrices;
};

// The sites of some rows.
struct Sites {
  Complex<double>* first;
  int qubits;
  int bond;

  constexpr int64_t site_size() const { return int64_t{2} * bond * bond; }
  KETSTREAM_INLINE Complex<double>* At(int64_t row, int64_t qubit) const {
    return first + (row * qubits + qubit) * site_size();
  }
};

// sum + a b, which takes a GPU four instructions.
template <typename Number, typename Other>
KETSTREAM_INLINE Complex<Number> AddProduct(const Complex<Number>& sum, const Complex<Number>& a,
                                            const Complex<Other>& b) {
  return {sum.re + a.re * b.re - a.im * b.im, sum.im + a.re * b.im + a.im * b.re};
}

KETSTREAM_INLINE Complex<double> Conjugate(Complex<double> a) { return {a.re, -a.im}; }

// The left environment of two rows' states: their overlap on the qubits before a site, for each
// pair of values of their two bonds.
template <int kBond, typename Number>
using Overlaps = std::array<Complex<Number>, size_t{kBond} * kBond>;

// Contracts the environment with one more site of each row. On the CPU a Number is a vector, with a
// right-hand row in each lane.
template <int kBond, typename Number>
KETSTREAM_INLINE void Advance(Overlaps<kBond, Number>& overlaps, const Complex<double>* left,
                              const Complex<Number>* right) {
  Overlaps<kBond, Number> next = {};
  KETSTREAM_UNROLL_ON_GPU
  for (int i = 0; i < 2 * kBond; ++i) {
    const Complex<Number>* half = right + i / kBond * kBond * kBond;
    KETSTREAM_UNROLL_ON_GPU
    for (int column = 0; column < kBond; ++column) {
      Complex<Number> sum = {};
      KETSTREAM_UNROLL_ON_GPU
      for (int j = 0; j < kBond; ++j)
        sum = AddProduct(sum, overlaps[i % kBond * kBond + j], half[j * kBond + column]);
      KETSTREAM_UNROLL_ON_GPU
      for (int k = 0; k < kBond; ++k)
        next[k * kBond + column] =
            AddProduct(next[k * kBond + column], sum, Conjugate(left[i * kBond + k]));
    }
  }
  overlaps = next;
}

// Calls `visit` with the bond as a constant.
template <int kBond = 1, typename Visit>
void VisitBond(int bond, Visit visit) {
  if (bond == kBond) return visit(std::integral_constant<int, kBond>());
  if constexpr (kBond < kMaxBond) VisitBond<2 * kBond>(bond, visit);
}

}  // namespace ketstream::kernels::chain
