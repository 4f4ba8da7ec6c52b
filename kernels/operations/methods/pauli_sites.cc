#include "kernels/operations/methods/pauli_sites.h"

#include <algorithm>
#include <numbers>
#include <numeric>

namespace ketstream::kernels::pauli {
namespace {

using circuit::Axis;

std::vector<uint32_t> PositionsIn(const std::vector<uint32_t>& order) {
  std::vector<uint32_t> positions(order.size());
  for (uint32_t i = 0; i < order.size(); ++i) positions[order[i]] = i;
  return positions;
}

int BondBitsOf(const Wires& wires, const std::vector<uint32_t>& order) {
  const std::vector<uint32_t> positions = PositionsIn(order);
  std::vector<int> crossings(order.size() + 1);
  for (const Gate& gate : wires.gates) {
    const auto [low, high] = std::minmax(positions[gate.wires[0]], positions[gate.wires[1]]);
    ++crossings[low];
    --crossings[high];
  }
  std::partial_sum(crossings.begin(), crossings.end(), crossings.begin());
  return std::ranges::max(crossings);
}

// Each next wire is the one that leaves the fewest gates across the cut, among those that are
// joined to the wires so far. Of equals it is the one that was joined last, which walks a tree
// branch by branch.
std::vector<uint32_t> GreedyOrder(const Wires& wires) {
  std::vector<std::vector<uint32_t>> neighbours(wires.count);
  for (const Gate& gate : wires.gates) {
    if (!gate.joins_wires()) continue;
    neighbours[gate.wires[0]].push_back(gate.wires[1]);
    neighbours[gate.wires[1]].push_back(gate.wires[0]);
  }
  // How taking a wire next would change the number of gates across the cut.
  std::vector<int64_t> changes(wires.count);
  std::ranges::transform(neighbours, changes.begin(), std::ranges::ssize);
  const auto change_of = [&](uint32_t wire) { return changes[wire]; };
  std::vector<uint32_t> starts(wires.count);
  std::iota(starts.begin(), starts.end(), 0);
  std::ranges::stable_sort(starts, {}, change_of);
  std::vector<uint32_t> order;
  std::vector<bool> is_seen(wires.count);
  for (const uint32_t start : starts) {
    if (is_seen[start]) continue;
    is_seen[start] = true;
    for (std::vector<uint32_t> joined = {start}; !joined.empty();) {
      const auto best = std::ranges::min_element(joined, {}, change_of);
      order.push_back(*best);
      joined.erase(best);
      for (const uint32_t other : neighbours[order.back()]) {
        changes[other] -= 2;
        if (!is_seen[other]) joined.insert(joined.begin(), other);
        is_seen[other] = true;
      }
    }
  }
  return order;
}

// Something that happens on a wire. A bond is known by the number of its gate.
struct Event {
  // In the order in which events that commute are best taken.
  enum class Kind : uint8_t { kFactor, kClose, kOpen };
  Kind kind;
  uint32_t bond;
  // The factor, or the RZZ.
  Gate gate;

  bool is_diagonal() const { return kind != Kind::kFactor || gate.is_diagonal_on_one_wire(); }
};

// CX is H on the target, RZ(pi/2) on both wires, RZZ(-pi/2), and H again.
std::vector<std::vector<Event>> EventsOf(const Wires& wires,
                                         const std::vector<uint32_t>& positions) {
  constexpr double kRightAngle = std::numbers::pi / 2;
  std::vector<std::vector<Event>> events(wires.count);
  const auto add_constant = [&](uint32_t wire, const Rotation<double>& rotation) {
    events[wire].push_back(
        {Event::Kind::kFactor, 0, {.kind = Gate::Kind::kConstant, .rotation = rotation}});
  };
  for (uint32_t number = 0; number < wires.gates.size(); ++number) {
    Gate gate = wires.gates[number];
    const auto [first, second] = gate.wires;
    if (!gate.joins_wires()) {
      events[first].push_back({Event::Kind::kFactor, 0, gate});
      continue;
    }
    if (gate.kind == Gate::Kind::kCx) {
      add_constant(second, kSwapXAndZ);
      for (const uint32_t wire : gate.wires) add_constant(wire, About(Axis::kZ, kRightAngle));
      gate.constant = -kRightAngle;
    }
    const bool is_ascending = positions[first] < positions[second];
    events[is_ascending ? first : second].push_back({Event::Kind::kOpen, number, gate});
    events[is_ascending ? second : first].push_back({Event::Kind::kClose, number, gate});
    if (gate.kind == Gate::Kind::kCx) add_constant(second, kSwapXAndZ);
  }
  for (std::vector<Event>& own : events) {
    for (auto begin = own.begin(); begin != own.end();) {
      const auto end = std::find_if_not(begin, own.end(), std::mem_fn(&Event::is_diagonal));
      std::ranges::stable_sort(begin, end, {}, &Event::kind);
      begin = end == own.end() ? end : end + 1;
    }
  }
  return events;
}

// Joins the events of one wire after another into steps.
class StepWriter {
 public:
  explicit StepWriter(Sites& out) : out_(out) {}

