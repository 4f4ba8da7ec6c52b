#include "kernels/compiler/emitter.h"

#include <algorithm>
#include <functional>
#include <map>

namespace ketstream::kernels::circuit {
namespace {

bool IsReal(const OneQubitGate& local) {
  if (local.axis != Axis::kMatrix) return local.axis == Axis::kY;
  return std::ranges::all_of(local.matrix, [](Complex<double> entry) { return entry.im == 0; });
}

// Whether the run is real matrices followed by diagonal ones. The layer's table then takes the
// diagonals, and its ratios are real.
bool HasRealRatios(const GateRun& run) {
  return std::all_of(std::ranges::find_if_not(run, IsReal), run.end(),
                     std::mem_fn(&OneQubitGate::is_diagonal));
}

// Whether the run is diagonal matrices followed by at most one real one, as a mirror layer needs.
bool IsMirrored(const GateRun& run) {
  const auto rest = std::ranges::find_if_not(run, &OneQubitGate::is_diagonal);
  return rest == run.end() || (rest + 1 == run.end() && IsReal(*rest));
}

bool FitsLayer(const Primitive& gate) {
  return gate.kind == Primitive::Kind::kDense && gate.reads() == 0;
}

// A bit for each of a thread's 16 amplitudes for whose index `holds` is true.
template <typename Predicate>
uint16_t AmplitudesWhere(Predicate holds) {
  uint32_t bits = 0;
  for (uint32_t i = 0; i < kRegisterAmplitudes; ++i) bits |= holds(i) ? 1U << i : 0;
  return bits;
}

class PassEmitter {
 public:
  PassEmitter(const PassPlan& plan, int qubits, Tables& tables)
      : plan_(plan), qubits_(PaddedQubits(qubits)), tables_(tables) {}

  void Emit(std::span<const GateRun> start) {
    const std::vector<RoundLayout> layouts = LayOutRounds(plan_, qubits_);
    const size_t factors = tables_.factors.size() + tables_.summands.size();
    Pass pass = {.mask = plan_.tile,
                 .loads = plan_.loads,
                 .first = layouts.front().order,
                 .last = layouts.back().order,
                 .first_op = static_cast<uint32_t>(tables_.ops.size()),
                 .begin_round = static_cast<uint32_t>(tables_.rounds.size()),
                 .begin_recipe = static_cast<uint32_t>(tables_.recipes.size()),
                 .begin_group = static_cast<uint32_t>(tables_.groups.size())};
    for (size_t r = 0; r < layouts.size(); ++r) {
      SetOrder(layouts[r].order);
      if (r == 0 && !plan_.loads) AddStart(start);
      AddOps(plan_.rounds[r].primitives);
      tables_.rounds.push_back(layouts[r].round);
      tables_.rounds.back().end = tables_.ops.size();
    }
    pass.end_round = tables_.rounds.size();
    pass.end_recipe = tables_.recipes.size();
    pass.end_group = tables_.groups.size();
    pass.coefficients = coefficients_;
    tables_.passes.push_back(pass);
    Size& most = tables_.size;
    most.pass_coefficients = std::max(most.pass_coefficients, tables_.passes.back().coefficients);
    most.pass_gates = std::max(most.pass_gates, gates_ + static_cast<double>(layouts.size()));
    most.pass_factors =
        std::max(most.pass_factors,
                 static_cast<double>(tables_.factors.size() + tables_.summands.size() - factors));
  }

 private:
  using Gadgets = std::vector<const Primitive*>;
  // Gadgets by their group's shift and signs, and within a group by their bits of the field.
  using Groups = std::map<std::pair<uint32_t, uint32_t>, std::multimap<uint32_t, const Primitive*>>;

  void SetOrder(const Order& order) {
    for (int k = 0; k < kTileBits; ++k) bit_of_qubit_[order[k]] = (k + kRegisterQubits) % kTileBits;
    for (int qubit = 0, next = kTileBits; qubit < qubits_; ++qubit) {
      if ((plan_.tile >> qubit & 1U) == 0) bit_of_qubit_[qubit] = next++;
    }
  }

  // Renumbers a mask of qubits for this round: the register qubits become bits 0 to 3, and the
  // position's bits follow.
  uint32_t InLayout(uint32_t mask) const {
    uint32_t bits = 0;
    for (; mask != 0; mask &= mask - 1) bits |= 1U << bit_of_qubit_[std::countr_zero(mask)];
    return bits;
  }
  uint32_t AmongRegisters(uint32_t mask) const { return InLayout(mask) % kRegisterAmplitudes; }
  uint32_t InPosition(uint32_t mask) const { return InLayout(mask) >> kRegisterQubits; }

