#include <cmath>

#include "kernels/backend/backend.h"
#include "kernels/compiler/chain.h"

namespace ketstream::kernels {
namespace {

using Form = Features::Form;

// The features of a row in each family. A new family doesn't compile until it has one of these.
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

// The qubits beyond an index's 63 bits are |0> too.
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

}  // namespace ketstream::kernels
