#include "kernels/operations/shots/settings.h"

#include <algorithm>

#include "kernels/operations/expectations/terms.h"

namespace ketstream::kernels {
namespace {

// A term tries so many of the latest settings, which keeps the search short for thousands of terms.
constexpr size_t kMostTried = 512;

bool CanShare(const Setting& a, const Setting& b) {
  const uint32_t both = (a.in_x | a.in_y | a.in_z) & (b.in_x | b.in_y | b.in_z);
  return !a.matrix && !b.matrix && (((a.in_x ^ b.in_x) | (a.in_y ^ b.in_y)) & both) == 0;
}

// Returns the number of the first setting that can take the term too, which may be a new one.
uint32_t Join(const GeneralTerm& term, std::vector<Setting>& settings) {
  const PauliTerm& pauli = term.pauli;
  Setting own = {pauli.flips & ~pauli.signs, pauli.flips & pauli.signs,
                 (pauli.signs & ~pauli.flips) | term.projected};
  if (term.matrix.qubits > 0) own.matrix = term.matrix;
  size_t number = settings.size() - std::min(settings.size(), kMostTried);
  while (number < settings.size() && !CanShare(settings[number], own)) ++number;
  if (number == settings.size()) settings.push_back(own);
  settings[number].in_x |= own.in_x;
  settings[number].in_y |= own.in_y;
  settings[number].in_z |= own.in_z;
  return number;
}

}  // namespace

Settings Settings::From(std::span<const Observable> observables, const Program& program) {
  Settings out = {.first_terms = {0}};
  std::vector<std::pair<uint32_t, DiagonalTerm>> with_settings;
  for (const Observable& observable : observables) {
    for (const PauliString& given : observable) {
      const GeneralTerm term = GeneralTermOf(given, program);
      const uint32_t setting = Join(term, out.each);
      with_settings.push_back(
          {setting,
           {given.coefficient, term.pauli.flips | term.pauli.signs, term.projected, term.kept}});
      ++out.each[setting].end;
    }
    out.first_terms.push_back(with_settings.size());
    out.bounds.push_back(BoundsOf(observable));
  }
  if (out.each.empty()) out.each.emplace_back();
  // So far `end` has counted each setting's terms.
  uint32_t begin = 0;
  for (Setting& setting : out.each) {
    setting.begin = std::exchange(begin, begin + setting.end);
    setting.end = setting.begin;
  }
  out.terms.resize(with_settings.size());
  for (const auto& [setting, term] : with_settings) {
    out.positions.push_back(out.each[setting].end++);
    out.terms[out.positions.back()] = term;
  }
  return out;
}

uint64_t Settings::bytes() const {
  return std::span(each).size_bytes() + (sizeof(DiagonalTerm) + sizeof(uint32_t)) * terms.size() +
         (sizeof(Bounds) + sizeof(uint32_t)) * bounds.size();
}

}  // namespace ketstream::kernels
