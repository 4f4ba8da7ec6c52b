// The stages of a Pauli chain, written once for the CPU and the GPU. chain_stage.h lists them.
//
// A Team is the threads that do one index together: a block on a GPU, and one thread on the CPU.
//
//   Number, kRows       the type of one value for each of a pack's rows, and how many rows that is
//   thread(), size()    this thread's number, and how many there are
//   Sync()              waits for all, and makes their writes visible
//   AddUp(numbers)      leaves the sums over all threads with thread 0. A Sync must follow.
//   Lane(number, k)     one row's value, and SetLane sets it
//   Phasor(angle)       exp(i angle)
//   shared()            the work area, if the scratch has none
#pragma once

#include "kernels/backend/chain_stage.h"
#include "kernels/backend/chain_steps.h"

// A loop over a bond index must be unrolled, or a group's numbers would be kept in memory.
#ifdef __CUDACC__
#define KETSTREAM_UNROLL_BOND KETSTREAM_UNROLL_ON_GPU
#else
#define KETSTREAM_UNROLL_BOND _Pragma("GCC unroll 4")
#endif

namespace ketstream::kernels::pauli {

template <typename Team>
class ChainTeam {
 public:
  KETSTREAM_INLINE ChainTeam(const ChainStage& stage, int64_t index)
      : stage_(stage),
        tables_(stage.tables),
        arrays_(stage.arrays),
        pack_(index / stage.items),
        item_(static_cast<uint32_t>(index - pack_ * stage.items)),
        first_(reinterpret_cast<Number*>(stage.arrays.scratch) + pack_ * stage.layout.end) {}

  KETSTREAM_INLINE void WriteCoefficients() const {
    if (item_ >= stage_.counts.steps) return WriteCotangent(item_ - stage_.counts.steps);
    const Step& step = tables_.steps[item_];
    const Number one = Number{} + 1;
    std::array<Vector, 3> columns = {};
    for (int i = 0; i < 3; ++i) columns[i][i] = one;
    for (uint32_t k = step.first_factor; k < step.end_factor; ++k) {
      const Turn turn = TurnOf(tables_.factors[k]);
      for (Vector& each : columns) each = Turned(turn, each);
    }
    Number* out = first_ + item_ * kStepCoefficients;
    for (int i = 0; i < 9; ++i) out[i] = columns[i % 3][i / 3];
    const Complex<Number> phasor = step.angle == kNone
                                       ? Complex<Number>{one * step.cosine, one * step.sine}
                                       : Team::Phasor(AngleAt(step.angle));
    out[9] = phasor.re;
    out[10] = phasor.im;
  }

  KETSTREAM_INLINE void Sweep() const {
    const bool goes_right = item_ == 0;
    if (stage_.sites.begin == 0) {
      if (Team::thread() == 0)
        (goes_right ? left()[0] : right()[stage_.counts.right - 1]) = Number{} + 1;
      Team::Sync();
    }
    for (uint32_t k = stage_.sites.begin; k < stage_.sites.end; ++k) {
      const Site site = tables_.sites[goes_right ? k : stage_.counts.sites - 1 - k];
      const Range channels = goes_right ? site.left_channels : site.right_channels;
      for (uint32_t c = channels.begin; c < channels.end; ++c) {
        goes_right ? PassRight<false>(site, tables_.channels[c])
                   : PassLeft<false>(site, tables_.channels[c], false);
      }
    }
  }

  KETSTREAM_INLINE void MeasureTerm() const {
    const Term term = tables_.terms[item_];
    std::array<Number, 1> sum = {};
    for (uint32_t i = Team::thread(); i < term.size; i += Team::size())
      sum[0] += left()[term.left + i] * right()[term.right + i];
    Team::AddUp(sum);
    if (Team::thread() == 0) Store(item_, (term.size > 0 ? sum[0] : sum[0] + 1) * term.coefficient);
  }

  KETSTREAM_INLINE void WriteTorques() const {
    for (uint32_t k = stage_.sites.begin + item_; k < stage_.sites.end; k += stage_.items) {
      const Site site = tables_.sites[k];
      for (uint32_t c = site.left_channels.begin; c < site.left_channels.end; ++c) {
        PassRight<true>(site, tables_.channels[c]);
        PassLeft<true>(site, tables_.channels[c], c > site.left_channels.begin);
      }
    }
  }