  bool AddSite(const std::vector<Event>& events) {
    site_ = {.steps = {static_cast<uint32_t>(out_.steps.size())}};
    flops_ = kept_ = 0;
    for (const Event& event : events) {
      switch (event.kind) {
        case Event::Kind::kFactor:
          AddFactor(event.gate);
          break;
        case Event::Kind::kClose:
          Close(event);
          break;
        case Event::Kind::kOpen:
          Open(event.bond);
          break;
      }
      if (std::ssize(bonds_) > kMostBondBits) return false;
    }
    if (is_first() || step_.opens || !factors_.empty()) EndStep();
    site_.steps.end = out_.steps.size();
    out_.sites.push_back(site_);
    out_.sizes.push_back(SizeOf(bonds_.size()));
    out_.flops.push_back(flops_);
    // The last step writes environments, and no vector.
    for (uint32_t k = site_.steps.begin; k + 1 < site_.steps.end; ++k)
      out_.counts.vector =
          std::max(out_.counts.vector, out_.steps[k + 1].kept_at - out_.steps[k].kept_at);
    out_.counts.kept = std::max(out_.counts.kept, out_.steps.back().kept_at);
    return std::ssize(bonds_) <= kMostBondBits && kept_ < uint64_t{1} << 26U;
  }

 private:
  static uint32_t SizeOf(size_t bonds) { return 1U << 2 * bonds; }
  bool is_first() const { return out_.steps.size() == site_.steps.begin; }

  void AddFactor(const Gate& gate) {
    const bool joins = gate.kind == Gate::Kind::kConstant && !factors_.empty() &&
                       factors_.back().kind == Gate::Kind::kConstant;
    if (!joins) return factors_.push_back(gate);
    factors_.back().rotation = Times(gate.rotation, factors_.back().rotation);
  }

  void Open(uint32_t bond) {
    const bool is_clifford =
        factors_.empty() || (factors_.size() == 1 && factors_[0].kind == Gate::Kind::kConstant &&
                             IsClifford(factors_[0].rotation));
    if (is_first() || step_.opens || !is_clifford) EndStep();
    for (size_t i = 0; i < 9 && !factors_.empty(); ++i) {
      if (factors_[0].rotation[i] == 0) continue;
      step_.sources[1 + i / 3] = 1 + i % 3;
      step_.signs[1 + i / 3] = factors_[0].rotation[i] > 0 ? 1 : -1;
    }
    factors_.clear();
    step_.opens = true;
    opened_ = bond;
  }

  void Close(const Event& event) {
    step_.closes = true;
    closed_ = event.bond;
    if (event.gate.angle) step_.angle = NumberOf(*event.gate.angle);
    const Rotation<double> turn = About(Axis::kZ, event.gate.constant);
    step_.cosine = turn[0];
    step_.sine = turn[3];
    EndStep();
  }

  uint32_t NumberOf(NodeAngle angle) {
    out_.angles.push_back(angle);
    return out_.angles.size() - 1;
  }

  // A new bond index takes the place of the one that is closed, or else becomes the highest.
  void EndStep() {
    auto place = step_.closes ? std::ranges::find(bonds_, closed_) : bonds_.end();
    step_.low_bits = 2 * (place - bonds_.begin());
    if (step_.closes) place = bonds_.erase(place);
    step_.groups = SizeOf(bonds_.size());
    if (step_.opens) bonds_.insert(place, opened_);
    step_.first_factor = out_.factors.size();
    for (const Gate& each : std::exchange(factors_, {})) {
      if (each.angle) {
        out_.factors.push_back({each.axis, NumberOf(*each.angle)});
      } else if (each.rotation != kIdentity) {
        out_.factors.push_back({Axis::kMatrix, static_cast<uint32_t>(out_.constants.size())});
        out_.constants.push_back(each.rotation);
      }
    }
    step_.end_factor = out_.factors.size();
    step_.kept_at = kept_;
    kept_ += uint64_t{4} * SizeOf(bonds_.size());
    // These count a step's loads and stores too.
    const int maps = static_cast<int>(step_.opens) + static_cast<int>(step_.closes);
    flops_ += 30 + std::array{22.0, 65.0, 150.0}.at(maps) * step_.groups;
    out_.counts.most_groups = std::max(out_.counts.most_groups, step_.groups);
    out_.steps.push_back(std::exchange(step_, {}));
  }

  Sites& out_;
  // The bonds that are open, from the lowest digit of a vector's index on.
  std::vector<uint32_t> bonds_;
  Site site_;
  double flops_ = 0;
  uint64_t kept_ = 0;
  // The step that is being put together.
  Step step_;
  std::vector<Gate> factors_;
  uint32_t opened_ = 0;
  uint32_t closed_ = 0;
};

}  // namespace

std::vector<Order> OrdersOf(const Wires& wires) {
  std::vector<Order> orders(2);
  orders[0].wires.resize(wires.count);
  std::iota(orders[0].wires.begin(), orders[0].wires.end(), 0);
  orders[1].wires = GreedyOrder(wires);
  for (Order& each : orders) each.bond_bits = BondBitsOf(wires, each.wires);
  orders.erase(orders.begin() + (orders[1].bond_bits < orders[0].bond_bits ? 0 : 1));
  orders.push_back(orders[0]);
  std::ranges::reverse(orders[1].wires);
  return orders;
}

bool Sites::Add(const Wires& wires, const Order& order) {
  const std::vector<uint32_t> positions = PositionsIn(order.wires);
  for (WireTerm term : wires.terms) {
    for (auto& [wire, letter] : term.letters) wire = sites.size() + positions[wire];
    std::ranges::sort(term.letters);
    terms.push_back(std::move(term));
  }
  const std::vector<std::vector<Event>> events = EventsOf(wires, positions);
  StepWriter writer(*this);
  return std::ranges::all_of(order.wires,
                             [&](uint32_t wire) { return writer.AddSite(events[wire]); });
}

}  // namespace ketstream::kernels::pauli