  // Starts a recipe, which gets the factors that are added next.
  void AddRecipe(Recipe::Kind kind, uint32_t coefficients) {
    const auto begin = static_cast<uint32_t>(tables_.factors.size());
    const auto sums = static_cast<uint8_t>(std::min<uint32_t>(coefficients, kRegisterAmplitudes));
    tables_.recipes.push_back({kind, sums, coefficients_, begin, begin});
    coefficients_ += coefficients;
  }

  void AddFactor(Axis axis, const Angle& angle, uint32_t entry = 0) {
    const size_t first = axis == Axis::kMatrix ? tables_.matrices.size() : tables_.summands.size();
    tables_.factors.push_back({angle.turns, static_cast<uint32_t>(first),
                               static_cast<uint8_t>(angle.summands.size()), axis,
                               static_cast<uint8_t>(entry)});
    tables_.summands.insert(tables_.summands.end(), angle.summands.begin(), angle.summands.end());
    ++tables_.recipes.back().end;
  }

  void AddRun(const GateRun& run, uint32_t entry = 0) {
    for (const OneQubitGate& each : run) {
      AddFactor(each.axis, each.angle, entry);
      if (each.axis == Axis::kMatrix) tables_.matrices.push_back(each.matrix);
    }
  }

  void AddStart(std::span<const GateRun> start) {
    for (int bit = 0; bit < qubits_; ++bit) {
      AddRecipe(Recipe::Kind::kColumn, 4);
      AddRun(start[std::ranges::find(bit_of_qubit_, bit) - bit_of_qubit_.begin()]);
    }
    gates_ += 1;
  }

  void AddOps(std::span<const Primitive> primitives) {
    while (!primitives.empty()) {
      const auto gate = std::ranges::find_if(primitives, &Primitive::target);
      AddGadgets({primitives.begin(), gate});
      if (gate == primitives.end()) return;
      primitives = {gate, primitives.end()};
      primitives =
          primitives.subspan(FitsLayer(*gate) ? AddLayer(primitives) : AddControlled(*gate));
    }
  }

  // AddLayer and AddControlled return how many gates they have taken.
  size_t AddLayer(std::span<const Primitive> gates) {
    std::array<const GateRun*, kRegisterQubits> runs = {};
    uint32_t bits = 0;
    bool is_real = true;
    bool is_mirror = true;
    for (const Primitive& gate : gates) {
      const uint32_t own = AmongRegisters(gate.target);
      if (!FitsLayer(gate) || (bits & own) != 0) break;
      bits |= own;
      runs[std::countr_zero(own)] = &gate.run;
      is_real = is_real && HasRealRatios(gate.run);
      is_mirror = is_mirror && IsMirrored(gate.run);
    }
    auto kinds = std::pair(Op::Kind::kLayer, Recipe::Kind::kLayer);
    if (is_mirror) kinds = {Op::Kind::kMirrorLayer, Recipe::Kind::kMirrorLayer};
    if (is_real) kinds = {Op::Kind::kRealLayer, Recipe::Kind::kRealLayer};
    const bool is_complex = kinds.first == Op::Kind::kLayer;
    tables_.ops.push_back(Op::Layer(kinds.first, bits, coefficients_));
    gates_ += is_complex ? 2.5 : 1.5;
    AddRecipe(kinds.second, (is_complex ? 4 : 2) * kRegisterQubits + 2 * kRegisterAmplitudes);
    for (uint32_t bit = 0; bit < kRegisterQubits; ++bit) {
      if (runs[bit] != nullptr) AddRun(*runs[bit], bit);
    }
    return std::popcount(bits);
  }

  size_t AddControlled(const Primitive& gate) {
    const auto [mask, values] = gate.controls;
    const Op::Kind kind =
        gate.kind == Primitive::Kind::kFlip ? Op::Kind::kFlip : Op::Kind::kControlled;
    const uint16_t active =
        AmplitudesWhere([mask = AmongRegisters(mask), values = AmongRegisters(values)](uint32_t i) {
          return (i & mask) == values;
        });
    tables_.ops.push_back(Op::Controlled(kind, std::countr_zero(AmongRegisters(gate.target)),
                                         active, coefficients_, InPosition(mask),
                                         InPosition(values)));
    gates_ += 1;
    if (kind == Op::Kind::kControlled) {
      AddRecipe(Recipe::Kind::kMatrix, 8);
      AddRun(gate.run);
    }
    return 1;
  }

