#include "kernels/cpu/circuit_tiles.h"

#include "kernels/circuit/coefficients.h"
#include "kernels/circuit/interpreter.h"
#include "kernels/cpu/families.h"

namespace ketstream::kernels::cpu {
namespace {

using circuit::Code;
using circuit::kThreadBits;
using circuit::kTileBits;
using circuit::kWindowBits;
using circuit::kWindowSize;
using circuit::Op;
using circuit::Pass;
using circuit::Round;

// GCC drops this attribute from an alias of a dependent type.
template <typename Element>
struct VectorOf {
  typedef Element Type __attribute__((vector_size(kVectorBytes)));  // NOLINT(modernize-use-using)
};

// The same thread of several tiles.
template <typename Real>
struct Threads {
  static constexpr int kLanes = kVectorBytes / sizeof(Real);
  using Number = VectorOf<Real>::Type;
  using Angle = VectorOf<Turns<Real>>::Type;
  struct alignas(kVectorBytes) Word {
    Angle bits;
  };

  std::array<Number, 4> Numbers(uint32_t word) const {
    const auto at = [&](uint32_t i) { return reinterpret_cast<Number>(words[word + i].bits); };
    return {at(0), at(1), at(2), at(3)};
  }

  Complex<Number> Phasor(const Angle& angles) const {
    const auto each = std::bit_cast<std::array<Turns<Real>, kLanes>>(angles);
    std::array<Real, kLanes> re;
    std::array<Real, kLanes> im;
    for (int lane = 0; lane < kLanes; ++lane) {
      const Complex<Real> phasor = kernels::Phasor<Real>(each[lane]);
      re[lane] = phasor.re;
      im[lane] = phasor.im;
    }
    return {std::bit_cast<Number>(re), std::bit_cast<Number>(im)};
  }

  // These two look only at the thread's number. The words already have the tiles' part.
  Angle SumOf(const circuit::TermGroup& group) const {
    const Angle sum = words[group.word + (number >> group.shift & group.field)].bits;
    return __builtin_parity(number & group.signs) != 0 ? -sum : sum;
  }
  Complex<Number> Pick(uint32_t word, int bit) const {
    const Word* own = words + word + 2 * (number >> bit & 1U);
    return {reinterpret_cast<Number>(own[0].bits), reinterpret_cast<Number>(own[1].bits)};
  }

  template <typename Window, typename Change>
  void Where(const Op& op, Window& window, Change change) const {
    if (((number ^ op.b) & op.a) % (1U << kThreadBits) != 0) return;
    uint32_t idle = 0;
    for (int lane = 0; op.a >> kThreadBits != 0 && lane < kLanes; ++lane) {
      idle |= ((tiles[lane] ^ op.b >> kThreadBits) & op.a >> kThreadBits) != 0 ? 1U << lane : 0;
    }
    if (idle == (1U << kLanes) - 1) return;
    Window before;
    if (idle != 0) before = window;
    change();
    if (idle == 0) return;
    Angle kept = {};
    for (int lane = 0; lane < kLanes; ++lane)
      kept[lane] = -static_cast<Turns<Real>>(idle >> lane & 1U);
    const auto blend = [&](Number& now, const Number& then) {
      now = reinterpret_cast<Number>((reinterpret_cast<Angle>(now) & ~kept) |
                                     (reinterpret_cast<Angle>(then) & kept));
    };
    for (int i = 0; i < kWindowSize; ++i) {
      blend(window[i].re, before[i].re);
      blend(window[i].im, before[i].im);
    }
  }

