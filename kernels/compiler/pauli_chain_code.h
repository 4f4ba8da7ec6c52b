// A *Pauli chain* gives a circuit's expectations and their gradients with no state vector, for host
// and device code. It contracts the environments of the circuit's matrix product state (Schollwöck,
// arXiv:1008.3477), exactly, but never forms a site's tensor.
//
// In the basis I, X, Y, Z a qubit's density matrix is four real numbers, and a gate on it rotates
// the last three, its Bloch vector. Every gate on two qubits is first made of RZZ, and that is a
// sum of four products:
//
//   RZZ(a) = D0 (x) (D0 + cos(a) D2)  +  D1 (x) sin(a) D3
//          + D2 (x) (D2 + cos(a) D0)  +  D3 (x) sin(a) D1
//
//   D0 keeps I and Z     D1 swaps them     D2 keeps X and Y     D3 turns them by a right angle
//
// The choice of summand is a *bond index* with four values. The qubit that comes first in the chain
// *opens* it, by the left factors, and the other *closes* it. They need not be neighbours.
//
//          site 0     site 1     site 2
//   |0>      o          o          o        A site is one qubit, from its start to its letter.
//            R----------R          |        An *environment* has a number for each value of the
//            |          R----------R        bond indices that cross a cut: 4^2 here.
//            R----------R          |
//            |          R----------R        A site takes an environment to the next cut in *steps*,
//   letter   I          Z          I        each on a vector of about that size.
//
// A step opens a bond index, rotates the qubit, and closes another, or does only some of those. So
// a site of d gates takes about d 4^d operations, where a product with its tensor would take 8^d.
//
// Pauli strings that agree up to a cut share one left environment there, which is a *channel*. An
// expectation is its channel times the right environment of the identity. For a gradient, the sum
// of all terms times their cotangents is one matrix product operator, whose finished terms share a
// channel. Its environments are contracted from both ends, and each site's gates then get their
// gradients from the two beside it, independently of all other sites.
#pragma once

#include "kernels/compiler/code.h"

namespace ketstream::kernels::pauli {

// A rotation of Bloch vectors, row-major.
template <typename Number>
using Rotation = std::array<Number, 9>;

inline constexpr uint32_t kNone = ~uint32_t{0};

// A gate on one qubit: exp(-i a P / 2) for the angle with this number or, with Axis::kMatrix, the
// constant rotation with this number.
struct Factor {
  circuit::Axis axis;
  uint32_t number;
};

// A step works on *groups* of up to 16 numbers, which differ only in the qubit's Pauli and in the
// bond index that it opens or closes. A vector is stored as [bond indices][Pauli].
struct Step {
  // The factors of its rotation, the earliest first.
  uint32_t first_factor = 0;
  uint32_t end_factor = 0;
  // The angle of the RZZ that it closes, or kNone if that is the constant below.
  uint32_t angle = kNone;
  double cosine = 1;
  double sine = 0;
  uint32_t groups = 1;
  // Where a backward pass keeps the step's result, within the work area.
  uint32_t kept_at = 0;
  // The bits of a vector's index below the bond index that is opened or closed.
  uint8_t low_bits = 0;
  bool opens = false;
  bool closes = false;
  // A Clifford gate comes first. It sets Pauli p to signs[p] times Pauli sources[p].
  std::array<uint8_t, 4> sources = {0, 1, 2, 3};
  std::array<int8_t, 4> signs = {1, 1, 1, 1};
};

// One way for a channel to leave a site. Environments are known by their offsets, which are the
// same among the left ones and the right ones of a gradient.
struct Edge {
  // The site's letter in the basis I, X, Y, Z, times the coefficient of a term that ends here.
  std::array<double, 4> letter;
  uint32_t to;
  // In a gradient, the observable whose cotangent multiplies the letter. Otherwise kNone.
  uint32_t observable;
  // Whether it sets its environment. Later edges add to it.
  bool is_first;
};

struct Channel {
  uint32_t from;
  uint32_t first_edge;
  uint32_t end_edge;
};

struct Range {
  uint32_t begin = 0;
  uint32_t end = 0;
};

struct Site {
  Range steps;
  // The channels that are taken rightwards through it, and those that are taken leftwards.
  Range left_channels;
  Range right_channels;
};

// A term's expectation is its coefficient times the inner product of two environments of `size`
// numbers. With the size 0 it is a multiple of the identity.
struct Term {
  double coefficient;
  uint32_t left;
  uint32_t right;
  uint32_t size;
};

// The tables, in a backend's memory.
struct Tables {
  const Site* sites;
  const Step* steps;
  const Factor* factors;
  const Rotation<double>* constants;
  const Channel* channels;
  const Edge* edges;
  const Term* terms;
};

// How large the tables and a row's arrays are.
struct Counts {
  uint32_t sites = 0;
  uint32_t steps = 0;
  uint32_t terms = 0;
  // The numbers in all left environments, and in all right ones. The left end's is the first of the
  // former, and the right end's the last of the latter. Each of those two is the number 1.
  uint32_t left = 0;
  uint32_t right = 0;
  // The most numbers that a step gives, and that the steps of one site give together.
  uint32_t vector = 0;
  uint32_t kept = 0;
  uint32_t most_groups = 0;
};

}  // namespace ketstream::kernels::pauli
