// The second stage of compiling a Pauli chain: the wires' order, and each wire's steps.
#pragma once

#include "kernels/operations/methods/pauli_gates.h"

namespace ketstream::kernels::pauli {

// An order of the wires along the chain.
struct Order {
  std::vector<uint32_t> wires;
  // The most gates across any cut. The matrix product state has the bond 2^bond_bits.
  int bond_bits = 0;
};

// The orders that are worth trying: as numbered, and one that keeps joined wires together, each in
// both directions.
std::vector<Order> OrdersOf(const Wires& wires);

// The chain's tables apart from its channels, and what compiling those needs to know.
struct Sites {
  // Appends the wires as further sites. They share no gate with those that are there. False if a
  // step's vector would be too large.
  bool Add(const Wires& wires, const Order& order);

  std::vector<Site> sites;
  std::vector<Step> steps;
  std::vector<Factor> factors;
  std::vector<Rotation<double>> constants;
  std::vector<NodeAngle> angles;
  // The terms, with the numbers of sites in the place of wires, in ascending order.
  std::vector<WireTerm> terms;
  // For each site, the numbers in an environment after it, and the flops of taking one through it.
  std::vector<uint32_t> sizes;
  std::vector<double> flops;
  Counts counts;
};

// The most bond indices that a vector may have. It then has 4^9 numbers.
inline constexpr int kMostBondBits = 8;

}  // namespace ketstream::kernels::pauli
