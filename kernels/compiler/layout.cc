#include "kernels/compiler/layout.h"

#include <algorithm>
#include <random>

namespace ketstream::kernels::circuit {
namespace {

// For each qubit of the tile, the column that it adds to an address.
using QubitColumns = std::array<uint16_t, 32>;

// Eight neighbouring threads should differ in an address's lowest three bits for complex128, and
// sixteen in its lowest four for complex64.
constexpr int kBankBits = 4;

// Whether the column of the thread's bit `k` takes it to banks that its lower bits don't reach.
bool Spreads(const QubitColumns& columns, const Order& order, int k, uint16_t column) {
  const uint32_t banks = k < kBankBits - 1 ? 7 : 15;
  for (uint32_t some = 0; some < 1U << k; ++some) {
    uint32_t address = column;
    for (int i = 0; i < k; ++i) address ^= (some >> i & 1U) != 0 ? columns[order[i]] : 0;
    if ((address & banks) == 0) return false;
  }
  return true;
}

Round RoundOf(const QubitColumns& columns, const Order& order, uint32_t base) {
  Round round = {.low = {static_cast<uint16_t>(base * kAddressUnit)}};
  const auto column = [&](int k) { return columns[order[k]] * kAddressUnit; };
  for (uint32_t i = 1; i < round.low.size(); ++i) {
    round.low[i] = round.low[i & (i - 1)] ^ column(std::countr_zero(i));
    round.high[i] = round.high[i & (i - 1)] ^ column(kThreadBits / 2 + std::countr_zero(i));
  }
  for (int k = 0; k < kRegisterQubits; ++k) round.columns[k] = column(kThreadBits + k);
  return round;
}

// Lays the rounds out, starting from the first one's `columns`. Returns how many bits of the
// threads' numbers cause bank conflicts.
int LayOutFrom(QubitColumns columns, const PassPlan& pass, int qubits,
               std::vector<RoundLayout>& layouts) {
  int conflicts = 0;
  uint32_t base = 0;
  for (size_t r = 0; r < pass.rounds.size(); ++r) {
    const RoundPlan& plan = pass.rounds[r];
    for (const Primitive& flip : plan.folded) {
      const uint16_t column = columns[std::countr_zero(flip.target)];
      if (flip.reads() != 0) columns[std::countr_zero(flip.reads())] ^= column;
      if (flip.controls.values == 0) base ^= column;
    }
    Order& order = layouts[r].order;
    auto* next = order.begin();
    for (const uint32_t mask : {pass.tile & ~plan.register_qubits, plan.register_qubits}) {
      for (uint32_t rest = mask; rest != 0; rest &= rest - 1) *next++ = std::countr_zero(rest);
    }
    // The bits of the row's number stay on top, so that a thread keeps to one row.
    const bool at_memory = r + 1 == pass.rounds.size() || (r == 0 && pass.loads);
    auto* const movable = std::find_if(order.begin(), order.begin() + kThreadBits,
                                       [&](int qubit) { return qubit >= qubits; });
    for (int k = 0; k < kBankBits; ++k) {
      const auto spreads = [&](int qubit) { return Spreads(columns, order, k, columns[qubit]); };
      if (auto* own = &order[k]; own < movable && !(at_memory && k < kContiguousQubits)) {
        if (auto* found = std::find_if(own, movable, spreads); found != movable) {
          std::rotate(own, found, found + 1);
        }
      }
      conflicts += spreads(order[k]) ? 0 : 1;
    }
    layouts[r].round = RoundOf(columns, order, base);
  }
  return conflicts;
}

}  // namespace

std::vector<RoundLayout> LayOutRounds(const PassPlan& pass, int qubits) {
  constexpr int kTries = 24;
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a circuit must always give the same code.
  std::minstd_rand random(1);
  std::vector<RoundLayout> best;
  std::vector<RoundLayout> trial(pass.rounds.size());
  int fewest = INT32_MAX;
  for (int i = 0; i < kTries && fewest > 0; ++i) {
    // Each qubit has a bit of its own, and also flips some of the banks' bits below that.
    QubitColumns columns = {};
    uint32_t own = 1;
    for (uint32_t rest = pass.tile; rest != 0; rest &= rest - 1, own *= 2) {
      columns[std::countr_zero(rest)] = own | (random() >> 8U) % std::min(own, 1U << kBankBits);
    }
    if (const int conflicts = LayOutFrom(columns, pass, PaddedQubits(qubits), trial);
        conflicts < fewest) {
      fewest = conflicts;
      best = trial;
    }
  }
  return best;
}

}  // namespace ketstream::kernels::circuit
