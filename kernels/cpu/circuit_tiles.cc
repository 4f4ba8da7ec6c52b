#include "kernels/cpu/circuit_tiles.h"

#include "kernels/circuit/coefficients.h"
#include "kernels/cpu/circuit_threads.h"
#include "kernels/cpu/families.h"

namespace ketstream::kernels::cpu {
namespace {

using circuit::Code;
using circuit::kThreadBits;
using circuit::kTileBits;
using circuit::kWindowBits;
using circuit::Pass;
using circuit::Round;

// Spreads the bits of `bits` over the set bits of `mask`.
uint32_t Deposit(uint32_t bits, uint32_t mask) {
  uint32_t out = 0;
  for (; bits != 0; bits >>= 1U, mask &= mask - 1) out |= (bits & 1U) != 0 ? mask & -mask : 0;
  return out;
}

// One pass over as many tiles as there are lanes.
template <typename Real>
class Tiles {
 public:
  using Lanes = Threads<Real>;
  using Interpreter = circuit::Interpreter<Lanes>;
  using Amplitude = Interpreter::Amplitude;
  static constexpr int kLanes = Lanes::kLanes;

  explicit Tiles(const TileRun& run)
      : run_(run),
        code_(run.code),
        pass_(run.pass),
        qubits_(run.shape.qubits),
        bits_(std::min(circuit::PaddedQubits(qubits_), kTileBits)),
        sides_(run.unwind != nullptr ? 2 : 1) {}

  void Run() {
    const int64_t first = run_.first;
    const int count = run_.count;
    thread_local std::vector<typename Lanes::Word> words;
    words.resize(std::max<size_t>(words.size(), pass_.words));
    lanes_ = {.words = words.data()};
    const int64_t in_row = circuit::TilesInRow(qubits_);
    for (int lane = 0; lane < count; ++lane) {
      const int64_t row = (first + lane) / in_row;
      lanes_.tiles[lane] = (first + lane) % in_row;
      starts_[lane] = (row << qubits_) + Deposit(lanes_.tiles[lane], ~pass_.mask);
      const int sharers =
          static_cast<int>(std::min<int64_t>(in_row - lanes_.tiles[lane], count - lane));
      if (lane == 0 || lanes_.tiles[lane] == 0) Cook(row, lane, sharers);
    }
    // Idle lanes compute with zeros, since stale words could be subnormal, which is slow.
    for (uint32_t word = 0; count < kLanes && word < pass_.words; ++word) {
      for (int lane = count; lane < kLanes; ++lane) lanes_.words[word].bits[lane] = 0;
    }
    if (in_row > 1) AddTilesPart();
    for (int side = 0; pass_.loads && side < sides_; ++side) Load(side);
    const training::Unwind* unwind = run_.unwind;
    if (unwind != nullptr) ClearTorques(*unwind);
    RunRounds();
    if (unwind != nullptr) StoreTorques(*unwind);
    for (int side = 0; (unwind == nullptr || unwind->stores) && side < sides_; ++side) {
      ForAmplitudes(pass_.last, code_.rounds[pass_.end_round - 1], side,
                    [](Complex<Real>& amplitude, const auto& own, int lane) {
                      amplitude = {own.re[lane], own.im[lane]};
                    });
    }
  }

 private:
  // It gains nothing from wide vectors, so it needn't be compiled for each.
  [[gnu::noinline]] void Cook(int64_t row, int first, int sharers) {
    // A circuit with no angle that varies has no values, and may have no scratch.
    const circuit::Strided values = {run_.values == nullptr ? nullptr : run_.values + row,
                                     static_cast<uint32_t>(run_.shape.rows)};
    for (uint32_t i = pass_.begin_recipe; i < pass_.end_recipe; ++i) {
      circuit::Cook<Real>(code_, values, code_.recipes[i], [&](uint32_t word, const auto& four) {
        for (int k = 0; k < 4; ++k) {
          for (int lane = first; lane < first + sharers; ++lane) {
            lanes_.words[word + k].bits[lane] = four[k];
          }
        }
      });
    }
  }

  // Picks the start's columns, and the terms' sums, for the qubits outside the tile.
  [[gnu::noinline]] void AddTilesPart() {
    for (int bit = 0; !pass_.loads && bit < qubits_ - kTileBits; ++bit) {
      auto* column = lanes_.words + 4 * (kTileBits + bit);
      for (int lane = 0; lane < kLanes; ++lane) {
        const uint32_t own = 2 * (lanes_.tiles[lane] >> bit & 1U);
        for (int k = 0; k < 2; ++k) column[k].bits[lane] = column[own + k].bits[lane];
      }
    }
    for (uint32_t i = pass_.begin_group; i < pass_.end_group; ++i) {
      const auto [word, shift, field, signs] = code_.terms[i];
      auto* sums = lanes_.words + word;
      for (int lane = 0; lane < kLanes; ++lane) {
        const uint32_t place = lanes_.tiles[lane] << kThreadBits;
        sums->bits[lane] = sums[place >> shift & field].bits[lane];
        for (uint32_t k = 0; circuit::IsOdd(place & signs) && k <= field; ++k)
          sums[k].bits[lane] = -sums[k].bits[lane];
      }
    }
  }

  [[gnu::noinline]] void ClearTorques(const training::Unwind& job) {
    thread_local std::vector<typename Lanes::Torque> torques;
    torques.assign(job.parts.slots, typename Lanes::Torque());
    lanes_.torques = torques.data();
    lanes_.first_probe = job.probes.begin;
    lanes_.probe_masks = job.group.adjoint.probe_masks;
  }

