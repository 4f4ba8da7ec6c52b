#include "kernels/compiler/address_map.h"

#include <algorithm>
#include <ranges>

namespace ketstream::kernels::circuit {
namespace {

using Basis = std::array<uint32_t, kMostSmallQubits>;

// The exclusive-or of the vectors that `bits` selects.
uint32_t Combination(const Basis& basis, uint32_t bits) {
  uint32_t sum = 0;
  for (; bits != 0; bits &= bits - 1) sum ^= basis[std::countr_zero(bits)];
  return sum;
}

AddressTable TableOf(uint32_t origin, const Basis& basis) {
  AddressTable table = {};
  for (uint32_t digit = 0; digit < table.by_digit.size(); ++digit) {
    for (uint32_t k = 0; k < 16; ++k)
      table.by_digit[digit][k] = Combination(basis, k << 4 * digit) ^ (digit == 0 ? origin : 0);
  }
  return table;
}

}  // namespace

AddressMap::AddressMap(int qubits, std::span<const Primitive> primitives) : qubits_(qubits) {
  for (int qubit = 0; qubit < qubits; ++qubit) {
    columns_[qubit] = FinalAddress(1U << qubit);
    rows_[qubit] = FinalMask(1U << qubit) % (1U << qubits);
  }
  // Each flip is its own inverse.
  for (const Primitive& each : std::views::reverse(primitives)) {
    if (each.is_linear()) Flip(each);
  }
}

void AddressMap::Flip(const Primitive& flip) {
  const int target = std::countr_zero(flip.target);
  if (flip.controls.values == 0) origin_ ^= columns_[target];
  if (flip.controls.mask == 0) return;
  const int control = std::countr_zero(flip.controls.mask);
  columns_[control] ^= columns_[target];
  rows_[target] ^= rows_[control];
}

uint32_t AddressMap::ChangeOf(uint32_t qubits) const { return Combination(columns_, qubits); }

void AddressMap::Translate(Primitive& gadget) const {
  gadget.controls.mask = Combination(rows_, gadget.reads());
  if (IsOdd(origin_ & gadget.reads())) gadget.angle = -gadget.angle;
}

AddressTable AddressMap::OfAmplitudes() const { return TableOf(origin_, columns_); }

AddressTable AddressMap::Where(Controls fixed) const {
  Basis basis = {};
  auto* end = basis.begin();
  for (int qubit = 0; qubit < qubits_; ++qubit) {
    if ((fixed.mask >> qubit & 1U) == 0) *end++ = columns_[qubit];
  }
  // Gaussian elimination from the lowest bit up, so that the first vectors tell the banks apart.
  auto* next = basis.begin();
  for (uint32_t bit = 1; next != end; bit *= 2) {
    auto* pivot = std::find_if(next, end, [&](uint32_t each) { return (each & bit) != 0; });
    if (pivot == end) continue;
    std::iter_swap(next, pivot);
    for (uint32_t& other : std::span(next + 1, end)) other ^= (other & bit) != 0 ? *next : 0;
    ++next;
  }
  return TableOf(origin_ ^ ChangeOf(fixed.values), basis);
}

}  // namespace ketstream::kernels::circuit
