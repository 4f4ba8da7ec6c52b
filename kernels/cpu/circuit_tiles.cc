#include "kernels/cpu/circuit_tiles.h"

#include "kernels/compiler/coefficients.h"
#include "kernels/cpu/circuit_threads.h"
#include "kernels/cpu/families.h"

namespace ketstream::kernels::cpu {
namespace {

using circuit::Code;
using circuit::kRegisterQubits;
using circuit::kThreadBits;
using circuit::kTileBits;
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
        sides_(run.backward != nullptr ? 2 : 1) {}

  void Run() {
    const int64_t first = run_.first;
    const int count = run_.count;
    thread_local std::vector<typename Lanes::Coefficient> coefficients;
    coefficients.resize(std::max<size_t>(coefficients.size(), pass_.coefficients));
    lanes_ = {.coefficients = coefficients.data()};
    const int64_t in_row = circuit::TilesInRow(qubits_);
    for (int lane = 0; lane < count; ++lane) {
      const int64_t row = (first + lane) / in_row;
      lanes_.tiles[lane] = (first + lane) % in_row;
      starts_[lane] = (row << qubits_) + Deposit(lanes_.tiles[lane], ~pass_.mask);
      const int sharers =
          static_cast<int>(std::min<int64_t>(in_row - lanes_.tiles[lane], count - lane));
      if (lane == 0 || lanes_.tiles[lane] == 0) EvaluateRecipe(row, lane, sharers);
    }
    // Idle lanes compute with zeros, since stale coefficients could be subnormal, which is slow.
    for (uint32_t offset = 0; count < kLanes && offset < pass_.coefficients; ++offset) {
      for (int lane = count; lane < kLanes; ++lane) lanes_.coefficients[offset].bits[lane] = 0;
    }
    if (in_row > 1) ApplyTileBits();
    for (int side = 0; pass_.loads && side < sides_; ++side) Load(side);
    const BackwardPass* backward = run_.backward;
    if (backward != nullptr) ClearElements(*backward);
    RunRounds();
    if (backward != nullptr) StoreElements(*backward);
    for (int side = 0; (backward == nullptr || backward->stores) && side < sides_; ++side) {
      ForAmplitudes(pass_.last, code_.rounds[pass_.end_round - 1], side,
                    [](Complex<Real>& amplitude, const auto& own, int lane) {
                      amplitude = {own.re[lane], own.im[lane]};
                    });
    }
  }

 private:
  // Evaluates a row's coefficients for the `sharers` lanes from `first` on. This gains nothing from
  // wide vectors, so it isn't compiled for each instruction set.
  [[gnu::noinline]] void EvaluateRecipe(int64_t row, int first, int sharers) {
    // A circuit with no angle that varies has no values, and may have no scratch.
    const circuit::Strided values = {run_.values == nullptr ? nullptr : run_.values + row,
                                     static_cast<uint32_t>(run_.shape.rows)};
    for (uint32_t i = pass_.begin_recipe; i < pass_.end_recipe; ++i) {
      circuit::EvaluateRecipe<Real>(code_, values, code_.recipes[i],
                                    [&](uint32_t offset, const auto& four) {
                                      for (int k = 0; k < 4; ++k) {
                                        for (int lane = first; lane < first + sharers; ++lane) {
                                          lanes_.coefficients[offset + k].bits[lane] = four[k];
                                        }
                                      }
                                    });
    }
  }

  // Applies the qubits outside each lane's tile to its coefficients: it picks their factors of the
  // starting state, and their entries and signs in the groups of phase gadgets.
  [[gnu::noinline]] void ApplyTileBits() {
    for (int bit = 0; !pass_.loads && bit < qubits_ - kTileBits; ++bit) {
      auto* column = lanes_.coefficients + 4 * (kTileBits + bit);
      for (int lane = 0; lane < kLanes; ++lane) {
        const uint32_t own = 2 * (lanes_.tiles[lane] >> bit & 1U);
        for (int k = 0; k < 2; ++k) column[k].bits[lane] = column[own + k].bits[lane];
      }
    }
    for (uint32_t i = pass_.begin_group; i < pass_.end_group; ++i) {
      const auto [offset, shift, field, signs] = code_.groups[i];
      auto* sums = lanes_.coefficients + offset;
      for (int lane = 0; lane < kLanes; ++lane) {
        const uint32_t position = lanes_.tiles[lane] << kThreadBits;
        sums->bits[lane] = sums[position >> shift & field].bits[lane];
        for (uint32_t k = 0; circuit::IsOdd(position & signs) && k <= field; ++k)
          sums[k].bits[lane] = -sums[k].bits[lane];
      }
    }
  }

