#include "kernels/operations/gradient/adjoint_method.h"

#include <bit>
#include <format>

#include "common/error.h"
#include "kernels/compiler/adjoint.h"
#include "kernels/operations/shared/groups.h"

namespace ketstream::kernels {
namespace {

using What = RowArithmetic::What;

// A longer row's pass goes in pieces, so that its partial sums take no more than this.
constexpr uint64_t kPieceBytes = uint64_t{32} << 20U;
// The weights' partial sums are about this many in all, and at most kMostWeightSums for each.
constexpr int64_t kWeightSums = 1 << 18;
constexpr int64_t kMostWeightSums = Fold::kWidth * Fold::kWidth;

// The encoding that normalises the rows, if the states start from that.
const Normalise* NormaliseOf(const Plan& plan) {
  const auto* circuit = std::get_if<Interpreted>(&plan.family());
  const bool has_start = circuit != nullptr && circuit->start != nullptr;
  return std::get_if<Normalise>(has_start ? &circuit->start->family : &plan.family());
}

class Gradient : public Procedure {
 public:
  Gradient(const Backend& backend, Task task, uint64_t group_bytes)
      : backend_(backend),
        task_(std::move(task)),
        pullback_(std::any_cast<const Pullback&>(task_.checked)),
        adjoint_(*task_.plan.program->adjoint),
        size_(adjoint_.inverse().size()),
        start_(has_row_gradient() ? NormaliseOf(task_.plan) : nullptr),
        weights_(static_cast<int64_t>(size_.weights)),
        weight_sums_(
            std::min({task_.plan.shape.rows, kMostWeightSums, kWeightSums / (weights_ + 1)})) {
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
    Sequence sequence(backend_);
    const std::byte* code = sequence.Prepare(plan, adjoint_.inverse().tables(), scratch + at_.code);
    const std::byte* adjoint = sequence.Prepare(plan, adjoint_.tables(), scratch + at_.adjoint);
    const GradientGroup group = {{.shape = shape,
                                  .code = adjoint_.inverse().At(code, numbers(at_.weights)),
                                  .adjoint = adjoint_.At(adjoint),
                                  .states = {scratch + at_.states, shape.output},
                                  .cotangents = {scratch + at_.cotangents, shape.output},
                                  .values = numbers(at_.values)},
                                 {const_cast<std::byte*>(rows), shape.input},
                                 {numbers(at_.sizes)},
                                 numbers(at_.elements),
                                 numbers(at_.gradients)};
    const PartialSums weight_sums = {numbers(at_.weight_sums), weight_sums_, weights_};
    if (first_row == 0) {
      sequence.Upload(plan.weights, plan.weight_values(), scratch + at_.weights);
      if (pullback_.terms) sequence.Upload(pullback_.terms, *pullback_.terms, scratch + at_.terms);
    }
    if (shape.rows > 0) {
      sequence.Add(backend_.WriteStates(plan, {rows, scratch + at_.states, scratch}));
      const std::byte* given = task_.inputs.RowAt(arrays.input, 1, first_row);
      const auto* terms =
          pullback_.terms ? reinterpret_cast<const PauliTerm*>(scratch + at_.terms) : nullptr;
      AddSizes(shape, given, terms, scratch, sequence);
      pullback_.apply(group, given, terms, sequence);
      AddGradients(group, scratch, sequence);
      const int64_t reached = std::min(weight_sums_, shape.rows);
      const auto each = static_cast<double>(CeilDiv(shape.rows, reached));
      sequence.Add(AddUpWeights{group, first_row, weight_sums}, reached * weights_,
                   {16 + 8 * each, 100 + 4 * each});
    }
    if (has_row_gradient())
      AddRowGradient(group, task_.outputs.RowAt(arrays.output, 1, first_row), scratch, sequence);
    if (first_row + shape.rows == task_.plan.shape.rows) {
      AddTotals(sequence, {weight_sums, {arrays.output, ScalarType::kFloat64}, 0, 1}, 1);
      // The padding would otherwise hold whatever the memory had before.
      if (has_row_gradient() && weights_ % 2 != 0) {
        const AnyArray padding = {arrays.output + sizeof(double) * weights_, ScalarType::kFloat64};
        AddTotals(sequence, {{.outputs = 1}, padding}, 1);
      }
    }
    return std::move(sequence).Finish();
  }

 private:
  bool has_row_gradient() const { return task_.outputs.arrays.size() > 1; }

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
        sizeof(double) * pass_probes * SumsInRow(backend_, shape.qubits) / tiles;
    piece_tiles_ = std::min(tiles, static_cast<int64_t>(std::bit_floor(kPieceBytes / tile_bytes)));
    const uint64_t projected = start_ != nullptr ? 2 * sizeof(double) * ProjectionSums() : 0;