  Word* words;
  // Each lane's tile's number within its row.
  std::array<uint32_t, kLanes> tiles;
  uint32_t number;
};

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
        bits_(std::min(circuit::PaddedQubits(qubits_), kTileBits)) {}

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
      starts_[lane] = static_cast<Complex<Real>*>(run_.states) + (row << qubits_) +
                      Deposit(lanes_.tiles[lane], ~pass_.mask);
      const int sharers =
          static_cast<int>(std::min<int64_t>(in_row - lanes_.tiles[lane], count - lane));
      if (lane == 0 || lanes_.tiles[lane] == 0) Cook(row, lane, sharers);
    }
    // Idle lanes compute with zeros, since stale words could be subnormal, which is slow.
    for (uint32_t word = 0; count < kLanes && word < pass_.words; ++word) {
      for (int lane = count; lane < kLanes; ++lane) lanes_.words[word].bits[lane] = 0;
    }
    if (in_row > 1) AddTilesPart();
    if (pass_.loads) Load(count);
    RunRounds();
    ForAmplitudes(pass_.last, code_.rounds[pass_.end_round - 1], count,
                  [](Complex<Real>& amplitude, const auto& own, int lane) {
                    amplitude = {own.re[lane], own.im[lane]};
                  });
  }

 private:
  // It gains nothing from wide vectors, so it needn't be compiled for each.
  [[gnu::noinline]] void Cook(int64_t row, int first, int sharers) {
    const circuit::Strided values = {run_.values + row, static_cast<uint32_t>(run_.shape.rows)};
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
        for (uint32_t k = 0; __builtin_parity(place & signs) != 0 && k <= field; ++k)
          sums[k].bits[lane] = -sums[k].bits[lane];
      }
    }
  }

  void Load(int count) {
    if (count < kLanes || qubits_ < kWindowBits)
      std::fill_n(exchange_.begin(), 1 << bits_, Amplitude{});
    ForAmplitudes(pass_.first, code_.rounds[pass_.begin_round], count,
                  [](const Complex<Real>& amplitude, auto& own, int lane) {
                    own.re[lane] = amplitude.re;
                    own.im[lane] = amplitude.im;
                  });
  }

  // Calls `visit` with each amplitude in memory, its place in the exchange in `round`, and its
  // lane.
  template <typename Visit>
  void ForAmplitudes(const circuit::Order& order, const Round& round, int count, Visit visit) {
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
          visit(starts_[lane][index + i], At(address ^ within[i]), lane);
      }
      index = (index - upper) & upper;
    } while (index != 0);
  }

  void RunRounds() {
    uint32_t begin = pass_.first_op;
    for (uint32_t r = pass_.begin_round; r < pass_.end_round; ++r) {
      const Round& round = code_.rounds[r];
      const bool starts = r == pass_.begin_round && !pass_.loads;
      const uint32_t threads = starts || begin < round.end ? 1U << (bits_ - kWindowBits) : 0;
      for (Lanes own = lanes_; own.number < threads; ++own.number) {
        const uint32_t address = round.AddressOf(own.number);
        typename Interpreter::Window window;
        Interpreter interpreter(own, code_.terms, window);
        if (starts) {
          interpreter.Start(circuit::PaddedQubits(qubits_) - kWindowBits);
        } else {
          circuit::ForAddresses(round.columns, address,
                                [&](int i, uint32_t at) { window[i] = At(at); });
        }
        for (uint32_t i = begin; i < round.end; ++i) interpreter.Run(code_.ops[i]);
        circuit::ForAddresses(round.columns, address,
                              [&](int i, uint32_t at) { At(at) = window[i]; });
      }
      begin = round.end;
    }
  }

  Amplitude& At(uint32_t address) { return exchange_[address / circuit::kAddressStep]; }

  const TileRun& run_;
  const Code& code_;
  const Pass& pass_;
  const int qubits_;
  // Unlike on a GPU, a short row has a short tile to itself.
  const int bits_;
  Lanes lanes_;
  std::array<Complex<Real>*, kLanes> starts_;
  std::array<Amplitude, 1U << kTileBits> exchange_;
};

}  // namespace

void RunTiles(const TileRun& run) {
  VisitOutput(run.shape.output, run.states, [&]<typename Real>(Complex<Real>* /*states*/) {
    Vectorised([&] { Tiles<Real>(run).Run(); });
  });
}

}  // namespace ketstream::kernels::cpu
