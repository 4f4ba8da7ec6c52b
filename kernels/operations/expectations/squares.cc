#include "kernels/operations/expectations/squares.h"

#include <algorithm>
#include <map>

#include "kernels/operations/expectations/terms.h"

namespace ketstream::kernels {
namespace {

// P Q + Q P for two Pauli strings: 2 P Q if they commute, and otherwise nothing.
std::optional<PauliString> AnticommutatorOf(const PauliString& p, const PauliString& q) {
  std::map<uint32_t, char> letters;
  // X Y = i Z, and likewise in cyclic order. The other order gives -i, which is i cubed.
  int powers_of_i = 0;
  for (const PauliString* each : {&p, &q}) {
    for (size_t k = 0; k < each->qubits.size(); ++k) {
      const char second = each->paulis[k];
      if (second == 'I') continue;
      const auto [at, is_new] = letters.try_emplace(each->qubits[k], second);
      if (is_new) continue;
      const char first = at->second;
      if (first == second) {
        letters.erase(at);
        continue;
      }
      at->second = static_cast<char>('X' + 'Y' + 'Z' - first - second);
      powers_of_i += (second - first + 3) % 3 == 1 ? 1 : 3;
    }
  }
  if (powers_of_i % 2 != 0) return std::nullopt;
  PauliString product = {(powers_of_i % 4 == 0 ? 2 : -2) * p.coefficient * q.coefficient};
  for (const auto [qubit, letter] : letters) {
    product.paulis.push_back(letter);
    product.qubits.push_back(qubit);
  }
  return product;
}

}  // namespace

Observable WithoutIdentity(const Observable& observable) {
  Observable rest;
  std::ranges::remove_copy_if(observable, std::back_inserter(rest), IsIdentity);
  return rest;
}

std::optional<Observable> SquareOf(const Observable& observable, uint64_t most_terms) {
  const size_t count = observable.size();
  if (count == 1 && !observable.front().matrix) {
    // A Pauli's square is the identity, and a projector's is itself.
    PauliString square = observable.front();
    square.coefficient *= square.coefficient;
    std::ranges::replace_if(square.paulis, [](char letter) { return letter >= 'X'; }, 'I');
    return Observable{IsIdentity(square) ? PauliString{square.coefficient} : square};
  }
  if (count * count / 2 > most_terms || !std::ranges::all_of(observable, IsPauliString))
    return std::nullopt;
  Observable square = {{0}};
  for (size_t j = 0; j < count; ++j) {
    square.front().coefficient += observable[j].coefficient * observable[j].coefficient;
    for (size_t k = 0; k < j; ++k) {
      if (std::optional<PauliString> term = AnticommutatorOf(observable[j], observable[k]))
        square.push_back(*std::move(term));
    }
  }
  return square;
}

}  // namespace ketstream::kernels