    const std::array<std::pair<uint64_t*, uint64_t>, 9> of_row = {
        {{&at_.states, shape.state_bytes()},
         {&at_.cotangents, shape.state_bytes()},
         {&at_.values, sizeof(double) * size_.values},
         {&at_.coefficients, SizeOf(shape.output) / 2 * size_.pass_coefficients},
         {&at_.partial_sums,
          std::max({piece_tiles_ * tile_bytes, projected, sizeof(double) * SizeSums()})},
         {&at_.sizes, sizeof(double)},
         {&at_.elements, sizeof(double) * probes},
         {&at_.gradients, sizeof(double) * adjoint_.gradients().end},
         {&at_.projections, 2 * sizeof(double)}}};
    uint64_t row_bytes = 0;
    for (const auto& [offset, bytes] : of_row) row_bytes += bytes;
    rows_ = piece_tiles_ < tiles ? 1 : RowsInGroup(shape, group_bytes, row_bytes);

    offsets_.Add(backend_.ScratchBytes(task_.plan.WithRows(rows_)));
    at_.code = offsets_.Add(adjoint_.inverse().tables().size());
    at_.adjoint = offsets_.Add(adjoint_.tables().size());
    at_.weights = offsets_.Add(sizeof(double) * weights_);
    if (pullback_.terms) at_.terms = offsets_.Add(sizeof(PauliTerm) * pullback_.terms->size());
    at_.weight_sums = offsets_.Add(sizeof(double) * weight_sums_ * weights_);
    for (const auto& [offset, bytes] : of_row) *offset = offsets_.Add(rows_ * bytes);
  }

  int64_t ProjectionSums() const { return CeilDiv<int64_t>(task_.plan.shape.amplitudes(), 32); }

  // The real numbers in one row's cotangents, as the client gives them.
  int64_t GivenReals() const {
    const NamedArray& given = task_.inputs.arrays[1];
    return given.columns * (IsComplex(given.type) ? 2 : 1);
  }

  // How many numbers a row's SumCotangentSizes adds up, and into how many partial sums.
  int64_t SizeSummands() const {
    return pullback_.terms ? std::ssize(*pullback_.terms) : GivenReals();
  }
  int64_t SizeSums() const { return CeilDiv<int64_t>(SizeSummands(), 64); }

  void AddSizes(const Shape& shape, const std::byte* given, const PauliTerm* terms,
                std::byte* scratch, Sequence& sequence) const {
    const ScalarType real = EntryType(shape);
    // A row's only partial sum is its total, which saves a launch.
    const bool is_one_sum = SizeSums() == 1;
    const PartialSums partial_sums = {
        reinterpret_cast<double*>(scratch + (is_one_sum ? at_.sizes : at_.partial_sums)),
        SizeSums(), 1};
    sequence.Add(
        SumCotangentSizes{{given, real}, GivenReals(), terms, SizeSummands(), partial_sums},
        shape.rows * partial_sums.in_row, {64.0 * static_cast<double>(SizeOf(real)), 400});
    if (!is_one_sum)
      AddTotals(sequence, {partial_sums, {scratch + at_.sizes, ScalarType::kFloat64}, 1, 1},
                shape.rows);
  }

  void AddGradients(const GradientGroup& group, std::byte* scratch, Sequence& sequence) const {
    const auto add_stage = [&](What what, uint32_t begin, uint32_t end, double flops) {
      sequence.Add(RowArithmetic{group, what, begin}, group.shape.rows * (end - begin),
                   {32, flops});
    };
    const circuit::Compiled& inverse = adjoint_.inverse();
    const uint32_t* levels = inverse.At(inverse.tables().data(), nullptr).levels;
    for (uint32_t i = 0; i < size_.levels; ++i)
      add_stage(What::kValues, i == 0 ? 0 : levels[i - 1], levels[i], 100);

    const int64_t pieces = circuit::TilesInRow(group.shape.qubits) / piece_tiles_;
    sequence.Add(Repeat(std::ssize(inverse.passes()) * pieces, [=, this](int64_t i) {
      return BackwardPiece(group, i / pieces, i % pieces, scratch);
    }));

    const circuit::GradientOffsets& gradients = adjoint_.gradients();
    const uint32_t recipes = inverse.passes().empty() ? 0 : inverse.passes().back().end_recipe;
    add_stage(What::kGradientsOfRecipes, 0, recipes, 300.0 * gradients.values / (recipes + 1));
    const double flops = 100 + 50.0 * adjoint_.uses() / (gradients.end - gradients.values + 1);
    for (uint32_t i = size_.levels - 1; i > 0; --i)
      add_stage(What::kGradientsFromUses, gradients.values + levels[i - 1],
                gradients.values + levels[i], flops);
    add_stage(What::kGradientsFromUses, gradients.weights, gradients.end, flops);
  }