  // A factor's gradient is the torque's part along its axis, and the torque turns with the qubit.
  KETSTREAM_INLINE void WriteAngleGradients() const {
    const Step& step = tables_.steps[item_];
    const Number* own = first_ + stage_.layout.torques + item_ * kStepTorques;
    Vector torque = {own[0], own[1], own[2]};
    for (uint32_t k = step.first_factor; k < step.end_factor; ++k) {
      const Factor factor = tables_.factors[k];
      if (factor.axis == Axis::kX) Store(factor.number, torque[0]);
      if (factor.axis == Axis::kY) Store(factor.number, torque[1]);
      if (factor.axis == Axis::kZ) Store(factor.number, torque[2]);
      if (k + 1 < step.end_factor) torque = Turned(TurnOf(factor), torque);
    }
    if (step.angle != kNone) Store(step.angle, own[3]);
  }

 private:
  using Number = Team::Number;
  using Vector = std::array<Number, 3>;
  using Axis = circuit::Axis;
  using Own = Paulis<Number>;

  struct Turn {
    Factor factor;
    Complex<Number> phasor;
  };

  // One side of a step: a vector in the work area or, at a site's start or end, the environments.
  struct Side {
    Number* vector;
    const Channel* channel;
  };

  KETSTREAM_INLINE Number* left() const { return first_ + stage_.layout.left; }
  KETSTREAM_INLINE Number* right() const { return first_ + stage_.layout.right; }
  KETSTREAM_INLINE Number* area() const {
    const ChainLayout& layout = stage_.layout;
    return layout.areas == 0 ? Team::shared() : first_ + layout.work + size_t{item_} * layout.area;
  }

  // The lanes past the last row repeat it.
  template <typename Read>
  KETSTREAM_INLINE Number Gather(Read read) const {
    Number all = {};
    for (int lane = 0; lane < Team::kRows; ++lane)
      Team::SetLane(all, lane, read(std::min(pack_ * Team::kRows + lane, arrays_.rows - 1)));
    return all;
  }
  KETSTREAM_INLINE Number AngleAt(uint32_t number) const {
    return Gather([&](int64_t row) { return arrays_.angles[number * arrays_.rows + row]; });
  }
  KETSTREAM_INLINE void Store(uint32_t number, Number all) const {
    for (int lane = 0; lane < Team::kRows && pack_ * Team::kRows + lane < arrays_.rows; ++lane)
      arrays_.out[number * arrays_.rows + pack_ * Team::kRows + lane] = Team::Lane(all, lane);
  }
  KETSTREAM_INLINE void WriteCotangent(int64_t observable) const {
    first_[stage_.layout.cotangents + observable] =
        Gather([&](int64_t row) { return arrays_.cotangents.At(row, observable); });
  }

  KETSTREAM_INLINE Turn TurnOf(Factor factor) const {
    if (factor.axis == Axis::kMatrix) return {factor, Complex<Number>{}};
    return {factor, Team::Phasor(AngleAt(factor.number))};
  }
  KETSTREAM_INLINE Vector Turned(const Turn& turn, const Vector& v) const {
    const auto [c, s] = turn.phasor;
    if (turn.factor.axis == Axis::kX) return {v[0], c * v[1] - s * v[2], s * v[1] + c * v[2]};
    if (turn.factor.axis == Axis::kY) return {c * v[0] + s * v[2], v[1], c * v[2] - s * v[0]};
    if (turn.factor.axis == Axis::kZ) return {c * v[0] - s * v[1], s * v[0] + c * v[1], v[2]};
    const Rotation<double>& m = tables_.constants[turn.factor.number];
    return {m[0] * v[0] + m[1] * v[1] + m[2] * v[2], m[3] * v[0] + m[4] * v[1] + m[5] * v[2],
            m[6] * v[0] + m[7] * v[1] + m[8] * v[2]};
  }

  // Takes a channel's left environment through a site. With kKeeps it only keeps each step's input
  // in the work area, for PassLeft.
  template <bool kKeeps>
  KETSTREAM_INLINE void PassRight(const Site& site, const Channel& channel) const {
    Side from = {nullptr, &channel};
    for (uint32_t k = site.steps.begin; k + (kKeeps ? 1 : 0) < site.steps.end; ++k) {
      const Step step = tables_.steps[k];
      const Side to = k + 1 == site.steps.end
                          ? Side{nullptr, &channel}
                          : Side{area() + (kKeeps ? Kept(step) : k % 2 * stage_.counts.vector)};
      WithMaps(k, step, [&](const auto& maps) { StepRight(maps, step, from, to); });
      Team::Sync();
      from = to;
    }
  }

