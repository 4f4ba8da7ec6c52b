#include "kernels/operations/methods/pauli_chain.h"

#include <algorithm>
#include <format>
#include <numeric>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "kernels/compiler/packed.h"
#include "kernels/operations/methods/pauli_channels.h"

namespace ketstream::kernels::pauli {
namespace {

using Stage = ChainStage::Kind;

// Nothing can stop a row within one site, which with so many flops takes a core about 25 ms.
constexpr double kMostSiteFlops = 1 << 27;
// A stage takes sites up to about so many flops for one row, and then the next goes on.
constexpr double kStageFlops = 1 << 22;
// Keeping a site's vectors, and taking the torques on the way back, beside one plain pass.
constexpr double kTorquePasses = 2.6;
// The CPU's vectors are aligned, and so kept within its cache lines.
constexpr uint64_t kLineBytes = 64;
// What every GPU's block may have without asking, less the kernel's own.
constexpr uint64_t kMostSharedBytes = 46 << 10;

// The sites and channels of some wires.
struct Compiled {
  Sites sites;
  Channels channels;
  // For each site, the flops of all channels that go rightwards, and of those that go leftwards.
  std::vector<std::array<double, 2>> flops;
  MethodCost cost;
};

// Empty if it is past a limit.
std::optional<Compiled> WithChannels(Sites sites, bool is_gradient) {
  std::optional<Channels> channels = Channels::For(sites, is_gradient);
  if (!channels) return std::nullopt;
  Compiled out = {std::move(sites), *std::move(channels)};
  double flops = 0;
  double steps = 0;
  for (size_t i = 0; i < out.sites.sites.size(); ++i) {
    const Site& site = out.sites.sites[i];
    const auto flops_of = [&](Range range) {
      double sum = 0;
      for (const Channel& each :
           std::span(out.channels.channels).subspan(range.begin, range.end - range.begin))
        sum += out.sites.flops[i] + 8.0 * (each.end_edge - each.first_edge) * out.sites.sizes[i];
      return sum;
    };
    const auto [left, right] = out.flops.emplace_back(
        std::array{flops_of(site.left_channels), flops_of(site.right_channels)});
    if (left > kMostSiteFlops) return std::nullopt;
    flops += left * (is_gradient ? 1 + kTorquePasses : 1) + right;
    steps += (site.steps.end - site.steps.begin) *
             std::max(site.left_channels.end - site.left_channels.begin, 1U);
  }
  const double passes = std::max(out.sites.counts.most_groups / 256.0, 1.0);
  // Fitted to an AMD EPYC core with AVX2, and to an H200.
  out.cost = {
      0.042 * flops + (is_gradient ? 45.0 : 25.0) * static_cast<double>(out.sites.angles.size()),
      40 + steps * passes};
  return out;
}

class Chain : public Method {
 public:
  Chain(Compiled compiled, size_t observables, bool is_gradient)
      : flops_(std::move(compiled.flops)),
        counts_(compiled.sites.counts),
        observables_(is_gradient ? observables : 0),
        is_gradient_(is_gradient) {
    Sites& sites = compiled.sites;
    const Channels& channels = compiled.channels;
    counts_.sites = sites.sites.size();
    counts_.steps = sites.steps.size();
    counts_.terms = channels.terms.size();
    factors_in_step_ = static_cast<double>(sites.factors.size()) / std::max(counts_.steps, 1U);
    tables_ = circuit::Packed::Of(sites.sites, sites.steps, sites.factors, sites.constants,
                                  channels.channels, channels.edges, channels.terms);
    angles = std::move(sites.angles);
    first_pieces.resize(observables + 1);
    for (const WireTerm& term : sites.terms) ++first_pieces[term.observable + 1];
    std::partial_sum(first_pieces.begin(), first_pieces.end(), first_pieces.begin());
    cost = compiled.cost;
  }

