#include "kernels/operations/methods/segments.h"

#include <bit>
#include <cmath>
#include <limits>
#include <map>

#include "kernels/operations/methods/pauli_sets.h"

namespace ketstream::kernels {
namespace {

// A bit for each of the cone's qubits.
using Wires = uint32_t;

// A segment's final state is held in about four copies. These limits keep them within half of the
// last segment's state, and within 64 MiB.
constexpr int kLeastLastGrowth = 3;
constexpr int kMostEarlierWidth = 20;

struct WeighedGate {
  // The qubits that the state must have by this gate.
  Wires past;
  // About how many matrices it leaves once the compiler has fused it with its neighbours.
  double matrices;
};

std::vector<WeighedGate> Weigh(const Cone& cone, const circuit::Circuit& circuit) {
  std::vector<WeighedGate> weighed;
  std::vector<Wires> pasts(cone.qubits.size());
  // The wires on which a further matrix would be fused with the last.
  Wires fusing = 0;
  for (const uint32_t number : cone.gates) {
    const circuit::Gate& gate = circuit.gates[number];
    Wires wires = 0;
    Wires mixed = 0;
    Wires past = 0;
    ForEachQubit(gate, [&](uint32_t qubit, PauliSet paulis) {
      const uint32_t wire = cone.WireOf(qubit);
      wires |= 1U << wire;
      mixed |= paulis != SetOf('Z') ? 1U << wire : 0;
      past |= 1U << wire | pasts[wire];
    });
    for (Wires left = wires; left != 0; left &= left - 1) pasts[std::countr_zero(left)] = past;
    if (std::has_single_bit(wires)) {
      weighed.push_back({past, (mixed & ~fusing) != 0 ? 1.0 : 0.0});
      fusing |= mixed;
      continue;
    }
    // Diagonal gates are applied many at a time, and CX and SWAP only change addresses.
    const bool permutes = std::popcount(wires) == 2 && (gate.kind == circuit::GateKind::kX ||
                                                        gate.kind == circuit::GateKind::kSwap);
    weighed.push_back({past, 0.1 + (permutes ? 0 : std::popcount(mixed))});
    fusing &= ~wires;
  }
  return weighed;
}

struct Order {
  // The wires, as they join the state.
  std::vector<uint32_t> wires;
  // For each width, the matrices that can be applied before the state is any wider.
  std::vector<double> matrices;
};

// Goes backwards from all wires, and each time leaves out the one that the fewest matrices need.
Order OrderOf(std::span<const WeighedGate> gates, size_t qubits) {
  std::map<Wires, double> by_past;
  for (const WeighedGate& each : gates) by_past[each.past] += each.matrices;
  Order order = {std::vector<uint32_t>(qubits), std::vector<double>(qubits + 1)};
  Wires left = (Wires{1} << qubits) - 1;
  for (size_t width = qubits; width > 0; --width) {
    std::vector<double> needing(qubits);
    for (const auto& [past, matrices] : by_past) {
      order.matrices[width] += matrices;
      for (Wires bits = past; bits != 0; bits &= bits - 1)
        needing[std::countr_zero(bits)] += matrices;
    }
    uint32_t last = std::bit_width(left) - 1;
    for (uint32_t wire = last; wire-- > 0;) {
      if ((left >> wire & 1U) != 0 && needing[wire] < needing[last]) last = wire;
    }
    order.wires[width - 1] = last;
    left &= ~(1U << last);
    std::erase_if(by_past, [&](const auto& entry) { return (entry.first & ~left) != 0; });
  }
  return order;
}

// One core's nanoseconds for a row, fitted to an AMD EPYC with AVX2.
class Costs {
 public:
  Costs(const Order& order, size_t terms, bool is_gradient)
      : matrices_(order.matrices), terms_(terms), is_gradient_(is_gradient) {}

  // The cost of a segment of the width `to`, after one of the width `from`, which is 0 at the
  // start.
  double Of(size_t from, size_t to) const {
    const double matrices = matrices_[to] - matrices_[from];
    // A product state comes free, but the way back takes its matrices as any others.
    const double free = from == 0 ? std::min<double>(matrices, to) : 0;
    const double forward = 4 + 0.24 * (matrices - free) + (from > 0 ? 1 : 0);
    const double backward = 2.9 * (4 + 0.24 * matrices) + (from > 0 ? 1 : 0);
    const bool is_last = to + 1 == matrices_.size();
    // An earlier segment's gradient makes its states once more.
    const double gates = is_gradient_ ? forward * (is_last ? 1 : 2) + backward : forward;
    const double handing_on = is_gradient_ ? 25 : 8;
    const double each = gates + (is_last ? 0.3 * static_cast<double>(terms_) : handing_on);
    return (is_gradient_ ? 4000 : 1000) + std::ldexp(each, static_cast<int>(to));
  }

 private:
  const std::span<const double> matrices_;
  const size_t terms_;
  const bool is_gradient_;
};

}  // namespace

Segmentation SegmentsOf(const Cone& cone, const circuit::Circuit& circuit, bool is_gradient,
                        double least_gain) {
  const size_t qubits = cone.qubits.size();
  const std::vector<WeighedGate> gates = Weigh(cone, circuit);
  const Order order = OrderOf(gates, qubits);
  const Costs costs(order, cone.terms.size(), is_gradient);

  // For each width, the least cost of getting there, and the width of the segment before.
  std::vector<double> least(qubits + 1, std::numeric_limits<double>::infinity());
  std::vector<size_t> before(qubits + 1);
  least[0] = 0;
  const size_t widest_earlier = std::min<size_t>(qubits - kLeastLastGrowth, kMostEarlierWidth);
  for (size_t to = 1; to <= qubits; ++to) {
    for (size_t from = to == qubits ? 1 : 0; from < to && from <= widest_earlier; ++from) {
      const double cost = least[from] + costs.Of(from, to) + least_gain;
      if (cost < least[to]) std::tie(least[to], before[to]) = std::pair(cost, from);
    }
  }

  Segmentation out = {};
  for (const uint32_t wire : order.wires) out.qubits.push_back(cone.qubits[wire]);
  for (size_t width = qubits; width > 0; width = before[width]) {
    out.segments.insert(out.segments.begin(), {static_cast<int>(width)});
    out.relative_cost += costs.Of(before[width], width) / costs.Of(0, qubits);
  }
  Wires earlier = 0;
  for (Segmentation::Segment& segment : out.segments) {
    Wires own = 0;
    for (const uint32_t wire : std::span(order.wires).first(segment.width)) own |= 1U << wire;
    for (size_t i = 0; i < gates.size(); ++i) {
      if ((gates[i].past & ~own) == 0 && (gates[i].past & ~earlier) != 0)
        segment.gates.push_back(cone.gates[i]);
    }
    earlier = own;
  }
  return out;
}

}  // namespace ketstream::kernels
