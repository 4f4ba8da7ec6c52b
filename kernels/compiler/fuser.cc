#include "kernels/compiler/fuser.h"

#include <algorithm>
#include <tuple>

#include "kernels/compiler/coefficients.h"

namespace ketstream::kernels::circuit {
namespace {

// The most gates in one run, which bounds the work of the GPU thread that multiplies them.
constexpr size_t kLongestRun = 32;

Matrix MatrixOf(const OneQubitGate& constant) {
  return constant.axis == Axis::kMatrix ? constant.matrix
                                        : Rotation(constant.axis, constant.angle.turns);
}

// Whether the gate is this constant matrix, up to the rounding of one product.
bool Equals(const OneQubitGate& local, const Matrix& matrix) {
  return local.axis == Axis::kMatrix &&
         std::ranges::equal(local.matrix, matrix,
                            [](auto a, auto b) { return Square(a - b) < 1e-31; });
}

// Replaces `last` by the product of the two gates if that is one gate again, and returns whether it
// did.
bool Merge(OneQubitGate& last, const OneQubitGate& next) {
  if (last.axis == next.axis && last.axis != Axis::kMatrix) return last.angle.Add(next.angle);
  const bool constant = last.angle.summands.empty() && next.angle.summands.empty();
  if (!constant || (last.is_diagonal() && next.is_diagonal())) return false;
  last = {.matrix = Times(MatrixOf(next), MatrixOf(last))};
  return true;
}

// Gives each primitive the lowest level that those before it allow. Phase gadgets get even levels
// and the others odd ones, so that sorting by level gathers the gadgets.
std::vector<uint32_t> LevelsOf(const std::vector<Primitive>& primitives) {
  std::array<uint32_t, 32> changed = {};
  std::array<uint32_t, 32> read = {};
  std::vector<uint32_t> levels;
  levels.reserve(primitives.size());
  for (const Primitive& each : primitives) {
    uint32_t level = 0;
    for (uint32_t rest = each.reads(); rest != 0; rest &= rest - 1) {
      level = std::max(level, changed[std::countr_zero(rest)]);
    }
    if (each.target == 0) {
      level += level % 2;
    } else {
      const int qubit = std::countr_zero(each.target);
      level = changed[qubit] = std::max({level, changed[qubit], read[qubit]}) | 1U;
    }
    for (uint32_t rest = each.reads(); rest != 0; rest &= rest - 1) {
      uint32_t& latest = read[std::countr_zero(rest)];
      latest = std::max(latest, level);
    }
    levels.push_back(level);
  }
  return levels;
}

std::vector<Primitive> GatherGadgets(std::vector<Primitive> primitives) {
  const std::vector<uint32_t> levels = LevelsOf(primitives);
  std::vector<std::tuple<uint32_t, uint32_t, uint32_t>> order;
  order.reserve(levels.size());
  for (uint32_t i = 0; i < levels.size(); ++i) {
    order.emplace_back(levels[i], primitives[i].target == 0 ? primitives[i].reads() : 0, i);
  }
  std::ranges::sort(order);
  std::vector<Primitive> gathered;
  for (const auto& [level, mask, i] : order) {
    Primitive& next = primitives[i];
    const bool alike = next.target == 0 && !gathered.empty() && gathered.back().target == 0 &&
                       gathered.back().reads() == mask;
    if (!alike || !gathered.back().angle.Add(next.angle)) gathered.push_back(std::move(next));
  }
  std::erase_if(gathered,
                [](const auto& each) { return each.target == 0 && each.angle.is_zero(); });
  return gathered;
}

}  // namespace

Fuser::Fuser(int qubits, bool from_product_state)
    : runs_(qubits),
      untouched_(from_product_state ? ~uint32_t{0} : 0),
      out_{.start = std::vector<GateRun>(from_product_state ? PaddedQubits(qubits) : 0)} {}

void Fuser::Add(uint32_t target, OneQubitGate local) {
  const int qubit = std::countr_zero(target);
  GateRun& run = runs_[qubit];
  if (run.empty() || !Merge(run.back(), local)) run.push_back(std::move(local));
  const OneQubitGate& last = run.back();
  if (last.axis == Axis::kMatrix ? Equals(last, Rotation(Axis::kZ, 0)) : last.angle.is_zero()) {
    run.pop_back();
  }
  if (run.size() == kLongestRun) EndRun(qubit);
}

void Fuser::Add(Primitive primitive) {
  for (uint32_t rest = primitive.reads(); rest != 0; rest &= rest - 1) {
    const int qubit = std::countr_zero(rest);
    // A diagonal run commutes with this, and may yet join a later gate.
    if ((untouched_ >> qubit & 1U) != 0 ||
        !std::ranges::all_of(runs_[qubit], &OneQubitGate::is_diagonal)) {
      EndRun(qubit);
    }
  }
  if (primitive.target != 0) EndRun(std::countr_zero(primitive.target));
  if (!primitive.is_linear() || !Cancels(primitive))
    out_.primitives.push_back(std::move(primitive));
}

void Fuser::EndRun(int qubit) {
  const uint32_t bit = 1U << qubit;
  GateRun run = std::exchange(runs_[qubit], {});
  std::vector<Primitive>& out = out_.primitives;
  if ((untouched_ & bit) != 0) {
    untouched_ &= ~bit;
    out_.start[qubit] = std::move(run);
  } else if (std::ranges::all_of(run, &OneQubitGate::is_diagonal)) {
    for (const OneQubitGate& each : run) {
      if (each.axis == Axis::kPhase) out.push_back(Gadget(0, each.angle.Half()));
      out.push_back(Gadget(bit, each.axis == Axis::kPhase ? -each.angle.Half() : each.angle));
    }
  } else if (run.size() == 1 && Equals(run[0], kPauliX)) {
    out.push_back({.kind = Primitive::Kind::kFlip, .target = bit});
  } else {
    out.push_back({.kind = Primitive::Kind::kDense, .target = bit, .run = std::move(run)});
  }
}

bool Fuser::Cancels(const Primitive& flip) {
  // Far enough for a circuit of 30 qubits that is listed layer by layer.
  constexpr int64_t kLookBack = 128;
  std::vector<Primitive>& out = out_.primitives;
  const auto last = out.rbegin() + std::min(std::ssize(out), kLookBack);
  const auto found = std::find_if(out.rbegin(), last, [&](const Primitive& each) {
    return each.target != 0 &&
           ((each.target | each.reads()) & flip.target) + (each.target & flip.reads()) != 0;
  });
  if (found == last || found->kind != flip.kind || found->target != flip.target ||
      found->controls != flip.controls) {
    return false;
  }
  for (auto between = out.rbegin(); between != found; ++between) {
    if (between->target == 0) MoveAcross(flip, *between);
  }
  out.erase(std::prev(found.base()));
  return true;
}

Lowered Fuser::Finish() && {
  for (int qubit = 0; qubit < std::ssize(runs_); ++qubit) EndRun(qubit);
  return {std::move(out_.start), GatherGadgets(std::move(out_.primitives))};
}

}  // namespace ketstream::kernels::circuit