  // Classes that have no qubit of the position are the same for every thread, so several of them
  // share one table. Each other class gets an op, unless five can share one.
  void AddGadgets(std::span<const Primitive> gadgets) {
    if (gadgets.empty()) return;
    std::array<Gadgets, kRegisterAmplitudes> classes;
    uint32_t present = 0;
    uint32_t varying = 0;
    for (const Primitive& gadget : gadgets) {
      const uint32_t own = AmongRegisters(gadget.reads());
      classes[own].push_back(&gadget);
      present |= 1U << own;
      varying |= InPosition(gadget.reads()) != 0 ? 1U << own : 0;
    }
    constexpr uint32_t kFive = 1U << 0U | 1U << 1U | 1U << 2U | 1U << 4U | 1U << 8U;
    if (std::popcount(varying & kFive) > 2 && AddFiveClasses(classes)) present &= ~kFive;
    const uint32_t tabled = std::popcount(present & ~varying) > 1 ? present & ~varying : 0;
    for (uint32_t own = 0; own < kRegisterAmplitudes; ++own) {
      if (((present & ~tabled) >> own & 1U) != 0) AddClass(own, GroupsOf(classes[own]));
    }
    if (tabled == 0) return;
    tables_.ops.push_back(Op::Table(coefficients_));
    gates_ += 0.5;
    AddRecipe(Recipe::Kind::kTable, 2 * kRegisterAmplitudes);
    for (uint32_t own = 0; own < kRegisterAmplitudes; ++own) {
      if ((tabled >> own & 1U) == 0) continue;
      for (const Primitive* gadget : classes[own]) AddFactor(Axis::kZ, gadget->angle, own);
    }
  }

  // A gadget's field is the lowest aligned four bits of the position in which it has a qubit.
  Groups GroupsOf(const Gadgets& gadgets) const {
    Groups groups;
    for (const Primitive* gadget : gadgets) {
      const uint32_t mask = InPosition(gadget->reads());
      const uint32_t shift = mask == 0 ? 0 : std::countr_zero(mask) / 4 * 4;
      groups[{shift, mask & ~(15U << shift)}].emplace(mask >> shift & 15U, gadget);
    }
    return groups;
  }

  void AddClass(uint32_t own, const Groups& groups) {
    const uint16_t odd = AmplitudesWhere([=](uint32_t i) { return std::popcount(i & own) % 2; });
    tables_.ops.push_back(Op::Gadgets(odd, tables_.groups.size(), groups.size()));
    gates_ += 0.75;
    AddGroups(groups);
  }

  // Adds nothing and returns false if a class has too many groups.
  bool AddFiveClasses(const std::array<Gadgets, kRegisterAmplitudes>& classes) {
    uint32_t counts = 0;
    std::array<Groups, kRegisterQubits + 1> five;
    for (uint32_t i = 0; i < five.size(); ++i) {
      five[i] = GroupsOf(classes[(1U << i) / 2]);
      if (five[i].size() >> Op::kGroupCountBits != 0) return false;
      counts |= five[i].size() << Op::kGroupCountBits * i;
    }
    tables_.ops.push_back(Op::FiveClasses(tables_.groups.size(), counts));
    gates_ += 2;
    for (const Groups& groups : five) AddGroups(groups);
    return true;
  }

  void AddGroups(const Groups& groups) {
    for (const auto& [key, gadgets] : groups) {
      // Bits that all of the gadgets have can be signs instead, which shortens the field.
      uint32_t common = 15;
      uint32_t field = 0;
      for (const auto& [entry, gadget] : gadgets) {
        common &= entry;
        field |= entry;
      }
      field &= ~common;
      const int unused = field == 0 ? 0 : std::countr_zero(field);
      const auto [shift, signs] = key;
      tables_.groups.push_back(
          {coefficients_, shift + unused, field >> unused, signs | common << shift});
      AddRecipe(Recipe::Kind::kTurns, (field >> unused | 3U) + 1);
      for (const auto& [entry, gadget] : gadgets)
        AddFactor(Axis::kZ, gadget->angle, (entry & field) >> unused);
      gates_ += 0.05;
    }
  }

  const PassPlan& plan_;
  const int qubits_;
  Tables& tables_;
  // Each qubit's bit in the current round, as InLayout numbers them.
  std::array<int, 32> bit_of_qubit_ = {};
  uint32_t coefficients_ = 0;
  double gates_ = 0;
};

}  // namespace

void Emit(const PassPlan& plan, int qubits, std::span<const GateRun> start, Tables& tables) {
  PassEmitter(plan, qubits, tables).Emit(start);
}

}  // namespace ketstream::kernels::circuit