  // One piece of one pass. Repeat needs as many units of each, however many probes it has.
  Loops BackwardPiece(const GradientGroup& group, int64_t pass, int64_t piece,
                      std::byte* scratch) const {
    const Shape& shape = group.shape;
    const circuit::ProbeRange probes = adjoint_.probes()[pass];
    const int64_t outputs = probes.end - probes.begin;
    const BackwardPass backward = {
        .group = group,
        .pass = adjoint_.inverse().passes()[pass],
        .probes = probes,
        .first_tile = piece * piece_tiles_,
        .stores = start_ != nullptr || pass + 1 < std::ssize(adjoint_.probes()),
        .coefficients = scratch + at_.coefficients,
        .partial_sums = {
            reinterpret_cast<double*>(scratch + at_.partial_sums),
            SumsInRow(backend_, shape.qubits) * piece_tiles_ / circuit::TilesInRow(shape.qubits),
            outputs}};
    const auto amplitudes =
        static_cast<double>(1 << std::min(circuit::PaddedQubits(shape.qubits), circuit::kTileBits));
    Sequence sequence(backend_);
    sequence.Add(backward, shape.rows * piece_tiles_,
                 {4 * amplitudes * static_cast<double>(SizeOf(shape.output)),
                  72 * amplitudes * size_.pass_gates +
                      200 * size_.pass_factors / static_cast<double>(piece_tiles_)});
    Sequence totals(backend_);
    AddTotals(totals,
              {backward.partial_sums,
               {group.elements + probes.begin * shape.rows, ScalarType::kFloat64},
               1,
               shape.rows,
               piece > 0 ? outputs : 0},
              shape.rows);
    sequence.Add(InOneUnit(std::move(totals).Finish()));
    return std::move(sequence).Finish();
  }

  void AddRowGradient(const GradientGroup& group, std::byte* out, std::byte* scratch,
                      Sequence& sequence) const {
    const Shape& shape = group.shape;
    const bool divides = start_ != nullptr && !start_->unit_rows;
    auto* projections = divides ? reinterpret_cast<double*>(scratch + at_.projections) : nullptr;
    if (divides) {
      const PartialSums partial_sums = {reinterpret_cast<double*>(scratch + at_.partial_sums),
                                        ProjectionSums(), 2};
      sequence.Add(Project{group, start_->pad, partial_sums}, shape.rows * partial_sums.in_row,
                   {1500, 600});
      AddTotals(sequence, {partial_sums, {projections, ScalarType::kFloat64}, 2, 1}, shape.rows);
    }
    sequence.Add(WriteRowGradient{group, start_ != nullptr, projections, {out, shape.input}},
                 shape.rows * shape.columns, {48, 50});
  }

  const Backend& backend_;
  const Task task_;
  const Pullback& pullback_;
  const circuit::Adjoint& adjoint_;
  const circuit::Size& size_;
  // The amplitude start, or null unless the rows' gradient has to go through one.
  const Normalise* const start_;
  const int64_t weights_;
  const int64_t weight_sums_;
  int64_t rows_ = 1;
  // The tiles of one row that a piece of a pass takes.
  int64_t piece_tiles_ = 1;
  // The scratch starts with that of WriteStates.
  Offsets offsets_;
  struct {
    uint64_t code, adjoint, weights, terms, weight_sums;
    uint64_t states, cotangents, values, coefficients, partial_sums, sizes, elements, gradients,
        projections;
  } at_ = {};
};

}  // namespace

absl::Status CheckDifferentiable(const Plan& plan, const Arguments& arguments) {
  const Program& program = *plan.program;
  if (std::holds_alternative<Basis>(program.family)) {
    return Error(Cause::kBadEncoding,
                 std::format("{} has no gradient, since its rows are integers", program.encoding));
  }
  if (program.adjoint == nullptr) {
    return Error(Cause::kTooLarge, std::format("this {} has too many gates for a gradient, or for "
                                               "compiling one within --compile_memory",
                                               program.encoding));
  }
  if (arguments.row_gradient && plan.shape.input == ScalarType::kInt64) {
    return Error(Cause::kBadShape, "rows of int64 have no gradient; send them as float64");
  }
  return absl::OkStatus();
}

Task GradientTask(Plan plan, const Arguments& arguments, ScalarType type, int64_t columns,
                  Pullback pullback) {
  const Shape shape = plan.shape;
  PackedArrays outputs = {
      {{"weight gradient", ScalarType::kFloat64, 1, std::ssize(plan.weight_values())}}};
  if (arguments.row_gradient)
    outputs.arrays.push_back({"row gradient", shape.input, shape.rows, shape.columns});
  const uint64_t bytes = pullback.terms ? std::span(*pullback.terms).size_bytes() : 0;
  return {std::move(plan),
          {{RowsOf(shape), {"cotangents", type, shape.rows, columns}}},
          outputs,
          std::move(pullback),
          bytes};
}

std::unique_ptr<Procedure> PlanGradient(const Backend& backend, const Task& task,
                                        uint64_t group_bytes) {
  return std::make_unique<Gradient>(backend, task, group_bytes);
}

}  // namespace ketstream::kernels
