// The jobs that measure Pauli strings in a matrix product state. The environments on both sides of
// every site are contracted once. A term then needs only the sites that it spans:
//
//   left environment --[A]--[A]--[A]-- right environment
//          |            X    I    Z            |
//                    -[A*]-[A*]-[A*]-
#pragma once

#include "kernels/compiler/chain_code.h"
#include "kernels/operations/shared/total_jobs.h"

namespace ketstream::kernels::chain {

// The transfer matrix of one site, which takes a row's environment one qubit further.
struct Transfer {
  const Complex<double>* site;
  int bond;
  bool leftwards;
  // The environment before the site, or null at the chain's end.
  const Complex<double>* before;
  // The letter that acts on the site's qubit, as in PauliString.
  char pauli = 'I';

  // The letter takes |amplitude> to a basis state with a phase: -1 for Z|1>, i for Y|0>, -i for
  // Y|1>.
  KETSTREAM_INLINE Complex<double> TimesPhase(Complex<double> value, int amplitude) const {
    if (pauli >= 'Y' && amplitude == 1) value = value * -1.0;
    return pauli == 'Y' ? Complex<double>{-value.im, value.re} : value;
  }

  // One column of the environment past the site.
  KETSTREAM_INLINE std::array<Complex<double>, kMaxBond> Column(int column) const {
    const auto entry = [&](int amplitude, int from, int to) {
      return site[amplitude * bond * bond + (leftwards ? to * bond + from : from * bond + to)];
    };
    const int flip = pauli == 'X' || pauli == 'Y' ? 1 : 0;
    std::array<Complex<double>, kMaxBond> past = {};
    for (int amplitude = 0; amplitude < 2; ++amplitude) {
      if (pauli == (amplitude == 0 ? '1' : '0')) continue;
      for (int i = 0; i < (before != nullptr ? bond : 1); ++i) {
        Complex<double> sum = before != nullptr ? Complex<double>{} : entry(amplitude, 0, column);
        for (int j = 0; before != nullptr && j < bond; ++j)
          sum = AddProduct(sum, before[i * bond + j], entry(amplitude, j, column));
        sum = TimesPhase(sum, amplitude);
        for (int k = 0; k < bond; ++k)
          past[k] = AddProduct(past[k], sum, Conjugate(entry(amplitude ^ flip, i, k)));
      }
    }
    return past;
  }

  KETSTREAM_INLINE void Write(int column, Complex<double>* to) const {
    const std::array<Complex<double>, kMaxBond> past = Column(column);
    for (int k = 0; k < bond; ++k) to[k * bond + column] = past[k];
  }
};

// For each row and qubit, the left environment up to and including it, and the right environment
// from it on.
struct Environments {
  Sites sites;
  Complex<double>* first;

  // Null beyond the chain.
  KETSTREAM_INLINE Complex<double>* At(int64_t row, int qubit, bool leftwards) const {
    if (qubit < 0 || qubit >= sites.qubits) return nullptr;
    return Sites{first, sites.qubits, sites.bond}.At(row, qubit) +
           (leftwards ? sites.bond * sites.bond : 0);
  }
};

// Extends both environments by one site, `distance` qubits from their ends. An index is a row, an
// end and a column.
struct ExtendEnvironments {
  Environments all;
  int distance;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int bond = all.sites.bond;
    const int64_t row = i / bond / 2;
    const bool leftwards = i / bond % 2 != 0;
    const int qubit = leftwards ? all.sites.qubits - 1 - distance : distance;
    const Transfer transfer = {all.sites.At(row, qubit), bond, leftwards,
                               all.At(row, qubit + (leftwards ? 1 : -1), leftwards)};
    transfer.Write(static_cast<int>(i % bond), all.At(row, qubit, leftwards));
  }
};

// A Pauli and its qubit.
struct Letter {
  uint16_t qubit;
  char pauli;
};

struct Term {
  double coefficient;
  // The range of the term's letters. There is at least one, and they are in the order of their
  // qubits.
  uint32_t begin;
  uint32_t end;
  // The term's number when the terms are in the order of their observables.
  uint32_t number;
};

// Takes each unfinished term over the site that is `distance` qubits from its first, and finishes
// those that end there. An index is a term, a row and a column.
struct MeasureTerms {
  Environments all;
  int64_t rows;
  const Term* terms;
  const Letter* letters;
  int distance;
  // Two environments for each term and row, of which one is read while the other is written.
  Complex<double>* passing;
  // The results, as [term's number][row][column].
  double* partial_sums;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int bond = all.sites.bond;
    const auto column = static_cast<int>(i % bond);
    const int64_t row = i / bond % rows;
    const Term term = terms[i / bond / rows];
    const int qubit = letters[term.begin].qubit + distance;
    const auto own = static_cast<uint32_t>(qubit);
    uint32_t letter = term.begin;
    for (uint32_t end = term.end; end - letter > 1;) {
      const uint32_t middle = (letter + end) / 2;
      (letters[middle].qubit <= own ? letter : end) = middle;
    }
    const auto buffer = [&](int number) {
      return passing + (i / bond * 2 + number % 2) * bond * bond;
    };
    const Transfer transfer = {all.sites.At(row, qubit), bond, false,
                               distance == 0 ? all.At(row, qubit - 1, false) : buffer(distance),
                               letters[letter].qubit == own ? letters[letter].pauli : 'I'};
    if (letter + 1 < term.end) return transfer.Write(column, buffer(distance + 1));
    const std::array<Complex<double>, kMaxBond> past = transfer.Column(column);
    const Complex<double>* rest = all.At(row, qubit + 1, true);
    double sum = rest == nullptr ? past[0].re : 0;
    for (int k = 0; rest != nullptr && k < bond; ++k) sum += (past[k] * rest[k * bond + column]).re;
    partial_sums[(term.number * rows + row) * bond + column] = term.coefficient * sum;
  }
};

// Adds up each observable's terms. An index is a row and an observable.
struct AddUpTerms {
  const double* partial_sums;
  int64_t rows;
  int bond;
  // Where each observable's terms start, and then where the last one's end.
  const uint32_t* first_terms;
  const Bounds* bounds;
  int64_t observables;
  AnyArray out;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const uint32_t* own = first_terms + i % observables;
    double sum = 0;
    for (uint32_t term = own[0]; term < own[1]; ++term) {
      for (int k = 0; k < bond; ++k)
        sum += partial_sums[(term * rows + i / observables) * bond + k];
    }
    out.Set(i, {bounds[i % observables].Clamp(sum), 0});
  }
};

}  // namespace ketstream::kernels::chain
