// A gradient: a group's states are made again, and go back through the circuit beside their
// cotangents. kernels/circuit/adjoint_code.h has the method.
#include <bit>

#include "kernels/circuit/adjoint.h"
#include "kernels/training/procedures.h"

namespace ketstream::kernels::training {
namespace {

using What = WorkOut::What;

// A longer row's pass goes in pieces, so that its partial sums take no more than this.
constexpr uint64_t kPieceBytes = uint64_t{32} << 20U;
// The weights' partial sums are about this many in all, and at most kMostWeightParts for each.
constexpr int64_t kWeightSums = 1 << 18;
constexpr int64_t kMostWeightParts = Fold::kWidth * Fold::kWidth;

// The encoding that normalises the rows, if the states start from that.
const Normalise* NormaliseOf(const Plan& plan) {
  const auto* circuit = std::get_if<Interpreted>(&plan.recipe());
  const bool has_start = circuit != nullptr && circuit->start != nullptr;
  return std::get_if<Normalise>(has_start ? &circuit->start->recipe : &plan.recipe());
}

class Gradient : public Procedure {
 public:
  Gradient(const Kernels& kernels, Task task, uint64_t group_bytes)
      : kernels_(kernels),
        executor_(kernels.executor()),
        task_(std::move(task)),
        adjoint_(*task_.plan.program->adjoint),
        size_(adjoint_.inverse().size()),
        start_(task_.result == Task::Result::kWholeGradient ? NormaliseOf(task_.plan) : nullptr),
        weights_(static_cast<int64_t>(size_.weights)),
        weight_parts_(
            std::min({task_.plan.shape.rows, kMostWeightParts, kWeightSums / (weights_ + 1)})) {
    LayOut(group_bytes);
  }

  uint64_t scratch_bytes() const override { return offsets_.end(); }
  int64_t group_rows() const override { return rows_; }

  Loops GroupAt(int64_t first_row, const Arrays& arrays) const override {
    const Plan plan = task_.plan.WithRows(std::min(rows_, task_.plan.shape.rows - first_row));
    const Shape& shape = plan.shape;
    std::byte* const scratch = arrays.scratch;
    const auto numbers = [&](uint64_t offset) {
      return reinterpret_cast<double*>(scratch + offset);
    };
    const std::byte* rows = arrays.input + first_row * shape.row_bytes();
    const Backward group = {.shape = shape,
                            .code = adjoint_.inverse().At(scratch + at_.code, numbers(at_.weights)),
                            .adjoint = adjoint_.At(scratch + at_.adjoint),
                            .rows = {const_cast<std::byte*>(rows), shape.input},
                            .states = {scratch + at_.states, shape.output},
                            .cotangents = {scratch + at_.cotangents, shape.output},
                            .scales = {numbers(at_.sizes)},
                            .values = numbers(at_.values),
                            .torques = numbers(at_.torques),
                            .slopes = numbers(at_.slopes)};
    const Parts weight_parts = {numbers(at_.weight_parts), weight_parts_, weights_};
    Sequence sequence(executor_);
    if (first_row == 0) AddTables(scratch, sequence);
    if (shape.rows > 0) {
      sequence.Add(kernels_.WriteStates(plan, {rows, scratch + at_.states, scratch}));
      AddCotangents(group,
                    arrays.input + task_.cotangents_offset() + first_row * task_.value_bytes(),
                    scratch, sequence);
      AddSlopes(group, scratch, sequence);
      const int64_t reached = std::min(weight_parts_, shape.rows);
      const auto each = static_cast<double>(CeilDiv(shape.rows, reached));
      sequence.Add(AddUpWeights{group, first_row, weight_parts}, reached * weights_,
                   {16 + 8 * each, 100 + 4 * each});
    }
    if (task_.result == Task::Result::kWholeGradient) {
      AddRowGradient(group,
                     arrays.output + task_.row_gradient_offset() + first_row * shape.row_bytes(),
                     scratch, sequence);
    }
    if (first_row + shape.rows == task_.plan.shape.rows) {
      AddTotals(sequence, {weight_parts, {arrays.output, ScalarType::kFloat64}, 0, 1}, 1);
      // The padding would otherwise hold whatever the memory had before.
      if (task_.result == Task::Result::kWholeGradient && weights_ % 2 != 0) {
        const AnyArray padding = {arrays.output + sizeof(double) * weights_, ScalarType::kFloat64};
        AddTotals(sequence, {{.slots = 1}, padding}, 1);
      }
    }
    return std::move(sequence).Finish();
  }

