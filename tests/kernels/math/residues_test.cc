#include "kernels/math/residues.h"

#include <gtest/gtest.h>

#include "tests/support/batches.h"

namespace ketstream::testing {
namespace {

using kernels::Residues;

// What tensor cores do, with their 32 bits.
Value ByResidues(const Residues& residues, const std::vector<Value>& x,
                 const std::vector<Value>& y) {
  const auto [re, im] = residues.InnerProduct([&](int k, int side) {
    const auto residue = [&](Value value, int sign) {
      return residues.moduli[k].ResidueOf(residues.LimbsOf(value.real()),
                                          residues.LimbsOf(value.imag()), sign);
    };
    int32_t sum = 0;
    for (size_t i = 0; i < x.size(); ++i)
      sum += residue(x[i], 1 - 2 * side) * residue(y[i], 2 * side - 1);
    return sum;
  });
  return {re, im};
}

TEST(ResiduesTest, ErrorIsWithinItsBoundForAnyVectors) {
  Random random(1);
  for (const int64_t length : {int64_t{1}, int64_t{50}, kernels::kMostResiduesInSum}) {
    // Equal values all round the same way, and a spike is the largest that a value can be.
    std::vector<std::vector<Value>> vectors = {
        std::vector<Value>(length, {0.6, -0.8}), std::vector<Value>(length, 1e-9), {}};
    vectors[1][0] = {0, -1};
    std::normal_distribution normal;
    while (std::ssize(vectors[2]) < length) vectors[2].emplace_back(normal(random), normal(random));
    const auto exact = [](const std::vector<Value>& x, const std::vector<Value>& y) {
      std::complex<long double> sum = 0;
      for (size_t i = 0; i < x.size(); ++i)
        sum += std::conj(std::complex<long double>(y[i])) * std::complex<long double>(x[i]);
      return Value(sum);
    };
    for (std::vector<Value>& each : vectors) {
      const double norm = std::sqrt(exact(each, each).real());
      for (Value& value : each) value /= norm;
    }
    for (const double error : {1e-6, 5e-11, 1e-12}) {
      const Residues& residues = Residues::For(kernels::ModuliFor(2 * length, error));
      for (size_t i = 0; i < vectors.size(); ++i) {
        for (size_t j = i; j < vectors.size(); ++j)
          EXPECT_LE(std::abs(ByResidues(residues, vectors[i], vectors[j]) -
                             exact(vectors[i], vectors[j])),
                    error / 2);
      }
    }
  }
  EXPECT_EQ(kernels::ModuliFor(1 << 20, 1e-15), 0);
}

}  // namespace
}  // namespace ketstream::testing