  [[gnu::noinline]] void ClearElements(const BackwardPass& job) {
    thread_local std::vector<typename Lanes::MatrixElement> elements;
    elements.assign(job.partial_sums.outputs, typename Lanes::MatrixElement());
    lanes_.elements = elements.data();
    lanes_.first_probe = job.probes.begin;
    lanes_.probe_masks = job.group.adjoint.probe_masks;
  }

  [[gnu::noinline]] void StoreElements(const BackwardPass& job) const {
    for (int lane = 0; lane < run_.count; ++lane) {
      double* sums =
          job.partial_sums.first + (run_.first - job.first_tile + lane) * job.partial_sums.outputs;
      const uint32_t position = lanes_.tiles[lane] << kThreadBits;
      for (int64_t i = 0; i < job.partial_sums.outputs; ++i) {
        const double sum = lanes_.elements[i].sum[lane];
        sums[i] = circuit::IsOdd(position & lanes_.probe_masks[job.probes.begin + i]) ? -sum : sum;
      }
    }
  }

  void Load(int side) {
    if (run_.count < kLanes || qubits_ < kRegisterQubits)
      std::fill_n(exchange_[side].begin(), 1 << bits_, Amplitude{});
    ForAmplitudes(pass_.first, code_.rounds[pass_.begin_round], side,
                  [](const Complex<Real>& amplitude, auto& own, int lane) {
                    own.re[lane] = amplitude.re;
                    own.im[lane] = amplitude.im;
                  });
  }

  // Calls `visit` with each amplitude in memory, its copy in the exchange as `round` addresses it,
  // and its lane.
  template <typename Visit>
  void ForAmplitudes(const circuit::Order& order, const Round& round, int side, Visit visit) {
    auto* const array =
        static_cast<Complex<Real>*>(side == 0 ? run_.states : run_.backward->group.cotangents.data);
    const int count = run_.count;
    std::array<uint32_t, 32> columns = {};
    const uint32_t base = round.AddressOf(0);
    for (int k = 0; k < kThreadBits; ++k) columns[order[k]] = round.AddressOf(1U << k) ^ base;
    for (int k = 0; k < kRegisterQubits; ++k) columns[order[kThreadBits + k]] = round.columns[k];
    const auto address_of = [&](uint32_t index) {
      uint32_t address = 0;
      for (; index != 0; index &= index - 1) address ^= columns[std::countr_zero(index)];
      return address;
    };
    constexpr uint32_t kContiguous = 1U << circuit::kContiguousQubits;
    std::array<uint32_t, kContiguous> within = {};
    for (uint32_t i = 0; i < kContiguous; ++i) within[i] = address_of(i) ^ base;
    const uint32_t run = std::min(kContiguous, 1U << qubits_);
    const uint32_t upper = pass_.mask & ((1U << qubits_) - 1) & -kContiguous;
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
    const auto adjoint = sides_ > 1 ? run_.backward->group.adjoint : circuit::AdjointCode();
    uint32_t begin = pass_.first_op;
    for (uint32_t r = pass_.begin_round; r < pass_.end_round; ++r) {
      const Round& round = code_.rounds[r];
      const bool starts = r == pass_.begin_round && !pass_.loads;
      const uint32_t threads = starts || begin < round.end ? 1U << (bits_ - kRegisterQubits) : 0;
      for (Lanes own = lanes_; own.number < threads; ++own.number) {
        const uint32_t address = round.AddressOf(own.number);
        std::array<typename Interpreter::Registers, 2> registers;
        if (starts)
          Interpreter(own, code_.groups, registers[0])
              .Start(circuit::PaddedQubits(qubits_) - kRegisterQubits);
        for (int side = 0; !starts && side < sides_; ++side) {
          circuit::ForAddresses(round.columns, address,
                                [&](int i, uint32_t at) { registers[side][i] = At(side, at); });
        }
        for (uint32_t i = begin; i < round.end; ++i) {
          const circuit::Op& op = code_.ops[i];
          const circuit::Prober prober(own, adjoint, registers[0], registers[1]);
          const uint32_t probe = sides_ > 1 ? adjoint.op_probes[i] : circuit::kNoProbes;
          const auto before = prober.Before(op, probe);
          for (int side = 0; side < sides_; ++side)
            Interpreter(own, code_.groups, registers[side]).Run(op);
          prober.After(op, probe, before);
        }
        for (int side = 0; side < sides_; ++side) {
          circuit::ForAddresses(round.columns, address,
                                [&](int i, uint32_t at) { At(side, at) = registers[side][i]; });
        }
      }
      begin = round.end;
    }
  }

  Amplitude& At(int side, uint32_t address) {
    return exchange_[side][address / circuit::kAddressUnit];
  }

  const TileRun& run_;
  const Code& code_;
  const Pass& pass_;
  const int qubits_;
  // Unlike on a GPU, a short row has a short tile to itself.
  const int bits_;
  // 1 for the states alone, or 2 in a backward pass, for the states and their cotangents.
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
