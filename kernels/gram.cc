#include "kernels/gram.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/chain/chain.h"
#include "kernels/math/residues.h"

namespace ketstream::kernels {
namespace {

using Form = Features::Form;

int64_t MostSlices(int64_t length) {
  constexpr uint64_t kShortestSlice = 1024;
  return static_cast<int64_t>(
      std::clamp<uint64_t>(std::bit_floor(length / kShortestSlice), 1, 128));
}

// What stands for a row in each family. A new family doesn't compile until it has one of these.
Features FeaturesFor(const Layered& /*family*/, const Shape& shape) {
  return {Form::kStates, shape.output, shape.amplitudes()};
}

Features FeaturesFor(const Interpreted& /*family*/, const Shape& shape) {
  return {Form::kStates, shape.output, shape.amplitudes()};
}

Features FeaturesFor(const Normalise& /*family*/, const Shape& shape) {
  // Each slice then starts on a multiple of 16 bytes, even as residues.
  const int64_t unit = 16 * MostSlices(shape.columns + 1);
  return {Form::kUnitRows, IsComplex(shape.input) ? shape.output : EntryType(shape),
          (shape.columns + unit) / unit * unit};
}

// A qubit without a column is |0> in every state, and needs no Bloch vector.
Features FeaturesFor(const Product& /*family*/, const Shape& shape) {
  return {Form::kBlochVectors, ScalarType::kFloat64, 3 * shape.columns};
}

// Nor do the qubits beyond an index's 63 bits.
Features FeaturesFor(const Basis& family, const Shape& shape) {
  return {Form::kBlochVectors, ScalarType::kFloat64,
          3 * (family.from_bits ? shape.columns : shape.index_bits())};
}

}  // namespace

Features FeaturesOf(const Plan& plan, double chain_slowness) {
  const Shape& shape = plan.shape;
  if (const chain::Chain* chain = plan.program->chain.get()) {
    const int64_t length = chain::Sites{.bond = chain->bond()}.site_size() * shape.qubits;
    const Features sites = {Form::kChain, ScalarType::kComplex128, length, chain->bond()};
    if (shape.qubits > kMaxQubits ||
        chain_slowness * FlopsOf(sites, 1) < std::ldexp(8, shape.qubits))
      return sites;
  }
  return std::visit([&](const auto& family) { return FeaturesFor(family, shape); }, plan.family());
}

int SlicesFor(const Features& features, int64_t entries) {
  if (features.form == Form::kBlochVectors || features.form == Form::kChain) return 1;
  // This many sums keep every part of a large GPU busy.
  constexpr uint64_t kEnoughSums = uint64_t{1} << 20U;
  const auto wanted = static_cast<int64_t>(std::bit_floor(
      kEnoughSums / std::max<int64_t>(entries * std::max(features.moduli / 4, 1), 1)));
  const int64_t divisor = int64_t{1} << std::countr_zero(static_cast<uint64_t>(features.length));
  const int64_t fewest = features.moduli > 0 ? static_cast<int64_t>(std::bit_ceil<uint64_t>(
                                                   CeilDiv(features.length, kMostResiduesInSum)))
                                             : 1;
  return static_cast<int>(
      std::max(std::min({wanted, divisor / 16, MostSlices(features.length)}), fewest));
}

}  // namespace ketstream::kernels