  uint64_t RowBytes(const Backend& backend) const override {
    return sizeof(double) * LayoutOn(backend).end;
  }
  int64_t LeastRows(const Backend& backend) const override {
    return backend.traits().chain_pack_rows * backend.traits().chain_packs;
  }
  std::unique_ptr<MethodRun> RunOn(const Backend& backend, int64_t rows,
                                   uint64_t /*spare_bytes*/) const override {
    return std::make_unique<Run>(*this, backend, rows);
  }
  std::span<const std::byte> tables() const override { return tables_.bytes(); }
  uint64_t bytes() const override { return tables().size() + std::span(flops_).size_bytes(); }

 private:
  class Run : public MethodRun {
   public:
    Run(const Chain& chain, const Backend& backend, int64_t rows)
        : chain_(chain),
          pack_rows_(backend.traits().chain_pack_rows),
          layout_(chain.LayoutOn(backend)),
          scratch_bytes_(sizeof(double) * layout_.end * RoundUp(rows, pack_rows_) + kLineBytes) {}

    uint64_t scratch_bytes() const override { return scratch_bytes_; }

    void AddLoops(const MethodArrays& arrays, Sequence& sequence) const override {
      const Counts& counts = chain_.counts_;
      ChainStage stage = {.counts = counts, .layout = layout_, .arrays = arrays};
      stage.arrays.scratch += -reinterpret_cast<uintptr_t>(arrays.scratch) % kLineBytes;
      Tables& at = stage.tables;
      chain_.tables_.Find(arrays.tables, at.sites, at.steps, at.factors, at.constants, at.channels,
                          at.edges, at.terms);
      const auto add = [&](Stage kind, uint32_t items, Range sites, double flops) {
        stage.kind = kind;
        stage.items = items;
        stage.sites = sites;
        sequence.Add(stage, CeilDiv(arrays.rows, pack_rows_) * items, {flops, flops});
      };
      const double step_flops = 40 + 70 * chain_.factors_in_step_;
      add(Stage::kCoefficients, counts.steps + chain_.observables_, {}, step_flops);
      const auto sweep_flops = [&](uint32_t k) {
        return std::max(chain_.flops_[k][0], chain_.flops_[counts.sites - 1 - k][1]);
      };
      InRanges(1, sweep_flops,
               [&](Range sites, double flops) { add(Stage::kSweeps, 2, sites, flops); });
      if (!chain_.is_gradient_)
        return add(Stage::kTerms, counts.terms, {}, 20 + 4.0 * counts.vector);
      const uint32_t teams = layout_.areas == 0 ? counts.sites : layout_.areas;
      const auto torque_flops = [&](uint32_t k) { return kTorquePasses * chain_.flops_[k][0]; };
      InRanges(teams, torque_flops, [&](Range sites, double flops) {
        const uint32_t items = std::min(teams, sites.end - sites.begin);
        add(Stage::kTorques, items, sites, flops / items);
      });
      add(Stage::kAngles, counts.steps, {}, step_flops);
    }

   private:
    // Cuts the sites into ranges that so many teams get through soon, and visits each with its
    // flops.
    template <typename FlopsOf, typename Visit>
    void InRanges(uint32_t teams, FlopsOf flops_of, Visit visit) const {
      for (Range range; range.end < chain_.counts_.sites; range.begin = range.end) {
        double flops = 0;
        while (range.end < chain_.counts_.sites &&
               (flops < kStageFlops * teams || (range.end - range.begin) % teams != 0))
          flops += flops_of(range.end++);
        visit(range, flops);
      }
    }

    const Chain& chain_;
    const int64_t pack_rows_;
    const ChainLayout layout_;
    const uint64_t scratch_bytes_;
  };

