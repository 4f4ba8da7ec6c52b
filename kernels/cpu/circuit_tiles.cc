#include "kernels/cpu/circuit_tiles.h"

#include "kernels/compiler/coefficients.h"
#include "kernels/cpu/circuit_in_place.h"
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
    for (int side = 0; (backward == nullptr || backward->stores) && side < sides_; ++side)
      Store(side);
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

  // An idle lane reads the first lane's tile.
  void Load(int side) {
    if (qubits_ < kRegisterQubits) std::fill_n(exchange_[side].begin(), 1 << bits_, Amplitude{});
    const auto tiles = TilesOf(side);
    ForAmplitudes(pass_.first, code_.rounds[pass_.begin_round], side,
                  [&](uint32_t index, Amplitude& own) {
                    [&]<size_t... kLane>(std::index_sequence<kLane...>) {
                      own.re = typename Lanes::Number{tiles[kLane][index].re...};
                      own.im = typename Lanes::Number{tiles[kLane][index].im...};
                    }(std::make_index_sequence<kLanes>());
                  });
  }

  void Store(int side) {
    const auto tiles = TilesOf(side);
    ForAmplitudes(pass_.last, code_.rounds[pass_.end_round - 1], side,
                  [&, count = run_.count](uint32_t index, const Amplitude& own) {
                    const auto re = own.re;
                    const auto im = own.im;
#pragma GCC unroll 8
                    for (int lane = 0; lane < kLanes; ++lane) {
                      if (lane < count) tiles[lane][index] = {re[lane], im[lane]};
                    }
                  });
  }

  // Each lane's first amplitude in memory.
  std::array<Complex<Real>*, kLanes> TilesOf(int side) const {
    auto* const array =
        static_cast<Complex<Real>*>(side == 0 ? run_.states : run_.backward->group.cotangents.data);
    std::array<Complex<Real>*, kLanes> tiles;
    for (int lane = 0; lane < kLanes; ++lane)
      tiles[lane] = array + starts_[lane < run_.count ? lane : 0];
    return tiles;
  }

  // Calls `visit` with the index of each of a tile's amplitudes in memory, and with its copy in the
  // exchange as `round` addresses it.
  template <typename Visit>
  void ForAmplitudes(const circuit::Order& order, const Round& round, int side, Visit visit) {
    std::array<uint32_t, 32> columns = {};
    const uint32_t base = round.AddressOf(0);
    for (int k = 0; k < kThreadBits; ++k) columns[order[k]] = round.AddressOf(1U << k) ^ base;
    for (int k = 0; k < kRegisterQubits; ++k) columns[order[kThreadBits + k]] = round.columns[k];
    constexpr uint32_t kContiguous = 1U << circuit::kContiguousQubits;
    std::array<size_t, kContiguous> within = {};
    for (uint32_t i = 1; i < kContiguous; ++i)
      within[i] = within[i & (i - 1)] ^ OffsetOf(columns[std::countr_zero(i)]);
    const uint32_t run = std::min(kContiguous, 1U << qubits_);
    const uint32_t upper = pass_.mask & ((1U << qubits_) - 1) & -kContiguous;
    // When the index gains this bit it loses all lower ones, and the offset changes by so much.
    std::array<size_t, 33> steps = {};
    size_t step = 0;
    for (uint32_t bits = upper; bits != 0; bits &= bits - 1)
      steps[std::countr_zero(bits)] = step ^= OffsetOf(columns[std::countr_zero(bits)]);
    size_t offset = OffsetOf(base);
    uint32_t index = 0;
    do {
      for (uint32_t i = 0; i < run; ++i)
        visit(index + i, exchange_[side][(offset ^ within[i]) / sizeof(Amplitude)]);
      index = (index - upper) & upper;
      offset ^= steps[std::countr_zero(index)];
    } while (index != 0);
  }

  void RunRounds() {
    uint32_t begin = pass_.first_op;
    for (uint32_t r = pass_.begin_round; r < pass_.end_round; ++r) {
      const Round& round = code_.rounds[r];
      const bool starts = r == pass_.begin_round && !pass_.loads;
      const uint32_t threads = starts || begin < round.end ? 1U << (bits_ - kRegisterQubits) : 0;
      typename InPlace<Real>::Offsets offsets;
      for (size_t upper = 0; upper < 2; ++upper) {
        const size_t low = OffsetOf(round.columns[2 * upper]);
        const size_t high = OffsetOf(round.columns[2 * upper + 1]);
        offsets[upper] = {0, low, high, low ^ high};
      }
      for (Lanes own = lanes_; own.number < threads; ++own.number) {
        const size_t first = OffsetOf(round.AddressOf(own.number));
        if (starts) Start(own, round);
        for (uint32_t i = begin; i < round.end;) {
          if (!InPlace<Real>::Takes(code_.ops[i])) {
            i = RunInRegisters(own, round, i);
            continue;
          }
          InPlace<Real>(own, code_.ops[i], offsets, first)
              .Run(exchange_[0].data(), sides_ > 1 ? exchange_[1].data() : nullptr,
                   sides_ > 1 ? adjoint_.op_probes[i] : circuit::kNoProbes);
          ++i;
        }
      }
      begin = round.end;
    }
  }

  void Start(const Lanes& own, const Round& round) {
    typename Interpreter::Registers registers;
    Interpreter(own, code_.groups, registers)
        .Start(circuit::PaddedQubits(qubits_) - kRegisterQubits);
    circuit::ForAddresses(round.columns, round.AddressOf(own.number),
                          [&](int i, uint32_t at) { Assign(At(0, at), registers[i]); });
  }

  // Runs the round's ops from `next` on, until InPlace takes one, and returns that one's index.
  uint32_t RunInRegisters(const Lanes& own, const Round& round, uint32_t next) {
    const uint32_t address = round.AddressOf(own.number);
    std::array<typename Interpreter::Registers, 2> registers;
    for (int side = 0; side < sides_; ++side) {
      circuit::ForAddresses(round.columns, address,
                            [&](int i, uint32_t at) { Assign(registers[side][i], At(side, at)); });
    }
    for (; next < round.end && !InPlace<Real>::Takes(code_.ops[next]); ++next) {
      const circuit::Op& op = code_.ops[next];
      if (sides_ > 1)
        circuit::Prober(own, adjoint_, registers[0], registers[1])
            .BeforeDiagonal(op, adjoint_.op_probes[next]);
      for (int side = 0; side < sides_; ++side)
        Interpreter(own, code_.groups, registers[side]).RunDiagonal(op);
    }
    for (int side = 0; side < sides_; ++side) {
      circuit::ForAddresses(round.columns, address,
                            [&](int i, uint32_t at) { Assign(At(side, at), registers[side][i]); });
    }
    return next;
  }

  // A plain assignment would be a memcpy, in pieces of the baseline's width.
  static void Assign(Amplitude& to, const Amplitude& from) {
    to.re = from.re;
    to.im = from.im;
  }

  // Where an address lies in a side of the exchange, in bytes. Folding the upper bits onto the
  // lower spreads a thread's amplitudes over the cache's sets, and is linear as the addresses are.
  static size_t OffsetOf(uint32_t address) {
    const uint32_t index = address / circuit::kAddressUnit;
    return sizeof(Amplitude) * (index ^ index >> kTileBits / 2);
  }
  Amplitude& At(int side, uint32_t address) {
    return exchange_[side][OffsetOf(address) / sizeof(Amplitude)];
  }

  const TileRun& run_;
  const Code& code_;
  const Pass& pass_;
  const int qubits_;
  // Unlike on a GPU, a short row has a short tile to itself.
  const int bits_;
  // 1 for the states alone, or 2 in a backward pass, for the states and their cotangents.
  const int sides_;
  const circuit::AdjointCode adjoint_ = sides_ > 1 ? run_.backward->group.adjoint
                                                   : circuit::AdjointCode();
  Lanes lanes_;
  std::array<int64_t, kLanes> starts_;
  alignas(sizeof(Amplitude)) std::array<std::array<Amplitude, 1U << kTileBits>, 2> exchange_;
};

}  // namespace

void RunTiles(const TileRun& run) {
  VisitOutput(run.shape.output, run.states, [&]<typename Real>(Complex<Real>* /*states*/) {
    Vectorised([&] { Tiles<Real>(run).Run(); });
  });
}

}  // namespace ketstream::kernels::cpu
