// Follows where a small circuit's amplitudes are as X and CX rename them. small_code.h has an
// example.
#pragma once

#include <span>

#include "kernels/compiler/primitive.h"
#include "kernels/compiler/small_code.h"

namespace ketstream::kernels::circuit {

class AddressMap {
 public:
  // The map that the X and CX among `primitives` turn into FinalAddress.
  AddressMap(int qubits, std::span<const Primitive> primitives);

  // Applies an X or a CX.
  void Flip(const Primitive& flip);

  // What flipping these qubits changes in an address, by exclusive-or.
  uint32_t ChangeOf(uint32_t qubits) const;
  // Makes a gadget on some qubits act on addresses instead. That may negate its angle.
  void Translate(Primitive& gadget) const;

  // The address of each amplitude.
  AddressTable OfAmplitudes() const;
  // The addresses of the amplitudes whose index has `fixed.values` under `fixed.mask`. Their order
  // lets neighbouring threads use different banks of a GPU's shared memory.
  AddressTable Where(Controls fixed) const;

 private:
  int qubits_;
  // The address of amplitude 0.
  uint32_t origin_ = 0;
  // Flipping qubit q changes an address by columns_[q]. The inverse is that qubit q is the parity
  // of (address ^ origin_) & rows_[q].
  std::array<uint32_t, kMostSmallQubits> columns_ = {};
  std::array<uint32_t, kMostSmallQubits> rows_ = {};
};

}  // namespace ketstream::kernels::circuit
