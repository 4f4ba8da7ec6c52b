#include "kernels/compiler/schedule.h"

#include <algorithm>
#include <ranges>
#include <span>

namespace ketstream::kernels::circuit {
namespace {

constexpr uint32_t kContiguous = (1U << kContiguousQubits) - 1;
constexpr uint32_t kLowestTile = (1U << kTileBits) - 1;
// A pass is chosen among the next so many primitives, which bounds the compiler's time.
constexpr size_t kLookAhead = 2048;
// A pass has about 256 dense gates at most, so that a tile takes a CPU a few milliseconds.
constexpr int kDenseWeight = 4;
constexpr int kPassWeight = 256 * kDenseWeight;
// Phase gadgets wait to be applied together, but no more than this many.
constexpr size_t kMostHeld = 512;
// While more primitives than this remain, only one tile is tried for each pass.
constexpr size_t kMostForSearch = 20'000;

// What the scheduler needs to know of a primitive.
struct Item {
  uint32_t number;
  uint32_t target;
  uint32_t reads;
  int weight;
  bool is_linear;
};

Item ItemOf(const Primitive& primitive, uint32_t number) {
  size_t factors = primitive.angle.summands.size();
  for (const OneQubitGate& each : primitive.run) factors += 1 + each.angle.summands.size();
  const int weight = primitive.kind == Primitive::Kind::kDense ? kDenseWeight : 1;
  return {number, primitive.target, primitive.reads(), weight + static_cast<int>(factors / 16),
          primitive.is_linear()};
}

// The qubits that some primitives change and read. That is enough to tell whether another commutes
// with them all.
struct Dependencies {
  uint32_t targets = 0;
  uint32_t reads = 0;

  bool Blocks(const Item& item) const {
    return ((item.target & (targets | reads)) | (item.reads & targets)) != 0;
  }
  void Add(const Item& item) {
    targets |= item.target;
    reads |= item.reads;
  }
};

// Indices into a list of items, in rising order.
using Choice = std::vector<uint32_t>;

// The items that `accepts` wants, among those that commute with every earlier item that stays
// behind.
template <typename Accepts>
Choice Choose(std::span<const Item> items, uint32_t qubits, Accepts accepts) {
  Choice choice;
  Dependencies left;
  int weight = 0;
  for (uint32_t i = 0; i < std::min(items.size(), kLookAhead); ++i) {
    if (weight >= kPassWeight || left.targets == qubits) break;
    if (!left.Blocks(items[i]) && accepts(items[i])) {
      choice.push_back(i);
      weight += items[i].weight;
    } else {
      left.Add(items[i]);
    }
  }
  return choice;
}

// Removes the chosen items, and keeps the order of both kinds.
std::vector<Item> Extract(std::span<Item>& items, const Choice& choice) {
  std::vector<Item> taken;
  taken.reserve(choice.size());
  for (const uint32_t i : choice) taken.push_back(items[i]);
  for (size_t k = choice.size(); k-- > 0;) {
    const uint32_t begin = k == 0 ? 0 : choice[k - 1] + 1;
    std::move_backward(items.begin() + begin, items.begin() + choice[k],
                       items.begin() + choice[k] + static_cast<int64_t>(choice.size() - k));
  }
  items = items.subspan(choice.size());
  return taken;
}

// Adds `target` to `set` if that leaves it no larger than `size`.
bool Claim(uint32_t& set, uint32_t target, int size) {
  if (std::popcount(set | target) > size) return false;
  set |= target;
  return true;
}

class Scheduler {
 public:
  Scheduler(std::vector<Primitive> primitives, int qubits)
      : primitives_(std::move(primitives)), qubits_(qubits), all_((1U << qubits) - 1) {
    for (uint32_t i = 0; i < primitives_.size(); ++i) storage_.push_back(ItemOf(primitives_[i], i));
    remaining_ = storage_;
  }

  bool done() const { return remaining_.empty(); }

  PassPlan NextPass(bool loads) {
    const uint32_t tile = ChooseTile();
    std::vector<Item> own = Extract(remaining_, InTile(tile));
    std::span<Item> items = own;
    PassPlan pass = {tile, loads};
    const uint32_t real = tile & ((1U << PaddedQubits(qubits_)) - 1);
    const bool is_short = std::popcount(real) < kContiguousQubits + kRegisterQubits;
    // A short row has too few qubits for four register qubits above the contiguous ones. So the
    // rounds that touch memory hold bits of the row's number in registers.
    const RoundPlan of_rows = {.register_qubits = 0xFU << (kWarpQubits - kRegisterQubits)};
    if (loads && is_short) pass.rounds.push_back(of_rows);
    RoundPlan next;
    do {
      const uint32_t allowed = pass.rounds.empty() && loads ? real & ~kContiguous : real;
      Fill(next, items, tile, allowed);
      pass.rounds.push_back(std::exchange(next, {}));
      const auto folds = [&](const Item& item) { return item.target == 0 || Folds(item, tile); };
      Take(Extract(items, Choose(items, all_, folds)), next.folded);
    } while (!items.empty());

    const bool owes_gadgets = done() && !held_.empty();
    if (is_short
            ? owes_gadgets && !next.folded.empty()
            : !next.folded.empty() || (pass.rounds.back().register_qubits & kContiguous) != 0) {
      Fill(next, items, tile, real);
      pass.rounds.push_back(std::exchange(next, {}));
    }
    if (owes_gadgets) Release(pass.rounds.back().primitives);
    if (is_short) pass.rounds.push_back({std::move(next.folded), of_rows.register_qubits});
    return pass;
  }