 private:
  void LayOut(uint64_t group_bytes) {
    const Shape& shape = task_.plan.shape;
    uint64_t probes = 0;
    uint64_t pass_probes = 1;
    for (const auto [begin, end] : adjoint_.probes()) {
      probes = end;
      pass_probes = std::max<uint64_t>(pass_probes, end - begin);
    }
    const int64_t tiles = circuit::TilesInRow(shape.qubits);
    const uint64_t tile_bytes =
        sizeof(double) * pass_probes * PartsInRow(executor_, shape.qubits) / tiles;
    piece_tiles_ = std::min(tiles, static_cast<int64_t>(std::bit_floor(kPieceBytes / tile_bytes)));
    const uint64_t projected = start_ != nullptr ? 2 * sizeof(double) * ProjectedParts() : 0;

    const std::array<std::pair<uint64_t*, uint64_t>, 9> of_row = {
        {{&at_.states, shape.state_bytes()},
         {&at_.cotangents, shape.state_bytes()},
         {&at_.values, sizeof(double) * size_.values},
         {&at_.words, SizeOf(shape.output) / 2 * size_.pass_words},
         {&at_.parts,
          std::max({piece_tiles_ * tile_bytes, projected, sizeof(double) * SizeParts()})},
         {&at_.sizes, sizeof(double)},
         {&at_.torques, sizeof(double) * probes},
         {&at_.slopes, sizeof(double) * adjoint_.slopes().end},
         {&at_.projections, 2 * sizeof(double)}}};
    uint64_t row_bytes = 0;
    for (const auto& [offset, bytes] : of_row) row_bytes += bytes;
    rows_ = piece_tiles_ < tiles ? 1 : RowsInGroup(shape, group_bytes, row_bytes);

    offsets_.Add(kernels_.ScratchBytes(task_.plan.WithRows(rows_)));
    at_.code = offsets_.Add(adjoint_.inverse().tables().size());
    at_.adjoint = offsets_.Add(adjoint_.tables().size());
    at_.weights = offsets_.Add(sizeof(double) * weights_);
    if (task_.observables != nullptr)
      at_.terms = offsets_.Add(sizeof(PauliTerm) * task_.observables->terms.size());
    at_.weight_parts = offsets_.Add(sizeof(double) * weight_parts_ * weights_);
    for (const auto& [offset, bytes] : of_row) *offset = offsets_.Add(rows_ * bytes);
  }

  int64_t ProjectedParts() const { return CeilDiv<int64_t>(task_.plan.shape.amplitudes(), 32); }

  // What a row's SumCotangentSizes adds up, and in how many parts.
  int64_t SizeSummands() const {
    return task_.observables != nullptr ? std::ssize(task_.observables->terms)
                                        : 2 * task_.plan.shape.amplitudes();
  }
  int64_t SizeParts() const { return CeilDiv<int64_t>(SizeSummands(), 64); }

  void AddTables(std::byte* scratch, Sequence& sequence) const {
    const Plan& plan = task_.plan;
    sequence.Upload(plan.program, adjoint_.inverse().tables(), scratch + at_.code);
    sequence.Upload(plan.program, adjoint_.tables(), scratch + at_.adjoint);
    sequence.Upload(plan.weights, plan.weight_values(), scratch + at_.weights);
    if (task_.observables != nullptr)
      sequence.Upload(task_.observables, task_.observables->terms, scratch + at_.terms);
  }

  // `given` are the client's, of the expectations or of the states.
  void AddCotangents(const Backward& group, const std::byte* given, std::byte* scratch,
                     Sequence& sequence) const {
    const Shape& shape = group.shape;
    const auto* terms = reinterpret_cast<const PauliTerm*>(scratch + at_.terms);
    AddSizes(shape, given, task_.observables != nullptr ? terms : nullptr, scratch, sequence);
    if (task_.observables == nullptr) {
      const AnyArray from = {const_cast<std::byte*>(given), shape.output};
      return sequence.Add(ScaleCotangents{from, group.cotangents, shape.qubits, group.scales},
                          shape.rows << shape.qubits,
                          {2 * static_cast<double>(SizeOf(shape.output)), 10});
    }
    for (const Observables::Chunk& chunk : task_.observables->chunks) {
      const OnStates on = {terms + chunk.begin, chunk.end - chunk.begin, shape.qubits,
                           group.states};
      sequence.Add(Observe{on, given, task_.observables->count, group.scales, chunk.begin > 0,
                           group.cotangents.data},
                   shape.rows << on.share_bits(), EffortOf(chunk, shape.output));
    }
  }

  void AddSizes(const Shape& shape, const std::byte* given, const PauliTerm* terms,
                std::byte* scratch, Sequence& sequence) const {
    const ScalarType real = EntryType(shape);
    const auto in_row = static_cast<int64_t>(task_.value_bytes() / SizeOf(real));
    // A row's only part is its total, which saves a launch.
    const bool is_one_part = SizeParts() == 1;
    const Parts parts = {reinterpret_cast<double*>(scratch + (is_one_part ? at_.sizes : at_.parts)),
                         SizeParts(), 1};
    sequence.Add(SumCotangentSizes{{given, real}, in_row, terms, SizeSummands(), parts},
                 shape.rows * parts.in_row, {64.0 * static_cast<double>(SizeOf(real)), 400});
    if (!is_one_part)
      AddTotals(sequence, {parts, {scratch + at_.sizes, ScalarType::kFloat64}, 1, 1}, shape.rows);
  }

