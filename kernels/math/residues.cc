#include "kernels/math/residues.h"

#include <span>

namespace ketstream::kernels {
namespace {

// The first x for which `holds`.
template <typename Predicate>
int Solve(Predicate holds) {
  int x = 0;
  while (!holds(x)) ++x;
  return x;
}

// `rest` is the other moduli's product, modulo `p`.
Residues::Modulus ModulusFor(int p, int rest) {
  const int j = Solve([&](int x) { return (x * x + 1) % p == 0; });
  const auto inverse_over_p = [&](int factor) {
    const int inverse = Solve([&](int x) { return x * factor * rest % p == 1; });
    const __uint128_t bits = (__uint128_t{1} << (64 + Residues::kFineBits)) * inverse / p;
    return Residues::Fraction{static_cast<uint64_t>(bits >> Residues::kFineBits),
                              static_cast<int64_t>(bits % (1U << Residues::kFineBits))};
  };
  Residues::Modulus modulus = {.value = p,
                               .reciprocal = static_cast<uint32_t>((uint64_t{1} << 38U) / p + 1),
                               .bias = (1 << 27) / p * p + p / 2,
                               .real = inverse_over_p(2),
                               .imaginary = inverse_over_p(2 * j)};
  const auto centred = [&](int64_t x) { return static_cast<int32_t>((x + p / 2) % p - p / 2); };
  for (int limb = 0; limb < 3; ++limb) {
    modulus.of_real[limb] = centred(int64_t{1} << Residues::kLimbBits * limb);
    modulus.of_imaginary[limb] = centred(int64_t{j} << Residues::kLimbBits * limb);
  }
  return modulus;
}

Residues ResiduesFor(int count) {
  Residues residues = {.count = count};
  long double product = 1;  // NOLINT(google-runtime-float): so that it is rounded only once.
  for (int k = 0; k < count; ++k) {
    int rest = 1;
    for (const int other : std::span(kModuli).first(count)) {
      if (other != kModuli[k]) rest = rest * other % kModuli[k];
    }
    residues.moduli[k] = ModulusFor(kModuli[k], rest);
    product *= kModuli[k];
  }
  residues.scale = static_cast<double>(std::sqrt(product / Residues::kRange));
  return residues;
}

}  // namespace

const Residues& Residues::For(int count) {
  static const auto kAll = [] {
    std::array<Residues, kModuli.size()> all = {};
    for (int i = 0; i < std::ssize(all); ++i) all[i] = ResiduesFor(i + 1);
    return all;
  }();
  return kAll[count - 1];
}

int ModuliFor(int64_t reals, double error) {
  // Each vector moves by at most half a unit in each number, and squaring doubles the change.
  for (int count = 1; count <= std::ssize(kModuli); ++count) {
    if (2 * std::sqrt(reals) <= error * Residues::For(count).scale) return count;
  }
  return 0;
}

}  // namespace ketstream::kernels