 private:
  static bool Folds(const Item& item, uint32_t tile) {
    return item.is_linear && (item.reads & ~tile) == 0;
  }

  Choice InTile(uint32_t tile) const {
    return Choose(remaining_, all_, [=](const Item& item) { return (item.target & ~tile) == 0; });
  }

  // Chooses a pass's qubits: the first targets that fit, or a run of neighbouring qubits if the
  // pass can then take more gates.
  uint32_t ChooseTile() const {
    if (qubits_ <= kTileBits) return kLowestTile;
    uint32_t best = kContiguous;
    Choose(remaining_, all_, [&](const Item& item) { return Claim(best, item.target, kTileBits); });
    for (uint32_t bit = 1; Claim(best, bit, kTileBits);) bit *= 2;
    if (remaining_.size() > kMostForSearch) return best;
    const auto gates = [&](uint32_t tile) {
      return std::ranges::count_if(InTile(tile),
                                   [&](uint32_t i) { return remaining_[i].target != 0; });
    };
    int64_t most = gates(best);
    for (uint32_t span = kLowestTile & ~kContiguous; span <= all_; span *= 2) {
      if (const int64_t count = gates(span | kContiguous); count > most) {
        most = count;
        best = span | kContiguous;
      }
    }
    return best;
  }

  // Chooses the round's register qubits among those that are `allowed`, and gives it every
  // primitive that it can then apply.
  void Fill(RoundPlan& round, std::span<Item>& items, uint32_t tile, uint32_t allowed) {
    uint32_t& register_qubits = round.register_qubits;
    const auto choose = [&](bool flips) {
      register_qubits = 0;
      return Choose(items, all_, [&](const Item& item) {
        if (Folds(item, tile)) return flips && (item.target & register_qubits) != 0;
        return (item.target & ~allowed) == 0 &&
               Claim(register_qubits, item.target, kRegisterQubits);
      });
    };
    // A flip in registers costs almost as much as an exchange, so it is only for a round that would
    // otherwise do little.
    Choice possible = choose(false);
    if (std::popcount(register_qubits) < kRegisterQubits - 1) possible = choose(true);
    // The exchange does a flip for nothing, so the round does one only for a gate that follows it.
    Choice needed;
    Dependencies later;
    for (const uint32_t i : std::views::reverse(possible)) {
      const Item& item = items[i];
      if ((item.target == 0 || Folds(item, tile)) && !later.Blocks(item)) continue;
      later.Add(item);
      needed.push_back(item.number);
    }
    const auto wanted = [&](const Item& item) {
      if (needed.empty() || needed.back() != item.number) return item.target == 0;
      needed.pop_back();
      return true;
    };
    Take(Extract(items, Choose(items, all_, wanted)), round.primitives);
    if (held_.size() > kMostHeld) Release(round.primitives);
    while (std::popcount(register_qubits) < kRegisterQubits)
      register_qubits |= std::bit_floor(allowed & ~register_qubits);
  }

  // Moves the items' primitives to `out`. Phase gadgets cost least when they are applied together,
  // so they are held until a gate doesn't commute with one.
  void Take(const std::vector<Item>& items, std::vector<Primitive>& out) {
    for (const Item& item : items) {
      Primitive& primitive = primitives_[item.number];
      if (item.target == 0) {
        held_reads_ |= item.reads;
        held_.push_back(std::move(primitive));
        continue;
      }
      if ((held_reads_ & item.target) != 0 && !item.is_linear) Release(out);
      if ((held_reads_ & item.target) != 0) {
        held_reads_ = 0;
        for (Primitive& gadget : held_) {
          MoveAcross(primitive, gadget);
          held_reads_ |= gadget.reads();
        }
      }
      out.push_back(std::move(primitive));
    }
  }

  void Release(std::vector<Primitive>& out) {
    std::ranges::move(std::exchange(held_, {}), std::back_inserter(out));
    held_reads_ = 0;
  }

  std::vector<Primitive> primitives_;
  const int qubits_;
  const uint32_t all_;
  std::vector<Item> storage_;
  std::span<Item> remaining_;
  std::vector<Primitive> held_;
  uint32_t held_reads_ = 0;
};

}  // namespace

void Schedule(std::vector<Primitive> primitives, int qubits, bool loads,
              absl::FunctionRef<void(const PassPlan&)> take) {
  Scheduler scheduler(std::move(primitives), qubits);
  for (; !loads || !scheduler.done(); loads = true) take(scheduler.NextPass(loads));
}

}  // namespace ketstream::kernels::circuit