  void AddSlopes(const Backward& group, std::byte* scratch, Sequence& sequence) const {
    const auto work_out = [&](What what, uint32_t begin, uint32_t end, double flops) {
      sequence.Add(WorkOut{group, what, begin}, group.shape.rows * (end - begin), {32, flops});
    };
    const circuit::Compiled& inverse = adjoint_.inverse();
    const uint32_t* levels = inverse.At(inverse.tables().data(), nullptr).levels;
    for (uint32_t i = 0; i < size_.levels; ++i)
      work_out(What::kValues, i == 0 ? 0 : levels[i - 1], levels[i], 100);

    const int64_t pieces = circuit::TilesInRow(group.shape.qubits) / piece_tiles_;
    sequence.Add(Repeat(std::ssize(inverse.passes()) * pieces, [=, this](int64_t i) {
      return Unwound(group, i / pieces, i % pieces, scratch);
    }));

    const circuit::SlopeOffsets& slopes = adjoint_.slopes();
    const uint32_t recipes = inverse.passes().empty() ? 0 : inverse.passes().back().end_recipe;
    work_out(What::kSlopesOfRecipes, 0, recipes, 300.0 * slopes.values / (recipes + 1));
    const double flops = 100 + 50.0 * adjoint_.uses() / (slopes.end - slopes.values + 1);
    for (uint32_t i = size_.levels - 1; i > 0; --i)
      work_out(What::kSlopesFromUses, slopes.values + levels[i - 1], slopes.values + levels[i],
               flops);
    work_out(What::kSlopesFromUses, slopes.weights, slopes.end, flops);
  }

  // One piece of one pass. Repeat needs as many units of each, however many probes it has.
  Loops Unwound(const Backward& group, int64_t pass, int64_t piece, std::byte* scratch) const {
    const Shape& shape = group.shape;
    const circuit::ProbeRange probes = adjoint_.probes()[pass];
    const int64_t slots = probes.end - probes.begin;
    const Unwind unwind = {.group = group,
                           .pass = adjoint_.inverse().passes()[pass],
                           .probes = probes,
                           .first_tile = piece * piece_tiles_,
                           .stores = start_ != nullptr || pass + 1 < std::ssize(adjoint_.probes()),
                           .words = scratch + at_.words,
                           .parts = {reinterpret_cast<double*>(scratch + at_.parts),
                                     PartsInRow(executor_, shape.qubits) * piece_tiles_ /
                                         circuit::TilesInRow(shape.qubits),
                                     slots}};
    const auto amplitudes =
        static_cast<double>(1 << std::min(circuit::PaddedQubits(shape.qubits), circuit::kTileBits));
    Sequence sequence(executor_);
    sequence.Add(unwind, shape.rows * piece_tiles_,
                 {4 * amplitudes * static_cast<double>(SizeOf(shape.output)),
                  72 * amplitudes * size_.pass_gates +
                      200 * size_.pass_parts / static_cast<double>(piece_tiles_)});
    Sequence totals(executor_);
    AddTotals(totals,
              {unwind.parts,
               {group.torques + probes.begin * shape.rows, ScalarType::kFloat64},
               1,
               shape.rows,
               piece > 0 ? slots : 0},
              shape.rows);
    sequence.Add(InOneUnit(std::move(totals).Finish()));
    return std::move(sequence).Finish();
  }

  void AddRowGradient(const Backward& group, std::byte* out, std::byte* scratch,
                      Sequence& sequence) const {
    const Shape& shape = group.shape;
    const bool divides = start_ != nullptr && !start_->unit_rows;
    auto* projections = divides ? reinterpret_cast<double*>(scratch + at_.projections) : nullptr;
    if (divides) {
      const Parts parts = {reinterpret_cast<double*>(scratch + at_.parts), ProjectedParts(), 2};
      sequence.Add(Project{group, start_->pad, parts}, shape.rows * parts.in_row, {1500, 600});
      AddTotals(sequence, {parts, {projections, ScalarType::kFloat64}, 2, 1}, shape.rows);
    }
    sequence.Add(WriteRowGradient{group, start_ != nullptr, projections, {out, shape.input}},
                 shape.rows * shape.columns, {48, 50});
  }

  const Kernels& kernels_;
  const Executor& executor_;
  const Task task_;
  const circuit::Adjoint& adjoint_;
  const circuit::Size& size_;
  // Null unless the rows' gradient has to go through it.
  const Normalise* const start_;
  const int64_t weights_;
  const int64_t weight_parts_;
  int64_t rows_ = 1;
  // Of one row.
  int64_t piece_tiles_ = 1;
  // The scratch starts with that of WriteStates.
  Offsets offsets_;
  struct {
    uint64_t code, adjoint, weights, terms, weight_parts;
    uint64_t states, cotangents, values, words, parts, sizes, torques, slopes, projections;
  } at_ = {};
};

}  // namespace

std::unique_ptr<Procedure> ForGradient(const Kernels& kernels, const Task& task,
                                       uint64_t group_bytes) {
  return std::make_unique<Gradient>(kernels, task, group_bytes);
}

}  // namespace ketstream::kernels::training