  // The same from the right. With kHasTorques it writes the steps' torques, or adds to them, in the
  // place of an environment.
  template <bool kHasTorques>
  KETSTREAM_INLINE void PassLeft(const Site& site, const Channel& channel, bool adds) const {
    Side from = {nullptr, &channel};
    for (uint32_t k = site.steps.end; k-- > site.steps.begin;) {
      const Step step = tables_.steps[k];
      const bool is_first = k == site.steps.begin;
      const Side to =
          is_first ? Side{nullptr, &channel} : Side{area() + k % 2 * stage_.counts.vector};
      const Side input = is_first || !kHasTorques ? to : Side{area() + Kept(tables_.steps[k - 1])};
      std::array<Number, kStepTorques> torques = {};
      WithMaps(k, step, [&](const auto& maps) {
        StepLeft<kHasTorques>(maps, step, from, to, input, torques);
      });
      if constexpr (kHasTorques) {
        Team::AddUp(torques);
        Number* own = first_ + stage_.layout.torques + k * kStepTorques;
        for (uint32_t i = 0; i < kStepTorques && Team::thread() == 0; ++i)
          own[i] = adds ? own[i] + torques[i] : torques[i];
      }
      Team::Sync();
      from = to;
    }
  }

  // The work area has two vectors, and then the kept ones.
  KETSTREAM_INLINE uint32_t Kept(const Step& step) const {
    return 2 * stage_.counts.vector + step.kept_at;
  }

  template <typename Visit>
  KETSTREAM_INLINE void WithMaps(uint32_t number, const Step& step, Visit visit) const {
    const Number* c = first_ + number * kStepCoefficients;
    const Rotation<Number> m = {c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7], c[8]};
    if (step.opens && step.closes) return visit(StepMaps<true, true, Number>{m, c[9], c[10]});
    if (step.opens) return visit(StepMaps<true, false, Number>{m, c[9], c[10]});
    if (step.closes) return visit(StepMaps<false, true, Number>{m, c[9], c[10]});
    visit(StepMaps<false, false, Number>{m, c[9], c[10]});
  }

  // The index of all bond indices, for a group and a value of the one that the step changes.
  template <bool kHasIndex>
  KETSTREAM_INLINE static uint32_t IndexOf(const Step& step, uint32_t group, uint32_t value) {
    if (!kHasIndex) return group;
    const uint32_t high = group >> step.low_bits << step.low_bits;
    return group + 3 * high + (value << step.low_bits);
  }

  template <bool kCloses>
  KETSTREAM_INLINE ForBond<kCloses, Number> InputOf(const Step& step, uint32_t group,
                                                    const Side& side) const {
    ForBond<kCloses, Number> in;
    KETSTREAM_UNROLL_BOND
    for (uint32_t j = 0; j < in.size(); ++j) {
      const uint32_t index = IndexOf<kCloses>(step, group, j);
      if (side.vector == nullptr) {
        // |0><0| has equal parts of I and Z.
        const Number own = left()[side.channel->from + index];
        in[j] = {own, Number{}, Number{}, own};
        continue;
      }
      const Number* own = side.vector + 4 * size_t{index};
      in[j] = {own[0], own[step.sources[1]] * static_cast<double>(step.signs[1]),
               own[step.sources[2]] * static_cast<double>(step.signs[2]),
               own[step.sources[3]] * static_cast<double>(step.signs[3])};
    }
    return in;
  }

  KETSTREAM_INLINE Number WeightOf(const Edge& edge) const {
    return edge.observable == kNone ? Number{} + 1
                                    : first_[stage_.layout.cotangents + edge.observable];
  }

  template <bool kOpens, bool kCloses>
  KETSTREAM_INLINE void StepRight(const StepMaps<kOpens, kCloses, Number>& maps, const Step& step,
                                  const Side& from, const Side& to) const {
    for (uint32_t group = Team::thread(); group < step.groups; group += Team::size()) {
      const ForBond<kOpens, Number> out = maps.Forward(InputOf<kCloses>(step, group, from));
      if (to.vector != nullptr) {
        KETSTREAM_UNROLL_BOND
        for (uint32_t i = 0; i < out.size(); ++i)
          reinterpret_cast<Own*>(to.vector)[IndexOf<kOpens>(step, group, i)] = out[i];
        continue;
      }
      for (uint32_t e = to.channel->first_edge; e < to.channel->end_edge; ++e) {
        const Edge edge = tables_.edges[e];
        const Number weight = WeightOf(edge);
        KETSTREAM_UNROLL_BOND
        for (uint32_t i = 0; i < out.size(); ++i) {
          const Number own = weight * (edge.letter[0] * out[i].i + edge.letter[1] * out[i].x +
                                       edge.letter[2] * out[i].y + edge.letter[3] * out[i].z);
          Number& total = left()[edge.to + IndexOf<kOpens>(step, group, i)];
          total = edge.is_first ? own : total + own;
        }
      }
    }
  }