  ChainLayout LayoutOn(const Backend& backend) const {
    ChainLayout layout = {.area = 2 * counts_.vector + (is_gradient_ ? counts_.kept : 0)};
    // The two sweeps run at once. A GPU has room for more sites' torques at a time than that.
    layout.areas = 2;
    if (backend.traits().space == Space::kDevice) {
      if (is_gradient_) layout.areas = std::clamp(counts_.sites, 2U, 10U);
      if (sizeof(double) * layout.area <= kMostSharedBytes) layout.areas = 0;
    }
    layout.cotangents = uint64_t{kStepCoefficients} * counts_.steps;
    layout.torques = layout.cotangents + observables_;
    layout.left = layout.torques + (is_gradient_ ? uint64_t{kStepTorques} * counts_.steps : 0);
    layout.right = layout.left + counts_.left;
    layout.work = RoundUp(layout.right + counts_.right, 4);
    layout.end = layout.work + uint64_t{layout.areas} * layout.area;
    return layout;
  }

  const std::vector<std::array<double, 2>> flops_;
  Counts counts_;
  // How many cotangents a row has.
  const uint32_t observables_;
  const bool is_gradient_;
  double factors_in_step_ = 0;
  circuit::Packed tables_;
};

struct Arranged {
  Wires wires;
  Order order;
};

// The cheapest form and order of a cone's wires.
absl::StatusOr<Arranged> Arrange(Wires given, bool is_gradient) {
  std::vector<Wires> forms;
  if (std::optional<Wires> shorter = WithoutLastCliffords(given))
    forms.push_back(*std::move(shorter));
  forms.push_back(std::move(given));
  int least_bits = INT_MAX;
  double least_cost = std::numeric_limits<double>::infinity();
  std::optional<std::pair<Wires*, Order>> best;
  for (Wires& wires : forms) {
    for (Order& order : OrdersOf(wires)) {
      least_bits = std::min(least_bits, order.bond_bits);
      Sites sites;
      if (order.bond_bits > kMostBondBits || !sites.Add(wires, order)) continue;
      const std::optional<Compiled> compiled = WithChannels(std::move(sites), is_gradient);
      if (!compiled || compiled->cost.nanoseconds >= least_cost) continue;
      least_cost = compiled->cost.nanoseconds;
      best = {&wires, std::move(order)};
    }
  }
  if (best) return Arranged{std::move(*best->first), std::move(best->second)};
  return Error(
      Cause::kTooLarge,
      least_bits > kMostBondBits
          ? std::format("its bond is 2^{}, and the limit is 2^{}", least_bits, kMostBondBits)
          : std::format("at its bond of 2^{}, too many gates or terms pass one qubit", least_bits));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Method>> ChainOf(std::span<const Cone> cones,
                                                const circuit::Circuit& circuit,
                                                const circuit::Expressions& expressions,
                                                size_t observables, bool is_gradient) {
  constexpr size_t kMostSteps = 1 << 18;
  absl::Status too_long = Error(Cause::kTooLarge, "its terms' chains are too long together");
  Sites sites;
  int bond_bits = 0;
  for (const Cone& cone : cones) {
    ABSL_ASSIGN_OR_RETURN(Wires wires, WiresOf(cone, circuit, expressions));
    ABSL_ASSIGN_OR_RETURN(const Arranged arranged, Arrange(std::move(wires), is_gradient));
    bond_bits = std::max(bond_bits, arranged.order.bond_bits);
    if (!sites.Add(arranged.wires, arranged.order) || sites.steps.size() > kMostSteps)
      return too_long;
  }
  std::optional<Compiled> compiled = WithChannels(std::move(sites), is_gradient);
  if (!compiled) return too_long;
  const size_t length = compiled->flops.size();
  auto chain = std::make_unique<Chain>(*std::move(compiled), observables, is_gradient);
  chain->description = cones.size() == 1
                           ? std::format("a chain of {} qubits and bond {}", length, 1 << bond_bits)
                           : std::format("{} light cones, each a chain of bond up to {}",
                                         cones.size(), 1 << bond_bits);
  return chain;
}

}  // namespace ketstream::kernels::pauli