  [[gnu::noinline]] void StoreTorques(const training::Unwind& job) const {
    for (int lane = 0; lane < run_.count; ++lane) {
      double* part = job.parts.first + (run_.first - job.first_tile + lane) * job.parts.slots;
      const uint32_t place = lanes_.tiles[lane] << kThreadBits;
      for (int64_t i = 0; i < job.parts.slots; ++i) {
        const double sum = lanes_.torques[i].sum[lane];
        part[i] = circuit::IsOdd(place & lanes_.probe_masks[job.probes.begin + i]) ? -sum : sum;
      }
    }
  }

  void Load(int side) {
    if (run_.count < kLanes || qubits_ < kWindowBits)
      std::fill_n(exchange_[side].begin(), 1 << bits_, Amplitude{});
    ForAmplitudes(pass_.first, code_.rounds[pass_.begin_round], side,
                  [](const Complex<Real>& amplitude, auto& own, int lane) {
                    own.re[lane] = amplitude.re;
                    own.im[lane] = amplitude.im;
                  });
  }

  // Calls `visit` with each amplitude in memory, its place in the exchange in `round`, and its
  // lane.
  template <typename Visit>
  void ForAmplitudes(const circuit::Order& order, const Round& round, int side, Visit visit) {
    auto* const array =
        static_cast<Complex<Real>*>(side == 0 ? run_.states : run_.unwind->group.cotangents.data);
    const int count = run_.count;
    std::array<uint32_t, 32> columns = {};
    const uint32_t base = round.AddressOf(0);
    for (int k = 0; k < kThreadBits; ++k) columns[order[k]] = round.AddressOf(1U << k) ^ base;
    for (int k = 0; k < kWindowBits; ++k) columns[order[kThreadBits + k]] = round.columns[k];
    const auto address_of = [&](uint32_t index) {
      uint32_t address = 0;
      for (; index != 0; index &= index - 1) address ^= columns[std::countr_zero(index)];
      return address;
    };
    constexpr uint32_t kRun = 1U << circuit::kRunBits;
    std::array<uint32_t, kRun> within = {};
    for (uint32_t i = 0; i < kRun; ++i) within[i] = address_of(i) ^ base;
    const uint32_t run = std::min(kRun, 1U << qubits_);
    const uint32_t upper = pass_.mask & ((1U << qubits_) - 1) & -kRun;
    uint32_t index = 0;
    do {
      const uint32_t address = address_of(index);
      for (int lane = 0; lane < count; ++lane) {
        for (uint32_t i = 0; i < run; ++i)
          visit(array[starts_[lane] + index + i], At(side, address ^ within[i]), lane);
      }
      index = (index - upper) & upper;
    } while (index != 0);
  }

  void RunRounds() {
    const auto adjoint = sides_ > 1 ? run_.unwind->group.adjoint : circuit::AdjointCode();
    uint32_t begin = pass_.first_op;
    for (uint32_t r = pass_.begin_round; r < pass_.end_round; ++r) {
      const Round& round = code_.rounds[r];
      const bool starts = r == pass_.begin_round && !pass_.loads;
      const uint32_t threads = starts || begin < round.end ? 1U << (bits_ - kWindowBits) : 0;
      for (Lanes own = lanes_; own.number < threads; ++own.number) {
        const uint32_t address = round.AddressOf(own.number);
        std::array<typename Interpreter::Window, 2> windows;
        if (starts)
          Interpreter(own, code_.terms, windows[0])
              .Start(circuit::PaddedQubits(qubits_) - kWindowBits);
        for (int side = 0; !starts && side < sides_; ++side) {
          circuit::ForAddresses(round.columns, address,
                                [&](int i, uint32_t at) { windows[side][i] = At(side, at); });
        }
        for (uint32_t i = begin; i < round.end; ++i) {
          const circuit::Op& op = code_.ops[i];
          const circuit::Prober prober(own, adjoint, windows[0], windows[1]);
          const uint32_t probe = sides_ > 1 ? adjoint.op_probes[i] : circuit::kNoProbes;
          const auto before = prober.Before(op, probe);
          for (int side = 0; side < sides_; ++side)
            Interpreter(own, code_.terms, windows[side]).Run(op);
          prober.After(op, probe, before);
        }
        for (int side = 0; side < sides_; ++side) {
          circuit::ForAddresses(round.columns, address,
                                [&](int i, uint32_t at) { At(side, at) = windows[side][i]; });
        }
      }
      begin = round.end;
    }
  }

  Amplitude& At(int side, uint32_t address) {
    return exchange_[side][address / circuit::kAddressStep];
  }

  const TileRun& run_;
  const Code& code_;
  const Pass& pass_;
  const int qubits_;
  // Unlike on a GPU, a short row has a short tile to itself.
  const int bits_;
  // The states, and on the way back their cotangents.
  const int sides_;
  Lanes lanes_;
  std::array<int64_t, kLanes> starts_;
  std::array<std::array<Amplitude, 1U << kTileBits>, 2> exchange_;
};

}  // namespace

void RunTiles(const TileRun& run) {
  VisitOutput(run.shape.output, run.states, [&]<typename Real>(Complex<Real>* /*states*/) {
    Vectorised([&] { Tiles<Real>(run).Run(); });
  });
}

}  // namespace ketstream::kernels::cpu