  template <bool kOpens>
  KETSTREAM_INLINE ForBond<kOpens, Number> OutputOf(const Step& step, uint32_t group,
                                                    const Side& side) const {
    ForBond<kOpens, Number> out = {};
    if (side.vector != nullptr) {
      KETSTREAM_UNROLL_BOND
      for (uint32_t i = 0; i < out.size(); ++i)
        out[i] = reinterpret_cast<const Own*>(side.vector)[IndexOf<kOpens>(step, group, i)];
      return out;
    }
    for (uint32_t e = side.channel->first_edge; e < side.channel->end_edge; ++e) {
      const Edge edge = tables_.edges[e];
      const Number weight = WeightOf(edge);
      KETSTREAM_UNROLL_BOND
      for (uint32_t i = 0; i < out.size(); ++i) {
        const Number own = weight * right()[edge.to + IndexOf<kOpens>(step, group, i)];
        out[i] = out[i] + Own{edge.letter[0] * own, edge.letter[1] * own, edge.letter[2] * own,
                              edge.letter[3] * own};
      }
    }
    return out;
  }

  template <bool kHasTorques, bool kOpens, bool kCloses>
  KETSTREAM_INLINE void StepLeft(const StepMaps<kOpens, kCloses, Number>& maps, const Step& step,
                                 const Side& from, const Side& to, const Side& input,
                                 std::array<Number, kStepTorques>& torques) const {
    for (uint32_t group = Team::thread(); group < step.groups; group += Team::size()) {
      const auto in =
          kHasTorques ? InputOf<kCloses>(step, group, input) : ForBond<kCloses, Number>{};
      const ForBond<kCloses, Number> back = maps.template Backward<kHasTorques>(
          OutputOf<kOpens>(step, group, from), in, step.angle != kNone, torques);
      KETSTREAM_UNROLL_BOND
      for (uint32_t j = 0; j < back.size(); ++j) {
        const uint32_t index = IndexOf<kCloses>(step, group, j);
        if (to.vector != nullptr) {
          Number* own = to.vector + 4 * size_t{index};
          own[0] = back[j].i;
          own[step.sources[1]] = back[j].x * static_cast<double>(step.signs[1]);
          own[step.sources[2]] = back[j].y * static_cast<double>(step.signs[2]);
          own[step.sources[3]] = back[j].z * static_cast<double>(step.signs[3]);
        } else if (!kHasTorques) {
          right()[to.channel->from + index] = back[j].i + back[j].z;
        }
      }
    }
  }

  const ChainStage& stage_;
  const Tables& tables_;
  const MethodArrays& arrays_;
  const int64_t pack_;
  const uint32_t item_;
  Number* const first_;
};

template <typename Team, ChainStage::Kind kKind>
KETSTREAM_INLINE void RunStage(const ChainStage& stage, int64_t index) {
  using Kind = ChainStage::Kind;
  const ChainTeam<Team> team(stage, index);
  if constexpr (kKind == Kind::kCoefficients) team.WriteCoefficients();
  if constexpr (kKind == Kind::kSweeps) team.Sweep();
  if constexpr (kKind == Kind::kTerms) team.MeasureTerm();
  if constexpr (kKind == Kind::kTorques) team.WriteTorques();
  if constexpr (kKind == Kind::kAngles) team.WriteAngleGradients();
}

// Calls `visit` with the kind as a constant.
template <typename Visit>
void VisitKind(ChainStage::Kind kind, Visit visit) {
  using Kind = ChainStage::Kind;
  switch (kind) {
    case Kind::kCoefficients:
      return visit(std::integral_constant<Kind, Kind::kCoefficients>());
    case Kind::kSweeps:
      return visit(std::integral_constant<Kind, Kind::kSweeps>());
    case Kind::kTerms:
      return visit(std::integral_constant<Kind, Kind::kTerms>());
    case Kind::kTorques:
      return visit(std::integral_constant<Kind, Kind::kTorques>());
    case Kind::kAngles:
      return visit(std::integral_constant<Kind, Kind::kAngles>());
  }
}

}  // namespace ketstream::kernels::pauli
